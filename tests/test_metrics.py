import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.stats import binomtest
from sklearn import metrics as reference

from lookalike.classifiers.calibration import Calibration, fit_temperature, softmax
from lookalike.metrics import score, top_accuracy, wilson_interval


def sampled(count, classes, temperature):
    """Scores, and labels drawn from their softmax at `temperature`."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(count, classes)) * 3
    return scores, (scores / temperature + rng.gumbel(size=scores.shape)).argmax(axis=1)


@pytest.mark.parametrize("correct, count", [(0, 1), (1, 1), (3, 7), (3859, 10000), (60, 60)])
def test_the_interval_is_wilsons(correct, count):
    expected = binomtest(correct, count).proportion_ci(method="wilson")
    assert wilson_interval(correct, count) == pytest.approx(tuple(expected), abs=1e-6)


def test_scores_match_scikit_learn():
    scores, y = sampled(500, 8, 2.0)
    predicted = scores.argmax(axis=1)
    got = score(softmax(scores), y, list("abcdefgh"))
    assert got.accuracy == reference.accuracy_score(y, predicted)
    assert got.balanced_accuracy == pytest.approx(reference.balanced_accuracy_score(y, predicted))
    assert got.top5_accuracy == pytest.approx(reference.top_k_accuracy_score(y, scores, k=5))
    assert (got.confusion_matrix() == reference.confusion_matrix(y, predicted)).all()
    precisions = [each.precision for each in got.per_class.values()]
    assert precisions == pytest.approx(reference.precision_score(y, predicted, average=None))


def test_classes_with_no_vote_share_the_last_of_the_top_five():
    one_vote = np.eye(10)[[0, 0]]
    assert top_accuracy(one_vote, np.array([1, 9]), 5) == pytest.approx(4 / 9)


def test_calibration_error_is_the_gap_between_confidence_and_accuracy():
    probabilities = np.array([[0.9, 0.1]] * 10 + [[0.6, 0.4]] * 10)
    labels = np.array([0] * 7 + [1] * 3 + [0] * 6 + [1] * 4)
    assert score(probabilities, labels, ["a", "b"]).calibration_error == pytest.approx(0.1)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_the_temperature_minimises_the_log_loss(scale):
    scores, y = sampled(4000, 5, 2.0)
    loss = lambda t: reference.log_loss(y, softmax(scores / t))  # noqa: E731
    best = minimize_scalar(loss, bounds=(0.1, 10)).x
    assert fit_temperature(scores * scale, y) == pytest.approx(best * scale, rel=0.01)


def test_a_few_right_answers_do_not_make_certainty():
    scores, y = np.array([[5.0, -5], [-5, 5]] * 2), np.array([0, 1, 0, 1])
    assert Calibration.fit(scores, y, False).probabilities(scores).max() == pytest.approx(
        5 / 6, 0.01
    )


def test_one_neighbours_vote_is_calibrated_to_its_accuracy():
    y = np.arange(1000) % 4
    shares = np.eye(4)[np.where(np.arange(1000) < 700, y, (y + 1) % 4)]
    confidence = Calibration.fit(shares, y, True).probabilities(shares).max(axis=1)
    assert confidence == pytest.approx(0.7, abs=0.005)
