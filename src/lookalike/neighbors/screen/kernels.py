"""The search's inner loops: screen a shard for a group of queries, and refine what is left."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from lookalike.arrays import Array
from lookalike.compute.jit import kernel, subroutine
from lookalike.compute.simd import lowest_bit
from lookalike.neighbors.distances import COSINE
from lookalike.neighbors.request import Neighbors, Request, frozen
from lookalike.neighbors.screen.exact import call_sums, distance, sums_address
from lookalike.neighbors.screen.tile import PRODUCTS, sift
from lookalike.neighbors.screen.topk import partition, replace_worst, select

# Rows go in twos if they are long and in the cache. Others gain more by being fetched ahead.
_LONG_ROW, CACHED_ROWS = 512, 1024


class Pairs(NamedTuple):
    """Rows, queries, and a heap of the best rows for each query."""

    sums: int  # the address of the exact sums' code
    metric: int
    dims: int
    row_size: int  # bytes in one value
    query_size: int
    rows: Array  # as bytes, so that one compiled kernel serves every dtype
    queries: Array
    groups: Array  # empty where no row is left out
    query_groups: Array
    squares: Array  # S qq of each query, under cosine
    distances: Array
    indices: Array

    @classmethod
    def create(cls, rows: Array, request: Request) -> Self:
        queries = request.vectors()
        return cls(
            sums_address(),
            request.metric,
            rows.shape[1],
            rows.itemsize,
            queries.itemsize,
            frozen(rows).view(np.uint8),
            queries.view(np.uint8),
            frozen(request.groups),
            frozen(request.query_groups),
            np.empty(len(queries)),
            *Neighbors.vacant(request.ceilings, request.k),
        )


class Panels(NamedTuple):
    """A shard's codes, stage by stage and panel by panel."""

    families: Array  # (stages,)
    edges: Array  # (stages + 1,): the bytes of a code at which stages start
    fresh: Array  # (stages,): whether a stage is the first of its level
    codes: Array
    terms: Array  # (stages, panels, 3, rows in a panel)
    order: Array  # the row in each lane
    leaf_panels: int


class Probes(NamedTuple):
    """A group of queries' codes, and the order in which they visit leaves."""

    codes: Array  # stage by stage
    terms: Array  # (stages, queries, 3)
    stretch: float  # a distance t allows a coded distance of stretch * t + slack
    slack: Array
    leaves: Array  # those to visit
    floors: Array  # (leaves, queries)
    remoteness: Array  # (leaves, queries)
    horizons: Array  # (rounds + 1, queries): a round visits the leaves between two of these


class Scratch(NamedTuple):
    limits: Array
    tallies: Array
    visitors: Array
    kept: Array
    masks: Array
    waiting: Array  # how many candidates each query has
    bounds: Array  # (queries, capacity)
    candidates: Array
    work: Array  # bytes of code compared, and exact distances computed

    @classmethod
    def create(cls, queries: int, lanes: int, capacity: int) -> Self:
        visitors, kept, masks, waiting = np.zeros((4, queries), np.int64)
        return cls(
            np.empty(queries, np.float32),
            np.empty((queries, 2, lanes), np.float32),
            visitors,
            kept,
            masks,
            waiting,
            np.empty((queries, capacity + lanes), np.float32),
            np.empty((queries, capacity + lanes), np.int32),
            np.zeros(2, np.int64),
        )


@subroutine
def measure_query(pairs: Pairs, query: int) -> None:
    if pairs.metric == COSINE:
        size, vector = pairs.query_size, pairs.queries[query]
        sums = call_sums(pairs.sums, COSINE, size, size, 0, vector, vector, vector, pairs.dims)
        pairs.squares[query] = sums[1]


@subroutine
def _is_left_out(pairs: Pairs, query: int, row: int) -> bool:
    return len(pairs.groups) > 0 and pairs.groups[row] == pairs.query_groups[query]


@subroutine
def _sums(pairs: Pairs, query: int, row: int, upcoming: int, both: bool) -> Sequence[float]:
    return call_sums(
        pairs.sums,
        pairs.metric,
        pairs.row_size,
        pairs.query_size,
        both,
        pairs.rows[row],
        pairs.queries[query],
        pairs.rows[upcoming],
        pairs.dims,
    )


@subroutine
def _offer(pairs: Pairs, query: int, row: int, total: float, square: float) -> bool:
    """Finish one exact distance. Returns whether the row is among the query's best so far."""
    distances, indices = pairs.distances[query], pairs.indices[query]
    apart = distance(pairs.metric, total, square, pairs.squares[query])
    better = apart < distances[0] or (apart == distances[0] and row < indices[0])
    if better:
        replace_worst(distances, indices, len(distances), apart, row)
    return better


@kernel
def scan(pairs: Pairs, block: int) -> None:
    """Compute every distance, for `block` rows at a time so that they stay in the cache."""
    for query in range(len(pairs.queries)):
        measure_query(pairs, query)
    count = len(pairs.rows)
    for start in range(0, count, block):
        for query in range(len(pairs.queries)):
            for row in range(start, min(start + block, count)):
                if not _is_left_out(pairs, query, row):
                    sums = _sums(pairs, query, row, row + (row + 1 < count), False)
                    _offer(pairs, query, row, sums[0], sums[1])


