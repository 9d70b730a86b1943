"""NeighborIndex against FAISS flat and scikit-learn's default, from 2 to 150,528 dimensions.

    python -m benchmarks.search_shapes [l2|l1]

The data is Gaussian float32 or uniform bytes, which no projection or pooling can compress. Every
time includes the index's building. A slow peer is timed on some of the queries, and scaled up.
"""

import sys
import time

import faiss
import numpy as np
from sklearn.neighbors import NearestNeighbors

from benchmarks.harness import table, timed
from lookalike.neighbors import NeighborIndex

K = 10
SHAPES = [  # (rows, dimensions, numbers of queries)
    (100, 2, (1, 100, 100_000)),
    (10_000, 2, (1, 100, 10_000)),
    (1_000_000, 2, (1, 100, 100_000)),
    (100_000, 3, (30, 100_000)),
    (1000, 8, (1, 1000, 30_000)),
    (1_000_000, 8, (1, 30, 3000)),
    (100_000, 16, (1, 30, 3000)),
    (100, 64, (1, 100, 30_000)),
    (2000, 64, (1, 30, 2000)),
    (1_000_000, 64, (1, 30, 300)),
    (100, 512, (1, 100, 10_000)),
    (20_000, 512, (1, 10, 30, 100, 2000)),
    (100, 4096, (1, 100, 3000)),
    (300, 2048, (5000,)),
    (500, 768, (10_000,)),
    (500, 4096, (2000,)),
    (200, 20_000, (1000,)),
    (5000, 4096, (1, 10, 30, 500)),
    (100, 150_528, (1, 10, 100)),
    (500, 150_528, (1, 30, 200)),
]
BYTE_SHAPES = [(2000, 36_864, (500,))]


def peer_seconds(build, search, Q, limit):
    """The time to build and search, or infinity if a part of that takes longer than `limit`."""
    building, index = timed(build)
    if building > limit:
        return np.inf
    if len(Q) > 2048:
        searching = timed(lambda: search(index, Q[:1024]))[0] * len(Q) / 1024
        if searching > 3:
            return building + searching
    seconds = building + timed(lambda: search(index, Q))[0]
    return min(seconds, timed(lambda: search(build(), Q), 3)[0]) if seconds < 0.1 else seconds


def compare(rows, queries, metric):
    X, Q = (np.asarray(each, np.float32) for each in (rows, queries))  # for the peers

    def flat():
        index = faiss.IndexFlat(X.shape[1], {"l1": faiss.METRIC_L1, "l2": faiss.METRIC_L2}[metric])
        index.add(X)
        return index

    def ours():
        return NeighborIndex(rows, metric).search(queries, K)

    time.sleep(0.2)  # the peers' threads spin for a while after their work
    seconds, (distances, _) = timed(ours)
    seconds = min(seconds, timed(ours, repeats=3 if seconds < 0.1 else 1)[0])
    theirs = flat().search(Q[:3], K)[0] ** (0.5 if metric == "l2" else 1)
    np.testing.assert_allclose(distances[:3], theirs, rtol=1e-3, atol=2e-3)  # FAISS rounds

    jobs = -1 if len(Q) > 2048 else None  # starting its threads takes 10 ms
    by_faiss = peer_seconds(flat, lambda index, Q: index.search(Q, K), Q, np.inf)
    by_sklearn = peer_seconds(
        lambda: NearestNeighbors(n_neighbors=K, p=int(metric[1]), n_jobs=jobs).fit(X),
        lambda index, Q: index.kneighbors(Q),
        Q,
        by_faiss,
    )
    return seconds, by_faiss, by_sklearn


def main(metric="l2"):
    def draw(count, dims, as_bytes):
        if as_bytes:
            return rng.integers(0, 256, (count, dims), np.uint8)
        return rng.standard_normal((count, dims), np.float32)

    rng = np.random.default_rng(0)
    row = table("rows", "dimensions", "queries", "ms", "FAISS", "scikit-learn", "ratio", "")
    for rows, dims, counts in SHAPES + BYTE_SHAPES:
        X = draw(rows, dims, as_bytes := (rows, dims, counts) in BYTE_SHAPES)
        for count in counts:
            times = compare(X, draw(count, dims, as_bytes), metric)
            ours, best = times[0], min(times[1:])
            verdict = "" if ours <= 1.2 * best + 0.005 else "SLOWER"
            row(
                rows,
                f"{dims}{' bytes' * as_bytes}",
                count,
                *(f"{1e3 * t:.1f}" for t in times),
                f"{best / ours:.1f}x",
                verdict,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
