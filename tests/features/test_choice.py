import json

import numpy as np
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import lookalike as lk
from lookalike.compute.workers import Workers
from lookalike.data import load_inputs
from lookalike.features import choose_features, default_features, restore_features
from tests.features.support import photo, write_encoder


def samples(inputs):
    return load_inputs(inputs).strict()


@pytest.mark.parametrize("shape", [(5, 32, 32, 3), (5, 28, 28), (5, 20, 64, 3)])
def test_small_images_of_one_size_keep_their_bytes(shape):
    images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    vectors = lk.Embedder("pixels").transform(images)
    assert vectors.dtype == np.uint8
    np.testing.assert_array_equal(vectors, images.reshape(5, -1))


def test_large_pixels_come_from_the_original_not_the_preview():
    image = photo(200, 300)
    expected = Image.fromarray(image).resize((100, 100), Image.Resampling.BILINEAR)
    np.testing.assert_array_equal(
        lk.Embedder("pixels", 100).transform([image])[0], np.ravel(expected)
    )


def test_the_defaults_follow_the_data():
    backbones = ["dinov2-small", "dinov2-small+layers"]
    assert default_features(samples(np.ones((3, 5)))) == ["vectors"]
    assert default_features(samples([photo(28, 28)])) == ["pixels", "hog"]
    assert default_features(samples([photo(32, 32)])) == ["pixels", "hog", *backbones]
    assert default_features(samples([photo(32, 32)]), "quick") == backbones


@pytest.mark.parametrize("name", ["pixels", "hog", "encoder.onnx"])
def test_features_survive_a_model_file(tmp_path, name):
    images = samples([photo(40, 50), photo(90, 70)])
    path = write_encoder(tmp_path / name) if name.endswith("onnx") else name
    features = choose_features(str(path), images)
    settings, arrays = features.state()
    assert str(tmp_path) not in json.dumps(settings)
    (tmp_path / name).unlink(missing_ok=True)
    restored = restore_features(json.loads(json.dumps(settings)), arrays)
    assert restored == features and restored.name == name
    vectors = features.extract(images, Workers())
    np.testing.assert_array_equal(restored.extract_once(images, Workers()), vectors)
    assert restored.extract(images.take([]), Workers()).shape == (0, vectors.shape[1])


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("sift", None, "choose from pixels, hog, dinov2-small"),
        ("pixels", 0, "--size must be"),
        ("dinov2-small", 10**6, "--size must be"),
        ("hog", 4, "8 or more"),
        ("hf:resnet", None, "hf:OWNER/MODEL"),
        ("missing.onnx", None, "no encoder at missing.onnx"),
    ],
)
def test_bad_settings_are_named(name, size, message):
    with pytest.raises(lk.LookalikeError, match=message):
        lk.Embedder(name, size).fit([photo(32, 32)])


def test_the_wrong_kind_of_samples_is_named():
    vectors, images = samples(np.ones((3, 5))), samples([photo(32, 32)])
    given = choose_features("vectors", vectors)
    with pytest.raises(lk.LookalikeError, match="can't read images"):
        given.extract(images, Workers())
    with pytest.raises(lk.LookalikeError, match="5 numbers, and these have 6"):
        given.extract(samples(np.ones((3, 6))), Workers())
    with pytest.raises(lk.LookalikeError, match="holds vectors"):
        choose_features("hog", images).extract(vectors, Workers())


def test_an_embedder_keeps_its_first_size_until_its_settings_change():
    embedder = lk.Embedder("pixels")
    assert embedder.transform([photo(8, 8)]).shape == (1, 192)
    assert embedder.transform([photo(100, 80)]).shape == (1, 192)
    assert embedder.set_params(size=4).transform([photo(8, 8)]).shape == (1, 48)


def test_an_embedder_heads_a_pipeline():
    images, labels = [photo(30 + i, 40, seed=i % 3) for i in range(12)], np.arange(12) % 3
    pipeline = clone(make_pipeline(lk.Embedder("hog"), lk.KNNClassifier(1)))
    assert pipeline.fit(images[:6], labels[:6]).score(images[6:], labels[6:]) == 1


@pytest.mark.parametrize(("side", "size"), [(40, 112), (100, 154)])
def test_a_quick_look_takes_a_smaller_input_and_the_backbone_alone(hub_model, side, size):
    hub_model("facebook/dinov2-small")
    X, y = np.stack([photo(side, side, seed) for seed in range(10)]), np.arange(10) % 2
    result = lk.train(X, y, effort="quick", classifier="ridge", save=False)
    assert {each.features for each in result.candidates} == {"dinov2-small", "dinov2-small+layers"}
    assert f"at {size} px" in result.model.features.describe()
    with pytest.raises(lk.LookalikeError, match="quick"):
        lk.train(X, y, effort="fast", save=False)
