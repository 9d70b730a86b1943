"""Choosing a plan from the data and the demand. A poor choice costs time, and never correctness.

Costs are in cycles of one core. What a level of bound excludes is measured on a sample.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lookalike.arrays import Array, padded
from lookalike.compute.simd import instruction_set
from lookalike.compute.workers import Workers
from lookalike.neighbors.distances import COSINE, L1
from lookalike.neighbors.request import Request
from lookalike.neighbors.screen import dense
from lookalike.neighbors.screen.differences import Pooling, similar_columns
from lookalike.neighbors.screen.frame import Frame
from lookalike.neighbors.screen.plan import Level, Plan
from lookalike.neighbors.screen.products import Projection
from lookalike.neighbors.screen.shard import Shard, scan
from lookalike.neighbors.screen.tile import DIFFERENCES, PRODUCTS

_SAMPLE_VALUES = 2**23
_PILOT_ROWS, _PILOT_QUERIES = 1024, 32
# Encoding costs in proportion to the axes and refining in inverse proportion, so their best number
# goes as the root of a row's uses. `benchmarks.search` and `benchmarks.search_shapes` check these.
_AXES_FACTOR, _AXES_POWER = 1.2, 0.12
_FEW_DIMS = 32  # one stage holds them all, so there is nothing to gain by reducing them


class Estimate(NamedTuple):
    """A level's costs."""

    encoding: float  # for a row or a query
    screening: float  # for a pair that enters it
    survival: float  # the share of pairs that it fails to exclude


@dataclass(frozen=True)
class Costs:
    rows: Array
    request: Request
    queries: int  # how many are expected in all
    batch: int  # how many come at a time

    @property
    def dims(self) -> int:
        return self.rows.shape[1]

    @property
    def family(self) -> int:
        # L2 bounds L1 too, and in so few dimensions its 16-bit codes more than close the gap.
        return DIFFERENCES if self.request.metric == L1 and self.dims > 3 else PRODUCTS

    @property
    def exact(self) -> float:
        """One distance between vectors in the cache."""
        if self.request.dtype is not np.uint8:
            return 30 + self.dims * 0.5
        return 30 + self.dims * (1.2, 2.6, 3.4)[self.request.metric] / instruction_set().width

    @property
    def refining(self) -> float:
        """One distance to a row that has to be fetched."""
        return 60 + self.exact + self.rows[0].nbytes / 8

    @property
    def pairwise(self) -> float:
        """A scan that computes every distance."""
        return max(self.exact, self.rows[0].nbytes / (4 * self.batch)) + 200 * self.least_survival

    @property
    def dense(self) -> float:
        """A scan that bounds them by products first."""
        if self.request.metric == L1 or self.dims < _FEW_DIMS or self.batch < dense.QUERIES:
            return math.inf
        rows = min(len(self.rows), dense.MOST_ROWS)
        coding = 60 + 0.2 * self.dims + self.rows[0].nbytes / 8
        coding *= 1 / min(self.batch, dense.GROUP) + 1 / rows
        products = 4 + self.dims * 1.4 / instruction_set().width
        further_parts = (1 / rows - 1 / len(self.rows)) * (600 + 6e5 / self.batch)
        return coding + products + further_parts + self.least_survival * self.refining

    @property
    def scan(self) -> float:
        return min(self.pairwise, self.dense)

    @property
    def least_survival(self) -> float:
        """Even a perfect bound lets a few times k rows through, as the limit tightens."""
        share = min(1.0, self.request.k / len(self.rows))
        return min(1.0, share * (1 - math.log(share) / 3))

    def screening(self, code_bytes: float) -> float:
        return max((0.7 * code_bytes + 40) / instruction_set().width, code_bytes / (4 * self.batch))

    def plain(self) -> Estimate:
        code_bytes = self.dims * (2 if self.family == PRODUCTS else 1)
        return Estimate(60 + 1.5 * code_bytes, self.screening(code_bytes), self.least_survival)

    def total(self, chain: Sequence[Estimate]) -> float:
        """The cost for a pair of passing through these levels, with its share of encoding."""
        encoding = self.dims + sum(level.encoding for level in chain)
        cost, entering = encoding * (1 / self.queries + 1 / len(self.rows)), 1.0
        for level in chain:
            cost += entering * level.screening * (1.5 - entering / 2)  # a rare panel is cold
            entering = level.survival**0.7  # a panel enters with any one of its rows
        return cost + chain[-1].survival * self.refining


def choose_plan(costs: Costs, workers: Workers) -> tuple[Plan | None, float]:
    """The cheapest plan, None being a scan, and its cost for a pair."""
    pairs = len(costs.rows) * costs.queries
    plain = costs.total([costs.plain()]) + (1e6 + 400 * costs.dims) / pairs
    if costs.dims > _FEW_DIMS:
        reduction = _poolings if costs.family == DIFFERENCES else _principal_axes
        if choice := reduction(costs, min(plain, costs.scan) * pairs, workers):
            return _best_chain(costs, *choice, workers)
    if costs.scan <= plain:
        return None, costs.scan
    frame, sample = _frame(costs, 64 if costs.family == DIFFERENCES else 16)
    return _plan(costs, frame, [_plain_level(costs, sample)], plain), plain


