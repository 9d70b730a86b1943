"""What NeighborIndex promises beyond the right answer: errors, memory, threads and plans."""

import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from lookalike.compute.workers import Workers
from lookalike.errors import LookalikeError
from lookalike.neighbors import METRICS, NeighborIndex, searcher
from lookalike.neighbors.screen import kernels
from tests.neighbors import naive
from tests.neighbors.checks import assert_exact, assert_same, pixels, smooth


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("metric", "name"), [("l1", "cityblock"), ("l2", "euclidean"), ("cosine", "cosine")]
)
def test_the_oracle_agrees_with_scipy(rng, metric, name):
    X, Q = smooth(rng, 50, 37), smooth(rng, 5, 37)
    expected = np.sort(cdist(Q, X, name), axis=1)
    np.testing.assert_allclose(naive.search(X, Q, metric, 50)[0], expected, rtol=1e-11)


def test_bytes_do_not_wrap_around():
    found = NeighborIndex(np.uint8([[11], [0], [26]]), "l1").search(np.uint8([[10]]), 3)
    assert_same(found, ([[1, 10, 16]], [[0, 1, 2]]))


@pytest.mark.parametrize("queries", [1, 500])
@pytest.mark.parametrize(("dtype", "shift"), [("u1", 0), ("f4", 0), ("f4", 0.5)])
def test_one_pixel_tells_bright_images_apart(dtype, shift, queries):
    X, Q = np.full((2, 3072), 250 + shift, dtype), np.full((queries, 3072), 250 + shift, dtype)
    X[0, 7] += 3
    X[1, 9] += 1
    assert_same(NeighborIndex(X).search(Q, 2), ([[1, 3]] * queries, [[1, 0]] * queries))


def test_large_doubles_keep_their_difference():
    assert_same(NeighborIndex([[1e8]]).search([[1e8 + 1]], 1), ([[1]], [[0]]))


def test_zero_vectors_under_cosine():
    found = NeighborIndex([[3, 4], [0, 0]], "cosine").search([[0, 0], [3, 4], [-6, -8]], 2)
    assert_same(found, ([[0, 1], [0, 1], [1, 2]], [[1, 0], [0, 1], [1, 0]]))


@pytest.mark.parametrize("metric", METRICS)
def test_a_row_is_at_zero_from_itself(rng, metric):
    X = (1e3 + smooth(rng, 500, 77)).astype(np.float32)
    assert not NeighborIndex(X, metric).search(X, 1)[0].any()


def test_images_and_whole_floats_are_searched_as_flat_bytes(rng):
    X = pixels(rng, 200, 48)
    index = NeighborIndex(X.reshape(-1, 4, 4, 3).astype(np.float64))
    assert index.rows.dtype == np.uint8
    assert_same(index.search(X.reshape(-1, 4, 4, 3)), naive.search(X, X, "l2", 10))
    assert np.shares_memory(NeighborIndex(X).rows, X)


def test_one_late_fraction_is_not_rounded_away(rng):
    X = np.tile(pixels(rng, 1000, 64), (5, 1)).astype(np.float32)
    X[-1, -1] = 0.5
    assert_exact(X, X[-2:], "l1", 6, plans=["chosen"])


def test_groups_may_be_names_and_queries_may_be_none():
    index = NeighborIndex([[0], [1], [5]])
    found = index.search([[0]], 3, groups=["a", "b", "a"], query_groups=["a"])
    assert_same(found, ([[1, np.inf, np.inf]], [[1, -1, -1]]))
    assert [a.shape for a in index.search(np.empty((0, 1)), 2)] == [(0, 2), (0, 2)]


