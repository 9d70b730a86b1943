"""What every searcher is asked and answers, and the checks on the user's arrays."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from lookalike.arrays import Array, allocate, blocks, from_tensor
from lookalike.compute.workers import Workers
from lookalike.errors import LookalikeError

NOBODY = np.iinfo(np.int64).max  # loses every tie with a real row
LARGEST = 1e70  # a product of two squared lengths must neither overflow nor vanish in float64
_CACHED_BYTES = 2**20


class Request(NamedTuple):
    """Queries, and what a row must satisfy to count for them."""

    metric: int
    k: int
    queries: Array  # (q, ...) of any real dtype
    dtype: type  # what the kernels read them as
    ceilings: Array  # (q,): the greatest distance that counts
    groups: Array  # of the rows; both are empty where no row is left out
    query_groups: Array

    def part(self, queries: slice | Array) -> "Request":
        return self._replace(
            queries=self.queries[queries],
            ceilings=self.ceilings[queries],
            query_groups=self.query_groups[queries] if len(self.groups) else self.query_groups,
        )

    def among(self, rows: slice | Array) -> "Request":
        return self._replace(groups=self.groups[rows]) if len(self.groups) else self

    def vectors(self) -> Array:
        return frozen(np.asarray(self.queries, self.dtype).reshape(len(self.queries), -1))


class Neighbors(NamedTuple):
    """(queries, k) arrays. A place that no row has taken holds its query's ceiling and NOBODY."""

    distances: Array
    indices: Array

    @classmethod
    def vacant(cls, ceilings: Array, k: int) -> Self:
        return cls(np.repeat(ceilings[:, None], k, axis=1), np.full((len(ceilings), k), NOBODY))

    def part(self, queries: slice | Array) -> "Neighbors":
        return Neighbors(self.distances[queries], self.indices[queries])

    def absorb(self, queries: slice | Array, found: "Neighbors", first_row: int) -> None:
        """Merge in what was found among rows that start at `first_row`, after all earlier ones."""
        distances, indices = found
        if first_row:
            own, k = self.part(queries), indices.shape[1]
            indices = np.hstack(
                [own.indices, np.where(indices < NOBODY, indices + first_row, NOBODY)]
            )
            distances = np.hstack([own.distances, distances])
            keys = np.where(indices == NOBODY, np.inf, distances)
            best = np.argsort(keys, axis=1, kind="stable")[:, :k]
            distances = np.take_along_axis(distances, best, axis=1)
            indices = np.take_along_axis(indices, best, axis=1)
        self.distances[queries], self.indices[queries] = distances, indices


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
        array = np.asarray(from_tensor(given))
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
