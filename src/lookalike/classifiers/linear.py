"""Linear classifiers: f(x) = Wx + b, minimising |W|^2 / 2 + C * sum(L_i). See docs/linear.md."""

import warnings
from dataclasses import dataclass
from numbers import Real

import numpy as np

from lookalike.arrays import Array, allocate, spans
from lookalike.errors import LookalikeError, LookalikeWarning, check_choice
from lookalike.workers import Workers, single_threaded_blas

LOSSES = ("hinge", "softmax")
TOLERANCES = {"hinge": 1e-3, "softmax": 1e-6}


@dataclass(frozen=True)
class Solution:
    weights: Array  # (classes, d)
    bias: Array  # (classes,)
    converged: bool = False
    iterations: int = 0
    certificate: float = np.inf  # how far above its minimum the objective is, as a share of it


def fit_linear(
    X: Array,
    y: Array,
    n_classes: int,
    loss: str,
    C: float,
    *,
    sample_weight: Array | None = None,
    start: Solution | None = None,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    workers: Workers,
) -> Solution:
    """Solve to the optimum, and warn if the certificate does not come down to `tolerance`."""
    from lookalike.classifiers.fitting import fit_once  # predicting needs no Numba

    check_choice("loss", loss, LOSSES)
    check_c(C)
    weights = row_weights(sample_weight, len(X))
    with single_threaded_blas():
        solution = fit_once(
            X, y, n_classes, loss, float(C), weights, start, tolerance, max_iterations, workers
        )
    if not solution.converged:
        warnings.warn(
            f"The {loss} fit with C={C:g} stopped short of the optimum, with a certificate of "
            f"{solution.certificate:.1e} after {solution.iterations} iterations: a smaller C "
            "converges sooner.",
            LookalikeWarning,
            stacklevel=2,
        )
    return solution


def linear_scores(X: Array, weights: Array, bias: Array, workers: Workers) -> Array:
    """X @ weights.T + bias in float64, a block of rows at a time."""
    scores = allocate((len(X), len(bias)), float)
    transposed = np.asarray(weights, float).T

    def score(task: slice) -> None:
        rows, out = X[task], scores[task]
        for block in spans(len(rows), step):
            out[block] = rows[block].astype(float, copy=False) @ transposed + bias

    step = max(32, len(bias) // 2, 2**15 // max(1, X.shape[1]))  # converted rows stay in cache
    workers.run(score, spans(len(X), 16 * step))
    return scores


def check_c(C: object) -> None:
    if not isinstance(C, Real) or not 0 < float(C) < np.inf:
        raise LookalikeError(f"C must be a positive, finite number, not {C!r}.")


def row_weights(sample_weight: Array | None, n: int) -> Array:
    if sample_weight is None:
        return np.ones(n)
    weights = np.asarray(sample_weight, float)
    if weights.shape != (n,):
        raise LookalikeError(f"sample_weight must have shape ({n},), not {weights.shape}.")
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise LookalikeError(f"Row {bad[0]} has weight {weights[bad[0]]}: give 0 or more.")
    if not weights.any():
        raise LookalikeError("Every row's weight is zero: give some row a positive weight.")
    return weights
