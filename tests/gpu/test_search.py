"""The search's property tests, held on the GPU to the oracle and to this machine's CPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from lookalike import LookalikeError
from lookalike.neighbors import METRICS, NeighborIndex
from tests.neighbors import naive, test_exactness
from tests.neighbors.checks import assert_same, pixels, smooth
from tests.neighbors.hostile import HOSTILE
from tests.neighbors.test_exactness import *  # noqa: F403

pytestmark = [
    pytest.mark.usefixtures("gpu", "on_both_devices"),
    pytest.mark.filterwarnings("error"),
]

SEARCHER = "lookalike.neighbors.gpu.searcher"
# Left alone, small inputs take one round in one shard, and no bound is ever tried.
WAYS = {
    "chosen": {},
    "many rounds": {"FEW_PAIRS": 0, "GROWTH": 2},
    "little memory": {"FEW_PAIRS": 0, "ROUND_WORDS": 200, "REFINED_WORDS": 32, "BATCH_QUERIES": 33},
}


def assert_exact(X, Q, metric, k, plans=None, threads=2, **options):
    expected = naive.search(X, Q, metric, k, **options)
    on_cpu = NeighborIndex(X, metric, threads=threads).search(Q, k, **options)
    for way, settings in WAYS.items():
        with pytest.MonkeyPatch.context() as patch:
            for name, value in settings.items():
                patch.setattr(f"{SEARCHER}.{name}", value)
            if way == "little memory":
                patch.setattr(f"{SEARCHER}.free_bytes", lambda: 2 * X.size + 200 * len(X))
            found = NeighborIndex(X, metric, threads=threads, device="cuda").search(Q, k, **options)
        assert_same(found, expected, f"{way}, against the oracle")
        assert_same(found, on_cpu, f"{way}, against the CPU")


@pytest.fixture
def on_both_devices(monkeypatch):
    monkeypatch.setattr(test_exactness, "assert_exact", assert_exact)
    monkeypatch.setattr(test_exactness, "DEVICE", "cuda")


def assert_as_on_cpu(X, Q, metric, k, **options):
    answers = (NeighborIndex(X, metric, device=d).search(Q, k, **options) for d in ("cuda", "cpu"))
    assert_same(*answers)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("make", [pixels, smooth])
def test_many_tiles_of_sorted_rows(make, metric):
    X = make(np.random.default_rng(0), 30_001, 300)
    X, folds = X[np.argsort(X[:, 0])], np.arange(len(X)) % 5
    assert_as_on_cpu(X, X[:17_000], metric, 10, groups=folds, query_groups=folds[:17_000])
    assert_as_on_cpu(X, X[::100], metric, 3000)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("attack", HOSTILE)
def test_hostile_data_in_bulk(attack, metric):
    assert_as_on_cpu(*HOSTILE[attack](np.random.default_rng(1), 10_000, 1000, 96), metric, 10)


@pytest.mark.parametrize("metric", METRICS)
def test_roundings_that_all_point_one_way(metric):
    """Rows of one repeated value round alike in every column, so the bounds' slack is all used."""
    values = np.random.default_rng(0).uniform(-1, 1, (900, 1)).astype(np.float32)
    X = np.repeat(values, 4096, axis=1)
    X[:, 0] = 40
    assert_exact(X[:880], X[880:], metric, 3)


@pytest.mark.parametrize("metric", METRICS)
def test_the_screen_lets_few_rows_through(metric, monkeypatch):
    from lookalike.neighbors.gpu import searcher

    measured, measure = [], searcher._measure
    monkeypatch.setattr(searcher, "_measure", lambda *a: measured.append(len(a[2])) or measure(*a))
    X = smooth(np.random.default_rng(0), 102_000, 64)
    NeighborIndex(X[2000:], metric, device="cuda").search(X[:2000], 10)
    assert 10 < sum(measured) / 2000 < 1000


def test_an_index_serves_any_queries_from_threads_and_after_pickling():
    rng = np.random.default_rng(0)
    X = pixels(rng, 3000, 64)
    index = pickle.loads(pickle.dumps(NeighborIndex(X, device="cuda").build()))
    batches = [X[:400], X[:400] + 0.5, X[:1], np.float32(X[:700] / 2)] * 3
    with ThreadPoolExecutor(4) as pool:
        for Q, found in zip(batches, pool.map(index.search, batches), strict=True):
            assert_same(found, NeighborIndex(X).search(Q))


def test_a_full_gpu_is_explained():
    import torch

    X = np.ones((2**20, 64), np.uint8)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-6)
    try:
        with pytest.raises(LookalikeError, match="too little free memory"):
            NeighborIndex(X, device="cuda").search(X[:1])
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
