"""A run of rows with their codes packed for the tile, and the two ways to search rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from lookalike.arrays import Array, aligned
from lookalike.compute.jit import kernel
from lookalike.compute.workers import Workers
from lookalike.neighbors.request import Neighbors, Request
from lookalike.neighbors.screen import kernels
from lookalike.neighbors.screen.plan import Codes, Plan
from lookalike.neighbors.screen.tile import BIAS, BYTE_PRODUCTS, WORD_BYTES, panel_rows
from lookalike.neighbors.screen.topk import sorted_heaps
from lookalike.neighbors.screen.tree import Leaves, arrange

_FEW_DIMS = 4  # up to here, boxes alone exclude nearly every leaf
_SCAN_BYTES = 2**14  # rows that stay in the first-level cache while the queries pass


def scan(rows: Array, request: Request) -> Neighbors:
    pairs = kernels.Pairs.create(rows, request)
    kernels.scan(pairs, max(1, _SCAN_BYTES // rows[0].nbytes))
    return sorted_heaps(pairs.distances, pairs.indices)


def candidate_capacity(k: int) -> int:
    """How many of a query's candidates wait, so that the likeliest can be tried first."""
    return 64 + 4 * k


@dataclass(frozen=True)
class Shard:
    plan: Plan
    rows: Array
    packed: kernels.Panels
    leaves: Leaves | None

    @classmethod
    def build(cls, plan: Plan, rows: Array, workers: Workers, step: str = "") -> Self:
        lanes = panel_rows(plan.family)
        panels = -(-len(rows) // lanes)
        codes = aligned((panels * lanes * plan.edges[-1],), np.uint8)
        terms = np.empty((len(plan.fresh), panels, 3, lanes), np.float32)
        order, leaves, leaf_panels = np.arange(len(rows), dtype=np.int32), None, panels
        if plan.arranged:
            coded = plan.encode(rows, workers, step)
            sketch, offsets = plan.sketch(coded)
            size = 2 ** round(math.log2(len(rows)) / 2)
            size = min(size, 128) if sketch.shape[1] <= _FEW_DIMS else size
            leaf_panels = max(1, size // lanes)
            order = arrange(sketch, lanes * max(1, leaf_panels // 16), workers)
            leaves = Leaves.around(sketch[order], offsets[order], leaf_panels * lanes)

        def pack(span: slice) -> None:
            if plan.arranged:
                source, which = coded, order[span]
            else:
                source, which = plan.encode(rows[span], workers), order[: span.stop - span.start]
            words, packed = source.codes.view(np.uint32), codes.view(np.uint32)
            _pack(
                words,
                source.terms,
                which,
                plan.edges // 4,
                WORD_BYTES[plan.family] // 4,
                span.start // lanes,
                packed,
                terms,
            )

        workers.run(pack, plan.blocks(len(rows)), "" if plan.arranged else step)
        packed = kernels.Panels(
            plan.families, plan.edges, plan.fresh, codes, terms, order, leaf_panels
        )
        return cls(plan, rows, packed, leaves)

    def search(self, request: Request, coded: Codes) -> tuple[Neighbors, Array]:
        """The best rows for a group of queries, and the work that it took (see `Scratch`)."""
        edges, count = self.plan.edges, len(coded.codes)
        codes = np.empty(coded.codes.size, np.uint8)
        for family, (start, stop) in zip(self.plan.families, pairwise(edges), strict=True):
            stage = codes[start * count : stop * count].reshape(count, -1)
            np.add(coded.codes[:, start:stop], BIAS if family == BYTE_PRODUCTS else 0, out=stage)
        terms = np.ascontiguousarray(coded.terms.transpose(1, 0, 2))
        stretch, slack = self.plan.allowance(coded)
        lanes = self.packed.terms.shape[-1]
        scratch = kernels.Scratch.create(count, lanes, candidate_capacity(request.k))
        pairs = kernels.Pairs.create(self.rows, request)
        for traversal in self._traversals(coded, request.k, scratch.limits):
            probes = kernels.Probes(codes, terms, stretch, slack, *traversal)
            kernels.screen(pairs, self.packed, probes, scratch)
        return sorted_heaps(pairs.distances, pairs.indices), scratch.work

    def _traversals(self, coded: Codes, k: int, limits: Array) -> Iterator[tuple[Array, ...]]:
        """The leaves to visit, as `Probes` has them. The `limits` fall with each traversal."""
        everywhere = np.full(len(coded.codes), np.inf, np.float32)
        if (leaves := self.leaves) is None:
            zeros = np.zeros((1, len(everywhere)), np.float32)
            yield np.zeros(1, np.intp), zeros, zeros, np.array([-everywhere, everywhere])
            return
        sketch = (*self.plan.sketch(coded), self.plan.family)
        count = len(leaves.offsets)

        def traversal(chosen: Array, visits: Sequence[int]) -> tuple[Array, ...]:
            floors, remoteness = leaves.part(chosen).measure(*sketch)
            ranks = [visit - 1 for visit in visits if 2 * visit <= len(chosen)]
            horizons = np.sort(remoteness.T.copy(), axis=1).T[ranks] if ranks else remoteness[:0]
            return chosen, floors, remoteness, np.array([-everywhere, *horizons, everywhere])

        # Each query visits its nearest leaves first, which soon gives it a tight limit.
        first = max(2, 4 * k * count // len(self.rows))
        if sketch[0].shape[1] > _FEW_DIMS or len(everywhere) < 16:
            yield traversal(np.arange(count), [first, 4 * first, 16 * first])
            return
        # In few dimensions most leaves are far from the whole group, and no query need ask.
        floors = leaves.floors_for_all(*sketch)
        rank = min(first, count - 1)
        nearby = floors <= max(0, np.partition(floors, rank)[rank])
        yield traversal(np.flatnonzero(nearby), [first // 2, 4 * first])
        yield traversal(np.flatnonzero(~nearby & (floors <= limits.max())), [])


@kernel
def _pack(
    words: Array,
    terms: Array,
    which: Array,
    edges: Array,
    run: int,
    first_panel: int,
    packed_words: Array,
    packed_terms: Array,
) -> None:
    """Deal the rows `which` across the lanes of panels, `run` 32-bit words at a time."""
    stages, panels, _, lanes = packed_terms.shape
    for start in range(0, len(which), lanes):
        panel = first_panel + start // lanes
        for stage in range(stages):
            first, last = edges[stage], edges[stage + 1]
            for lane in range(lanes):
                filled = start + lane < len(which)
                row = which[start + lane * filled]
                place = (first * panels + (last - first) * panel) * lanes + lane * run
                for j in range(first, last, run):
                    packed_words[np.uint64(place)] = words[row, np.uint64(j)]
                    packed_words[np.uint64(place + run - 1)] = words[row, np.uint64(j + run - 1)]
                    place += lanes * run
                for term in range(3):
                    value = terms[row, stage, term]
                    packed_terms[stage, panel, term, lane] = value if filled else np.nan
