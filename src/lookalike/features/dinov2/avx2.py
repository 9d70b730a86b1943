"""The int8 network on x86 without VNNI, where ONNX Runtime multiplies bytes at half the rate."""

import math
import threading

import numpy as np
from numpy.typing import DTypeLike

from lookalike.arrays import Array, spans
from lookalike.features.dinov2.native import AS_IS, BAND, COLUMNS, GELU, NORMALISED, ROWS, Kernels
from lookalike.features.dinov2.quantise import RUN, quantise
from lookalike.features.dinov2.weights import EPSILON, HEAD, PATCH, Weights

TOKENS_A_PASS = 256  # enough to repay reading the weights, few enough to stay in the cache


def pack(weights: Weights) -> dict[str, Array]:
    """The weights in the order in which the tiles read them."""
    width = len(weights.gain)
    # The largest int16 weights whose products with any patch of bytes sum within int32.
    sizes = np.abs(weights.patches)
    units = np.maximum(sizes.max(axis=0) / 32000, sizes.sum(axis=0) * 255 / 2e9).clip(min=1e-20)
    patches = np.rint(weights.patches / units).astype(np.int16)
    packed = {
        "patches": patches.reshape(-1, 2, width // COLUMNS, COLUMNS).transpose(2, 0, 3, 1),
        "patch_units": units,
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


class Scratch:
    """One thread's working arrays. Tiles run past the last row; no real row depends on those."""

    def __init__(self, images: int, tokens: int, width: int) -> None:
        rows = images * tokens + ROWS
        self.patches = _aligned((rows, 3 * PATCH**2), np.int16)
        self.x, self.qkv, self.mixed, self.hidden = (
            _aligned((rows, times * width), np.float32) for times in (1, 3, 1, 4)
        )
        self.for_linear = _aligned((BAND, 4 * width), np.uint8), _aligned((8 * width,), np.float32)
        self.for_attention = [_aligned((tokens + 2 * COLUMNS, HEAD), np.int16) for _ in range(7)]


class Transformer:
    """uint8 images (n, size, size, 3) in, class tokens out. Threads may share one."""

    def __init__(self, packed: dict[str, Array]) -> None:
        self.arrays = {name: _aligned(array.shape, array.dtype) for name, array in packed.items()}
        for name, array in packed.items():
            self.arrays[name][...] = array
        self.depth = sum(name.endswith("qkv.bias") for name in packed)
        self.tokens, self.width = packed["positions"].shape
        self.kernels = Kernels()
        self.this_thread = threading.local()

    def __call__(self, images: Array) -> Array:
        step = max(1, TOKENS_A_PASS // self.tokens)
        if not hasattr(self.this_thread, "scratch"):
            self.this_thread.scratch = Scratch(step, self.tokens, self.width)
        passes = spans(len(images), step)
        x = np.vstack([self._forward(images[span], self.this_thread.scratch) for span in passes])
        x /= np.sqrt(x.var(axis=1, keepdims=True) + EPSILON)
        return x * self.arrays["gain"] + self.arrays["bias"]

    def _forward(self, images: Array, s: Scratch) -> Array:
        """The class tokens, centred."""
        count, side = len(images), images.shape[1] // PATCH
        tokens, width, rows = self.tokens, self.width, count * self.tokens
        grid = images.reshape(count, side, PATCH, side, 3 * PATCH).swapaxes(2, 3)
        s.patches[:rows].reshape(count, tokens, -1)[:, 1:] = grid.reshape(count, tokens - 1, -1)
        self.kernels(
            "multiply", s.patches, rows, 3 * PATCH**2, self.arrays["patches"], s.mixed, width
        )
        s.x[:rows] = s.mixed[:rows].view(np.int32)
        s.x[:rows] *= self.arrays["patch_units"]
        s.x[:rows].reshape(count, tokens, width)[...] += self.arrays["positions"]

        for block in range(self.depth):
            self._linear(f"{block}.qkv", NORMALISED, s.x[:rows], s.qkv, s, add=False)
            queries = tokens
            if block == self.depth - 1:  # only the class token is read after this block
                s.x[:count] = s.x[:rows:tokens]
                queries, rows = 1, count
            for i in range(count):
                qkv, mixed = s.qkv[i * tokens :], s.mixed[i * queries :]
                self.kernels("attend", qkv, tokens, queries, mixed, width, *s.for_attention)
            self._linear(f"{block}.mix", AS_IS, s.mixed[:rows], s.x, s, add=True)
            self._linear(f"{block}.widen", NORMALISED, s.x[:rows], s.hidden, s, add=False)
            self._linear(f"{block}.narrow", GELU, s.hidden[:rows], s.x, s, add=True)
        return s.x[:count] - s.x[:count].mean(axis=1, keepdims=True)

    def _linear(self, layer: str, first: int, x: Array, out: Array, s: Scratch, add: bool) -> None:
        parts = ("gain", "panels", "starts", "scales", "bias")
        weights = (self.arrays[f"{layer}.{part}"] for part in parts)
        self.kernels(
            "linear", x, *x.shape, first, *weights, RUN // 4, out, out.shape[1], add, *s.for_linear
        )


def _aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.zeros(size + 64, np.uint8)
    return space[-space.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
