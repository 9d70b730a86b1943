"""Each level's bound holds for every pair, and not only for those that decide an answer."""

import numpy as np
import pytest

from lookalike.compute.workers import Workers, single_threaded_blas
from lookalike.neighbors import METRICS, NeighborIndex
from lookalike.neighbors.screen import dense
from lookalike.neighbors.screen.planner import Costs
from lookalike.neighbors.screen.shard import Shard
from tests.neighbors import naive
from tests.neighbors.checks import forced
from tests.neighbors.hostile import HOSTILE, both

DATA = HOSTILE | {
    "smooth": both(lambda rng, data: data),
    "noise": both(lambda rng, data: rng.normal(size=data.shape)),
    "signs": both(lambda rng, data: np.sign(data)),
}


@pytest.mark.parametrize("dims", [3, 100, 530])
@pytest.mark.parametrize("metric", METRICS)
def test_no_row_is_screened_out_at_its_own_distance(metric, dims):
    rng, workers = np.random.default_rng(dims), Workers()
    for name, make in DATA.items():
        X, Q = make(rng, 64, 3, dims)
        # Each query is asked once for each row, with that row's distance as its ceiling.
        ceilings = np.hstack([naive.distances(X, query, metric) for query in Q])
        index = NeighborIndex(X, metric, workers=workers)
        request = index._request(np.repeat(Q, len(X), axis=0), len(X), None, None, None)
        request = request._replace(ceilings=ceilings)
        answers = {} if metric == "l1" else {"dense": dense.search(index.rows, request)}
        for kind in ("plain", "reduced"):
            with single_threaded_blas():
                plan, _ = forced(kind)(Costs(index.rows, request, 1, 1), workers)
            shard = Shard.build(plan, index.rows, workers)
            answers[kind], _ = shard.search(request, plan.encode(request.queries, workers))
        own_rows = np.tile(np.arange(len(X)), len(Q))
        for kind, found in answers.items():
            assert (found.indices == own_rows[:, None]).any(axis=1).all(), (name, kind)
