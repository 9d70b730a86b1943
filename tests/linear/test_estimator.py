import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import parametrize_with_checks

from lookalike import LinearClassifier, LookalikeError
from tests.linear.oracles import as_bytes, blobs, objective

both = pytest.mark.parametrize("loss", ["hinge", "softmax"])


@parametrize_with_checks(
    [LinearClassifier(), LinearClassifier(loss="hinge"), LinearClassifier(loss="ridge")]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@both
def test_images_and_named_classes(loss):
    X, y = blobs(90, 48, 3, apart=8)
    images, names = as_bytes(X).reshape(90, 4, 4, 3), np.array(["cat", "ant", "bee"])[y]
    model = LinearClassifier(loss).fit(images, names)
    assert model.coef_.shape == (3, 48)
    assert model.score(images, names) == model.score(images.reshape(90, -1), names) == 1


@both
def test_two_classes_have_two_rows_of_weights_and_one_decision(loss):
    X, y = blobs(100, 5, 2)
    model = LinearClassifier(loss).fit(X, y)
    np.testing.assert_allclose(model.coef_[0], -model.coef_[1], atol=1e-9)
    np.testing.assert_allclose(
        model.decision_function(X), 2 * (X @ model.coef_[1] + model.intercept_[1]), atol=1e-9
    )


@both
@pytest.mark.parametrize(("n", "d"), [(3000, 10), (200, 300)])
def test_probabilities_agree_with_labels_and_mean_what_they_say(loss, n, d):
    X, y = blobs(n + 3000, d, 4)
    model = LinearClassifier(loss, C=0.03).fit(X[:n], y[:n])
    probabilities = model.predict_proba(X[n:])
    assert np.array_equal(probabilities.argmax(axis=1), model.predict(X[n:]))
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(X[n:], y[n:]), abs=0.1)


@both
def test_class_weights_are_sample_weights(loss):
    X, y = blobs(200, 4, 4)
    y = np.minimum(y, 1)
    expected = LinearClassifier(loss).fit(X, y, np.where(y, 2 / 3, 2))
    for class_weight in ("balanced", {0: 2, 1: 2 / 3}):
        model = LinearClassifier(loss, class_weight=class_weight).fit(X, y)
        np.testing.assert_allclose(model.coef_, expected.coef_, atol=1e-6)


@both
def test_sgd_nears_the_optimum_and_keeps_its_losses(loss):
    X, y = load_digits(return_X_y=True)
    best = LinearClassifier(loss, C=1e-4).fit(X, y)
    model = LinearClassifier(loss, C=1e-4, solver="sgd").fit(X, y)
    reached, lowest = (objective(X, y, loss, 1e-4, m.coef_, m.intercept_) for m in (model, best))
    assert reached < 1.03 * lowest
    assert len(model.loss_history_) == 1500
    assert model.loss_history_[0] == pytest.approx(9 if loss == "hinge" else np.log(10))
    assert model.loss_history_[-200:].mean() == pytest.approx(reached / (1e-4 * len(X)), rel=0.05)


@both
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rate", [300.0, 1e6, 1e300])
def test_sgd_names_the_step_size_that_diverged(loss, rate):
    with pytest.raises(LookalikeError, match=f"diverged.*learning_rate={rate:g}".replace("+", ".")):
        LinearClassifier(loss, solver="sgd", learning_rate=rate).fit(*blobs(300, 20, 4))


@pytest.mark.parametrize(
    "setting",
    [
        {"loss": "svm"},
        {"solver": "lbfgs"},
        {"C": 0},
        {"C": np.inf},
        {"tol": -1},
        {"max_iter": 2.5},
        {"batch_size": 0},
        {"learning_rate": "fast"},
        {"class_weight": "even"},
        {"threads": 0},
    ],
    ids=str,
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LinearClassifier(**setting).fit(*blobs(20, 2, 2))


def test_bad_rows_are_named():
    X, y = blobs(20, 2, 2)
    with pytest.raises(LookalikeError, match="Row 3 has weight -1"):
        LinearClassifier().fit(X, y, 1 - 2 * (np.arange(20) == 3))
    X[11, 1] = np.inf
    with pytest.raises(LookalikeError, match="Row 11 "):
        LinearClassifier().fit(X, y)
