"""What people pass to the functions, beyond the plainest forms."""

import io

import numpy as np
import pandas as pd
import pytest

import lookalike as lk
from tests.support import blobs, write_folders


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="module", params=["knn", "softmax"])
def model(photos, request):
    return lk.train(photos, features="pixels", classifier=request.param, save=False).model


def test_no_inputs_give_no_answers(model):
    assert model.predict_proba([]).shape == (0, 2)
    assert model.classify([]) == []


def test_an_upload_is_read_from_its_bytes_or_its_open_file(model, photos):
    path = photos / "dogs" / "0-0.png"
    for upload in (
        path.read_bytes(),
        io.BytesIO(path.read_bytes()),
        [io.BytesIO(path.read_bytes())],
    ):
        assert (model.predict_proba(upload) == model.predict_proba(path)).all()


def test_a_model_in_memory_can_be_saved_and_then_taught_one_photo(model, tmp_path):
    with pytest.raises(lk.LookalikeError, match="save"):
        lk.add(model, tmp_path)
    lk.save(model, path := tmp_path / "model.safetensors")
    with pytest.raises(lk.LookalikeError, match="exists"):
        lk.save(model, path)
    write_folders(tmp_path / "new", each=1, seed=1)
    lk.add(path, tmp_path / "new" / "dogs" / "1-0.png")
    rows = lk.load(path).rows
    assert (len(rows), rows.labels[-1]) == (17, 1)


def test_paths_and_numpy_numbers_serve_as_settings(photos, tmp_path):
    settings = {"k": np.arange(1, 3), "seed": np.int64(3), "folds": np.int64(2), "C": np.float32(1)}
    result = lk.train(photos, output=tmp_path, exclude=photos / "cats" / "0-0.png", **settings)
    assert len(result.dataset) == 19
    assert lk.load(tmp_path).params == result.chosen.params


def test_a_data_frames_columns_and_a_result_in_place_of_its_model():
    X, y = blobs()
    frame = pd.DataFrame({"vector": list(X), "label": y})
    result = lk.train(frame.vector, frame.label, classifier="knn", save=False)
    assert lk.evaluate(result, X, y).rows.tolist() == result.plan.test.tolist()


@pytest.mark.parametrize("shape", [(-1, 1, 8), (-1, 8, 1, 1)])
def test_embeddings_with_spare_axes_are_vectors(shape):
    X, y = blobs()
    plain = lk.train(X, y, classifier="softmax", save=False).model
    spare = lk.train(X.reshape(shape), y, classifier="softmax", save=False).model
    assert (spare.predict_proba(X.reshape(shape)) == plain.predict_proba(X)).all()
    assert (spare.predict(list(X[:, None])) == plain.predict(X)).all()


@pytest.mark.parametrize(
    "asker",
    [
        lambda X, y: lk.KNNClassifier().fit(X, y).predict,
        lambda X, y: lk.LinearClassifier(C=1e-4).fit(X, y).predict,
        lambda X, y: lambda Q: lk.NeighborIndex(X).search(Q)[1],
    ],
)
def test_images_in_another_order_of_axes_are_refused(asker):
    X = np.random.default_rng(0).integers(0, 256, (20, 6, 6, 3), np.uint8)
    ask = asker(X, np.arange(20) % 2)
    assert (ask(X.reshape(20, -1)) == ask(X)).all()
    with pytest.raises(lk.LookalikeError, match="order of axes"):
        ask(X.transpose(0, 3, 1, 2))
    with pytest.raises(lk.LookalikeError, match=r"image\[None\]"):
        ask(X[0])
