"""The public face of the search."""

from typing import Any

import numpy as np

from lookalike.arrays import Array, spans
from lookalike.errors import LookalikeError, check_choice
from lookalike.workers import Workers

METRICS = ("l1", "l2", "cosine")


class NeighborIndex:
    """Exact nearest neighbours among the rows of `X`, ordered by (distance, index)."""

    def __init__(
        self,
        X: Any,
        metric: str = "l2",
        *,
        threads: int | None = None,
        device: str = "cpu",
        scheduler: Any = None,
        workers: Workers | None = None,
    ) -> None:
        check_choice("metric", metric, METRICS)
        self.metric = metric
        self.workers = workers or Workers.create(threads, device, scheduler)
        self.rows = np.asarray(X).reshape(len(X), -1)

    def search(
        self,
        Q: Any,
        k: int = 10,
        *,
        groups: Any = None,
        query_groups: Any = None,
        max_distance: float | None = None,
    ) -> tuple[Array, Array]:
        from scipy.spatial.distance import cdist

        if not 1 <= k <= len(self.rows):
            raise LookalikeError(f"k must be from 1 to {len(self.rows)}, not {k}.")
        queries = np.asarray(Q).reshape(len(Q), -1)
        name = {"l1": "cityblock", "l2": "euclidean", "cosine": "cosine"}[self.metric]
        distances = np.empty((len(queries), k))
        indices = np.empty((len(queries), k), np.intp)
        for span in spans(len(queries), 256):
            table = np.nan_to_num(cdist(queries[span], self.rows, name), nan=1.0)
            if groups is not None:
                table[np.asarray(query_groups)[span, None] == np.asarray(groups)] = np.inf
            if max_distance is not None:
                table[table > max_distance] = np.inf
            indices[span] = np.argsort(table, axis=1, kind="stable")[:, :k]
            distances[span] = np.take_along_axis(table, indices[span], axis=1)
        indices[np.isinf(distances)] = -1
        return distances, indices
