"""Scoring a model on labelled images that it was not fitted on."""

from dataclasses import dataclass

import numpy as np

from lookalike.arrays import Array, take
from lookalike.data import TEST, Dataset, Label
from lookalike.errors import LookalikeError
from lookalike.model import Model, match_classes
from lookalike.result import Evaluation, Examples
from lookalike.selection.copies import find_copies, signatures

EXAMPLES = 12
NEIGHBORS = 10


@dataclass(frozen=True)
class Unseen:
    """The rows of a data set that can test a model. The fields are as in `Evaluation`."""

    rows: Array
    labels: Array
    classes: list[Label]
    leaked: Array
    left_out: int


def evaluate(model: Model, dataset: Dataset) -> Evaluation:
    unseen = unseen_rows(model, dataset)
    vectors = model.features.extract(dataset.samples.take(unseen.rows), model.workers)
    return Evaluation(probabilities=model.probabilities(vectors), **vars(unseen))


def unseen_rows(model: Model, dataset: Dataset) -> Unseen:
    """The test split if there is one, else every row, less what the model was fitted on.

    A given test split keeps its near copies, so that its figure compares with published ones;
    the accuracy without them is reported too.
    """
    is_test = dataset.splits == TEST
    rows = np.flatnonzero(is_test if is_test.any() else ~is_test)
    samples = dataset.samples.take(rows)
    fitted = np.isin(samples.hashes, model.rows.hashes)
    copies = find_copies(signatures(samples, model.workers), model.rows.signatures, model.workers)
    fresh = ~fitted if is_test.any() else ~(fitted | copies)
    if not fresh.any():
        raise LookalikeError(
            f"The model was fitted on all {len(rows):,} images of {dataset.name}, "
            "so none can test it: give images that it has not seen."
        )
    labels, classes = match_classes(dataset.take(rows[fresh]), model.classes)
    if labels.min() >= len(model.classes):
        raise LookalikeError(
            f"{dataset.name} has none of the model's classes (it has {classes[labels[0]]!r}, the "
            f"model {model.classes[0]!r}): label its images with the model's class names."
        )
    return Unseen(rows[fresh], labels, classes, copies[fresh], int((~fresh).sum()))


def pick_examples(model: Model, test: Evaluation, vectors: Array, training: Array) -> Examples:
    """Mostly right answers and a few mistakes, spread over the classes."""
    order = np.argsort(test.labels, kind="stable")
    correct = (test.probabilities.argmax(axis=1) == test.labels)[order]
    wrong = _spread(order[~correct], EXAMPLES // 3)
    positions = np.concatenate([_spread(order[correct], EXAMPLES - len(wrong)), wrong])
    distances, rows = model.index.search(take(vectors, positions), min(NEIGHBORS, len(training)))
    return Examples(positions, training[rows], distances)


def _spread(positions: Array, count: int) -> Array:
    return positions[np.linspace(0, len(positions) - 1, min(count, len(positions)), dtype=np.intp)]
