import numpy as np

from lookalike.compute.workers import Workers
from lookalike.neighbors import METRICS, NeighborIndex, searcher
from tests.cluster import cluster  # noqa: F401
from tests.neighbors.checks import assert_same, pixels, smooth


def test_a_cluster_gives_the_local_answer_even_if_a_worker_dies(cluster, monkeypatch):  # noqa: F811
    monkeypatch.setattr(searcher, "_SENT_BYTES", 2**16)
    monkeypatch.setattr(searcher, "_MOST_QUERIES", 200)
    rng = np.random.default_rng(0)
    X = np.tile(pixels(rng, 1500, 64), (2, 1))  # every row ties with one in another shard
    folds = rng.integers(0, 5, len(X))
    for metric in METRICS:
        remote = NeighborIndex(X, metric, scheduler=cluster.client)
        for k, options in [(800, {}), (5, {"groups": folds, "query_groups": folds[:300]})]:
            expected = NeighborIndex(X, metric).search(X[:300], k, **options)
            assert_same(remote.search(X[:300], k, **options), expected)
    holders = cluster.client.who_has(remote._searcher.shards)
    assert len(holders) == 4
    assert len(set().union(*holders.values())) == 2

    def kill_midway(step, done, total):
        if done == total // 4:
            cluster.kill_worker()

    Q = 128 + 25 * smooth(rng, 3000, 64)
    workers = Workers.create(scheduler=cluster.address, progress=kill_midway)
    with workers.client:
        found = NeighborIndex(X, workers=workers).search(Q, 7, max_distance=30)
    assert len(cluster.workers) == 1
    assert_same(found, NeighborIndex(X).search(Q, 7, max_distance=30))
    assert found[1].min() == -1
    assert found[1].max() >= 1500
