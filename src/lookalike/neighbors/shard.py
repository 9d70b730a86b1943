"""A run of rows with their codes packed for the tile, and the two ways to search rows."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lookalike.arrays import Array
from lookalike.jit import kernel
from lookalike.neighbors import kernels
from lookalike.neighbors.plan import Codes, Plan
from lookalike.neighbors.rows import frozen
from lookalike.neighbors.tile import WORD_BYTES, panel_rows
from lookalike.neighbors.topk import Neighbors, sort_heaps
from lookalike.neighbors.tree import Leaves, arrange
from lookalike.workers import Workers

_SCAN_BYTES = 2**14  # rows that stay in the first-level cache while the queries pass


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

    def against(self, rows: Array) -> kernels.Pairs:
        queries = self.vectors()
        return kernels.Pairs(
            self.metric,
            rows.shape[1],
            rows.itemsize,
            queries.itemsize,
            frozen(rows).view(np.uint8),
            queries.view(np.uint8),
            frozen(self.groups),
            frozen(self.query_groups),
            np.empty(len(queries)),
            *Neighbors.vacant(self.ceilings, self.k),
        )


def scan(rows: Array, request: Request) -> Neighbors:
    pairs = request.against(rows)
    kernels.scan(pairs, max(1, _SCAN_BYTES // rows[0].nbytes))
    sort_heaps(pairs.distances, pairs.indices)
    return Neighbors(pairs.distances, pairs.indices)


def candidate_capacity(k: int) -> int:
    """How many of a query's candidates wait, so that the likeliest can be tried first."""
    return 128 + 4 * k


@dataclass(frozen=True)
class Shard:
    plan: Plan
    rows: Array
    packed: kernels.Packed
    leaves: Leaves | None

    @classmethod
    def build(cls, plan: Plan, rows: Array, workers: Workers, step: str = "") -> Self:
        lanes = panel_rows(plan.family)
        panels = -(-len(rows) // lanes)
        codes = np.empty(panels * lanes * plan.edges[-1] + 64, np.uint8)
        codes = codes[-codes.ctypes.data % 64 :][: len(codes) - 64]  # no load straddles two lines
        terms = np.empty((len(plan.fresh), panels, 3, lanes), np.float32)
        order, leaves, leaf_panels = np.arange(len(rows), dtype=np.int32), None, panels
        if plan.arranged:
            coded = plan.encode(rows, workers, step)
            sketch, offsets = plan.sketch(coded)
            order = arrange(sketch, lanes, workers)
            leaf_panels = max(1, 2 ** round(math.log2(len(rows)) / 2) // lanes)
            leaves = Leaves.around(sketch[order], offsets[order], leaf_panels * lanes)

        def pack(span: slice) -> None:
            if plan.arranged:
                source, which = coded, order[span]
            else:
                source, which = plan.encode(rows[span], workers), order[: span.stop - span.start]
            word = WORD_BYTES[plan.family]
            words, packed = source.codes.view(f"u{word}"), codes.view(f"u{word}")
            _pack(
                words, source.terms, which, plan.edges // word, span.start // lanes, packed, terms
            )

        workers.run(pack, plan.blocks(len(rows)), "" if plan.arranged else step)
        packed = kernels.Packed(
            plan.family, plan.edges, plan.fresh, codes, terms, order, leaf_panels
        )
        return cls(plan, rows, packed, leaves)

    def search(self, request: Request, coded: Codes) -> tuple[Neighbors, Array]:
        """The best rows for a group of queries, and the work that it took (see `Scratch`)."""
        edges, count = self.plan.edges, len(coded.codes)
        stages = [coded.codes[:, edges[i] : edges[i + 1]].ravel() for i in range(len(edges) - 1)]
        probes = kernels.Probes(
            np.concatenate(stages),
            np.ascontiguousarray(coded.terms.transpose(1, 0, 2)),
            *self.plan.allowance(coded),
            *self._itinerary(coded, request.k),
        )
        lanes = self.packed.terms.shape[-1]
        scratch = kernels.Scratch.create(count, lanes, candidate_capacity(request.k))
        pairs = request.against(self.rows)
        kernels.screen(pairs, self.packed, probes, scratch)
        sort_heaps(pairs.distances, pairs.indices)
        return Neighbors(pairs.distances, pairs.indices), scratch.work

    def _itinerary(self, coded: Codes, k: int) -> tuple[Array, Array, Array]:
        """Each query visits its nearest leaves first, which soon gives it a tight limit."""
        rounds = []
        if self.leaves is None:
            floors = remoteness = np.zeros((1, len(coded.codes)), np.float32)
        else:
            floors, remoteness = self.leaves.measure(*self.plan.sketch(coded), self.plan.family)
            ranked = np.sort(remoteness.T.copy(), axis=1)
            visited = max(2, 4 * k * len(floors) // len(self.rows))
            while 2 * visited <= len(floors) and len(rounds) < 3:
                rounds.append(ranked[:, visited - 1])
                visited *= 4
        everywhere = np.full(len(coded.codes), np.inf, np.float32)
        return floors, remoteness, np.array([-everywhere, *rounds, everywhere])


@kernel(_nrt=False)
def _pack(
    words: Array,
    terms: Array,
    which: Array,
    edges: Array,
    first_panel: int,
    packed_words: Array,
    packed_terms: Array,
) -> None:
    stages, panels, _, lanes = packed_terms.shape
    for start in range(0, len(which), lanes):
        panel = first_panel + start // lanes
        for stage in range(stages):
            width = edges[stage + 1] - edges[stage]
            target = packed_words[(edges[stage] * panels + width * panel) * lanes :]
            for lane in range(lanes):
                row = which[min(start + lane, len(which) - 1)]
                source = words[row, edges[stage] :]
                for j in range(width):
                    target[np.uint64(j * lanes + lane)] = source[j]
                for term in range(3):
                    filled = terms[row, stage, term] if start + lane < len(which) else np.nan
                    packed_terms[stage, panel, term, lane] = filled
