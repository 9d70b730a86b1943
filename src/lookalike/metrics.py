"""How good a set of predictions is."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lookalike.arrays import Array

Z_95 = 1.959964
CALIBRATION_BINS = 15


@dataclass(frozen=True)
class ClassScore:
    count: int
    recall: float | None  # None for a class with no image
    precision: float | None  # None for a class that was never predicted


@dataclass(frozen=True)
class CalibrationBin:
    count: int
    confidence: float
    accuracy: float


@dataclass(frozen=True)
class Score:
    accuracy: float
    interval: tuple[float, float]  # Wilson, 95%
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


def score(probabilities: Array, labels: Array, classes: list[str]) -> Score:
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
    return Score(
        accuracy=float(correct.mean()),
        interval=wilson_interval(int(correct.sum()), len(labels)),
        count=len(labels),
        balanced_accuracy=balanced_accuracy(predicted, labels),
        majority_baseline=max(counts) / len(labels),
        top5_accuracy=top_accuracy(probabilities, labels, 5)
        if probabilities.shape[1] > 5
        else None,
        calibration_error=sum(b.count * abs(b.accuracy - b.confidence) for b in bins) / len(labels),
        calibration=bins,
        per_class={
            name: ClassScore(count, hit / count if count else None, hit / claim if claim else None)
            for name, count, hit, claim in zip(classes, counts, hits, claims, strict=True)
        },
        confusion=confusion,
    )


def wilson_interval(correct: int, count: int) -> tuple[float, float]:
    centre = (correct + Z_95**2 / 2) / (count + Z_95**2)
    half = Z_95 * math.sqrt(correct * (count - correct) / count + Z_95**2 / 4) / (count + Z_95**2)
    # At 0% and 100% rounding could leave the accuracy a hair outside its own interval.
    return (centre - half if correct else 0.0), (centre + half if correct < count else 1.0)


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
