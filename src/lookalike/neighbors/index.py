"""The public face of the search."""

import math
from functools import cached_property
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from lookalike.arrays import Array, check_layout
from lookalike.compute.workers import Workers, check_gpu, single_threaded_blas
from lookalike.errors import LookalikeError, check_choice
from lookalike.neighbors import scan
from lookalike.neighbors.distances import METRICS
from lookalike.neighbors.request import (
    NOBODY,
    Request,
    as_array,
    as_groups,
    as_rows,
    check_values,
    kernel_dtype,
)

if TYPE_CHECKING:  # these load Numba, so they are imported when they are first needed
    from lookalike.neighbors.gpu.searcher import GpuSearcher
    from lookalike.neighbors.searcher import ClusterSearcher, Searcher

_LONG_SERVICE = 10_000  # the queries that `build` prepares for


class NeighborIndex:
    """Exact nearest neighbours among the rows of `X`: vectors (n, d) or images (n, h, w, c).

    `X` may be a memmap. It isn't copied where that can be avoided, so don't change it afterwards.
    `workers` overrides `threads`, `device` and `scheduler`.
    """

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
        array = as_array(X, "X")
        if not len(array):
            raise LookalikeError("X has no rows: pass at least one to search among.")
        self.sample_shape = array.shape[1:]
        self.rows = as_rows(array, "X", metric, self.workers)

    def __len__(self) -> int:
        return len(self.rows)

    def __getstate__(self) -> dict[str, Any]:
        workers = Workers(self.workers.threads, self.workers.device)
        kept = {name: vars(self)[name] for name in ("metric", "sample_shape", "rows")}
        return {**kept, "workers": workers}

    @cached_property
    def _searcher(self) -> "Searcher | ClusterSearcher | GpuSearcher":
        if self.workers.device == "cuda":
            check_gpu()  # the index may have been pickled on another machine
            from lookalike.neighbors.gpu.searcher import GpuSearcher

            return GpuSearcher(self.rows)
        from lookalike.neighbors.searcher import ClusterSearcher, Searcher

        if self.workers.client is None:
            return Searcher(self.rows)
        return ClusterSearcher(self.rows, self.workers)

    def build(self) -> Self:
        """Prepare now for many queries that come one at a time, rather than once they have come."""
        from lookalike.neighbors.searcher import Searcher

        stand_ins, rows = np.arange(0, len(self), max(1, len(self) // 32)), np.arange(len(self))
        request = self._request(self.rows[stand_ins], min(10, len(self)), rows, stand_ins, None)
        if isinstance(self._searcher, Searcher):
            self._searcher.prepare(request, _LONG_SERVICE, 1, self.workers)
        self._searcher.search(request.part(slice(1)), self.workers)  # loads the kernels
        return self

    def search(
        self,
        Q: Any,
        k: int = 10,
        *,
        groups: Any = None,
        query_groups: Any = None,
        max_distance: float | None = None,
    ) -> tuple[Array, Array]:
        """The (queries, k) distances and indices of the nearest rows, by (distance, index).

        A row is left out if its entry in `groups` equals the query's in `query_groups`, or if it is
        farther than `max_distance`. Where fewer than k rows qualify, the rest is (inf, -1).
        """
        with single_threaded_blas():  # held once here, rather than by every step
            request = self._request(Q, k, groups, query_groups, max_distance)
            if not len(request.queries):
                return np.empty((0, k)), np.empty((0, k), np.intp)
            if self.workers.device == "cpu" and scan.spares_loading(self.rows, request):
                distances, indices = scan.search(self.rows, request)
            else:
                distances, indices = self._searcher.search(request, self.workers)
        if (indices[:, -1] == NOBODY).any():
            vacant = indices == NOBODY
            distances[vacant], indices[vacant] = np.inf, -1
        return distances, indices.astype(np.intp, copy=False)

    def _request(
        self, Q: Any, k: int, groups: Any, query_groups: Any, max_distance: float | None
    ) -> Request:
        count, dims = self.rows.shape
        if not isinstance(k, Integral) or not 1 <= k <= count:
            raise LookalikeError(
                f"k must be a whole number from 1 to the number of rows, {count}, not {k!r}."
            )
        ceiling = math.inf if max_distance is None else max_distance
        if not isinstance(ceiling, Real) or not ceiling >= 0:
            raise LookalikeError(f"max_distance must be zero or more, not {max_distance!r}.")
        queries = as_array(Q, "Q")
        check_layout(self.sample_shape, queries.shape)
        if (given := math.prod(queries.shape[1:])) != dims:
            raise LookalikeError(
                f"Each query must have {dims} values, as each row of X has, but Q's have {given}."
            )
        are_bytes = check_values(queries, "Q", self.metric, self.workers)
        narrowest = np.uint8 if are_bytes else kernel_dtype(queries.dtype)
        return Request(
            METRICS.index(self.metric),
            int(k),
            queries,
            self.rows.dtype.type if np.can_cast(narrowest, self.rows.dtype) else np.float64,
            np.broadcast_to(float(ceiling), len(queries)),
            *as_groups(groups, query_groups, count, len(queries)),
        )
