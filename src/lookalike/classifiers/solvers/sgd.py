"""Minibatch gradient descent, as CS231n teaches it."""

from collections.abc import Callable

import numpy as np

from lookalike.arrays import Array
from lookalike.classifiers.losses import LOSS_FUNCTIONS
from lookalike.classifiers.solvers.solution import Solution
from lookalike.errors import LookalikeError

SAMPLE = 4096  # rows that the mean and the spread are estimated from
DIVERGED = 1.25  # times the loss of all-zero weights, where the descent began


@np.errstate(over="ignore", invalid="ignore")  # divergence is reported below
def descend(
    X: Array,
    y: Array,
    n_classes: int,
    loss: str,
    C: float,
    *,
    sample_weight: Array,
    learning_rate: float | None,
    batch_size: int,
    steps: int,
    rng: np.random.Generator,
) -> tuple[Solution, Array]:
    """The weights after `steps` steps, and each step's mean(L_i) + reg * |W|^2 on its batch.

    With reg = 1 / (2 C n), that is the other solvers' objective divided by C n.
    """
    reg = 1 / (2 * C * sample_weight.sum())
    batches = _batches(sample_weight, batch_size, rng)
    sample = X[np.sort(_batches(sample_weight, SAMPLE, rng)())].astype(float)
    mean, spread = sample.mean(axis=0), sample.var(axis=0).sum() or 1.0
    if learning_rate is None:
        learning_rate = 1 / (spread * (n_classes if loss == "hinge" else 1) + 4 * reg)

    W, b = np.zeros((n_classes, X.shape[1])), np.zeros(n_classes)
    history = np.empty(steps)
    for step in range(steps):
        batch = batches()
        x = X[batch] - mean  # (batch, d)
        penalty = reg * np.vdot(W, W)
        if not penalty < 1e12:
            raise _diverged(learning_rate, history[0], penalty)
        data_loss, by_scores = LOSS_FUNCTIONS[loss](x @ W.T + b, y[batch])
        history[step] = data_loss + penalty
        W -= learning_rate * (by_scores.T @ x + 2 * reg * W)
        # The bias trick, with a constant column as large as the others rather than 1.
        b -= learning_rate * spread / X.shape[1] * by_scores.sum(axis=0)

    if (last := history[-max(1, steps // 10) :].mean()) > DIVERGED * history[0]:
        raise _diverged(learning_rate, history[0], last)
    return Solution(W, b - W @ mean, iterations=steps), history


def _batches(weights: Array, size: int, rng: np.random.Generator) -> Callable[[], Array]:
    """A function that draws rows with replacement, in proportion to their weights."""
    ends = np.cumsum(weights)
    return lambda: np.searchsorted(ends, rng.random(size) * ends[-1], side="right")


def _diverged(learning_rate: float, first: float, last: float) -> LookalikeError:
    return LookalikeError(
        f"SGD diverged, its loss going from {first:.3g} to {last:.3g}: the step size "
        f"learning_rate={learning_rate:g} is too large, so lower it or leave it out."
    )
