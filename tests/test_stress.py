import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits

import lookalike as lk
from lookalike.compute.workers import Workers
from lookalike.diagnostics import distortions
from lookalike.diagnostics.distortions import DISTORTIONS, distort
from lookalike.diagnostics.evaluation import evaluate
from lookalike.diagnostics.stress import stress
from lookalike.features.pixels import Pixels

KNN = {"classifier": "knn", "k": 1, "save": False}


@pytest.fixture(scope="module")
def digits():
    data = load_digits()
    return lk.load_dataset((data.images[:600] * 15).astype(np.uint8), data.target[:600])


@pytest.fixture(scope="module")
def model(digits):
    return lk.train(digits, features="pixels", metric="l2", **KNN).model


def random():
    return np.random.default_rng(0)


def noise(width, height):
    return Image.fromarray(random().integers(1, 128, (height, width, 3), dtype=np.uint8))


def changed_share(before, after):
    return (np.asarray(before) != np.asarray(after)).any(axis=2).mean()


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (8, 8), (300, 2), (50, 120)])
def test_distortions_keep_the_size_and_greyness_and_leave_the_original(size):
    picture = noise(*size).convert("L").convert("RGB")
    before = picture.tobytes()
    for each in distort(picture, 2**64 - 1):
        assert (each.size, each.mode) == (size, "RGB")
        assert not np.ptp(np.asarray(each), axis=2).any()
    assert picture.tobytes() == before


@pytest.mark.parametrize("distortion", DISTORTIONS, ids=lambda each: each.name)
def test_a_greater_strength_changes_more(distortion):
    picture = noise(4, 4).resize((64, 48), Image.Resampling.BICUBIC)
    changes = [
        np.abs(np.asarray(distortion.change(picture, amount, random()), int) - picture).mean()
        for amount in distortion.amounts
    ]
    assert 0 < changes[0] < changes[1] < changes[2]


@pytest.mark.parametrize("change", [distortions.change_viewpoint, distortions.deform])
def test_a_warp_by_nothing_moves_nothing(change):
    picture = noise(40, 30)
    assert np.abs(np.asarray(change(picture, 0, random()), int) - picture).max() <= 1


@pytest.mark.parametrize("share", [0.25, 0.5, 0.7])
def test_the_strengths_mean_what_they_say(share):
    picture = noise(200, 100)
    for change in (distortions.occlude, distortions.add_clutter):
        changed = changed_share(picture, change(picture, share, random()))
        assert changed == pytest.approx(share, abs=0.02)
    framed = Image.new("RGB", (200, 200))
    framed.paste("white", (1, 1, 199, 199))
    area = np.mean(distortions.shrink(framed, share, random())) / 255
    assert area == pytest.approx(share**2, abs=0.02)


def test_it_scores_what_evaluate_scores(model, digits):
    measured, plain = stress(model, digits), evaluate(model, digits)
    assert (measured.count, measured.left_out) == (plain.count, plain.left_out) == (120, 480)
    assert (measured.accuracy, measured.interval) == (plain.accuracy, plain.interval)
    assert not np.isin(measured.sample.samples.hashes, model.rows.hashes).any()
    assert json.loads(json.dumps(measured.to_json()))["left_out"] == 480


def test_each_figure_is_the_accuracy_on_its_distortion(model, digits):
    """Shrinking draws nothing at random, so it can be redone here."""
    measured = stress(model, digits)
    sample = measured.sample
    truth = np.array(sample.classes)[sample.labels]
    for share, accuracy in zip((0.8, 0.6, 0.4), measured.difficulties[1].accuracies, strict=True):
        pictures = [distortions.shrink(sample.samples.read(i), share, None) for i in range(120)]
        assert accuracy == (model.predict(pictures) == truth).mean()
    assert measured.difficulties[1].accuracies[-1] < 0.5 < measured.accuracy


def test_cosine_ignores_the_light_that_l2_suffers_from(model, digits):
    cosine = replace(model, classifier=replace(model.classifier, metric="cosine"))
    by_l2, by_cosine = (stress(each, digits).difficulties[4] for each in (model, cosine))
    assert by_l2.name == "illumination"
    assert by_cosine.accuracies[-1] > by_l2.accuracies[-1] + 0.1


def test_the_sample_is_stratified_and_depends_on_the_seed_alone(model, digits):
    first = stress(model, digits, most=30)
    assert (first.count, first.available) == (30, 120)
    assert set(np.bincount(first.sample.labels)) <= {2, 3, 4}
    reordered = digits.take(np.arange(len(digits))[::-1])
    again = stress(replace(model, workers=Workers(3)), reordered, most=30)
    assert again.to_json() == first.to_json()
    assert set(stress(model, digits, most=30, seed=1).sample.names) != set(first.sample.names)


def test_spread_and_typical_images_agree_with_pairwise_distances(model, digits):
    measured = stress(model, digits)
    vectors, sample = model.rows.vectors.astype(float), measured.sample
    for variation in measured.variation:
        label = int(variation.label)
        own = vectors[model.rows.labels == label]
        ratio = pdist(own, "sqeuclidean").mean() / pdist(vectors, "sqeuclidean").mean()
        assert variation.spread == pytest.approx(ratio**0.5)
        members = sample.take(sample.labels == label)
        tested = model.features.extract(members.samples, Workers())
        apart = ((tested[:, None] - own) ** 2).sum(axis=(1, 2))
        assert variation.most_typical == members.names[apart.argmin()]
        assert variation.least_typical == members.names[apart.argmax()]
    spreads = [each.spread for each in measured.variation]
    assert spreads == sorted(spreads, reverse=True)


def test_a_costly_model_gets_a_small_sample_and_its_cache_no_distorted_image(model, digits):
    cached = []

    class Costly(Pixels):
        operations = 1e6

        def extract(self, samples, workers):
            cached.extend(samples.hashes)
            return self.extract_once(samples, workers)

        def extract_once(self, samples, workers):
            return Pixels.extract(self, samples, workers)

    measured = stress(replace(model, features=Costly(8, 8, 1)), digits)
    assert measured.count == 30
    assert cached == list(measured.sample.samples.hashes)


def test_what_cannot_be_stressed_is_named(model, digits):
    vectors = lk.load_dataset(random().normal(size=(20, 5)), np.arange(20) % 2)
    with pytest.raises(lk.LookalikeError, match="trained on ready-made vectors"):
        stress(lk.train(vectors, metric="l2", **KNN).model, vectors)
    with pytest.raises(lk.LookalikeError, match="holds vectors"):
        stress(model, vectors)
    with pytest.raises(lk.LookalikeError, match="fitted on all 480"):
        stress(model, digits.take(np.isin(digits.samples.hashes, model.rows.hashes)))
    with pytest.raises(lk.LookalikeError, match="from 1 up"):
        stress(model, digits, most=0)
