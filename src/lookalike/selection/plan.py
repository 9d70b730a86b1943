"""Which rows train, which validate and which test, and which of them belong together."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lookalike.arrays import Array
from lookalike.compute.workers import Workers
from lookalike.data import TEST, Dataset
from lookalike.errors import LookalikeError
from lookalike.features import Features
from lookalike.selection.copies import find_duplicates
from lookalike.selection.families import Families, find_families
from lookalike.selection.likeness import Looks
from lookalike.selection.linkage import connect, members, sharing
from lookalike.selection.splits import Splitter, choose_folds, choose_test

MOST_REORDERED = 20_000  # rows; more would be copied for the sake of a rare tie


@dataclass(frozen=True)
class Kinship:
    """What the rows of a data set have in common."""

    looks: Looks
    copies: Array  # each row's set of copies
    families: Families  # of the rows that are not a given test

    @classmethod
    def of(
        cls, dataset: Dataset, features: Features | None, independent: bool, workers: Workers
    ) -> Self:
        """`features` are a backbone's, or the user's own vectors, if there are any."""
        looks = Looks.of(dataset.samples, workers)
        pairs = find_duplicates(dataset.samples, workers, looks.signatures)
        copies, rows = connect(len(dataset), pairs), np.flatnonzero(dataset.splits != TEST)
        pool, seen = dataset.take(rows), None
        if independent:
            pool = replace(pool, group_keys=None, groups=None)
        elif pool.groups is None:
            vectors = features.vectors(pool.samples, workers) if features else None
            seen = replace(looks.take(rows), vectors=vectors)
        families = find_families(pool, seen, copies[rows], workers)
        return cls(looks, copies, families.among(len(dataset), rows))


@dataclass(frozen=True)
class SplitPlan:
    training: Array  # rows of the data set, validation rows included
    test: Array
    folds: Array  # of each training row; -1 always trains
    splitter: Splitter  # over the training rows
    kinship: Kinship
    duplicates: list[list[int]]  # each set of copies
    leaks: Array  # (m, 2): a test row, and a training row that it copies or is related to

    def by_content(self) -> Self:
        """With the training rows in an order of their own, so that theirs can settle no tie."""
        if len(self.training) > MOST_REORDERED:
            return self
        order = np.lexsort((self.splitter.labels, self.splitter.keys))
        return replace(
            self,
            training=self.training[order],
            folds=self.folds[order],
            splitter=self.splitter.take(order),
        )


def make_plan(
    dataset: Dataset,
    kinship: Kinship,
    seed: int,
    folds: int | None,
    validation: int | str | None,
    tuned_on: Array | None = None,
) -> SplitPlan:
    splitter = Splitter.of(dataset, kinship.families.kept, seed, tuned_on)
    is_test = choose_test(dataset, splitter)
    training, test = np.flatnonzero(~is_test), np.flatnonzero(is_test)
    if (found := len(np.unique(dataset.labels[training]))) < 2:
        raise LookalikeError(
            f"Training needs two classes or more, and {dataset.name} has {found} to train on: "
            "put each class in a folder of its own, and check with `lookalike inspect`."
        )
    if len(test) and not np.isin(dataset.labels[test], dataset.labels[training]).any():
        own, other = (dataset.classes[dataset.labels[rows[0]]] for rows in (training, test))
        raise LookalikeError(
            f"The test split has none of the training classes (it has {other!r}, training "
            f"{own!r}): label both alike, or leave the test split out with --exclude."
        )
    splitter = splitter.take(training)
    leaks = sharing(kinship.copies[test] + 1, kinship.copies[training] + 1)
    return SplitPlan(
        training=training,
        test=test,
        folds=choose_folds(dataset.splits[training], splitter, folds, validation),
        splitter=splitter,
        kinship=kinship,
        duplicates=members(kinship.copies),
        leaks=np.column_stack([test[leaks[:, 0]], training[leaks[:, 1]]]),
    )
