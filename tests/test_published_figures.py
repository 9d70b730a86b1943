"""The course's and the data sets' own figures, on the real data."""

import numpy as np
import pytest

import lookalike as lk


@pytest.mark.parametrize(
    "name, metric, correct",
    [
        ("cifar-10-batches-py", "l1", 3859),
        ("cifar-10-batches-py", "l2", 3539),
        ("fashion-mnist", "l1", 8526),
        ("fashion-mnist", "l2", 8497),
    ],
)
def test_the_nearest_neighbour_on_pixels(real_data, name, metric, correct):
    settings = {"features": "pixels", "classifier": "knn", "k": 1, "metric": metric}
    test = lk.train(real_data(name), save=False, **settings).test
    assert (round(test.accuracy * test.count), test.count) == (correct, 10_000)


def test_the_first_assignments_subset(real_data):
    cifar = lk.load_dataset(real_data("cifar-10-batches-py"))
    subset = cifar.take(np.r_[:5000, 50_000:50_500])
    result = lk.train(subset, features="pixels", classifier="knn", k=1, metric="l2", save=False)
    assert result.test.accuracy == 137 / 500


def test_flowers_with_no_flags(real_data, hub_model):
    hub_model("facebook/dinov2-small")
    result = lk.train(real_data("flowers"), save=False)
    assert result.chosen.features == "dinov2-small"
    assert result.chosen.validation_accuracy >= 0.9
