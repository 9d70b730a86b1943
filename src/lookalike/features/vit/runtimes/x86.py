"""The int8 network on x86, from AVX2 to AVX-512 with VNNI: packed weights, and calls to kernels."""

import json
import math
import threading
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.typing import DTypeLike

from lookalike.arrays import Array, padded, spans
from lookalike.compute.native import Library, machine_code
from lookalike.compute.workers import Workers
from lookalike.features.vit.pooling import pool, regions
from lookalike.features.vit.quantise import RUN, SHORT_NORM, quantise
from lookalike.features.vit.runtimes import geometry
from lookalike.features.vit.runtimes.geometry import AS_IS, BAND, GELU, HEAD, NORMALISED, ROWS
from lookalike.features.vit.spec import EPSILON, Linear, Recipe, Spec, Weights

KERNELS = "lookalike.features.vit.runtimes.kernels"
LAYER_PARTS = ("gain", "panels", "starts", "scales", "bias")
LINE = 64  # bytes of a cache line
TOKENS_A_PASS = 256  # enough to repay reading the weights, few enough to stay in the cache
LEAST_SHARED_ROWS = 24  # for a thread that shares one image with others

Step = Callable[[], object]


@cache
def library() -> Library:
    return Library(KERNELS)


@cache
def layout() -> tuple[int, bool]:
    """The columns of a tile on this CPU, and whether it has VNNI."""
    answer = np.zeros(2, np.int32)
    library().bind("layout", answer)()
    return int(answer[0]), bool(answer[1])


def can_run(spec: Spec, recipe: Recipe) -> bool:
    if spec.head != HEAD or recipe.float32 or not machine_code(KERNELS):
        return False
    # A coarse model is nearest to the runtime that trained it, which here was ONNX Runtime.
    return not (recipe.coarse and (spec.cancels or layout()[1]))


def pack(weights: Weights, recipe: Recipe) -> bytes:
    """The weights in the order in which the tiles read them: a line of JSON, then each array."""
    # The largest int16 weights whose products with any patch of bytes sum within int32.
    sizes = np.abs(weights.patches)
    units = np.maximum(sizes.max(axis=0) / 32000, sizes.sum(axis=0) * 255 / 2e9).clip(min=1e-20)
    packed = {
        "patches": _panels(np.rint(weights.patches / units).astype(np.int16)),
        "patch_units": units,
        "positions": weights.positions,
        "gain": weights.gain,
        "bias": weights.bias,
    }
    for index, block in enumerate(weights.blocks):
        for name, layer in block.items():
            parts = pack_layer(layer, recipe.is_exact(index, name))
            packed |= {f"{index}.{name}.{p}": x for p, x in zip(LAYER_PARTS, parts, strict=True)}
    head = json.dumps([(name, x.shape, x.dtype.str) for name, x in packed.items()]).encode()
    pieces = [head + b"\n", *(array.tobytes() for array in packed.values())]
    return b"".join(part.ljust(padded(len(part), LINE)) for part in pieces)


def unpack(packed: bytes) -> dict[str, Array]:
    """Views of one block, each on a cache line."""
    block, end, arrays = _aligned((len(packed),), np.uint8), packed.index(b"\n") + 1, {}
    block[:] = np.frombuffer(packed, np.uint8)
    for name, shape, dtype in json.loads(packed[:end]):
        arrays[name] = np.ndarray(shape, dtype, block, start := padded(end, LINE))
        end = start + arrays[name].nbytes
    return arrays


