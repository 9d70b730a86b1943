"""Scoring a model on labelled images that it was not fitted on."""

from dataclasses import dataclass, replace

import numpy as np

from lookalike.arrays import Array, take
from lookalike.data import TEST, Dataset
from lookalike.errors import LookalikeError
from lookalike.model import Model
from lookalike.result import Evaluation, Examples
from lookalike.rules import Rule
from lookalike.selection.copies import find_copies, find_duplicates
from lookalike.selection.families import Pictures, find_families, find_relatives
from lookalike.selection.likeness import MOST_VECTOR_AXES, Looks
from lookalike.selection.linkage import connect, first_of_each
from lookalike.training_rows import match_classes

EXAMPLES = 12
NEIGHBORS = 10


@dataclass(frozen=True)
class Unseen:
    """The rows of a data set that can test a model."""

    rows: Array
    labels: Array  # positions in the model's classes, and then in those that it lacks
    left_out: int
    looks: Looks
    copies: Array  # (m, 2): positions in `rows`, each with the training row that it copies


def evaluate(model: Model, dataset: Dataset, rule: Rule | None = None) -> Evaluation:
    unseen = unseen_rows(model, dataset)
    test = dataset.take(unseen.rows)
    vectors = model.features.extract(test.samples, model.workers)
    families, leaks = relations(model, test, unseen.looks, vectors, unseen.copies)
    evaluation = scored(model, test, unseen.rows, vectors, families, leaks)
    outcome = rule.outcome(*model.answer(vectors), evaluation.labels) if rule else None
    return replace(evaluation, left_out=unseen.left_out, under_rule=outcome)


def scored(
    model: Model, test: Dataset, rows: Array, vectors: Array, families: Array, leaks: Array
) -> Evaluation:
    """`test` holds these `rows` of its data set. `leaks` pairs its rows with the model's."""
    return Evaluation(
        rows,
        *match_classes(test, model.classes),
        model.probabilities(vectors),
        leaked=np.isin(np.arange(len(test)), leaks[:, 0]),
        families=families,
        paths=test.names,
        leaks=[(test.names[row], model.rows.names[known]) for row, known in leaks.tolist()],
    )


def relations(
    model: Model,
    test: Dataset,
    looks: Looks,
    vectors: Array,
    copies: Array,
    training: Dataset | None = None,
) -> tuple[Array, Array]:
    """The families of a test that lookalike did not split off; and its leaks, from its `copies` of
    the model's rows. `training` has more metadata than the model keeps."""
    workers, rows = model.workers, model.rows
    twins = connect(len(test), find_duplicates(test.samples, workers, looks.signatures))
    if model.independent:
        return twins, copies
    known = Looks(rows.signatures, rows.palettes)
    looks = replace(looks, palettes=looks.palettes[:, : rows.palettes.shape[1]])
    if model.features.for_likeness:
        leading = model.features.leading(MOST_VECTOR_AXES)
        looks = replace(looks, vectors=vectors[:, leading])
        known = replace(known, vectors=rows.vectors[:, leading])
    labels = match_classes(test, model.classes)[0]
    new = Pictures(
        looks, test.samples.hashes, labels, test.names, test.group_keys, test.columns, test.times
    )
    metadata = (training.columns, training.times) if training else ({}, np.full(len(rows), np.nan))
    old = Pictures(known, rows.hashes, rows.labels, rows.names, rows.group_keys, *metadata)
    leaks = first_of_each(np.concatenate([copies, find_relatives(new, old, workers)]))
    return find_families(test, looks, twins, workers).kept, leaks


def unseen_rows(model: Model, dataset: Dataset) -> Unseen:
    """The test split if there is one, else every row, less what the model was fitted on.

    A given test split keeps its near copies, so that its figure compares with published ones;
    the accuracy without them is reported too.
    """
    is_test = dataset.splits == TEST
    rows = np.flatnonzero(is_test if is_test.any() else ~is_test)
    samples = dataset.samples.take(rows)
    fitted = np.isin(samples.hashes, model.rows.hashes)
    looks = Looks.of(samples, model.workers)
    pairs = find_copies(looks.signatures, model.rows.signatures, model.workers)
    copies = np.isin(np.arange(len(rows)), pairs[:, 0])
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
    pairs = pairs[fresh[pairs[:, 0]]]
    pairs[:, 0] = np.cumsum(fresh)[pairs[:, 0]] - 1
    return Unseen(rows[fresh], labels, int((~fresh).sum()), looks.take(fresh), pairs)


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
