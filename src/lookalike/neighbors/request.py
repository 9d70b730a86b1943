"""What every searcher is asked, and what it answers."""

from typing import NamedTuple, Self

import numpy as np

from lookalike.arrays import Array
from lookalike.neighbors.rows import frozen

METRICS = ("l1", "l2", "cosine")
L1, L2, COSINE = range(3)
PARTIAL_SUMS = 16  # see `exact`
NOBODY = np.iinfo(np.int64).max  # loses every tie with a real row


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
