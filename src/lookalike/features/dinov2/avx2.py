"""The int8 network on x86 without VNNI, where ONNX Runtime multiplies bytes at half the rate."""

import math

import numpy as np
from numpy.typing import DTypeLike

from lookalike.arrays import Array
from lookalike.features.dinov2.native import AS_IS, BAND, COLUMNS, GELU, NORMALISED, ROWS, Kernels
from lookalike.features.dinov2.quantise import RUN, quantise
from lookalike.features.dinov2.weights import EPSILON, HEAD, PATCH, Weights


def pack(weights: Weights) -> dict[str, Array]:
    """The weights in the order in which the tiles read them."""
    width = len(weights.gain)
    packed = {
        "patches": weights.patches.reshape(-1, width // COLUMNS, COLUMNS).swapaxes(0, 1),
        "positions": weights.positions,
        "gain": weights.gain,
        "bias": weights.bias,
    }
    for index, block in enumerate(weights.blocks):
        for name, layer in block.items():
            codes, scales = quantise(layer.matrix)
            panels = codes.reshape(len(codes) // RUN, RUN // 4, 4, -1, COLUMNS)
            panels = panels.transpose(3, 0, 1, 4, 2)
            lanes = panels.reshape(len(panels), -1, RUN // 4, 2 * COLUMNS, 2)
            parts = {
                "gain": np.ones(1, np.float32) if layer.gain is None else layer.gain,
                "panels": panels,
                "starts": (-128 * lanes.sum(axis=(2, 4))).astype(np.int16),
                "scales": scales,
                "bias": layer.bias,
            }
            packed |= {f"{index}.{name}.{part}": array for part, array in parts.items()}
    return {name: np.ascontiguousarray(array) for name, array in packed.items()}


class Transformer:
    """uint8 images (n, size, size, 3) in, class tokens out. Threads may share one."""

    def __init__(self, packed: dict[str, Array]) -> None:
        self.arrays = {name: _aligned(array.shape, array.dtype) for name, array in packed.items()}
        for name, array in packed.items():
            self.arrays[name][...] = array
        self.depth = sum(name.endswith("qkv.bias") for name in packed)
        self.kernels = Kernels()

    def __call__(self, images: Array) -> Array:
        count, side = len(images), images.shape[1] // PATCH
        tokens, width = self.arrays["positions"].shape
        rows = count * tokens
        # Tiles run up to ROWS - 1 rows past the end. No real row depends on those.
        patches, x, qkv, mixed, hidden = (
            _aligned((rows + ROWS, columns), np.float32)
            for columns in (3 * PATCH**2, width, 3 * width, width, 4 * width)
        )
        padded = math.ceil(tokens / COLUMNS) * COLUMNS
        attention_space = [_aligned((n, padded), np.float32) for n in (HEAD, HEAD, ROWS)]
        spare = _aligned((BAND, 4 * width), np.uint8), _aligned((8 * width,), np.float32)

        grid = images.reshape(count, side, PATCH, side, 3 * PATCH).swapaxes(2, 3)
        patches[:rows].reshape(count, tokens, -1)[:, 1:] = grid.reshape(count, tokens - 1, -1)
        self.kernels("multiply", patches, rows, 3 * PATCH**2, self.arrays["patches"], x, width)
        x[:rows].reshape(count, tokens, width)[...] += self.arrays["positions"]

        for block in range(self.depth):
            self._linear(f"{block}.qkv", NORMALISED, x[:rows], qkv, spare, add=False)
            queries = tokens
            if block == self.depth - 1:  # only the class token is read after this block
                x[:count] = x[:rows:tokens]
                queries, rows = 1, count
            for i in range(count):
                own = qkv[i * tokens :], tokens, queries, mixed[i * queries :], width
                self.kernels("attend", *own, *attention_space, spare[1])
            self._linear(f"{block}.mix", AS_IS, mixed[:rows], x, spare, add=True)
            self._linear(f"{block}.widen", NORMALISED, x[:rows], hidden, spare, add=False)
            self._linear(f"{block}.narrow", GELU, hidden[:rows], x, spare, add=True)

        x = x[:count] - x[:count].mean(axis=1, keepdims=True)
        x /= np.sqrt(x.var(axis=1, keepdims=True) + EPSILON)
        return x * self.arrays["gain"] + self.arrays["bias"]

    def _linear(
        self, layer: str, first: int, x: Array, out: Array, spare: tuple[Array, Array], add: bool
    ) -> None:
        parts = ("gain", "panels", "starts", "scales", "bias")
        weights = (self.arrays[f"{layer}.{part}"] for part in parts)
        self.kernels(
            "linear", x, *x.shape, first, *weights, RUN // 4, out, out.shape[1], add, *spare
        )


def _aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.zeros(size + 64, np.uint8)
    return space[-space.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
