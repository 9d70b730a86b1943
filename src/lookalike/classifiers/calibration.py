"""From a classifier's scores to probabilities that mean what they say.

    p = softmax(s / temperature)                     for linear scores s
    p = softmax(log(share + floor) / temperature)    for the shares of a vote

Both keep the order of the classes, so calibration never changes a label.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike.arrays import Array, blocks

FLOORS = (1e-4, 1e-3, 1e-2, 0.05, 0.2)
MOST_SCORES = 2**21  # two parameters need no more than this


@dataclass(frozen=True)
class Calibration:
    temperature: float = 1.0
    floor: float | None = None  # what a class with no vote is still granted

    @classmethod
    def fit(cls, scores: Array, y: Array, votes: bool) -> Self:
        """Fit to scores of rows that the classifier was not fitted on."""
        step = math.ceil(scores.size / MOST_SCORES) or 1
        scores, y = scores[::step], y[::step]
        if not votes:
            return cls(fit_temperature(scores, y))
        if not len(y):
            return cls(1.0, FLOORS[-1])
        fits = [(*_fit_sharpness(np.log(scores + floor), y), floor) for floor in FLOORS]
        _, sharpness, floor = min(fits)
        return cls(1 / sharpness, floor)

    def probabilities(self, scores: Array) -> Array:
        found = np.empty(scores.shape)
        for block in blocks(scores, 2**18):  # which stay in the cache
            logits = scores[block] if self.floor is None else np.log(scores[block] + self.floor)
            found[block] = softmax(np.asarray(logits, np.float64) / self.temperature)
        return found


def spread_of(X: Array, weights: Array) -> float:
    """The standard deviation of these linear weights' scores."""
    rows = X[:: 1 + X.size // MOST_SCORES].astype(np.float64)
    rows -= rows.mean(axis=0)
    return float(np.std(rows @ (weights - weights.mean(axis=0)).T))


def held_out_log_loss(scores: Array, y: Array, votes: bool, weights: Array | None = None) -> float:
    """The log loss after calibration, each half of the rows calibrated on the other."""
    losses = np.empty(len(y))
    for half in (0, 1):
        calibration = Calibration.fit(scores[1 - half :: 2], y[1 - half :: 2], votes)
        own = np.take_along_axis(calibration.probabilities(scores[half::2]), y[half::2, None], 1)
        losses[half::2] = -np.log(np.maximum(own[:, 0], 1e-15))
    return float(np.average(losses, weights=weights)) if len(y) else 0.0


def softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def fit_temperature(scores: Array, y: Array, weights: Array | None = None) -> float:
    """The temperature with the lowest log loss."""
    return 1 / _fit_sharpness(scores, y, weights)[1] if len(y) else 1.0


def _fit_sharpness(scores: Array, y: Array, weights: Array | None = None) -> tuple[float, float]:
    """(loss, 1 / temperature) at the minimum, by Newton's method inside a shrinking bracket."""
    counts = np.ones(len(y)) if weights is None else weights
    shares = counts / counts.sum()
    s = np.array(scores.T, np.float64, order="C")  # (classes, rows): sums over classes are fast
    s -= s.max(axis=0)
    # Platt's targets: n rows without a mistake are evidence for (n + 1) / (n + 2), not for 1.
    # The rest goes to the strongest rival, so that one hopeless class can't drag the fit along.
    rows, doubt = np.arange(len(y)), 1 / (counts.sum() + 2)
    rivals = s.copy()
    rivals[y, rows] = -np.inf
    own, rival = s[y, rows], rivals.max(axis=0)
    unit = np.abs(own - rival) @ shares
    if not 0 < unit < np.inf:
        return math.log(len(s)), 1.0
    target = ((1 - doubt) * own + doubt * rival) @ shares
    low, sharpness, high = 1e-3 / unit, 2 / unit, 1e3 / unit
    for _ in range(40):
        powers = np.exp(sharpness * s)
        total = powers.sum(axis=0)
        powers *= s
        mean = powers.sum(axis=0) / total
        slope = mean @ shares - target
        curvature = ((powers * s).sum(axis=0) / total - mean**2) @ shares
        low, high = (sharpness, high) if slope < 0 else (low, sharpness)
        proposal = sharpness - slope / max(curvature, 1e-300)
        if not low <= proposal <= high:
            proposal = math.sqrt(low * high)
        if abs(proposal - sharpness) < 1e-3 * sharpness:
            break
        sharpness = proposal
    return float(np.log(total) @ shares - sharpness * target), float(sharpness)
