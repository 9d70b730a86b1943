"""Searching on Dask: the rows are sent once, in shards, and each shard's best k are merged."""

import threading
from weakref import WeakKeyDictionary

from lookalike.arrays import Array, spans
from lookalike.neighbors.request import Neighbors, Request
from lookalike.neighbors.searcher import SEARCHING, Searcher, even_spans
from lookalike.workers import Workers

_SHARD_BYTES = 128 * 2**20
_MESSAGE_BYTES = 4 * 2**20
_MOST_QUERIES = 2048

_preparing: WeakKeyDictionary[Searcher, threading.Lock] = WeakKeyDictionary()


class ClusterSearcher:
    def __init__(self, rows: Array, workers: Workers) -> None:
        machines = max(1, len(workers.client.nthreads()))
        self.parts = even_spans(len(rows), machines * -(-rows.nbytes // (machines * _SHARD_BYTES)))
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
