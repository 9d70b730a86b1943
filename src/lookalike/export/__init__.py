"""A model as one ONNX file, from an image's bytes to class probabilities."""

from lookalike.export.file import export_onnx
