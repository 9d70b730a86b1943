"""Arrays that may be larger than memory, and walking them in blocks."""

import math
import os
import tempfile
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lookalike.disk import cache_folder
from lookalike.errors import LookalikeError

Array: TypeAlias = NDArray[Any]

LARGEST_IN_MEMORY = 512 * 2**20
BLOCK_BYTES = 16 * 2**20


def allocate(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An uninitialised array; a large one lives in a nameless file that the system can page out."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size <= LARGEST_IN_MEMORY:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile(dir=cache_folder("scratch")) as file:
        if hasattr(os, "posix_fallocate"):  # a full disk is then an OSError here, not SIGBUS later
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An uninitialised array that starts a cache line, so that no vector load straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def from_tensor(value: Any) -> Any:
    """A PyTorch tensor as an array, from any device and from bfloat16. All else is unchanged."""
    if not hasattr(value, "detach"):
        return value
    value = value.detach().cpu()
    return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy()


def padded(count: int, multiple: int = 8) -> int:
    """`count`, rounded up to a multiple."""
    return -(-count // multiple) * multiple


def spans(count: int, step: int) -> list[slice]:
    """Consecutive slices of `step` rows that cover `count` rows."""
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def blocks(array: Array, size: int = BLOCK_BYTES) -> list[slice]:
    """Slices of an array's rows, of about `size` bytes each."""
    return spans(len(array), max(1, size // max(1, array[:1].nbytes)))


def take(array: Array, rows: Array) -> Array:
    """`array[rows]` in bounded memory; a view where the rows are consecutive."""
    if len(rows) and (np.diff(rows) == 1).all():
        return array[rows[0] : rows[-1] + 1]
    taken = allocate((len(rows), *array.shape[1:]), array.dtype)
    for block in blocks(taken):
        taken[block] = array[rows[block]]
    return taken


def concatenate(parts: Sequence[Array], axis: int = 0) -> Array:
    """`np.concatenate` in bounded memory."""
    shape = list(parts[0].shape)
    shape[axis] = sum(part.shape[axis] for part in parts)
    return np.concatenate(parts, axis, allocate(tuple(shape), np.result_type(*parts)))


def under(prefix: str, arrays: dict[str, Array]) -> dict[str, Array]:
    """The arrays whose names start with `prefix`, by the rest of their names."""
    return {name.removeprefix(prefix): x for name, x in arrays.items() if name.startswith(prefix)}


def contiguous(array: Array) -> Array:
    """The array itself if it is in C order, else such a copy, in bounded memory."""
    return array if array.flags.c_contiguous else concatenate([array])


def check_layout(known: tuple[int, ...], given: tuple[int, ...]) -> None:
    """Refuse a batch of shape `given` that, flattened, would not line up with rows like `known`."""
    if given == known and len(known) > 1 and math.prod(given[1:]) != math.prod(known):
        raise LookalikeError("This is one image, and a batch is wanted: pass image[None].")
    sides = [[side for side in shape if side > 1] for shape in (known, given[1:])]
    if min(map(len, sides)) > 1 and sides[0] != sides[1]:
        raise LookalikeError(
            f"These images have shape {given[1:]}, and the earlier ones had {known}: "
            "give both the same size and the same order of axes."
        )
