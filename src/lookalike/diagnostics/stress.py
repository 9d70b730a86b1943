"""Accuracy under the classic difficulties of recognition, on images that the model hasn't seen."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any

import numpy as np
from PIL import Image

from lookalike.arrays import BLOCK_BYTES, Array, spans
from lookalike.data import Dataset, Images, Vectors
from lookalike.diagnostics.distortions import DISTORTIONS, distort
from lookalike.diagnostics.evaluation import unseen_rows
from lookalike.errors import LookalikeError
from lookalike.features.backbone import Backbone
from lookalike.features.base import Features, GivenVectors
from lookalike.features.hog import Hog
from lookalike.metrics import wilson_interval
from lookalike.model import Model
from lookalike.selection.splits import Splitter

LARGEST_SAMPLE = 1_000  # its 95% interval is within three points either way
SMALLEST_SAMPLE = 30
OPERATIONS_A_MINUTE = 18_000  # billions, on two cores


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


@dataclass(frozen=True)
class Difficulty:
    name: str
    description: str
    strengths: list[str]  # mildest first
    accuracies: list[float]


@dataclass(frozen=True, repr=False)
class Stress:
    features: str
    classifier: str
    seed: int
    sample: Dataset  # the images that were distorted
    available: int  # the unseen images that they were drawn from
    left_out: int  # images not used, because the model was fitted on them
    accuracy: float  # on the sample as it is
    interval: tuple[float, float]
    difficulties: list[Difficulty]
    variation: list[Variation]  # widest first
    example: list[Image.Image]  # one image of the sample, then its distortions, in their order

    @property
    def count(self) -> int:
        return len(self.sample)

    def to_json(self) -> dict[str, Any]:
        return {
            "data": self.sample.name,
            "seed": self.seed,
            "count": self.count,
            "available": self.available,
            "left_out": self.left_out,
            "accuracy": self.accuracy,
            "interval": self.interval,
            "difficulties": [asdict(difficulty) for difficulty in self.difficulties],
            "variation": [
                {key: value for key, value in vars(each).items() if key != "ranked"}
                for each in self.variation
            ],
        }

    def __repr__(self) -> str:
        harshest = ", ".join(f"{each.name} {each.accuracies[-1]:.1%}" for each in self.difficulties)
        return f"<Stress: {self.accuracy:.1%} of {self.count:,} as they are; at worst {harshest}>"


def stress(model: Model, dataset: Dataset, *, most: int | None = None, seed: int = 0) -> Stress:
    """Distort at most `most` unseen images: by default, as many as take about a minute or less."""
    _check(model, dataset, most)
    unseen = unseen_rows(model, dataset)
    keys = Splitter.of(dataset, np.arange(len(dataset)), seed).keys[unseen.rows]
    drawn = _stratified(unseen.labels, keys, most or _affordable(model.features))
    sample, labels, keys = dataset.take(unseen.rows[drawn]), unseen.labels[drawn], keys[drawn]
    images = sample.samples
    assert isinstance(images, Images)
    workers = model.workers

    def pictures(row: int) -> list[Image.Image]:
        picture = _reduced(images, row, _working_side(model.features.raw))
        return [picture, *distort(picture, int(keys[row]))]

    def count_right(rows: slice) -> Array:
        batch = [each for row in range(rows.start, rows.stop) for each in pictures(row)[1:]]
        vectors = model.features.extract_once(Images.from_pictures(batch), workers.quiet())
        answers = model.probabilities(vectors).argmax(axis=1).reshape(rows.stop - rows.start, -1)
        return (answers == labels[rows, None]).sum(axis=0)

    vectors = model.features.extract(images, workers)
    correct = model.probabilities(vectors).argmax(axis=1) == labels
    variation = measure_variation(model, vectors, labels, sample.names)
    plainest = next((each.ranked[0] for each in reversed(variation) if each.ranked), 0)
    batches = spans(len(sample), 1 if model.features.operations else 16)
    right = np.sum(list(workers.map(count_right, batches, "Distorting images")), axis=0)
    accuracies = (right / len(sample)).reshape(len(DISTORTIONS), -1).tolist()
    return Stress(
        features=model.features.describe(),
        classifier=model.classifier.title,
        seed=seed,
        sample=sample,
        available=len(unseen.rows),
        left_out=unseen.left_out,
        accuracy=float(correct.mean()),
        interval=wilson_interval(int(correct.sum()), len(sample)),
        difficulties=[
            Difficulty(each.name, each.description, [*map(each.wording.format, each.amounts)], row)
            for each, row in zip(DISTORTIONS, accuracies, strict=True)
        ],
        variation=variation,
        example=pictures(plainest),
    )


def _check(model: Model, dataset: Dataset, most: int | None) -> None:
    if isinstance(model.features.raw, GivenVectors):
        raise LookalikeError(
            "stress distorts images, and this model was trained on ready-made vectors: "
            "train one on the images themselves."
        )
    if isinstance(dataset.samples, Vectors):
        raise LookalikeError(
            f"stress distorts images, and {dataset.name} holds vectors: give it labelled images."
        )
    if most is not None and not (isinstance(most, Integral) and most >= 1):
        raise LookalikeError(f"--most takes a whole number from 1 up, not {most!r}.")


def _affordable(features: Features) -> int:
    """By a count of operations and not by the clock, so that a run can be repeated."""
    versions = 1 + sum(len(each.amounts) for each in DISTORTIONS)
    count = OPERATIONS_A_MINUTE / max(versions * features.operations, 1)
    return int(np.clip(count, SMALLEST_SAMPLE, LARGEST_SAMPLE))


def _working_side(features: Features) -> int:
    """Enough pixels that the reduction is no difficulty of its own."""
    if isinstance(features, Backbone):
        return max(256, features.framing.height, features.framing.width)
    return max(128, features.size if isinstance(features, Hog) else 0, *features.image_shape or ())


def _stratified(labels: Array, keys: Array, count: int) -> Array:
    """`count` positions, each class keeping its share, drawn in the order of the random keys."""
    order = np.lexsort((keys, labels))
    labels = labels[order]
    firsts = np.searchsorted(labels, labels)
    # A class's rows are spaced evenly over 0..1, from a random start, so small ones get a chance.
    starts = keys[order][firsts] % 2**32 / 2**32
    places = (np.arange(len(order)) - firsts + starts) / np.bincount(labels)[labels]
    return order[np.argsort(places, kind="stable")[:count]]


def _reduced(images: Images, row: int, side: int) -> Image.Image:
    picture = images.read(row, at_least=side)
    scale = min(1, side / min(picture.size), 4 * side / max(picture.size))
    width, height = (max(1, round(length * scale)) for length in picture.size)
    return picture.resize((width, height), Image.Resampling.BICUBIC)
