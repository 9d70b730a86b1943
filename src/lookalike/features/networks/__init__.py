"""The kinds of pretrained network: our own transformers, transformers' models, and ONNX files."""
