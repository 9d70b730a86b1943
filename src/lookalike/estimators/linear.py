"""The multiclass SVM, softmax and ridge, as a scikit-learn estimator."""

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_random_state
from sklearn.utils.class_weight import compute_class_weight

from lookalike.arrays import Array
from lookalike.classifiers.calibration import fit_temperature, softmax
from lookalike.classifiers.least_squares import Regression, fit_ridge
from lookalike.classifiers.linear import linear_scores
from lookalike.classifiers.solvers.sgd import descend
from lookalike.classifiers.solvers.solution import LOSSES, check_c, row_weights
from lookalike.compute.workers import Workers, single_threaded_blas
from lookalike.errors import LookalikeError, check_choice
from lookalike.estimators.inputs import query_data, training_data

SGD_STEPS = 1500
CALIBRATION_SCORES = 2**16
RIDGE_CALIBRATION_ROWS = 500  # each costs a triangular solve
# The fit pushes training rows out to a margin of 1, where new rows will not be. Calibration on
# the training rows alone would take that margin for certainty.
LEAST_TEMPERATURE = 0.3


class LinearClassifier(ClassifierMixin, BaseEstimator):
    """f(x) = Wx + b, minimising |W|^2 / 2 + C * sum(L_i). The bias is not penalised.

    loss: "softmax"; "hinge" for the sum over wrong classes of max(0, s_j - s_y + 1); or "ridge" for
        the sum of (s_j - t_j)^2 with t_j = 1 or -1, which is RidgeClassifier(alpha=1 / (2 C)).
    class_weight: None, "balanced" or {class: weight}; it multiplies `sample_weight`.
    solver: "auto" solves to the optimum; "sgd" is minibatch descent, and keeps `loss_history_`.
    tol: the certificate at which "auto" stops; by default 1e-6 for softmax, 1e-3 for hinge.
    max_iter: the most iterations of "auto" (by size, 1,000 to 20,000); "sgd" takes 1,500 steps.
    learning_rate, batch_size, random_state: for "sgd"; the default rate follows the data's scale.
    threads: by default, one a core.

    X is (n, d) or (n, h, w, c). `coef_` has one row a class, for two classes too.
    """

    def __init__(
        self,
        loss: str = "softmax",
        C: float = 1.0,
        *,
        class_weight: str | Mapping[Any, float] | None = None,
        solver: str = "auto",
        tol: float | None = None,
        max_iter: int | None = None,
        learning_rate: float | None = None,
        batch_size: int = 200,
        random_state: Any = 0,
        threads: int | None = None,
    ) -> None:
        self.loss = loss
        self.C = C
        self.class_weight = class_weight
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.random_state = random_state
        self.threads = threads

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._check_settings()
        workers = Workers.create(self.threads)
        X, labels = training_data(self, X, y)
        weights = self._row_weights(labels, sample_weight)
        problem = X, labels, len(self.classes_), self.loss, self.C
        self.temperature_ = 1.0
        if self.loss == "ridge":
            sample = _calibration_rows(weights, len(self.classes_), RIDGE_CALIBRATION_ROWS)
            regression = Regression(X, labels, len(self.classes_), weights, workers)
            solution, held_out = fit_ridge(regression, self.C, sample)
            self.temperature_ = fit_temperature(held_out, labels[sample], weights[sample])
        elif self.solver == "sgd":
            with single_threaded_blas():
                solution, self.loss_history_ = descend(
                    *problem,
                    sample_weight=weights,
                    learning_rate=self.learning_rate,
                    batch_size=self.batch_size,
                    steps=self.max_iter or SGD_STEPS,
                    rng=np.random.default_rng(check_random_state(self.random_state).randint(2**31)),
                )
        else:
            from lookalike.classifiers.solvers.fitting import fit_linear  # it loads Numba

            solution = fit_linear(
                *problem,
                sample_weight=weights,
                tolerance=self.tol,
                max_iterations=self.max_iter,
                workers=workers,
            )
        self.coef_, self.intercept_ = solution.weights, solution.bias
        self.n_iter_ = solution.iterations
        self.converged_, self.certificate_ = solution.converged, solution.certificate
        if self.loss == "hinge" and len(self.classes_) > 1:
            self.temperature_ = self._hinge_temperature(X, labels, weights, workers)
        return self

    def decision_function(self, X: Any) -> Array:
        """The scores, (n, classes); for two classes, the second's score minus the first's, (n,)."""
        scores = self._scores(X)
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        best = self._scores(X).argmax(axis=1)
        return self.classes_[best]

    def predict_proba(self, X: Any) -> Array:
        """softmax(scores); hinge and ridge scores are first divided by `temperature_`."""
        return softmax(self._scores(X) / self.temperature_)

    def _scores(self, X: Any) -> Array:
        rows = query_data(self, X)
        return linear_scores(rows, self.coef_, self.intercept_, Workers.create(self.threads))

    def _hinge_temperature(
        self, X: Array, labels: Array, weights: Array, workers: Workers
    ) -> float:
        rows = _calibration_rows(weights, len(self.classes_), len(X))
        scores = linear_scores(X[rows], self.coef_, self.intercept_, workers)
        second, first = np.sort(scores, axis=1)[:, -2:].T
        lead = min(1.0, np.average(first - second, weights=weights[rows]))
        return max(fit_temperature(scores, labels[rows], weights[rows]), LEAST_TEMPERATURE * lead)

    def _row_weights(self, labels: Array, sample_weight: Any) -> Array:
        weights = row_weights(sample_weight, len(labels))
        if self.class_weight is None:
            return weights
        if self.class_weight == "balanced":
            totals = np.bincount(labels, weights)
            of_class = weights.sum() / np.count_nonzero(totals) / np.where(totals, totals, 1)
        else:
            of_class = compute_class_weight(
                self.class_weight, classes=self.classes_, y=self.classes_
            )
        return row_weights(weights * of_class[labels], len(labels))

    def _check_settings(self) -> None:
        check_choice("loss", self.loss, (*LOSSES, "ridge"))
        check_choice("solver", self.solver, ("auto", "sgd"))
        check_c(self.C)
        if self.loss == "ridge" and self.solver == "sgd":
            raise LookalikeError('Ridge is solved in closed form: leave out solver="sgd".')
        if self.learning_rate is not None and self.solver != "sgd":
            raise LookalikeError(
                'Only solver="sgd" has a learning_rate: set that, or leave it out.'
            )
        kinds = {"tol": Real, "learning_rate": Real, "max_iter": Integral, "batch_size": Integral}
        for name, kind in kinds.items():
            value: Any = getattr(self, name)
            optional = value is None and name != "batch_size"
            if not optional and not (isinstance(value, kind) and 0 < float(value) < np.inf):
                what = "whole number" if kind is Integral else "number"
                raise LookalikeError(f"{name} must be a positive {what}, not {value!r}.")


def _calibration_rows(weights: Array, n_classes: int, most: int) -> Array:
    rows, count = np.flatnonzero(weights), min(most, CALIBRATION_SCORES // n_classes + 1)
    if len(rows) <= count:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, count, replace=False))
