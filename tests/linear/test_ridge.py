import tracemalloc

import numpy as np
import pytest
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import lookalike as lk
from lookalike.classifiers.least_squares import Regression, fit_ridge, ridge_path
from lookalike.compute.workers import Workers
from lookalike.data import save_vectors
from lookalike.metrics import score
from tests.support import blobs

SHAPES = [(60, 200), (200, 20), (61, 60), (60, 60), (1500, 800)]


def problem(n, d, dtype=float):
    X, y = blobs(n, 4, d, spread=6)
    X = (4 * X + 128).clip(0, 255).astype(dtype)
    return X, y, np.random.default_rng(0).uniform(0.2, 3, n)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("weighted", [False, True])
def test_coefficients_match_scikit_learn(shape, dtype, weighted):
    X, y, weights = problem(*shape, dtype)
    options = {"class_weight": {0: 3, 1: 1, 2: 0.5, 3: 1}} if weighted else {}
    weights = weights if weighted else None
    ours = lk.LinearClassifier("ridge", C=1e-3, **options).fit(X, y, weights)
    peer = RidgeClassifier(alpha=500, **options).fit(X.astype(float), y, weights)
    share = 1e-4 if dtype == np.float32 else 1e-9
    for found, expected in ((ours.coef_, peer.coef_), (ours.intercept_, peer.intercept_)):
        np.testing.assert_allclose(found, expected, atol=share * np.abs(expected).max())


@pytest.mark.parametrize("shape", SHAPES[:4])
def test_the_path_scores_each_fold_as_a_fit_without_it_would(shape):
    X, y, weights = problem(*shape)
    folds, values = np.arange(len(y)) % 5 - 1, [1e-7, 1e-4, 0.1]
    targets = 2 * np.eye(4)[y] - 1
    path = ridge_path(Regression(X, y, 4, weights, Workers(2)), folds, values)
    for C, scores in zip(values, path, strict=True):
        expected = np.empty_like(targets)
        for held in (folds == fold for fold in range(4)):
            peer = Ridge(1 / (2 * C)).fit(X[~held], targets[~held], weights[~held])
            expected[held] = peer.predict(X[held])
        np.testing.assert_allclose(scores, expected[folds >= 0], atol=1e-6)


@pytest.mark.parametrize("shape", SHAPES[:2])
def test_a_fit_knows_each_rows_score_without_that_row(shape):
    X, y, _ = problem(*shape)
    expected = cross_val_predict(Ridge(500), X, 2 * np.eye(4)[y] - 1, cv=len(y))
    _, found = fit_ridge(Regression(X, y, 4, None, Workers()), 1e-3, np.arange(len(y)))
    np.testing.assert_allclose(found, expected, atol=1e-8)


def test_probabilities_are_calibrated_even_where_it_interpolates():
    (X, y), (Q, answers) = blobs(300, 4, 600, spread=25), blobs(3000, 4, 600, spread=25, seed=1)
    probabilities = lk.LinearClassifier("ridge").fit(X, y).predict_proba(Q)
    scored = score(probabilities, answers, list("abcd"))
    assert scored.accuracy < 0.8 and scored.calibration_error < 0.08


def test_memory_does_not_grow_with_the_rows():
    X = np.random.default_rng(0).integers(0, 256, (200_000, 128), np.uint8)
    tracemalloc.start()
    lk.LinearClassifier("ridge", threads=1).fit(X, X[:, 0] % 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * X.nbytes  # a copy in float64 would be eight times


def test_layers_are_standardised_without_the_rows_that_they_are_scored_on(tmp_path):
    X, y = blobs(150, 3, 40, spread=8)
    X *= (
        np.random.default_rng(0).lognormal(0, 1, X.shape).astype(np.float32)
    )  # folds' scales differ
    save_vectors(tmp_path / "x.npz", lk.load_dataset(X, y), X, "dinov2-small+layers at 224 px")
    result = lk.train(tmp_path / "x.npz", classifier="ridge", C=[1e-3, 1], output=tmp_path / "run")
    rows, folds = result.plan.training, PredefinedSplit(result.plan.folds)
    for candidate in result.candidates:
        peer = make_pipeline(StandardScaler(), RidgeClassifier(0.5 / candidate.params["C"]))
        expected = cross_val_score(peer, X[rows].astype(float), y[rows], cv=folds)
        assert candidate.fold_accuracies == pytest.approx(expected)
    model = lk.load(tmp_path / "run")
    np.testing.assert_allclose(
        model.embed(X), StandardScaler().fit(X[rows]).transform(X), atol=1e-4
    )


def test_many_layers_keep_only_their_axes_whatever_the_batch(tmp_path):
    X, y = blobs(2000, 3, 900, spread=8)
    save_vectors(tmp_path / "x.npz", lk.load_dataset(X, y), X, "dinov2-small+layers at 224 px")
    result = lk.train(tmp_path / "x.npz", classifier="ridge", validation=300, save=False)
    assert (
        result.model.rows.vectors.shape == (1600, 900 // 13 + 768) and result.test.accuracy > 0.95
    )
    together = result.model.embed(X[:70])
    assert all((result.model.embed(X[row]) == together[row]).all() for row in (0, 5, 63, 69))


@pytest.mark.parametrize("count", [500, 2000])
def test_the_class_token_alone_says_what_is_unknown(tmp_path, count):
    X, y = blobs(count + 300, 3, 910, spread=2)
    save_vectors(tmp_path / "x.npz", lk.load_dataset(X[300:], y[300:]), X[300:], "hf:a/b+layers")
    model = lk.train(tmp_path / "x.npz", classifier="ridge", C=0.001, save=False).model
    strange = np.hstack([X[:300, 69::-1], X[:300, 70:]])
    own, others = (np.mean([p.unknown for p in model.classify(x)]) for x in (X[:300], strange))
    assert own < 0.09 and others > 0.9
