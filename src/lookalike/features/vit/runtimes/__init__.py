"""The forward pass, once for each way to run it.

onnx_graph              for ONNX Runtime, and the export
pytorch                 for the GPU, and for fine-tuning
x86                     int8 on our own kernels, with their packing of the weights
kernels, tiles, rows    those kernels
"""
