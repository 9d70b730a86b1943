"""Ordering points so that neighbours lie together, and the boxes around runs of them."""

from typing import NamedTuple, Self

import numpy as np

from lookalike.arrays import Array, spans
from lookalike.compute.jit import kernel
from lookalike.compute.workers import Workers
from lookalike.neighbors.screen.tile import PRODUCTS
from lookalike.neighbors.screen.topk import select


def arrange(points: Array, smallest: int, workers: Workers, care: int = 1) -> Array:
    """An order of float32 points in which each aligned run of 2^i >= `smallest` is compact.

    Every run is halved across its longest direction, which `care` times more points estimate.
    """
    order = np.arange(len(points), dtype=np.int32)
    keys = np.empty(len(points), np.float32)
    largest = 1 << max(len(points) - 1, 1).bit_length()
    task_size = max(smallest, min(largest // 8, 2**16)) if len(points) > 4096 else largest

    def halve(span: slice, size: int, until: int) -> None:
        scratch = np.empty((3, points.shape[1]), np.float32)
        _halve(points, order[span], keys[span], size, until, care, scratch)

    halve(slice(None), largest, task_size)
    workers.run(lambda span: halve(span, task_size, smallest), spans(len(points), task_size))
    return order


@kernel(fastmath={"reassoc", "contract"})
def _halve(
    points: Array, order: Array, keys: Array, size: int, until: int, care: int, scratch: Array
) -> None:
    mean, direction, update = scratch[0], scratch[1], scratch[2]
    dims = points.shape[1]
    while size > until:
        for start in range(0, len(order) - size // 2, size):
            stop = min(start + size, len(order))
            stride = max(1, (stop - start) // (care * min(16 + size // 16, 256)))
            share = np.float32(1 / ((stop - start + stride - 1) // stride))
            for j in range(dims):
                mean[j] = 0
                direction[j] = points[order[start], j] - points[order[stop - 1], j]
            for i in range(start, stop, stride):
                point = points[order[i]]
                for j in range(dims):
                    mean[j] += share * point[j]
            turns = 2 * care
            for turn in range(turns + 1):  # two-means on a sample, then every point's place
                for j in range(dims):
                    update[j] = 0
                for i in range(start, stop, stride if turn < turns else 1):
                    point, along = points[order[i]], np.float32(0)
                    for j in range(dims):
                        along += (point[j] - mean[j]) * direction[j]
                    keys[i] = along
                    if turn < turns:
                        side = np.copysign(share, along)
                        for j in range(dims):
                            update[j] += side * (point[j] - mean[j])
                direction, update = update, direction
            select(keys, order, start, stop, start + size // 2)
        size //= 2


class Leaves(NamedTuple):
    """Runs of rows in their arranged order, as (leaves, dims) float32 arrays."""

    low: Array
    high: Array
    centres: Array
    offsets: Array  # (leaves,): at most zero, and at most any row's offset in the leaf

    @classmethod
    def around(cls, points: Array, offsets: Array, size: int) -> Self:
        starts = np.arange(0, len(points), size)
        counts = np.diff(starts, append=len(points)).astype(np.float32)
        return cls(
            np.minimum.reduceat(points, starts),
            np.maximum.reduceat(points, starts),
            np.add.reduceat(points, starts) / counts[:, None],
            np.minimum(np.minimum.reduceat(offsets, starts), 0),
        )

    def part(self, leaves: Array) -> "Leaves":
        return Leaves(*(array[leaves] for array in self))

    def floors_for_all(self, points: Array, offsets: Array, family: int) -> Array:
        """(leaves,): what `measure` could give at the least for any point in the points' box."""
        gaps = np.maximum(self.low - points.max(axis=0), points.min(axis=0) - self.high)
        gaps = np.maximum(gaps, 0) ** (2 if family == PRODUCTS else 1)
        return np.einsum("ij->i", gaps) + self.offsets + min(offsets.min(), 0)

    def measure(self, points: Array, offsets: Array, family: int) -> tuple[Array, Array]:
        """(leaves, points) arrays: a floor under any row's bound, and how far the centre is."""
        floors = self.offsets[:, None] + np.minimum(offsets, 0)
        remoteness = np.zeros_like(floors)
        columns = np.ascontiguousarray(points.T)
        _measure(self.low, self.high, self.centres, columns, family == PRODUCTS, floors, remoteness)
        return floors, remoteness


@kernel
def _measure(
    low: Array,
    high: Array,
    centres: Array,
    columns: Array,
    squared: bool,
    floors: Array,
    remoteness: Array,
) -> None:
    for leaf in range(len(low)):
        for j in range(len(columns)):
            least, most, centre = low[leaf, j], high[leaf, j], centres[leaf, j]
            for i in range(columns.shape[1]):
                x = columns[j, i]
                gap = x - min(max(x, least), most)
                floors[leaf, i] += gap * gap if squared else abs(gap)
                remoteness[leaf, i] += (x - centre) * (x - centre)
