"""The seventh difficulty: how much the images of one class differ, as the model sees them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lookalike.arrays import BLOCK_BYTES, Array, spans
from lookalike.model import Model


@dataclass(frozen=True)
class Variation:
    """One class. Its spread is 0 if its images are alike, and 1 if as varied as all the data."""

    label: str
    spread: float | None  # None with one training image
    ranked: list[int]  # its rows among the given images, most typical first
    most_typical: str | None  # None if none of the given images is of this class
    least_typical: str | None


def measure_variation(
    model: Model, vectors: Array, labels: Array, names: Sequence[str]
) -> list[Variation]:
    """Widest class first. Centres and spreads come from the model's training rows.

    The given images, with `labels` as positions in the model's classes, are ranked by their
    distance from their class's centre.
    """
    classes = [
        _Moments.of(model, np.flatnonzero(model.rows.labels == label))
        for label in range(len(model.classes))
    ]
    overall = _Moments(
        sum(each.count for each in classes),
        np.sum([each.total for each in classes], axis=0),
        sum(each.squares for each in classes),
    ).deviation
    variation = []
    for label, moments in enumerate(classes):
        rows = np.flatnonzero(labels == label)
        offsets = _points(model, vectors[rows]) - moments.total / moments.count
        ranked = rows[np.argsort(np.linalg.norm(offsets, axis=1), kind="stable")].tolist()
        variation.append(
            Variation(
                label=str(model.classes[label]),
                spread=moments.deviation / (overall or 1) if moments.count > 1 else None,
                ranked=ranked,
                most_typical=names[ranked[0]] if ranked else None,
                least_typical=names[ranked[-1]] if len(ranked) > 1 else None,
            )
        )
    return sorted(variation, key=lambda each: -(each.spread or 0))


@dataclass
class _Moments:
    count: int
    total: Array
    squares: float

    @classmethod
    def of(cls, model: Model, rows: Array) -> "_Moments":
        vectors = model.rows.vectors
        moments = cls(len(rows), np.zeros(vectors.shape[1]), 0.0)
        for block in spans(len(rows), max(1, BLOCK_BYTES // moments.total.nbytes)):
            points = _points(model, vectors[rows[block]])
            moments.total += points.sum(axis=0)
            moments.squares += float(np.vdot(points, points))
        return moments

    @property
    def deviation(self) -> float:
        """The root mean square distance from the centre, unbiased for small classes."""
        scatter = self.squares - self.total @ self.total / self.count
        return math.sqrt(max(scatter, 0) / (self.count - 1))


def _points(model: Model, vectors: Array) -> Array:
    points = vectors.astype(np.float64)
    if model.metric == "cosine":  # only the direction counts
        points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1e-30)
    return points
