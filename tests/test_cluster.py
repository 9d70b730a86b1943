import socket

import numpy as np

import lookalike as lk
from lookalike.neighbors.searcher import SEARCHING
from tests.cluster import cluster  # noqa: F401
from tests.support import blobs, cli


def test_a_cluster_chooses_the_same_model_though_a_worker_dies(cluster):  # noqa: F811
    X, y = blobs(600, length=20, spread=6)

    def kill_a_worker(step, done, total):
        if step == SEARCHING and done and len(cluster.workers) == 2:
            cluster.kill_worker()

    local = lk.train(X, y, save=False)
    spread = lk.train(X, y, save=False, scheduler=cluster.address, progress=kill_a_worker)
    assert len(cluster.workers) == 1
    assert (spread.candidates, spread.chosen) == (local.candidates, local.chosen)
    assert np.array_equal(spread.test.probabilities, local.test.probabilities)


def test_an_address_with_no_scheduler_is_a_clear_error(tmp_path):
    with socket.socket() as ours:  # bound but not listening, so nobody else can answer there
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        done = cli("train", "digits", "--scheduler", address, cwd=tmp_path, status=2)
    assert f"No Dask scheduler answers at {address}" in done.stderr
