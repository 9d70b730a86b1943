"""Checking the user's arrays, and bringing them to the three dtypes that the kernels read."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lookalike.arrays import Array, allocate, blocks
from lookalike.errors import LookalikeError
from lookalike.workers import Workers

LARGEST = 1e70  # a product of two squared lengths must neither overflow nor vanish in float64
_CACHED_BYTES = 2**20


def frozen(array: Array) -> Array:
    """A read-only, contiguous view: Numba compiles anew for every other kind of array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def kernel_dtype(dtype: DTypeLike) -> type:
    """The narrowest of the kernels' dtypes that holds this one's values."""
    return next((kind for kind in (np.uint8, np.float32) if np.can_cast(dtype, kind)), np.float64)


def as_array(given: Any, name: str) -> Array:
    """`given` as an array of real numbers with one sample, of any shape, in each row."""
    try:
        array = np.asarray(given)
        if array.dtype == object:
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise LookalikeError(f"{name} must be a dense array of numbers: {error}") from error
    if array.dtype.kind not in "buif":
        raise LookalikeError(f"{name} must hold real numbers, not {array.dtype}.")
    if array.ndim < 2 or 0 in array.shape[1:]:
        raise LookalikeError(
            f"{name} must have one vector or image in each row, but its shape is {array.shape}: "
            f"pass a single vector as {name}[None]."
        )
    return array


def check_values(array: Array, name: str, metric: str, workers: Workers) -> bool:
    """Refuse what has no exact distance. Returns whether every value is a whole number to 255."""
    if array.dtype.kind == "b" or array.dtype == np.uint8:
        return True
    largest = LARGEST if array.dtype.kind == "f" else 2**53
    may_vanish = metric == "cosine" and array.dtype.kind == "f" and array.itemsize >= 8

    def refuse(span: slice, wrong: Any, problem: str) -> None:
        if wrong.any():
            raise LookalikeError(f"Row {span.start + wrong.argmax()} of {name} {problem}.")

    def check(span: slice) -> bool:
        block = array[span].reshape(span.stop - span.start, -1)
        least, most = block.min().item(), block.max().item()
        if not -largest <= least <= most <= largest:
            refuse(span, ~np.isfinite(block).all(axis=1), "holds NaN or infinity: mend or drop it")
            wrong = (block.max(axis=1) > largest) | (block.min(axis=1) < -largest)
            refuse(span, wrong, f"holds a number beyond {largest:.0e}: scale the data down")
        if may_vanish:
            peaks = np.abs(block).max(axis=1)
            wrong = (peaks > 0) & (peaks < 1 / LARGEST)
            refuse(span, wrong, "is too near zero to have a direction: scale the data up")
        if least < 0 or most > 255:
            return False
        return all((part == part.astype(np.uint8)).all() for part in (block[0], block))

    def check_all(span: slice) -> bool:
        # Many threads need longer parts, or they spend their time queuing for the GIL.
        parts = blocks(array[span], _CACHED_BYTES * max(1, workers.threads // 2))
        verdicts = [check(slice(span.start + p.start, span.start + p.stop)) for p in parts]
        return all(verdicts)

    verdicts = list(workers.map(check_all, blocks(array)))
    return all(verdicts)


def as_rows(array: Array, name: str, metric: str, workers: Workers) -> Array:
    """Checked (n, d) rows of uint8, float32 or float64 that hold the same values; often a view."""
    dtype = np.uint8 if check_values(array, name, metric, workers) else kernel_dtype(array.dtype)
    if array.dtype != dtype or not (array.flags.c_contiguous and array.flags.aligned):
        source, array = array, allocate(array.shape, dtype)
        workers.run(lambda span: np.copyto(array[span], source[span], "unsafe"), blocks(source))
    return frozen(array.reshape(len(array), math.prod(array.shape[1:])))


def as_groups(groups: Any, query_groups: Any, rows: int, queries: int) -> tuple[Array, Array]:
    """Both as int64; empty where no row is to be left out."""
    if groups is None and query_groups is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    if np.shape(groups) != (rows,) or np.shape(query_groups) != (queries,):
        raise LookalikeError(
            f"Pass both groups, with one value for each of the {rows} rows, "
            f"and query_groups, with one for each of the {queries} queries."
        )
    both = np.concatenate([groups, query_groups])
    if both.dtype.kind not in "bui":
        both = np.unique(both, return_inverse=True)[1]
    both = both.astype(np.int64, copy=False)
    return both[:rows], both[rows:]
