import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.datasets import load_breast_cancer, load_wine

from lookalike import LookalikeError, LookalikeWarning
from lookalike.classifiers.linear import linear_scores
from lookalike.classifiers.solvers.design import Design
from lookalike.classifiers.solvers.fitting import fit_linear
from lookalike.classifiers.solvers.solution import LOSSES
from lookalike.compute.workers import Workers
from tests.linear.oracles import as_bytes, blobs, objective, optimum

pytestmark = pytest.mark.filterwarnings(
    "error::lookalike.LookalikeWarning", "error::RuntimeWarning"
)
both = pytest.mark.parametrize("loss", LOSSES)
WORKERS = Workers(2)
ALLOWED = {"hinge": 1e-3, "softmax": 2e-5}


def fit(X, y, loss, C=1.0, workers=WORKERS, **options):
    return fit_linear(X, y, y.max() + 1, loss, C, workers=workers, **options)


def value(X, y, loss, C, solution, sample_weight=1.0):
    return objective(X, y, loss, C, solution.weights, solution.bias, sample_weight)


def changed(data, change):
    return change(data[0]), data[1]


PROBLEMS = {
    "plain": (blobs(150, 8, 4), 1.0),
    "two classes": (blobs(120, 5, 2), 1.0),
    "strong penalty": (blobs(150, 8, 4), 1e-4),
    "weak penalty": (blobs(150, 8, 4), 1e3),
    "more columns than rows": (blobs(30, 200, 3), 1.0),
    "raw bytes": (changed(blobs(200, 12, 3), as_bytes), 1.0),
    "separable raw bytes": (changed(blobs(80, 400, 3), as_bytes), 1.0),
    "float32": (changed(blobs(900, 37, 3), np.float32), 0.1),
    "far from the origin": (changed(blobs(150, 8, 3), lambda X: X + 1e8), 1.0),
    "columns of all scales": (changed(blobs(200, 12, 3), lambda X: X * np.logspace(-3, 3, 12)), 1),
    "constant columns": (changed(blobs(100, 6, 3), lambda X: X * [1, 0, 1, 0, 1, 1] + 7), 1.0),
    "many classes": (blobs(90, 10, 30), 1.0),
    "wine": (load_wine(return_X_y=True), 1.0),
    "breast cancer": (load_breast_cancer(return_X_y=True), 1.0),
}


@both
@pytest.mark.parametrize("name", PROBLEMS)
def test_reaches_an_independent_solvers_optimum(name, loss):
    (X, y), C = PROBLEMS[name]
    solution = fit(X, y, loss, C)
    ours, best = value(X, y, loss, C, solution), objective(X, y, loss, C, *optimum(X, y, loss, C))
    assert solution.converged
    assert ours <= best * (1 + ALLOWED[loss])
    if loss == "hinge":  # the gap is a bound, not an estimate
        assert ours * (1 - solution.certificate) <= best * (1 + 1e-7)


@both
@settings(max_examples=12)
@given(st.integers(6, 120), st.integers(1, 20), st.integers(2, 5), st.integers(-3, 2))
def test_weighted_and_unbalanced_problems(loss, n, d, classes, power):
    X, y = blobs(n, d, classes, seed=n)
    weights, C = np.random.default_rng(d).exponential(size=n) * (1 + 5 * (y == 0)), 10.0**power
    ours = value(X, y, loss, C, fit(X, y, loss, C, sample_weight=weights), weights)
    best = objective(X, y, loss, C, *optimum(X, y, loss, C, weights), weights)
    assert ours <= best * (1 + ALLOWED[loss])


@pytest.mark.parametrize("classes", [2, 4])
def test_softmax_has_logistic_regressions_weights(classes):
    X, y = blobs(300, 10, classes)
    solution, (weights, bias) = fit(X, y, "softmax"), optimum(X, y, "softmax", 1.0)
    np.testing.assert_allclose(solution.weights, weights, atol=1e-4)
    np.testing.assert_allclose(solution.bias, bias, atol=1e-4)


def test_a_few_huge_columns_do_not_hide_the_others_from_the_certificate():
    X, y = blobs(400, 120, 3, apart=4)
    X[:, :60] = 1e4 * np.random.default_rng(1).normal(size=(400, 60))
    best = objective(X, y, "softmax", 0.1, *optimum(X, y, "softmax", 0.1))
    assert value(X, y, "softmax", 0.1, fit(X, y, "softmax", 0.1)) <= best * (1 + 2e-4)


def test_two_points_get_the_textbook_margin():
    solution = fit(np.array([[0.0], [2.0]]), np.array([0, 1]), "hinge", C=100)
    np.testing.assert_allclose(solution.weights, [[-0.5], [0.5]], atol=1e-8)
    np.testing.assert_allclose(solution.bias, [0.5, -0.5], atol=1e-8)


@both
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_scaling_the_rows_only_rescales_c(loss, scale):
    X, y = blobs(400, 100, 3)
    C = 0.1 / scale**2
    scaled = value(X * scale, y, loss, C, fit(X * scale, y, loss, C)) * scale**2
    assert scaled == pytest.approx(value(X, y, loss, 0.1, fit(X, y, loss, 0.1)), rel=ALLOWED[loss])


