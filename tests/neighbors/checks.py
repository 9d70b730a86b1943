"""Holding every plan to the oracle, and the data to do it on."""

import os

import numpy as np
import pytest

from lookalike.arrays import padded
from lookalike.neighbors import NeighborIndex, scan, searcher
from lookalike.neighbors.distances import COSINE
from lookalike.neighbors.screen.differences import Pooling, similar_columns
from lookalike.neighbors.screen.frame import Frame
from lookalike.neighbors.screen.plan import Plan
from lookalike.neighbors.screen.planner import Costs
from lookalike.neighbors.screen.products import Projection
from lookalike.neighbors.screen.tile import PRODUCTS
from tests.neighbors import naive

# LOOKALIKE_TEST_DEVICE=cuda holds the GPU to the same oracle.
DEVICE = os.environ.get("LOOKALIKE_TEST_DEVICE", "cpu")
PLANS = (
    ("chosen", "numpy", "scan", "dense", "plain", "reduced", "cascade")
    if DEVICE == "cpu"
    else ("chosen",)
)


def forced(name):
    """A planner that always answers with one kind of plan, which small inputs would never get."""

    def choose(costs, workers):
        if name in ("scan", "dense"):
            return None, 300
        frame, sample = Frame.fit(costs.rows[::2], costs.request.metric == COSINE)
        levels = []
        if costs.family == PRODUCTS:
            if name != "plain":
                count = min(padded(costs.dims), 8 if name == "cascade" else 168)
                levels = [Projection.principal(sample, costs.dims, count, workers)]
            plain = Projection(costs.dims)
        else:
            columns = similar_columns(sample[:16], workers)
            if name != "plain":
                levels = [Pooling.fit(sample, size, columns) for size in (16, 4)]
            plain = Pooling.fit(sample, 1, columns)
        if name != "reduced":
            levels.append(plain)
        return Plan(frame, tuple(levels), arranged=name != "plain" or costs.dims < 32), 300

    return choose


def assert_same(found, expected, name=""):
    np.testing.assert_array_equal(found[1], expected[1], err_msg=name)
    np.testing.assert_array_equal(found[0], expected[0], err_msg=name)


def assert_exact(X, Q, metric, k, plans=PLANS, threads=2, **options):
    """Every plan gives the oracle's answer, to the last bit."""
    expected = naive.search(X, Q, metric, k, **options)
    for plan in plans:
        with pytest.MonkeyPatch.context() as patch:
            if plan == "numpy":
                patch.setattr(scan, "spares_loading", lambda *_: True)
            elif plan != "chosen":
                patch.setattr(searcher, "choose_plan", forced(plan))
                patch.setattr(Costs, "dense", 1 if plan == "dense" and metric != "l1" else np.inf)
            found = NeighborIndex(X, metric, threads=threads, device=DEVICE).search(Q, k, **options)
        assert_same(found, expected, plan)


def smooth(rng, count, dims, rank=6):
    """Rows near a subspace, as pictures and embeddings are, so that bounds have work to do."""
    basis = np.cumsum(np.random.default_rng(dims).normal(size=(rank, dims)), axis=1)
    basis /= basis.std()
    return rng.normal(size=(count, rank)) @ basis + 0.1 * rng.normal(size=(count, dims))


def pixels(rng, count, dims):
    return np.clip(128 + 25 * smooth(rng, count, dims), 0, 255).astype(np.uint8)
