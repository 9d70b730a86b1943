"""NeighborIndex against its peers on real data, on the same threads.

    python -m benchmarks.search [l1 l2 peers embeddings fashion one hostile]

Our times include building the index; a peer's are for its search alone. A slow peer is timed on
some of the queries, and scaled up. cifar10-dinov2.npz is made by `lookalike embed`.
"""

import gzip
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from unittest.mock import patch

import faiss
import numkong
import numpy as np

from benchmarks.harness import data, table, timed
from lookalike.compute.workers import Workers
from lookalike.neighbors import NeighborIndex, searcher
from lookalike.neighbors.screen.planner import Costs
from tests.neighbors.checks import forced
from tests.neighbors.hostile import HOSTILE

THREADS = Workers.create().threads
FAISS_METRICS = {"l1": faiss.METRIC_L1, "l2": faiss.METRIC_L2, "cosine": faiss.METRIC_INNER_PRODUCT}


@cache
def cifar():
    def read(pattern):
        paths = sorted(data("cifar-10-batches-bin").glob(pattern))
        return np.vstack([np.fromfile(p, np.uint8).reshape(-1, 3073)[:, 1:] for p in paths])

    return read("data_batch_*"), read("test_batch*")


@cache
def dinov2():
    with np.load(data("cifar10-dinov2.npz")) as arrays:
        return arrays["x_train"], arrays["x_test"]


def for_faiss(rows, metric):
    rows = rows.astype(np.float32)
    if metric == "cosine":
        faiss.normalize_L2(rows)
    return rows


def faiss_flat(X, metric):
    index = faiss.IndexFlat(X.shape[1], FAISS_METRICS[metric])
    index.add(for_faiss(X, metric))
    return index


def from_faiss(values, metric):
    return {"l1": values, "l2": np.sqrt(np.abs(values)), "cosine": 1 - values}[metric]


def compare(row, work, X, Q, metric, k, peer, search, some, prepare=for_faiss):
    """`search(queries)` gives the peer's distances, and is timed on the first `some` queries."""
    NeighborIndex(X[:3000], metric).search(Q[:3000], k)  # loads the kernels
    ours, (distances, _) = timed(lambda: NeighborIndex(X, metric).search(Q, k), repeats=2)
    queries = prepare(Q[:some], metric)
    theirs, found = timed(lambda: search(queries), repeats=2)
    np.testing.assert_allclose(distances[:some], found, rtol=2e-3, atol=2e-3)
    theirs *= len(Q) / some
    row(
        f"{work}, {metric}, k={k}",
        f"{ours:.2f} s",
        peer,
        f"{theirs:.1f} s",
        f"{theirs / ours:.1f}x",
    )


def against_flat(row, work, X, Q, metric, ks, some):
    index = faiss_flat(X, metric)
    for k in ks:

        def search(queries, k=k):
            return from_faiss(index.search(queries, k)[0], metric)

        compare(row, work, X, Q, metric, k, "FAISS flat", search, some)


def l1(row):
    against_flat(row, "CIFAR-10 pixels", *cifar(), "l1", (10, 100, 200), 64)


def l2(row):
    against_flat(row, "CIFAR-10 pixels", *cifar(), "l2", (10, 100, 200), 1024)


def embeddings(row):
    against_flat(row, "DINOv2 vectors", *dinov2(), "cosine", (10, 100, 200), 4096)
    against_flat(row, "DINOv2 vectors", *dinov2(), "l2", (10,), 4096)


def fashion(row):
    def read(split):
        with gzip.open(data("fashion-mnist") / f"{split}-images-idx3-ubyte.gz") as file:
            return np.frombuffer(file.read(), np.uint8, offset=16).reshape(-1, 784)

    train, test = read("train"), read("t10k")
    X, Q = (((rows - train.mean(0)) / train.std(0)).astype(np.float32) for rows in (train, test))
    against_flat(row, "standardised Fashion-MNIST", X, Q, "l1", (10,), 128)


def peers(row):
    X, Q = cifar()
    packed = numkong.dots_pack(X, dtype="uint8")

    def nearest(queries):
        distances = np.asarray(numkong.euclideans_packed(queries, packed))
        return np.sort(np.partition(distances, 9, axis=1)[:, :10], axis=1)

    def by_numkong(queries):
        with ThreadPoolExecutor(THREADS) as pool:
            return np.vstack(list(pool.map(nearest, np.split(queries, len(queries) // 128))))

    compare(
        row, "CIFAR-10 pixels", X, Q, "l2", 10, "NumKong packed", by_numkong, 1024, lambda q, _: q
    )

    mean = X.mean(axis=0, dtype=np.float32)
    sample = X[:20_000] - mean
    axes = np.linalg.eigh(sample.T @ sample)[1][:, ::-1].copy()
    panorama = faiss.IndexFlatL2Panorama(X.shape[1], 64, 512)
    panorama.add((X - mean) @ axes)

    def by_panorama(queries):
        return from_faiss(panorama.search(queries, 10)[0], "l2")

    def rotate(queries, _):
        return (queries - mean) @ axes

    compare(row, "CIFAR-10 pixels", X, Q, "l2", 10, "FAISS Panorama", by_panorama, 4096, rotate)


def one(row):
    for work, (X, Q), metric in [
        ("CIFAR-10 pixels", cifar(), "l1"),
        ("CIFAR-10 pixels", cifar(), "l2"),
        ("DINOv2 vectors", dinov2(), "cosine"),
    ]:
        pairs = [
            (NeighborIndex(X, metric).build(), Q),
            (faiss_flat(X, metric), for_faiss(Q, metric)),
        ]
        ours, theirs = (
            np.mean([timed(lambda: index.search(query[None], 10))[0] for query in queries[:40]])  # noqa: B023
            for index, queries in pairs
        )
        times = f"{1e3 * ours:.2f} ms", "FAISS flat", f"{1e3 * theirs:.1f} ms"
        row(f"{work}, {metric}, one query, built index", *times, f"{theirs / ours:.1f}x")


def against_scan(row, work, X, Q, metric, plan, peer):
    ours, found = timed(lambda: NeighborIndex(X, metric).search(Q), repeats=2)
    with patch.object(searcher, "choose_plan", forced(plan)), patch.object(Costs, "dense", np.inf):
        theirs, expected = timed(lambda: NeighborIndex(X, metric).search(Q), repeats=2)
    np.testing.assert_array_equal(found, expected)
    row(f"{work}, {metric}", f"{ours:.2f} s", peer, f"{theirs:.2f} s", f"{theirs / ours:.2f}x")


def hostile(row):
    rng = np.random.default_rng(0)
    X, Q = (rng.integers(0, 256, (count, 3072), np.uint8) for count in (20_000, 4000))
    for metric in ("l1", "l2"):
        against_scan(row, "uniform random bytes", X, Q, metric, "plain", "our tile, on all columns")
    for name, make in HOSTILE.items():
        X, Q = make(rng, 10_000, 500, 256)
        for metric in ("l1", "l2", "cosine"):
            against_scan(row, name, X, Q, metric, "scan", "our scan")


if __name__ == "__main__":
    faiss.omp_set_num_threads(THREADS)
    print_row = table("work", "lookalike", "peer", "its time", "ratio")
    for part in sys.argv[1:] or ["l1", "l2", "peers", "embeddings", "fashion", "one", "hostile"]:
        globals()[part](print_row)
