"""Which rows train, which validate and which test, and which of them are copies of each other."""

from dataclasses import dataclass

import numpy as np

from lookalike.arrays import Array
from lookalike.data import Dataset
from lookalike.errors import LookalikeError
from lookalike.selection.duplicates import connect, find_duplicates
from lookalike.selection.splits import Splitter, choose_folds, choose_test
from lookalike.workers import Workers


@dataclass(frozen=True)
class Plan:
    training: Array  # rows of the data set, validation rows included
    test: Array
    folds: Array  # of each training row; -1 always trains
    splitter: Splitter  # over the training rows
    duplicates: list[list[int]]  # each set of copies
    leaks: Array  # (m, 2): a test row, and a training row that it copies
    shared_groups: Array  # test rows whose group, such as a patient, has training rows too


def make_plan(
    dataset: Dataset, seed: int, folds: int | None, validation: int | str | None, workers: Workers
) -> Plan:
    pairs = find_duplicates(dataset.samples, workers)
    copies = connect(len(dataset), pairs)
    splitter = Splitter.of(dataset, connect(len(dataset), pairs, dataset.groups), seed)
    is_test = choose_test(dataset, splitter)
    training, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    if (found := len(np.unique(dataset.labels[training]))) < 2:
        raise LookalikeError(
            f"Training needs two classes or more, and {dataset.name} has {found} to train on: "
            "put each class in a folder of its own, and check with `lookalike inspect`."
        )
    splitter = splitter.take(training)
    groups = np.arange(len(dataset)) if dataset.groups is None else dataset.groups
    return Plan(
        training=training,
        test=test,
        folds=choose_folds(dataset.splits[training], splitter, folds, validation),
        splitter=splitter,
        duplicates=sets_of_copies(copies),
        leaks=_leaks(copies, training, test),
        shared_groups=test[np.isin(groups[test], groups[training])],
    )


def sets_of_copies(copies: Array) -> list[list[int]]:
    """The rows of each set of two or more, given the output of `connect`."""
    sets: dict[int, list[int]] = {}
    for row in np.flatnonzero(np.bincount(copies)[copies] > 1).tolist():
        sets.setdefault(copies[row], []).append(row)
    return list(sets.values())


def _leaks(copies: Array, training: Array, test: Array) -> Array:
    original = np.full(len(copies), -1)
    original[copies[training]] = training
    pairs = np.column_stack([test, original[copies[test]]])
    return pairs[pairs[:, 1] >= 0]
