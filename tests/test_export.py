import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

import lookalike as lk
from lookalike.classifiers import CLASSIFIERS
from lookalike.classifiers.calibration import Calibration
from lookalike.compute.workers import Workers
from lookalike.export import export_onnx
from lookalike.export.resize import framed
from lookalike.features import choose_features
from lookalike.features.framing import Framing
from lookalike.features.graph import FLOAT, Graph
from lookalike.model import Model
from lookalike.selection.candidates import Candidate
from lookalike.selection.likeness import Looks
from lookalike.training_rows import TrainingRows
from tests.features.support import photo, write_encoder
from tests.support import blobs, picture

SHAPES = [(32, 32), (20, 50), (64, 65), (300, 200), (7, 500), (420, 800), (1, 1)]
CONSUMER = """
import json, sys
sys.modules["lookalike"] = sys.modules["onnx"] = None
import numpy, onnxruntime
from PIL import Image, ImageOps
session = onnxruntime.InferenceSession(sys.argv[1])
classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
for path in sys.argv[2:]:
    image = numpy.asarray(ImageOps.exif_transpose(Image.open(path)).convert("RGB"))
    print(classes[session.run(None, {"image": image})[0].argmax()])
"""


def fitted(dataset, features, classifier, params, size=None, **fields):
    workers = Workers.create()
    recipe = choose_features(str(features), dataset.samples, size=size)
    rows = TrainingRows.of(
        dataset, recipe.extract(dataset.samples, workers), Looks.of(dataset.samples, workers)
    )
    calibration = Calibration(0.7, 0.01 if classifier == "knn" else None)
    setting = CLASSIFIERS[classifier](**params, calibration=calibration)
    return Model(recipe, setting, dataset.classes, rows, **fields).fit()


def small_set(grey=False):
    pictures = np.stack([photo(32, 32, seed) for seed in range(30)])
    pictures[-1] = 0
    labels = np.array(["ant", "bee", "café", "ant"])[np.arange(30) % 4]
    return lk.load_dataset(pictures[..., 0] if grey else pictures, labels)


