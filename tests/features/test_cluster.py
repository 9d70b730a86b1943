import numpy as np
import pytest

from lookalike.compute.workers import Workers
from lookalike.data import Images
from lookalike.features import choose_features
from tests.cluster import cluster  # noqa: F401
from tests.features.support import photo, write_encoder


@pytest.mark.parametrize("name", ["encoder.onnx", "dinov2-small"])
def test_a_cluster_that_loses_a_worker_gives_the_same_vectors(name, request, tmp_path, hub_model):
    if name == "dinov2-small":
        hub_model("facebook/dinov2-small")
    else:
        name = write_encoder(tmp_path / name, ("n", 3, "height", "width"))
    images = Images.from_array(np.stack([photo(70, 70, seed) for seed in range(100)]))
    features = choose_features(str(name), images, size=28)
    started = request.getfixturevalue("cluster")

    def progress(step, done, total):
        if done == 1:
            started.kill_worker()

    remote = features.extract(images, Workers(client=started.client, progress=progress))
    assert len(started.workers) == 1
    np.testing.assert_array_equal(remote, features.extract_once(images, Workers(2)))
