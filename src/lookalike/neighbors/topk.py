"""Keeping the k best: a heap for each query, selection by key, and merging two answers."""

from typing import NamedTuple, Self

import numpy as np

from lookalike.arrays import Array
from lookalike.jit import kernel

NOBODY = np.iinfo(np.int64).max  # loses every tie with a real row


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
        own, k = self.part(queries), self.indices.shape[1]
        distances = found.distances
        indices = np.where(found.indices == NOBODY, NOBODY, found.indices + first_row)
        if (own.indices[:, 0] != NOBODY).any():
            distances = np.hstack([own.distances, distances])
            indices = np.hstack([own.indices, indices])
            keys = np.where(indices == NOBODY, np.inf, distances)
            best = np.argsort(keys, axis=1, kind="stable")[:, :k]
            distances = np.take_along_axis(distances, best, axis=1)
            indices = np.take_along_axis(indices, best, axis=1)
        self.distances[queries], self.indices[queries] = distances, indices


@kernel(_nrt=False)
def replace_worst(distances: Array, indices: Array, size: int, distance: float, index: int) -> None:
    """Put a row in the place of the root of a max-heap that is ordered by (distance, index)."""
    parent, child = 0, 1
    while child < size:
        other = min(child + 1, size - 1)
        child += (distances[other] > distances[child]) | (
            (distances[other] == distances[child]) & (indices[other] > indices[child])
        )
        if distances[child] < distance or (distances[child] == distance and indices[child] < index):
            break
        distances[parent], indices[parent] = distances[child], indices[child]
        parent, child = child, 2 * child + 1
    distances[parent], indices[parent] = distance, index


@kernel(_nrt=False)
def sort_heaps(distances: Array, indices: Array) -> None:
    for query in range(len(distances)):
        keys, rows = distances[query], indices[query]
        for size in range(len(keys) - 1, 0, -1):
            distance, index = keys[size], rows[size]
            keys[size], rows[size] = keys[0], rows[0]
            replace_worst(keys, rows, size, distance, index)


@kernel(_nrt=False)
def select(keys: Array, items: Array, start: int, stop: int, cut: int) -> None:
    """Reorder keys[start:stop], and their items, so that none before `cut` exceeds one after it."""
    while start < cut < stop:
        a, b, c = keys[start], keys[(start + stop) // 2], keys[stop - 1]
        pivot = max(min(a, b), min(max(a, b), c))
        ties = False
        while True:
            low = start
            for i in range(start, stop):  # without a branch, which would be mispredicted
                key, item = keys[i], items[i]
                keys[i], items[i] = keys[low], items[low]
                keys[low], items[low] = key, item
                low += (key < pivot) | (ties & (key == pivot))
            if low > start or ties:
                break
            ties = True  # the pivot is the least key: set aside all that equal it
        if ties and cut <= low:
            return
        if cut < low:
            stop = low
        else:
            start = low