def run_exported(model, folder, images):
    export_onnx(model, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    return np.stack([session.run(None, {"image": image})[0] for image in images])


@pytest.mark.parametrize("metric", ["l1", "l2", "cosine"])
@pytest.mark.parametrize("weights", ["uniform", "distance", "softmax"])
def test_neighbours_vote_alike_ties_copies_and_black_included(tmp_path, metric, weights):
    params = {"k": 4, "metric": metric, "weights": weights}
    model = fitted(small_set(), "pixels", "knn", params, balanced=metric == "l2")
    images = [photo(32, 32, seed) for seed in range(20, 70)] + [np.zeros((32, 32, 3), np.uint8)]
    found, expected = run_exported(model, tmp_path, images), model.predict_proba(images)
    last = -1 if metric == "cosine" and weights == "uniform" else None  # all 29 rivals tie there
    np.testing.assert_allclose(found[:last], expected[:last], atol=1e-4)
    assert (found.argmax(axis=1) == expected.argmax(axis=1))[:last].all()


@pytest.mark.parametrize(("grey", "size"), [(False, None), (True, None), (False, 20), (True, 70)])
def test_a_linear_model_on_pixels_takes_any_shape(tmp_path, grey, size):
    model = fitted(small_set(grey), "pixels", "softmax", {"C": 1e-5}, size=size)
    images = [photo(*shape, seed) for seed, shape in enumerate(SHAPES)]
    expected = model.predict_proba(images)
    assert np.ptp(expected, axis=0).max() > 0.2
    np.testing.assert_allclose(run_exported(model, tmp_path, images), expected, atol=0.01)


@pytest.mark.parametrize(("grey", "size"), [(False, None), (True, 16), (False, 43), (False, 64)])
def test_hog(tmp_path, grey, size):
    model = fitted(small_set(grey), "hog", "softmax", {"C": 10.0}, size=size)
    images = [photo(*shape, seed) for seed, shape in enumerate(SHAPES[:2] * 3)]
    expected = model.predict_proba(images)
    assert np.ptp(expected, axis=0).max() > 0.1
    np.testing.assert_allclose(run_exported(model, tmp_path, images), expected, atol=1e-4)


@pytest.mark.parametrize("resample", range(6))  # the filters that image processors name
@pytest.mark.parametrize(("margin", "keep_aspect"), [(1, False), (1.15, True), (1.25, False)])
def test_framing_matches_pillow(resample, margin, keep_aspect):
    framing = Framing(48, 48, resample, margin, keep_aspect)
    g = Graph("test")
    frame = framed(g, g.input("image", FLOAT, ("height", "width", 3)), framing)
    session = onnxruntime.InferenceSession(g.finish("out", frame, (48, 48, 3)).SerializeToString())
    for shape in [(31, 37), (101, 67), (53, 131)]:
        image = photo(*shape)
        (found,) = session.run(None, {"image": image.astype(np.float32)})
        errors = np.abs(found - framing.frame(Image.fromarray(image)))
        assert errors.mean() < 0.35  # Pillow rounds after each axis, and varies their order


@pytest.mark.parametrize("opset", [11, 18, 21])
def test_an_own_encoder_goes_into_the_file_without_its_paths(tmp_path, opset):
    encoder = write_encoder(tmp_path / "encoder.onnx", opset=opset)
    model = fitted(small_set(), encoder, "svm", {"C": 1.0})
    images = [photo(*shape) for shape in SHAPES[:4]]
    found = run_exported(model, tmp_path, images)
    np.testing.assert_allclose(found, model.predict_proba(images), atol=0.01)
    assert str(tmp_path).encode() in encoder.read_bytes()
    assert str(tmp_path).encode() not in (tmp_path / "model.onnx").read_bytes()
    onnx.checker.check_model(tmp_path / "model.onnx")
    metadata = {p.key: p.value for p in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert json.loads(metadata["classes"]) == ["ant", "bee", "café"]


def test_dinov2_labels_photos_alike_without_lookalike(tmp_path, real_data, hub_model):
    hub_model("facebook/dinov2-small")
    flowers = lk.load_dataset(real_data("flowers"))
    model = fitted(flowers.take(np.arange(0, 300, 6)), "dinov2-small", "softmax", {"C": 0.1}, 140)
    paths = sorted(real_data("flowers").glob("*/*.jpg"))[1::15]
    export_onnx(model, tmp_path / "model.onnx")
    command = [sys.executable, "-c", CONSUMER, tmp_path / "model.onnx", *paths]
    labels = subprocess.check_output(command, text=True).split()
    assert labels == model.predict(paths).tolist()


@pytest.mark.parametrize(("classifier", "unreduced"), [("ridge", 99), ("ridge", 9), ("knn", 9)])
def test_layers_take_their_scales_and_axes(tmp_path, hub_model, monkeypatch, classifier, unreduced):
    hub_model("facebook/dinov2-small")
    monkeypatch.setattr("lookalike.features.standardised.MOST_UNREDUCED_ROWS", unreduced)
    options = {"features": "dinov2-small+layers", "size": 56, "float32": True, "save": False}
    rng, y = np.random.default_rng(0), np.arange(34) % 2
    X = np.stack([picture(label, rng, 56) for label in y])
    model = lk.train(X[:30], y[:30], classifier=classifier, **options).model
    assert (model.features.standardiser.axes is not None) == (unreduced < 30)
    exported = run_exported(model, tmp_path, X[30:])
    np.testing.assert_allclose(exported, model.predict_proba(X[30:]), atol=2e-3)


def test_a_refusal_names_the_best_that_can_be_exported(tmp_path, monkeypatch):
    monkeypatch.setattr("lookalike.export.file.MOST_BYTES", 10_000)
    model = fitted(small_set(), "pixels", "knn", {"k": 1, "metric": "l1", "weights": "uniform"})
    tried = [
        Candidate("pixels", "knn", {}, 0.9),
        Candidate("pixels", "svm", {}, 0.5),
        Candidate("hog", "svm", {}, 0.6),
    ]
    with pytest.raises(lk.LookalikeError, match=r"--features hog --classifier svm.*60\.0%"):
        export_onnx(model, tmp_path / "model.onnx", tried)
    vectors = fitted(lk.load_dataset(*blobs()), "vectors", "softmax", {"C": 1.0})
    with pytest.raises(lk.LookalikeError, match="ready-made vectors"):
        export_onnx(vectors, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_too_many_neighbours_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("lookalike.export.file.MOST_BYTES", 10_000)
    model = fitted(small_set(), "pixels", "knn", {"k": 1, "metric": "l1", "weights": "uniform"})
    with pytest.raises(lk.LookalikeError, match="--features pixels --classifier softmax"):
        export_onnx(model, tmp_path / "model.onnx")
