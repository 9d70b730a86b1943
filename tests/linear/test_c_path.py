import numpy as np
import pytest

from lookalike import LookalikeError, softmax_loss
from lookalike.classifiers.linear import linear_scores
from lookalike.classifiers.solvers.fitting import fit_linear
from lookalike.classifiers.solvers.path import walk_c
from lookalike.classifiers.solvers.solution import LOSSES
from lookalike.compute.workers import Workers
from tests.linear.oracles import as_bytes, blobs

pytestmark = [pytest.mark.parametrize("loss", LOSSES), pytest.mark.filterwarnings("error")]
WORKERS = Workers(2)


def walk(X, y, loss, folds=None, verdict=None, workers=WORKERS, **options):
    """The scores and the verdict at each C, in the order tried."""
    folds = np.arange(len(y)) % 5 if folds is None else folds
    labels, scores, verdicts = y[folds >= 0], {}, {}

    def judge(C, found):
        assert C not in scores
        scores[C] = found
        honest = (found.argmax(axis=1) == labels).mean(), -softmax_loss(found, labels)[0]
        verdicts[C] = verdict(C) if verdict else honest
        return verdicts[C]

    starts = walk_c(X, y, y.max() + 1, folds, loss, judge, workers=workers, **options)
    assert list(starts) == list(scores)
    return scores, verdicts


def best(verdicts):
    return max(verdicts, key=verdicts.get)


@pytest.mark.parametrize("shape", [(400, 20), (80, 1500)])
def test_scores_are_those_of_separate_fits(loss, shape):
    X, y = blobs(*shape, 4, apart=4)
    folds = np.arange(len(y)) % 4 - 1
    scores, _ = walk(X, y, loss, folds, values=[0.1, 0.001, 0.01])
    assert list(scores) == [0.001, 0.01, 0.1]
    for C, found in scores.items():
        expected = np.empty((len(y), 4))
        for fold in range(3):
            held = folds == fold
            fitted = fit_linear(X[~held], y[~held], 4, loss, C, workers=WORKERS)
            expected[held] = linear_scores(X[held], fitted.weights, fitted.bias, WORKERS)
        error = np.linalg.norm(found - expected[folds >= 0]) / np.linalg.norm(found)
        assert error < 0.15


def test_a_folds_labels_never_reach_its_scores(loss):
    X, y = blobs(200, 30, 3)
    held = np.arange(200) % 5 == 0
    scores, _ = walk(X, y, loss, values=[0.01, 0.1, 1])
    relabelled, _ = walk(X, np.where(held, (y + 1) % 3, y), loss, values=[0.01, 0.1, 1])
    for C in scores:
        assert np.array_equal(scores[C][held], relabelled[C][held])


def test_the_range_follows_the_scale_in_round_numbers(loss):
    X, y = blobs(300, 20, 3)
    plain, scaled = walk(X, y, loss)[1], walk(1000 * X, y, loss)[1]
    assert np.array(list(scaled)) == pytest.approx(1e-6 * np.array(list(plain)))
    assert all(f"{C:.3e}"[:5] in ("1.000", "3.000") for C in scaled)


@pytest.mark.parametrize("peak", [3e-5, 0.1, 1000.0])
def test_the_range_widens_until_the_best_is_inside(loss, peak):
    X, y = blobs(100, 10, 3, apart=20)
    _, verdicts = walk(X, y, loss, verdict=lambda C: (-abs(np.log(C / peak)),))
    assert min(verdicts) < best(verdicts) == peak < max(verdicts) <= 10 * max(peak, 0.03)


def test_a_signal_under_a_loud_column_is_found(loss):
    X, y = blobs(600, 6, 3, apart=8)
    X[:, 0] = 300 * np.random.default_rng(1).normal(size=600)
    _, verdicts = walk(X, y, loss)
    assert verdicts[best(verdicts)][0] > 0.95


def test_separable_rows_end_the_walk(loss):
    _, verdicts = walk(*blobs(100, 10, 3, apart=30), loss)
    assert len(verdicts) <= 10


def test_the_judge_can_stop_the_walk(loss):
    assert len(walk(*blobs(50, 4, 2), loss, verdict=lambda C: None)[0]) == 1


@pytest.mark.parametrize("X", [blobs(6, 3, 2)[0], np.ones((6, 3)), np.ones((6, 900), np.uint8)])
@pytest.mark.parametrize("y", [[0, 0, 0, 1, 1, 1], [0, 0, 0, 0, 0, 1], [0, 1, 0, 1, 0, 2]])
def test_tiny_sets_give_finite_scores(loss, X, y):
    scores, _ = walk(X, np.array(y), loss, np.arange(6) % 3)
    assert all(np.isfinite(found).all() for found in scores.values())


def test_threads_change_no_bit(loss):
    X, y = blobs(3000, 300, 10)
    alone, shared = (walk(as_bytes(X), y, loss, workers=Workers(n))[0] for n in (1, 3))
    assert list(alone) == list(shared)
    assert all(np.array_equal(alone[C], shared[C]) for C in alone)


def test_a_bad_c_is_refused(loss):
    with pytest.raises(LookalikeError, match="C must be a positive"):
        walk(*blobs(20, 2, 2), loss, values=[1, 0])
