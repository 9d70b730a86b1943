"""The int8 network on x86 without VNNI, where ONNX Runtime multiplies bytes at half the rate."""

import math
import threading
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from lookalike.arrays import Array, spans
from lookalike.compute.native import Library, machine_code
from lookalike.features.vit.quantise import RUN, quantise
from lookalike.features.vit.runtimes.geometry import (
    AS_IS,
    BAND,
    COLUMNS,
    GELU,
    HEAD,
    NORMALISED,
    ROWS,
)
from lookalike.features.vit.spec import EPSILON, Spec, Weights

KERNELS = "lookalike.features.vit.runtimes.kernels"
LAYER_PARTS = ("gain", "panels", "starts", "scales", "bias")
TOKENS_A_PASS = 256  # enough to repay reading the weights, few enough to stay in the cache


def can_run(spec: Spec) -> bool:
    return spec.head == HEAD and not spec.exact_fc2 and bool(machine_code(KERNELS))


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


class Int8Transformer:
    """uint8 images (n, size, size, 3) in, class tokens out. Threads may share one."""

    def __init__(self, packed: dict[str, Array]) -> None:
        self.arrays = {name: _aligned(array.shape, array.dtype) for name, array in packed.items()}
        for name, array in packed.items():
            self.arrays[name][...] = array
        self.kernels = Library(KERNELS)
        self.passes = threading.local()

    def __call__(self, images: Array) -> Array:
        step = max(1, TOKENS_A_PASS // len(self.arrays["positions"]))
        x = np.vstack([self._forward(images[span]) for span in spans(len(images), step)])
        x /= np.sqrt(x.var(axis=1, keepdims=True) + EPSILON)
        return x * self.arrays["gain"] + self.arrays["bias"]

    def _forward(self, images: Array) -> Array:
        passes, key = vars(self.passes), str(len(images))
        if key not in passes:
            passes[key] = Pass(self.arrays, self.kernels, len(images))
        return passes[key](images)


class Pass:
    """One thread's working arrays for `count` images, and the kernel calls bound to them."""

    def __init__(self, arrays: dict[str, Array], kernels: Library, count: int) -> None:
        self.arrays, self.kernels = arrays, kernels
        tokens, width = arrays["positions"].shape
        rows, values = count * tokens, 2 * arrays["patches"].shape[1]  # of a patch
        # Tiles run past the last row. No real row depends on those.
        patches = _aligned((rows + ROWS, values), np.int16)
        x, qkv, mixed, hidden = (
            _aligned((rows + ROWS, times * width), np.float32) for times in (1, 3, 1, 4)
        )
        self.spare = _aligned((BAND, 4 * width), np.uint8), _aligned((8 * width,), np.float32)
        spare = [_aligned((tokens + 2 * COLUMNS, HEAD), np.int16) for _ in range(7)]
        self.patches = patches[:rows].reshape(count, tokens, -1)[:, 1:]
        self.class_tokens = x[:count]

        sums, grid = (array[:rows].reshape(count, tokens, width) for array in (mixed, x))
        self.steps: list[Callable[[], object]] = [
            kernels.bind("multiply", patches, rows, values, arrays["patches"], sums, width),
            partial(np.copyto, grid, sums.view(np.int32)),
            partial(np.multiply, grid, arrays["patch_units"], out=grid),
            partial(np.add, grid, arrays["positions"], out=grid),
        ]
        depth = sum(name.endswith("qkv.bias") for name in arrays)
        for block in range(depth):
            self.steps.append(self._linear(f"{block}.qkv", NORMALISED, x[:rows], qkv, add=False))
            queries = tokens
            if block == depth - 1:  # only the class token is read after this block
                self.steps.append(partial(np.copyto, self.class_tokens, grid[:, 0]))
                queries, rows = 1, count
            for i in range(count):
                own = qkv[i * tokens :], tokens, queries, mixed[i * queries :], width
                self.steps.append(kernels.bind("attend", *own, *spare))
            self.steps += [
                self._linear(f"{block}.proj", AS_IS, mixed[:rows], x, add=True),
                self._linear(f"{block}.fc1", NORMALISED, x[:rows], hidden, add=False),
                self._linear(f"{block}.fc2", GELU, hidden[:rows], x, add=True),
            ]

    def __call__(self, images: Array) -> Array:
        """The class tokens, centred."""
        side = math.isqrt(self.patches.shape[1])
        patch = images.shape[1] // side
        grid = images.reshape(len(images), side, patch, side, 3 * patch).swapaxes(2, 3)
        self.patches[...] = grid.reshape(self.patches.shape)
        for step in self.steps:
            step()
        return self.class_tokens - self.class_tokens.mean(axis=1, keepdims=True)

    def _linear(
        self, layer: str, first: int, x: Array, out: Array, add: bool
    ) -> Callable[[], None]:
        weights = (self.arrays[f"{layer}.{part}"] for part in LAYER_PARTS)
        target = out, out.shape[1], add
        return self.kernels.bind(
            "linear", x, *x.shape, first, *weights, RUN // 4, *target, *self.spare
        )


def _aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.zeros(size + 64, np.uint8)
    return space[-space.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
