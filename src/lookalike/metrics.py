"""How good a set of predictions is."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lookalike.arrays import Array

Z_95 = 1.959964
CALIBRATION_BINS = 15
DOUBT = 1 / 8  # the prior: half a family whose answers all agree, and are right half the time


@dataclass(frozen=True)
class ClassScore:
    count: int
    recall: float | None  # None for a class with no image
    precision: float | None  # None for a class that was never predicted
    interval: tuple[float, float] | None  # of the recall


@dataclass(frozen=True)
class CalibrationBin:
    count: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Score:
    accuracy: float
    interval: tuple[float, float]  # 95%
    count: int
    balanced_accuracy: float
    majority_baseline: float  # the accuracy of always giving the commonest true label
    top5_accuracy: float | None  # None with five classes or fewer
    calibration_error: float
    calibration: list[CalibrationBin]
    per_class: dict[str, ClassScore]
    confusion: dict[str, dict[str, int]]  # true class -> predicted class -> count, without zeros

    def confusion_matrix(self) -> Array:
        """Counts by true class (rows) and predicted class (columns), in `per_class`'s order."""
        names = list(self.per_class)
        return np.array([[self.confusion.get(t, {}).get(p, 0) for p in names] for t in names])

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def score(
    probabilities: Array, labels: Array, classes: list[str], families: Array | None = None
) -> Score:
    """A label past the last column is a class that the model doesn't know, and counts as wrong."""
    predicted = probabilities.argmax(axis=1)
    correct = predicted == labels
    counts, hits, claims = (
        np.bincount(values, minlength=len(classes)).tolist()
        for values in (labels, labels[correct], predicted)
    )
    confusion: dict[str, dict[str, int]] = {}
    for cell, size in zip(
        *np.unique(labels * len(classes) + predicted, return_counts=True), strict=True
    ):
        true, given = divmod(cell, len(classes))
        confusion.setdefault(classes[true], {})[classes[given]] = int(size)
    bins = calibration_bins(probabilities.max(axis=1), correct)
    families = np.arange(len(labels)) if families is None else families
    by_class = np.split(np.argsort(labels, kind="stable"), np.cumsum(counts)[:-1])
    intervals = [family_interval(correct[at], families[at]) if len(at) else None for at in by_class]
    return Score(
        accuracy=float(correct.mean()),
        interval=family_interval(correct, families),
        count=len(labels),
        balanced_accuracy=balanced_accuracy(predicted, labels),
        majority_baseline=max(counts) / len(labels),
        top5_accuracy=top_accuracy(probabilities, labels, 5)
        if probabilities.shape[1] > 5
        else None,
        calibration_error=sum(b.count * abs(b.accuracy - b.confidence) for b in bins) / len(labels),
        calibration=bins,
        per_class={
            name: ClassScore(
                count, hit / count if count else None, hit / claim if claim else None, interval
            )
            for name, count, hit, claim, interval in zip(
                classes, counts, hits, claims, intervals, strict=True
            )
        },
        confusion=confusion,
    )


def family_interval(correct: Array, families: Array) -> tuple[float, float]:
    """Wilson's interval, for as many independent answers as these are worth."""
    worth = worth_of_each(correct, families)
    return wilson_interval(float(correct.sum() * worth), float(len(correct) * worth))


def worth_of_each(correct: Array, families: Array) -> float:
    """What one answer is worth, in independent ones: the inverse of Kish's design effect.

    That turns on how alike a family's answers are. Each family estimates it from its own pairs, and
    with little to go on they are taken to be all alike.
    """
    _, family, sizes = np.unique(families, return_inverse=True, return_counts=True)
    count, p, shared = len(correct), correct.mean(), sizes > 1
    hits, sizes = np.bincount(family, correct)[shared], sizes[shared]
    pairs = sizes * (sizes - 1)
    products = (hits - p * sizes) ** 2 - hits * (1 - p) ** 2 - (sizes - hits) * p**2
    weights = np.sqrt(sizes - 1) / np.sqrt(sizes - 1).sum() * len(sizes)
    weights /= np.maximum(1 - sizes / count, 1e-9)  # a large family draws the mean towards its own
    covariance = weights @ (products / pairs) + DOUBT
    correlation = np.clip(covariance / (len(sizes) * p * (1 - p) + DOUBT), 0, 1)
    return 1 / (1 + pairs.sum() / count * (1 if len(sizes) and sizes[0] == count else correlation))


def paired_interval(
    gains: Array, families: Array, weights: Array | None = None
) -> tuple[float, float]:
    """95%, of the mean of `gains`, which are -1, 0 or 1. A family's gains go together.

    As Bonett and Price do, it allows for one more disagreement each way than was seen.
    """
    from scipy.special import stdtrit

    family = np.unique(families, return_inverse=True)[1]
    if weights is not None:
        gains = gains * (weights := weights / weights.mean())
    if len(sizes := np.bincount(family, weights)) < 2:
        return -1.0, 1.0
    mean = float(gains.mean())
    residuals = (np.bincount(family, gains) - mean * sizes) / np.sqrt(1 - sizes / len(gains))
    error = math.sqrt(residuals @ residuals + 2 * sizes.mean() ** 2) / len(gains)
    half = float(stdtrit(len(gains) ** 2 / (sizes @ sizes) - 1, 0.975)) * error
    return max(mean - half, -1.0), min(mean + half, 1.0)


def wilson_interval(correct: float, count: float) -> tuple[float, float]:
    centre = (correct + Z_95**2 / 2) / (count + Z_95**2)
    half = Z_95 * math.sqrt(correct * (count - correct) / count + Z_95**2 / 4) / (count + Z_95**2)
    # At 0% and 100% rounding could leave the accuracy a hair outside its own interval.
    return (centre - half if correct else 0.0), (centre + half if correct < count else 1.0)


def exact_interval(correct: float, count: float, tail: float = 0.025) -> tuple[float, float]:
    """Clopper and Pearson's, which holds near 100% too. `tail` is the risk at each end."""
    from scipy.special import betaincinv

    low = betaincinv(correct, count - correct + 1, tail) if correct > 0 else 0
    high = betaincinv(correct + 1, count - correct, 1 - tail) if correct < count else 1
    return float(low), float(high)


def balanced_accuracy(predicted: Array, labels: Array) -> float:
    """The mean recall of the classes that occur."""
    counts = np.bincount(labels)
    hits = np.bincount(labels, weights=predicted == labels)
    return float((hits[counts > 0] / counts[counts > 0]).mean())


def top_accuracy(probabilities: Array, labels: Array, top: int) -> float:
    """Classes that tie for the last places share them, so the order of the labels plays no part."""
    known = labels < probabilities.shape[1]
    rows = probabilities[known]
    own = np.take_along_axis(rows, labels[known, None], axis=1)
    above, level = (rows > own).sum(axis=1), (rows == own).sum(axis=1)
    return float(np.clip((top - above) / level, 0, 1).sum() / len(labels))


def calibration_bins(confidence: Array, correct: Array) -> list[CalibrationBin]:
    which = np.minimum((confidence * CALIBRATION_BINS).astype(int), CALIBRATION_BINS - 1)
    members = (which == number for number in np.unique(which))
    return [
        CalibrationBin(int(rows.sum()), float(confidence[rows].mean()), float(correct[rows].mean()))
        for rows in members
    ]


def balancing_weights(labels: Array) -> Array:
    """A weight for each row, with mean 1, that gives every class the same total."""
    counts = np.bincount(labels)
    return len(labels) / (np.count_nonzero(counts) * counts[labels])
