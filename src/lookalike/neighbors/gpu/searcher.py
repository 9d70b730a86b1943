"""Searching on the GPU: shards that fit its memory, each searched in rounds."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch

from lookalike.arrays import Array
from lookalike.compute.cuda import explaining_full_memory, free_bytes, upload
from lookalike.compute.workers import Workers
from lookalike.neighbors.distances import PARTIAL_SUMS
from lookalike.neighbors.gpu import kernels
from lookalike.neighbors.gpu.screens import WORD, GpuCodes, Screen, choose_screen
from lookalike.neighbors.request import NOBODY, Neighbors, Request
from lookalike.neighbors.searcher import SEARCHING, even_spans

GROWTH = 6
FEW_PAIRS = 2**18  # measuring these takes about as long as starting a round
ROUND_WORDS = 2**26
REFINED_WORDS = 2**19
BATCH_QUERIES = 2**14
_BATCH_BYTES = 2**28
_MOST_ROWS = 2**30  # of a shard, so that int32 numbers them
_LONGEST_BYTE_SUM = 2**23  # each of 256 lanes then stays within int32

_one_at_a_time = threading.RLock()  # threads would only share the GPU, and multiply its scratch


class GpuSearcher:
    """Rows stay on the GPU between searches if they fit, and else stream through it."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows
        # Rows and codes may take half of the free memory. The rest is for the rounds.
        row_bytes = (rows.itemsize + 2) * rows.shape[1] + 320
        most = max(1, min(_MOST_ROWS, free_bytes() // 2 // row_bytes))
        self.parts = even_spans(len(rows), -(-len(rows) // most))
        self.resident: dict[tuple[int, bool], GpuShard] = {}  # one at most

    def search(self, request: Request, workers: Workers) -> Neighbors:
        best = Neighbors.vacant(request.ceilings, request.k)
        request = request._replace(ceilings=best.distances[:, -1])  # they fall as rows are found
        count, query_bytes = len(request.queries), 8 * self.rows.shape[1] + 64 * request.k
        most = max(1, min(BATCH_QUERIES, _BATCH_BYTES // query_bytes))
        batches = even_spans(count, -(-count // most))

        def task(piece: tuple[slice, slice]) -> None:
            part, batch = piece
            shard = self._shard(part, request, workers)
            best.absorb(batch, shard.search(request.among(part).part(batch), workers), part.start)

        with _one_at_a_time, explaining_full_memory():
            pieces = [(part, batch) for part in self.parts for batch in batches]
            replace(workers, threads=1).run(task, pieces, SEARCHING)
        return best

    def _shard(self, part: slice, request: Request, workers: Workers) -> "GpuShard":
        all_bytes = request.dtype == np.uint8
        if (key := (part.start, all_bytes)) not in self.resident:
            self.resident.clear()
            screen = choose_screen(self.rows[part], request.metric, all_bytes)
            self.resident[key] = GpuShard.build(screen, self.rows[part], workers)
        return self.resident[key]


@dataclass(frozen=True)
class GpuShard:
    screen: Screen
    rows: torch.Tensor
    order: torch.Tensor  # the row that each code stands for
    codes: GpuCodes

    @classmethod
    def build(cls, screen: Screen, rows: Array, workers: Workers) -> Self:
        vectors, chance = upload(rows, workers), torch.Generator("cuda").manual_seed(0)
        order = torch.randperm(len(rows), generator=chance, dtype=torch.int32, device="cuda")
        return cls(screen, vectors, order, screen.encode(vectors, order))

    def search(self, request: Request, workers: Workers) -> Neighbors:
        queries = upload(request.vectors(), workers)
        coded = self.screen.encode(queries, torch.arange(len(queries), device="cuda"))
        best = Best(upload(request.ceilings, workers), request.k)
        if grouped := len(request.groups):
            groups = upload(request.groups, workers)
            query_groups = upload(request.query_groups, workers)
        for span in _rounds(len(self.rows), len(queries), request.k):
            bits = self.screen.sift(self.codes, span, coded, best.distances[:, -1])
            for position, query in _set_bits(bits):
                row = self.order[span][position]
                if grouped:
                    (others,) = (groups[row] != query_groups[query]).nonzero(as_tuple=True)
                    row, query = row[others], query[others]
                best.offer(query, row, _measure(request.metric, self.rows, row, queries, query))
        return best.download()


class Best:
    """Each query's best k rows so far, in order. A vacant place holds the query's ceiling."""

    def __init__(self, ceilings: torch.Tensor, k: int) -> None:
        self.distances = ceilings[:, None].repeat(1, k)
        self.rows = torch.full_like(self.distances, _MOST_ROWS, dtype=torch.int32)
        self.queries = torch.arange(len(ceilings), dtype=torch.int32, device="cuda")
        self.owners = self.queries.repeat_interleave(k)
        self.places = torch.arange(k, device="cuda")

    def offer(self, query: torch.Tensor, row: torch.Tensor, distance: torch.Tensor) -> None:
        limit, last = self.distances[:, -1][query], self.rows[:, -1][query]
        beats = torch.where(distance == limit, row < last, distance < limit)
        (better,) = beats.nonzero(as_tuple=True)
        if not len(better):
            return
        query = torch.cat([self.owners, query[better]])
        row = torch.cat([self.rows.ravel(), row[better]])
        distance = torch.cat([self.distances.ravel(), distance[better]])
        order = row.argsort()
        order = order[distance[order].argsort(stable=True)]
        query, by_query = query[order].sort(stable=True)
        firsts = torch.searchsorted(query, self.queries)
        chosen = order[by_query[firsts[:, None] + self.places]]
        self.distances, self.rows = distance[chosen], row[chosen]

    def download(self) -> Neighbors:
        rows = torch.where(self.rows == _MOST_ROWS, NOBODY, self.rows.long())
        return Neighbors(self.distances.cpu().numpy(), rows.cpu().numpy())


def _rounds(rows: int, queries: int, k: int) -> Iterator[slice]:
    growth = max(GROWTH, FEW_PAIRS // (queries * k))
    longest = max(1, ROUND_WORDS // (queries // WORD + 4))
    start = 0
    while start < rows:
        stop = min(rows, growth * max(start, k), start + longest)
        yield slice(start, stop)
        start = stop


def _set_bits(bits: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """The rows and columns of a bit matrix's ones, a bounded number at a time."""
    words, shifts = bits.ravel(), torch.arange(WORD, dtype=torch.int32, device="cuda")
    for places in words.nonzero()[:, 0].split(REFINED_WORDS):
        which, bit = (words[places, None] & (1 << shifts)).nonzero(as_tuple=True)
        place = places[which]
        yield place // bits.shape[1], torch.add(bit, place % bits.shape[1], alpha=WORD).int()


def _measure(
    metric: int, rows: torch.Tensor, row: torch.Tensor, queries: torch.Tensor, query: torch.Tensor
) -> torch.Tensor:
    count, dims = len(row), rows.shape[1]
    in_integers = queries.dtype == torch.uint8 and dims <= _LONGEST_BYTE_SUM
    pairs, lanes = (8, 256) if in_integers else (32, PARTIAL_SUMS)
    distances = row.new_empty(count, dtype=torch.float64)
    if count:
        arguments = rows, queries, row, query, distances, count, dims, metric, pairs, lanes
        kernels.measure[(-(-count // pairs),)](*arguments, enable_fp_fusion=False)
    return distances
