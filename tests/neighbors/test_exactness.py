"""Every plan matches the naive oracle bit for bit, also on data made to break the bounds."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lookalike.neighbors import METRICS, NeighborIndex
from tests.neighbors.checks import DEVICE, PLANS, assert_exact, pixels, smooth
from tests.neighbors.hostile import HOSTILE

pytestmark = pytest.mark.filterwarnings("error")

EXAMPLES = int(os.environ.get("LOOKALIKE_TEST_EXAMPLES", 80))
DTYPES = ["u1", "i1", "?", "u2", "i4", "i8", "f2", "f4", "f8", ">f4"]
LAYOUTS = {
    "contiguous": lambda a: a,
    "by columns": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1],
    "strided": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
}


def draw(rng, shape, dtype, few_values):
    dtype = np.dtype(dtype)
    if few_values or dtype.kind == "b":
        return rng.integers(0, 3, shape).astype(dtype)
    if dtype.kind == "f":
        return (10 * smooth(rng, *shape)).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(max(limits.min, -(2**40)), min(limits.max, 2**40), shape, dtype, True)


@settings(max_examples=EXAMPLES)
@given(
    seed=st.integers(0, 2**32),
    metric=st.sampled_from(METRICS),
    rows=st.integers(1, 400),
    queries=st.integers(1, 40),
    dims=st.sampled_from([1, 2, 3, 4, 7, 15, 16, 17, 31, 33, 64, 65, 127, 200, 513, 1100]),
    dtype=st.sampled_from(DTYPES),
    query_dtype=st.none() | st.sampled_from(DTYPES),
    layout=st.sampled_from(sorted(LAYOUTS)),
    ties=st.booleans(),
    k=st.sampled_from([1, 2, 10, 100, 400]),
    threads=st.integers(1, 3),
)
def test_any_array(seed, metric, rows, queries, dims, dtype, query_dtype, layout, ties, k, threads):
    rng = np.random.default_rng(seed)
    X = LAYOUTS[layout](draw(rng, (rows, dims), dtype, ties))
    Q = LAYOUTS[layout](draw(rng, (queries, dims), query_dtype or dtype, ties))
    assert_exact(X, Q, metric, min(k, rows), threads=threads)


@settings(max_examples=EXAMPLES // 4)
@given(
    seed=st.integers(0, 2**32),
    metric=st.sampled_from(METRICS),
    make=st.sampled_from([pixels, smooth]),
    groups=st.sampled_from([1, 2, 5, 10**6]),
    rank=st.sampled_from([0, 3, 50, None]),
)
def test_groups_and_max_distance(seed, metric, make, groups, rank):
    rng = np.random.default_rng(seed)
    X, folds = make(rng, 300, 48), rng.integers(0, groups, 300)
    reach = None if rank is None else NeighborIndex(X, metric).search(X[:1], 51)[0][0, rank]
    assert_exact(X, X[:70], metric, 8, groups=folds, query_groups=folds[:70], max_distance=reach)


@pytest.mark.parametrize("dims", [2, 150])
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("attack", HOSTILE)
def test_hostile_data(attack, metric, dims):
    X, Q = HOSTILE[attack](np.random.default_rng(0), 700, 24, dims)
    assert_exact(X, Q, metric, 5)


@pytest.mark.parametrize("metric", METRICS)
def test_the_longest_rows_overflow_no_sum(metric):
    rng = np.random.default_rng(0)
    X = np.full((6, 224 * 224 * 3), 255, np.uint8)
    X[1], X[2], X[3, ::2] = 0, rng.integers(0, 256, X.shape[1]), 0
    assert_exact(X, X[:3], metric, 6, plans=[p for p in PLANS if p in ("chosen", "dense", "plain")])


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("scale", [1, 1e-22, 1e-42, 1e19, 1e37])
def test_few_long_rows_at_the_ends_of_float32(scale, metric):
    rng = np.random.default_rng(0)
    X, Q = (np.float32(scale * smooth(rng, count, 4500)) for count in (70, 300))
    X[3], X[4, :4000], Q[5] = 0, 0, X[7]
    assert_exact(X, Q, metric, 3, plans=[p for p in PLANS if p in ("chosen", "dense")])


@pytest.mark.parametrize("metric", ["l2", "cosine"])
def test_rows_in_several_parts(metric):
    rng = np.random.default_rng(0)
    X, folds = pixels(rng, 2500, 40), np.arange(2500) % 3
    assert_exact(X, X[:20], metric, 9, groups=folds, query_groups=folds[:20])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("make", [pixels, smooth])
def test_one_answer_for_any_batch_size_and_thread_count(make, metric):
    rng = np.random.default_rng(0)
    X, Q = make(rng, 6000, 200), make(rng, 1500, 200)
    assert_exact(X, Q[:10], metric, 7, plans=["chosen"])
    expected = NeighborIndex(X, metric, threads=1, device=DEVICE).search(Q, 7)
    index = NeighborIndex(X, metric, threads=3, device=DEVICE)
    for batch in np.split(np.arange(len(Q)), [1, 10, 100, 1400, 1499]):
        for found, wanted in zip(index.search(Q[batch], 7), expected, strict=True):
            np.testing.assert_array_equal(found, wanted[batch])