@both
@pytest.mark.parametrize("shape", [(6, 3), (6, 500), (2000, 120)])
def test_equal_rows_get_the_commonest_class(loss, shape):
    X, y = np.full(shape, 7, np.uint8), (np.arange(shape[0]) % 3 > 0).astype(int)
    solution = fit(X, y, loss)
    assert not solution.weights.any()
    assert solution.bias[1] - solution.bias[0] == pytest.approx(
        1 if loss == "hinge" else np.log(2), abs=0.01
    )


@both
@pytest.mark.parametrize("present", [[1], [0, 3]])
def test_a_class_without_rows_has_a_finite_score_and_loses(loss, present):
    X, y = blobs(40, 5, len(present))
    solution = fit_linear(X, np.array(present)[y], 5, loss, 1.0, workers=WORKERS)
    scores = linear_scores(np.vstack([X, 1e3 * X]), solution.weights, solution.bias, WORKERS)
    assert np.isfinite(scores).all()
    assert set(scores.argmax(axis=1)) == set(present)


@both
def test_a_thousand_classes(loss):
    X, y = blobs(2000, 24, 1000, apart=15)
    solution = fit(X.astype(np.float32), y, loss, C=0.1)
    scores = linear_scores(X, solution.weights, solution.bias, WORKERS)
    assert (scores.argmax(axis=1) == y).mean() > 0.99


@pytest.fixture(scope="module")
def large():
    X, y = blobs(12_000, 333, 10, apart=7)
    return as_bytes(X), y


@both
def test_threads_change_no_bit_and_callers_may_share_them(large, loss):
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda n: fit(*large, loss, 1e-5, Workers(n)), [1, 2, 3])
    for other in others:
        assert np.array_equal(first.weights, other.weights)
        assert np.array_equal(first.bias, other.bias)


def test_setting_rows_aside_keeps_the_optimum(large):
    X, y = large
    solution, C = fit(X, y, "softmax", 1e-5, tolerance=1e-8), 1e-5
    centred = X - X.mean(axis=0)
    by_scores = softmax(X @ solution.weights.T + solution.bias, axis=1) - np.eye(10)[y]
    gap = np.square(solution.weights + C * by_scores.T @ centred).sum() / 2
    assert gap < 1e-6 * value(X, y, "softmax", C, solution)
    assert np.abs(by_scores.sum(axis=0)).max() < 0.05


@both
def test_a_memory_mapped_array_is_not_copied(tmp_path, loss):
    X, y = blobs(60_000, 200, 3)
    np.save(tmp_path / "x.npy", X.astype(np.float32))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    expected = fit(X.astype(np.float32), y, loss, 1e-4)
    tracemalloc.start()
    solution = fit(mapped, y, loss, 1e-4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(solution.weights, expected.weights)
    assert peak < mapped.nbytes / 2


@both
@pytest.mark.parametrize("convert", [np.float16, np.int16, np.float64, np.asfortranarray])
def test_other_types_and_layouts_fit_alike(loss, convert):
    X, y = changed(blobs(500, 130, 3), as_bytes)
    expected = value(X, y, loss, 1e-5, fit(X, y, loss, 1e-5))
    found = value(X, y, loss, 1e-5, fit(convert(X), y, loss, 1e-5))
    assert found == pytest.approx(expected, rel=ALLOWED[loss])


@pytest.mark.parametrize("shape", [(500, 40), (40, 2000)])
def test_a_warm_start_saves_iterations(shape):
    X, y = blobs(*shape, 4)
    cold = fit(X, y, "softmax", tolerance=1e-6)
    assert fit(X, y, "softmax", tolerance=1e-6, start=cold).iterations <= 2 < cold.iterations


@both
def test_stopping_short_is_said(loss):
    with pytest.warns(LookalikeWarning, match="stopped short"):
        assert not fit(*blobs(200, 10, 4), loss, 100.0, max_iterations=1).converged


@both
def test_progress_rises_to_the_end(large, loss):
    seen = []
    fit(*large, loss, 1e-5, Workers(2, progress=lambda _, done, total: seen.append(done / total)))
    assert seen == sorted(seen)
    assert seen[0] == 0 < seen[-2] < seen[-1] == 1


@both
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("n", [50, 20_000])
def test_nan_is_refused(loss, n):
    X, y = blobs(n, 4, 3)
    X[7, 2] = np.nan
    with pytest.raises(LookalikeError, match="NaN"):
        fit(X, y, loss)


@given(st.integers(101, 900), st.integers(1, 12), st.sampled_from([np.uint8, np.float32]))
def test_the_tiles_multiply_as_numpy_does(d, classes, dtype):
    rng = np.random.default_rng(d)
    X = rng.integers(0, 256, (500, d)).astype(dtype)
    design, rows = Design(X, 1, WORKERS), rng.integers(0, 500, rng.integers(1, 70))
    weights, factors = rng.normal(size=(classes, d)), rng.normal(size=(classes, len(rows)))
    factors[:, ::3] = 0
    scores, centred = np.empty_like(factors), X[rows] - design.mean
    design.scorer(weights)(rows, scores)
    assert design.tiled
    np.testing.assert_allclose(scores, weights @ centred.T, atol=0.02)
    sums = design.weighted_sum([(rows, factors)], classes)
    np.testing.assert_allclose(sums, factors @ centred, atol=0.01)


def test_the_tiles_work_without_vector_extensions(tmp_path):
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": tmp_path}
    test = f"{__file__}::test_the_tiles_multiply_as_numpy_does"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
    result = subprocess.run(command, env=os.environ | generic, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_predicting_does_not_import_numba():
    code = "import sys, lookalike.classifiers.linear; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