Reduction = tuple[Frame, Array, list[tuple[Level, float]]]  # with each level's cost of encoding


def _poolings(costs: Costs, budget: float, workers: Workers) -> Reduction | None:
    """Pools of 4, 16, 64... columns, the largest first; None if they can't repay their cost."""
    dims = costs.dims
    if 4 * (2e7 + dims * (2e4 + len(costs.rows) + costs.queries)) > budget:
        return None
    frame, sample = _frame(costs, 256)
    columns = similar_columns(sample, workers)
    sizes = [4**power for power in range(1, 12) if dims >= 12 * 4**power]
    return (
        frame,
        sample,
        [(Pooling.fit(sample, s, columns), dims * (0.7 + 2 / s)) for s in sizes[::-1]],
    )


def _principal_axes(costs: Costs, budget: float, workers: Workers) -> Reduction | None:
    """More axes leave fewer rows to refine, so their best number grows with the work to come."""
    rows, dims = len(costs.rows), padded(costs.dims)
    uses = rows * costs.queries / (rows + costs.queries)
    count = padded(round(_AXES_FACTOR * math.sqrt(uses) * costs.request.k**_AXES_POWER), 32)
    count = min(count, 256, _SAMPLE_VALUES // (4 * dims) // 32 * 32, rows // 128 * 32)
    count = dims if dims <= min(3 * count, 640) else count
    sample_rows = min(rows, 16 * count, 4096, _SAMPLE_VALUES // dims)
    encoding = dims * count / 13
    products, algebra = (1, 1.5) if count == dims else (4, 10 + 3 * dims / max(count, 1))
    fitting = 1e7 + products * encoding * sample_rows + algebra * count**3
    if not count or 7 * fitting + 2 * encoding * (rows + costs.queries) > budget:
        return None
    frame, sample = _frame(costs, sample_rows)
    return frame, sample, [(Projection.principal(sample, costs.dims, count, workers), encoding)]


def _best_chain(
    costs: Costs, frame: Frame, sample: Array, reduced: list[tuple[Level, float]], workers: Workers
) -> tuple[Plan | None, float]:
    pilot = _pilot(costs, frame, workers)
    offers = [*reduced, (_plain_level(costs, sample), costs.plain().encoding)]
    estimates = list(workers.map(lambda offer: pilot(*offer), offers))
    # Between bytes an exact distance is nearly as quick as the plain level, and needs no codes.
    places = range(len(reduced) if costs.request.dtype is np.uint8 else len(offers))
    chains = [(len(reduced),), *(c for length in range(1, 5) for c in combinations(places, length))]
    cost, chain = min((costs.total([estimates[i] for i in chain]), chain) for chain in chains)
    if costs.scan <= cost:
        return None, costs.scan
    return _plan(costs, frame, [offers[i][0] for i in chain], cost), cost


def _pilot(costs: Costs, frame: Frame, workers: Workers) -> Callable[[Level, float], Estimate]:
    """A function that tries a level on a small search whose answer is known."""
    chosen = _sample(len(costs.rows), min(_PILOT_ROWS, _SAMPLE_VALUES // costs.dims), seed=1)
    rows, wanted = costs.rows[chosen], costs.request.k * len(chosen) / len(costs.rows)
    tried = min(_PILOT_QUERIES, 8 + costs.queries // 128)
    request = costs.request.part(_sample(len(costs.request.queries), tried, seed=2))
    request = request.among(chosen)._replace(k=math.ceil(wanted))
    request = request._replace(ceilings=scan(rows, request).distances[:, -1])
    pairs = len(rows) * len(request.queries)

    def estimate(level: Level, encoding: float) -> Estimate:
        plan = Plan(frame, (level,))
        coded = plan.encode(request.vectors(), workers)
        _, (code_bytes, refined) = Shard.build(plan, rows, workers).search(request, coded)
        survival = refined / pairs
        survival *= (wanted / request.k) ** (0.5 * (1 - survival))  # all the rows hold nearer ones
        survival = min(1.0, max(1.5 * survival, costs.least_survival))  # the limit starts loose
        return Estimate(encoding, costs.screening(code_bytes / pairs), survival)

    return estimate


def _plan(costs: Costs, frame: Frame, levels: Sequence[Level], cost: float) -> Plan:
    sketch_dims = levels[0].edges[1] // (2 if costs.family == PRODUCTS else 1)
    compact = sketch_dims <= (256 if costs.family == DIFFERENCES else 2 * _FEW_DIMS)
    repaid = costs.queries * cost > 1000 + 40 * sketch_dims and len(costs.rows) >= 2048
    return Plan(frame, tuple(levels), arranged=bool(compact and repaid))


def _plain_level(costs: Costs, sample: Array) -> Level:
    if costs.family == PRODUCTS:
        return Projection(costs.dims)
    return Pooling.fit(sample, 1, np.empty(0, np.int32))


def _frame(costs: Costs, count: int) -> tuple[Frame, Array]:
    chosen = _sample(len(costs.rows), min(count, _SAMPLE_VALUES // costs.dims), seed=0)
    return Frame.fit(costs.rows[chosen], costs.request.metric == COSINE)


def _sample(population: int, count: int, seed: int) -> Array:
    count = min(population, max(count, 4))
    return np.random.default_rng(seed).choice(population, count, replace=False)