ROWS = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: NeighborIndex(ROWS, "l3"), "Unknown metric 'l3'"),
        (lambda: NeighborIndex(ROWS[:0]), "X has no rows"),
        (lambda: NeighborIndex([["a"]]), "real numbers"),
        (lambda: NeighborIndex([[1, 2], [3]]), "dense array"),
        (lambda: NeighborIndex(ROWS + 1j), "real numbers"),
        (lambda: NeighborIndex(np.where(ROWS == 7, np.nan, ROWS)), "Row 2 of X holds NaN"),
        (lambda: NeighborIndex(ROWS * 1e100), "Row 0 of X holds a number beyond"),
        (lambda: NeighborIndex([[0], [2**60]]), "Row 1 of X holds a number beyond"),
        (lambda: NeighborIndex(ROWS * 1e-100, "cosine"), "Row 0 of X is too near zero"),
        (lambda: NeighborIndex(ROWS).search([[0, 0, 0], [0, np.inf, 0]], 1), "Row 1 of Q holds"),
        (lambda: NeighborIndex(ROWS).search(ROWS[0], 1), r"Q\[None\]"),
        (lambda: NeighborIndex(ROWS).search(ROWS[:, :2], 1), "must have 3 values"),
        (lambda: NeighborIndex(ROWS).search(ROWS, 5), "number of rows, 4, not 5"),
        (lambda: NeighborIndex(ROWS).search(ROWS, 0), "k must be"),
        (lambda: NeighborIndex(ROWS).search(ROWS, 1.5), "k must be"),
        (lambda: NeighborIndex(ROWS).search(ROWS, 1, max_distance=np.nan), "max_distance"),
        (lambda: NeighborIndex(ROWS).search(ROWS, 1, groups=[0, 0, 1, 1]), "query_groups"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(LookalikeError, match=message):
        mistake()


def test_a_pickle_holds_the_rows_and_no_codes(rng):
    X = pixels(rng, 3000, 96)
    index = NeighborIndex(X, "l1", workers=Workers(2, progress=lambda *_: None))
    expected = index.search(X, 3)
    saved = pickle.dumps(index)
    assert len(saved) < X.nbytes + 1000
    assert_same(pickle.loads(saved).search(X, 3), expected)


def test_several_threads_may_search_one_index(rng):
    X = smooth(rng, 3000, 96)
    index, batches = NeighborIndex(X), np.split(X, [1, 30, 60, 1500])
    with ThreadPoolExecutor(5) as pool:
        found = [np.vstack(part) for part in zip(*pool.map(index.search, batches), strict=True)]
    assert_same(found, NeighborIndex(X).search(X))


@pytest.mark.parametrize("kept", [0, 2**30])
@pytest.mark.parametrize("metric", METRICS)
def test_a_memmap_is_searched_in_shards(rng, tmp_path, monkeypatch, metric, kept):
    monkeypatch.setattr(searcher, "SHARD_BYTES", 2**15)
    monkeypatch.setattr(searcher, "BATCH_BYTES", 2**13)
    monkeypatch.setattr(searcher, "KEPT_BYTES", kept)
    np.save(tmp_path / "rows.npy", np.tile(smooth(rng, 500, 40).astype(np.float32), (2, 1)))
    X, folds = np.load(tmp_path / "rows.npy", mmap_mode="r"), rng.integers(0, 3, 1000)
    assert_exact(X, X[:50], metric, 300, groups=folds, query_groups=folds[:50])
    assert np.shares_memory(NeighborIndex(X).rows, X)


def test_working_memory_does_not_grow_with_the_queries(rng, monkeypatch):
    monkeypatch.setattr(searcher, "BATCH_BYTES", 2**20)
    index, Q = NeighborIndex(pixels(rng, 500, 256), threads=2), pixels(rng, 2000, 256)
    index.search(Q, 1)
    Q = np.tile(Q, (50, 1))
    tracemalloc.start()
    index.search(Q, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < Q.nbytes / 2


@pytest.mark.parametrize("dims", [2, 256])
@pytest.mark.parametrize("metric", METRICS)
def test_the_bounds_spare_nearly_every_exact_distance(rng, monkeypatch, metric, dims):
    X, Q = (smooth(rng, count, dims).astype(np.float32) for count in (20_000, 2000))
    index, screen, counts = NeighborIndex(X, metric), kernels.screen, []
    expected = index.search(Q)

    def counting(pairs, packed, probes, scratch):
        before = scratch.work[1]
        screen(pairs, packed, probes, scratch)
        counts.append(scratch.work[1] - before)

    monkeypatch.setattr(kernels, "screen", counting)
    assert_same(index.search(Q), expected)
    assert 10 * len(Q) <= sum(counts) < 0.02 * len(X) * len(Q)
    assert_same([a[::100] for a in expected], naive.search(X, Q[::100], metric, 10))


def test_codes_are_built_only_once_they_pay(rng):
    X = smooth(rng, 20_000, 256).astype(np.float32)
    index = NeighborIndex(X)
    expected = index.search(X[:1])
    assert not index._searcher.prepared.shards
    for row in X[:100]:
        index.search(row[None])
    assert index._searcher.prepared.shards
    built = NeighborIndex(X).build()
    assert built._searcher.prepared.shards
    assert_same(built.search(X[:1]), expected)


def test_a_few_queries_load_no_compiler_and_many_do():
    program = """
import sys, numpy as np
from lookalike.neighbors import NeighborIndex
index = NeighborIndex(np.random.default_rng(0).random((3000, 384)))
first = index.search(index.rows[:1])
assert "numba" not in sys.modules
for _ in range(40):
    assert np.array_equal(index.search(index.rows[:1]), first)
assert "numba" in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_progress_only_advances(rng, monkeypatch):
    monkeypatch.setattr(searcher, "SHARD_BYTES", 2**18)
    reports, X = [], pixels(rng, 5000, 64)
    NeighborIndex(X, workers=Workers(2, progress=lambda *report: reports.append(report))).search(X)
    shares = [done / total for step, done, total in reports if step == searcher.SEARCHING]
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)


@pytest.mark.parametrize(("metric", "correct"), [("l1", 3859), ("l2", 3539)])
def test_cifar10_gives_the_published_accuracy(real_data, metric, correct):
    folder = real_data("cifar-10-batches-bin")
    train, test = (
        np.vstack(
            [np.fromfile(path, np.uint8).reshape(-1, 3073) for path in sorted(folder.glob(p))]
        )
        for p in ("data_batch_*", "test_batch*")
    )
    _, nearest = NeighborIndex(train[:, 1:], metric).search(test[:, 1:], 1)
    assert (train[nearest[:, 0], 0] == test[:, 0]).sum() == correct