def pack_layer(layer: Linear, exact: bool) -> list[Array]:
    """LAYER_PARTS, with panels of int16 if `exact`."""
    gain = np.ones(1, np.float32) if layer.gain is None else layer.gain
    if exact:
        scales = np.linalg.norm(layer.matrix, axis=0).clip(min=1e-20) / np.float32(SHORT_NORM)
        panels = _panels(np.rint(layer.matrix / scales).astype(np.int16))
        return [gain, panels, np.zeros(1, np.int32), scales, layer.bias]
    codes, scales = quantise(layer.matrix)
    panels, (group, kind) = _panels(codes), (4, np.int32) if layout()[1] else (2, np.int16)
    by_sum = panels.reshape(len(panels), len(codes) // RUN, RUN // 4, -1, group)
    return [gain, panels, (-128 * by_sum.sum(axis=(2, 4))).astype(kind), scales, layer.bias]


def _panels(codes: Array) -> Array:
    """(depth, width) as (panels, steps, columns, the numbers in four bytes)."""
    columns, group = layout()[0], 4 // codes.itemsize
    return codes.reshape(-1, group, codes.shape[1] // columns, columns).transpose(2, 0, 3, 1).copy()


class Int8Transformer:
    """uint8 images (n, size, size, 3) in, vectors out. Threads may share one."""

    def __init__(self, packed: bytes, recipe: Recipe) -> None:
        self.arrays = unpack(packed)
        self.recipe = recipe
        self.passes = threading.local()

    def __call__(self, images: Array, workers: Workers | None = None) -> Array:
        """`workers` share each image's tokens, for when there are too few images to share."""
        workers, passes = workers or Workers(), vars(self.passes)
        step = max(1, TOKENS_A_PASS // len(self.arrays["positions"]))
        vectors = []
        for batch in (images[span] for span in spans(len(images), step)):
            if (key := f"{len(batch)} on {workers.threads}") not in passes:
                passes[key] = Pass(self.arrays, self.recipe, len(batch), workers.threads)
            vectors.append(passes[key](batch, workers))
        return np.vstack(vectors)


class Pass:
    """Working arrays for `count` images, and the kernel calls bound to them.

    The tokens are cut into shares. A share needs the others only for their keys and values, so a
    stage runs from one block's attention to the next block's qkv.
    """

    def __init__(self, arrays: dict[str, Array], recipe: Recipe, count: int, threads: int) -> None:
        self.arrays, self.recipe, self.count = arrays, recipe, count
        self.tokens, self.width = tokens, width = arrays["positions"].shape
        self.depth, rows = sum(name.endswith("qkv.bias") for name in arrays), count * tokens

        def space(columns: int, dtype: DTypeLike = np.float32) -> Array:
            return _aligned((rows + ROWS, columns), dtype)  # tiles run past the last row

        self.patches = space(2 * arrays["patches"].shape[1], np.int16)
        self.x, self.mixed, self.hidden = (
            space(width),
            space(width),
            space(len(arrays["0.fc1.bias"])),
        )
        self.taps = {block: space(width) for block in recipe.taps}
        self.regions = regions(*[math.isqrt(tokens - 1)] * 2)
        self.positions = np.tile(arrays["positions"], (count, 1))
        shares = spans(rows, padded(max(-(-rows // threads), LEAST_SHARED_ROWS), ROWS))
        # One share may begin a block's qkv while another still reads that of the block before.
        self.qkv = [space(3 * width) for _ in shares[:2]]
        self.stages = list(zip(*(self._stages(share) for share in shares), strict=True))
        self.stages.append((self._last_block(),))

    def __call__(self, images: Array, workers: Workers) -> Array:
        side, rows = math.isqrt(self.tokens - 1), self.count * self.tokens
        patch = images.shape[1] // side
        grid = images.reshape(len(images), side, patch, side, 3 * patch).swapaxes(2, 3)
        patches = self.patches[:rows].reshape(self.count, self.tokens, -1)[:, 1:]
        patches[...] = grid.reshape(patches.shape)
        for stage in self.stages:
            if len(stage) == 1:
                _take(stage[0])
            else:
                workers.run(_take, stage)
        x = self.x[: self.count] - self.x[: self.count].mean(axis=1, keepdims=True)
        x /= np.sqrt(x.var(axis=1, keepdims=True) + EPSILON)
        parts = [x * self.arrays["gain"] + self.arrays["bias"]]
        for tap in self.taps.values():
            tokens = tap[:rows].reshape(self.count, self.tokens, -1)
            whole = [tokens.reshape(self.count, -1)]
            parts += (
                pool(tokens, self.regions, self.arrays["bias"]) if self.recipe.pooled else whole
            )
        return np.hstack(parts)

    def _stages(self, share: slice) -> list[list[Step]]:
        arrays, bind, spare = self.arrays, library().bind, self._spare()
        x, sums, count = self.x[share], self.mixed[share], share.stop - share.start
        patches = self.patches[share]
        steps: list[Step] = [
            bind("multiply", patches, *patches.shape, arrays["patches"], sums, self.width),
            partial(np.copyto, x, sums.view(np.int32)),
            partial(np.multiply, x, arrays["patch_units"], out=x),
            partial(np.add, x, self.positions[share], out=x),
        ]
        stages = []
        for block in range(self.depth):
            qkv = self.qkv[block % len(self.qkv)]
            stages.append([*steps, self._linear(f"{block}.qkv", NORMALISED, x, qkv[share], spare)])
            steps = []
            for top in range(0, self.count * self.tokens, self.tokens):  # each image's first token
                first, last = max(share.start - top, 0), min(share.stop - top, self.tokens)
                if first < last:
                    own = qkv[top:], self.tokens, first, last, self.mixed[top:], self.width
                    steps.append(bind("attend", *own, *spare[4:]))
            steps += self._after_attention(block, share, spare)
            if (tap := self.taps.get(block + 1)) is not None:
                normalise = bind("normalise", x, count, self.width, arrays["gain"], tap[share])
                steps.append(normalise if self.recipe.pooled else partial(np.copyto, tap[share], x))
        return stages

    def _last_block(self) -> list[Step]:
        """Only the class tokens are read after it, so they move to the first rows."""
        spare, qkv = self._spare(), self.qkv[(self.depth - 1) % len(self.qkv)]
        class_tokens = self.x[: self.count * self.tokens : self.tokens]
        steps: list[Step] = [partial(np.copyto, self.x[: self.count], class_tokens)]
        for i in range(self.count):
            own = qkv[i * self.tokens :], self.tokens, 0, 1, self.mixed[i:], self.width
            steps.append(library().bind("attend", *own, *spare[4:]))
        return steps + self._after_attention(self.depth - 1, slice(self.count), spare)

    def _after_attention(self, block: int, rows: slice, spare: list[Array]) -> list[Step]:
        x, hidden = self.x[rows], self.hidden[rows]
        return [
            self._linear(f"{block}.proj", AS_IS, self.mixed[rows], x, spare, add=True),
            self._linear(f"{block}.fc1", NORMALISED, x, hidden, spare),
            self._linear(f"{block}.fc2", GELU, hidden, x, spare, add=True),
        ]

    def _linear(
        self, layer: str, first: int, x: Array, out: Array, spare: list[Array], add: bool = False
    ) -> Step:
        weights = [self.arrays[f"{layer}.{part}"] for part in LAYER_PARTS]
        rounding = geometry.BY_ROW if self.recipe.coarse else geometry.BY_RUN
        rounding = geometry.SHORTS if weights[1].itemsize == 2 else rounding
        target = out, out.shape[1], add
        return library().bind(
            "linear", x, *x.shape, first, *weights, rounding, RUN // 4, *target, *spare[:4]
        )

    def _spare(self) -> list[Array]:
        """A thread's scratch space: four arrays for `linear`, and seven for `attend`."""
        depth, columns = self.hidden.shape[1], layout()[0]
        words = [BAND * depth // 2, 2 * depth, *[ROWS * columns] * 2]
        words += [(self.tokens + 2 * columns) * HEAD // 2] * 7
        return [_aligned((count,), np.int32) for count in words]


def _take(steps: list[Step]) -> None:
    for step in steps:
        step()


def _aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    space = np.zeros(size + LINE, np.uint8)
    return space[-space.ctypes.data % LINE :][:size].view(dtype).reshape(shape)