@subroutine
def _limit(pairs: Pairs, family: int, stretch: float, slack: float, query: int) -> float:
    """The greatest bound that a row can have, and yet tie with the query's k-th best."""
    worst = pairs.distances[query, 0]
    if pairs.metric == COSINE:  # between unit vectors |q - r|^2 = 2 (1 - cos), here with rounding
        worst = math.sqrt(2 * (worst + (pairs.dims + 16) * 2.0**-50))
    reach = stretch * worst + slack
    return reach * reach if family == PRODUCTS else reach


@subroutine
def _enlist(pairs: Pairs, scratch: Scratch, query: int, mask: int, rows: Array) -> bool:
    """Add a panel's rows to a query's candidates. Returns whether there is room for no more."""
    bounds, candidates = scratch.bounds[query], scratch.candidates[query]
    tallies, waiting = scratch.tallies[query, 1], np.uint64(scratch.waiting[query])
    while mask:
        lane = lowest_bit(mask)
        mask &= mask - 1
        bounds[waiting], candidates[waiting] = tallies[lane], rows[lane]
        waiting += np.uint64(not _is_left_out(pairs, query, np.int64(rows[lane])))
    scratch.waiting[query] = waiting
    return scratch.waiting[query] + len(tallies) > len(bounds)


@subroutine
def refine(
    pairs: Pairs,
    query: int,
    bounds: Array,
    rows: Array,
    family: int,
    stretch: float,
    slack: float,
    work: Array,
) -> np.float32:
    """Try a query's k likeliest rows, then those that they don't exclude. Returns its new limit."""
    count = np.int64(len(bounds))
    k = pairs.distances.shape[1]
    start, stop = np.int64(0), k if k < count else count
    select(bounds, rows, start, count, stop)
    limit = np.float32(_limit(pairs, family, stretch, slack, query))
    in_twos = pairs.query_size == 4 and pairs.dims >= _LONG_ROW and len(pairs.rows) <= CACHED_ROWS
    next_total = next_square = 0.0
    while start < stop:
        known = np.int64(-1)  # the candidate whose sums came with those of the one before
        for i in range(start, stop):
            if bounds[i] <= limit:
                work[1] += 1
                following = i + (i + 1 < stop)
                if i != known:
                    both = in_twos and i < following and bounds[following] <= limit
                    row, upcoming = np.int64(rows[i]), np.int64(rows[following])
                    total, square, next_total, next_square = _sums(
                        pairs, query, row, upcoming, both
                    )
                    known = np.int64(following if both else -1)
                else:
                    total, square = next_total, next_square
                if _offer(pairs, query, np.int64(rows[i]), total, square):
                    limit = np.float32(_limit(pairs, family, stretch, slack, query))
        start, count = stop, partition(bounds, rows, stop, count, limit, True)
        stop = count
    return limit


@subroutine
def _settle(pairs: Pairs, family: int, probes: Probes, scratch: Scratch, query: int) -> None:
    bounds, rows = scratch.bounds[query, : scratch.waiting[query]], scratch.candidates[query]
    stretch, slack, scratch.waiting[query] = probes.stretch, probes.slack[query], 0
    scratch.limits[query] = refine(pairs, query, bounds, rows, family, stretch, slack, scratch.work)


@kernel
def screen(pairs: Pairs, packed: Panels, probes: Probes, scratch: Scratch) -> None:
    """Visit the leaves in rounds, nearest first, and refine the rows that no stage excludes."""
    stages, panels, _, lanes = packed.terms.shape
    queries = len(pairs.queries)
    visitors, kept, limits = scratch.visitors, scratch.kept, scratch.limits
    family = packed.families[0]
    for query in range(queries):
        measure_query(pairs, query)
        limits[query] = _limit(pairs, family, probes.stretch, probes.slack[query], query)

    for turn in range(len(probes.horizons) - 1):
        near, far = probes.horizons[turn], probes.horizons[turn + 1]
        for leaf in range(len(probes.floors)):
            floors, remoteness, visiting = probes.floors[leaf], probes.remoteness[leaf], 0
            for query in range(queries):
                visitors[visiting] = query
                due = (near[query] < remoteness[query]) & (remoteness[query] <= far[query])
                visiting += due & (floors[query] <= limits[query])
            if visiting == 0:
                continue

            first = probes.leaves[leaf] * packed.leaf_panels
            for panel in range(first, min(first + packed.leaf_panels, panels)):
                live, count, stage = visitors, visiting, 0
                while count > 0 and stage < stages:
                    start = packed.edges[stage]
                    width = packed.edges[stage + 1] - start
                    scratch.work[0] += count * width * lanes
                    count = sift(
                        packed.families[stage],
                        packed.codes[(start * panels + width * panel) * lanes :],
                        packed.terms[stage, panel],
                        width,
                        packed.fresh[stage],
                        probes.codes[start * queries :],
                        probes.terms[stage],
                        limits,
                        scratch.tallies,
                        live,
                        count,
                        kept,
                        scratch.masks,
                    )
                    live, stage = kept, stage + 1

                for i in range(count):
                    query, mask = kept[i], scratch.masks[i]
                    if _enlist(pairs, scratch, query, mask, packed.order[panel * lanes :]):
                        _settle(pairs, family, probes, scratch, query)

        for query in range(queries):
            _settle(pairs, family, probes, scratch, query)
