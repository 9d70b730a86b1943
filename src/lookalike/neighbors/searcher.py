"""Planning a search when that pays, and cutting it into tasks for threads or for Dask."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from lookalike.arrays import Array, padded, spans
from lookalike.compute.workers import Workers, single_threaded_blas
from lookalike.neighbors.request import Neighbors, Request
from lookalike.neighbors.screen import dense, kernels
from lookalike.neighbors.screen.plan import Plan
from lookalike.neighbors.screen.planner import Costs, choose_plan
from lookalike.neighbors.screen.shard import Shard, candidate_capacity, scan
from lookalike.neighbors.screen.tree import arrange

SEARCHING = "Finding neighbours"
INDEXING = "Indexing"

SHARD_BYTES = 80 * 2**20  # of codes
KEPT_BYTES = 2**30  # past this, codes are made one shard at a time, and dropped
BATCH_BYTES = 32 * 2**20  # of queries' codes
_TASK_BYTES = 8 * 2**20
_SHORTEST_TASK, _LONGEST_TASK = 1e6, 6e8  # cycles
_GROUP = 512  # queries that share one pass over the codes
_SENT_BYTES = 128 * 2**20
_MESSAGE_BYTES = 4 * 2**20
_MOST_QUERIES = 2048

_preparing: WeakKeyDictionary["Searcher", threading.Lock] = WeakKeyDictionary()


class Prepared(NamedTuple):
    plan: Plan | None
    pair_cost: float
    shards: list[Shard]  # empty where the codes aren't kept
    good_until: float  # the number of queries in all at which to plan again


class Searcher:
    """Rows, and whatever codes the queries so far have paid for."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows
        self.demand = 0
        self.prepared: Prepared | None = None  # replaced whole, so that threads need no lock

    def __reduce__(self) -> tuple[Any, ...]:
        return Searcher, (self.rows,)  # codes are packed for this CPU

    def __sizeof__(self) -> int:  # so that Dask brings tasks to the rows, and not the reverse
        return self.rows.nbytes

    def prepare(self, request: Request, queries: int, batch: int, workers: Workers) -> Prepared:
        """Get ready for `queries` in all, `batch` at a time, unless that has been done."""
        if (prepared := self.prepared) and queries < prepared.good_until:
            return prepared
        with single_threaded_blas():
            plan, cost = choose_plan(Costs(self.rows, request, queries, batch), workers)
            if plan and plan.row_bytes * len(self.rows) > KEPT_BYTES:
                if queries > batch:  # codes that are dropped must pay within one call
                    plan, cost = choose_plan(Costs(self.rows, request, batch, batch), workers)
                return Prepared(plan, cost, [], 0)
        self.prepared = None
        shards = list(self._build(plan, workers)) if plan else []
        self.prepared = prepared = Prepared(plan, cost, shards, (8 if plan else 2) * queries)
        return prepared

    def search(self, request: Request, workers: Workers) -> Neighbors:
        count = len(request.queries)
        self.demand += count
        best = Neighbors.vacant(request.ceilings, request.k)
        request = request._replace(ceilings=best.distances[:, -1])  # they fall as rows are found
        costs = Costs(self.rows, request, count, count)
        if workers.one_off and _spares_compiling(costs.pairwise * self.demand * len(self.rows)):
            _scan(costs, best, workers)
            return best
        plan, cost, shards, _ = self.prepare(request, self.demand, count, workers)
        if plan is None:
            (_scan_densely if costs.dense < costs.pairwise else _scan)(costs, best, workers)
            return best

        parts = self._shard_spans(plan)
        batches = spans(count, max(1, BATCH_BYTES // (plan.row_bytes + 256)))
        for i, part in enumerate(parts):
            shard = shards[i] if shards else Shard.build(plan, self.rows[part], workers)
            for j, batch in enumerate(batches):
                overall = _as_part(workers, i * len(batches) + j, len(parts) * len(batches))
                asked = request.among(part).part(batch)
                _screen(shard, asked, cost, best.part(batch), part.start, overall)
        return best

    def _shard_spans(self, plan: Plan) -> list[slice]:
        sketch_bytes = 64 + 4 * int(plan.edges[1]) if plan.arranged else 0
        most = max(1, SHARD_BYTES // (plan.row_bytes + sketch_bytes))
        return even_spans(len(self.rows), -(-len(self.rows) // most))

    def _build(self, plan: Plan, workers: Workers) -> Iterator[Shard]:
        parts = self._shard_spans(plan)
        for i, part in enumerate(parts):
            yield Shard.build(plan, self.rows[part], _as_part(workers, i, len(parts)), INDEXING)


def _spares_compiling(cycles: float) -> bool:
    """The bounds take seconds to compile on a first run, and a small scan a tenth of one."""
    return cycles < _LONGEST_TASK and not (kernels.screen.signatures or dense.screen.signatures)


def _scan(costs: Costs, best: Neighbors, workers: Workers) -> None:
    count, rows, request = costs.batch, costs.rows, costs.request
    tasks = _task_count(costs.pairwise * count * len(rows), workers)
    query_bytes = rows.shape[1] * np.dtype(request.dtype).itemsize + 16 * request.k
    group = max(4, min(2**18 // query_bytes, -(-count // tasks) if count > 64 else count))
    groups = even_spans(count, -(-count // group))
    _in_pieces(scan, costs, even_spans(len(rows), -(-tasks // len(groups))), groups, best, workers)


def _scan_densely(costs: Costs, best: Neighbors, workers: Workers) -> None:
    count, rows, request = costs.batch, len(costs.rows), costs.request
    parts = even_spans(rows, -(-rows // dense.MOST_ROWS))
    tasks = _task_count(costs.dense * count * parts[0].stop, workers)
    query_bytes = 16 * request.k
    if request.queries.dtype != request.dtype or not request.queries.flags.c_contiguous:
        query_bytes += costs.dims * np.dtype(request.dtype).itemsize  # a task copies its queries
    tasks = max(tasks, -(-count * query_bytes // BATCH_BYTES))
    if len(parts) < workers.threads and tasks > 1:
        tasks = padded(tasks, workers.threads)
    _in_pieces(dense.search, costs, parts, even_spans(count, tasks), best, workers)


def _in_pieces(
    search: Callable[[Array, Request], Neighbors],
    costs: Costs,
    parts: list[slice],
    groups: list[slice],
    best: Neighbors,
    workers: Workers,
) -> None:
    """Search each part of the rows for each group of queries."""
    pieces = [(part, group) for part in parts for group in groups]

    def task(piece: tuple[slice, slice]) -> Neighbors:
        part, queries = piece
        return search(costs.rows[part], costs.request.among(part).part(queries))

    for (part, queries), found in zip(pieces, workers.map(task, pieces, SEARCHING), strict=True):
        best.absorb(queries, found, part.start)


def _screen(
    shard: Shard, request: Request, cost: float, best: Neighbors, first_row: int, workers: Workers
) -> None:
    """Search a shard for a batch of queries, in groups of similar ones."""
    plan, count = shard.plan, len(request.queries)
    coded = plan.encode(request.queries, workers)
    query_bytes = 8 * candidate_capacity(request.k) + 16 * request.k
    if plan.arranged or request.queries.dtype != request.dtype:  # a task then copies its queries
        query_bytes += shard.rows.shape[1] * np.dtype(request.dtype).itemsize
    most = max(8, min(_GROUP * (4 if len(shard.rows) < 256 else 1), _TASK_BYTES // query_bytes))
    tasks = max(_task_count(cost * count * len(shard.rows), workers), -(-count // most))
    tasks = -(-tasks // workers.threads) * workers.threads if tasks > 1 else 1
    groups: list[Any] = even_spans(count, min(tasks, -(-count // 4)))
    if plan.arranged and len(groups) > 1:
        order = arrange(plan.sketch(coded)[0], 16, workers)
        groups = [order[group] for group in groups]

    def task(group: slice | Array) -> None:
        found, _ = shard.search(request.part(group), coded.part(group))
        best.absorb(group, found, first_row)

    workers.run(task, groups, SEARCHING)


def even_spans(count: int, parts: int) -> list[slice]:
    return spans(count, -(-count // parts))


def _task_count(cycles: float, workers: Workers) -> int:
    """A task for each thread where they would be long enough, and none too long for Ctrl-C."""
    return int(max(1, min(workers.threads, cycles / _SHORTEST_TASK), cycles / _LONGEST_TASK))


def _as_part(workers: Workers, part: int, parts: int) -> Workers:
    """Workers that report their tasks as one of several equal parts of a step."""
    if (report := workers.progress) is None or parts == 1:
        return workers
    return replace(
        workers,
        progress=lambda step, done, total: report(
            step, 100 * part + 100 * done // total, 100 * parts
        ),
    )


class ClusterSearcher:
    """The rows are sent once, in shards, and each shard's best k are merged."""

    def __init__(self, rows: Array, workers: Workers) -> None:
        machines = max(1, len(workers.client.nthreads()))
        self.parts = even_spans(len(rows), machines * -(-rows.nbytes // (machines * _SENT_BYTES)))
        self.shards = [workers.share(Searcher, rows[part]) for part in self.parts]

    def search(self, request: Request, workers: Workers) -> Neighbors:
        count = len(request.queries)
        query_bytes = request.queries[0].nbytes + 16 * request.k
        batches = spans(count, min(_MOST_QUERIES, max(16, _MESSAGE_BYTES // query_bytes)))
        pieces = [(batch, i) for batch in batches for i in range(len(self.parts))]
        tasks = [(self.shards[i], request.among(self.parts[i]).part(b), count) for b, i in pieces]
        best = Neighbors.vacant(request.ceilings, request.k)
        answers = workers.spread(_search_shard, tasks, SEARCHING)
        for (batch, i), found in zip(pieces, answers, strict=True):
            best.absorb(batch, found, self.parts[i].start)
        return best


def _search_shard(searcher: Searcher, request: Request, expected: int) -> Neighbors:
    with _preparing.setdefault(searcher, threading.Lock()):  # a worker's threads build codes once
        searcher.prepare(request, expected, len(request.queries), Workers())
    return searcher.search(request, Workers())
