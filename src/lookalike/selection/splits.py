"""Dividing rows into test set and folds: stratified, by content, and never through a group.

A group is what must stay together: one of `families`. Groups are
put in the order of a seeded hash of their content, so file names play no part, and a few new
images move only the groups at a boundary.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from lookalike.arrays import Array
from lookalike.data import TEST, VALIDATION, Dataset
from lookalike.errors import LookalikeError

HELD_OUT_SHARE = 0.2
LARGEST_TEST = 10_000  # its 95% interval is then within one point either way
LARGEST_VALIDATION = 5_000
LARGEST_CROSS_VALIDATION = 10_000
FOLDS = 5
FEWEST_DRAWN = 30
ALWAYS_TRAINS = -1


@dataclass(frozen=True)
class Splitter:
    """The rows that are to be divided."""

    labels: Array
    groups: Array
    keys: Array  # the seeded hashes
    tuned_groups: Array = field(default_factory=lambda: np.empty(0, np.intp))  # never held out

    @classmethod
    def of(cls, dataset: Dataset, groups: Array, seed: int, tuned_on: Array | None = None) -> Self:
        """`tuned_on` has the hashes of the images whose labels the features have seen."""
        # SplitMix64's finaliser, so that each seed gives an unrelated order.
        keys = dataset.samples.hashes + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
        for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            keys = (keys ^ keys >> np.uint64(shift)) * np.uint64(factor)
        seen = groups[:0] if tuned_on is None else groups[np.isin(dataset.samples.hashes, tuned_on)]
        return cls(dataset.labels, groups, keys ^ keys >> np.uint64(31), seen)

    def take(self, rows: Array) -> Self:
        return replace(
            self, labels=self.labels[rows], groups=self.groups[rows], keys=self.keys[rows]
        )

    def hold_out(self, count: float, every_class: bool = False) -> Array:
        """A mask of about `count` rows, that leaves every class something to train on."""
        stratum, before, size = self._line_up()
        totals = np.bincount(stratum)
        quotas = _apportion(totals * count / len(stratum))
        held = before + size / 2 <= quotas[stratum]
        held |= (before == 0) & (every_class | (quotas[stratum] > 0))
        held &= before + size < totals[stratum]
        return self.spare_last_rows(held)

    def folds(self, count: int) -> Array:
        """Each row's fold. A class that is one group can't be scored: it always trains."""
        stratum, before, size = self._line_up()
        totals = np.bincount(stratum)[stratum]
        # Each class starts at another fold, or small classes would all fill the same few.
        folds = (((before + size / 2) / totals * count).astype(np.intp) + stratum) % count
        for fold in range(count):
            held = folds == fold
            folds[held & ~self.spare_last_rows(held)] = ALWAYS_TRAINS
        scored = folds != ALWAYS_TRAINS
        folds[scored] = np.unique(folds[scored], return_inverse=True)[1]
        return folds

    def _line_up(self) -> tuple[Array, Array, Array]:
        """For each row: its group's stratum, the rows ahead of the group there, and its size."""
        _, group, size = np.unique(self.groups, return_inverse=True, return_counts=True)
        key = np.full(len(size), np.iinfo(np.uint64).max, np.uint64)
        np.minimum.at(key, group, self.keys)
        stratum = self._strata(group, len(size))
        order = np.lexsort((key, stratum))
        totals = np.bincount(stratum, weights=size).astype(np.intp)
        before = np.empty_like(size)
        before[order] = np.cumsum(size[order]) - size[order]
        before -= (np.cumsum(totals) - totals)[stratum]
        return stratum[group], before[group], size[group]

    def _strata(self, group: Array, n_groups: int) -> Array:
        """A group with several labels is stratified by its rarest."""
        counts = np.bincount(self.labels)
        by_rarity = np.argsort(counts, kind="stable")
        rarest = np.full(n_groups, len(counts))
        np.minimum.at(rarest, group, np.argsort(by_rarity)[self.labels])
        stratum = by_rarity[rarest]
        # A stratum of one group is never split, so the mixed groups that are alone form one.
        mixed = np.bincount(group, weights=self.labels != stratum[group]) > 0
        stratum[mixed & (np.bincount(stratum)[stratum] == 1)] = len(counts)
        return stratum

    def spare_last_rows(self, held: Array) -> Array:
        """Give one group back to each class that `held` would leave with no training row."""
        held = held & ~np.isin(self.groups, self.tuned_groups)
        for label in np.setdiff1d(self.labels[held], self.labels[~held]):
            rows = np.flatnonzero(self.labels == label)
            if held[rows].all():
                held = held & (self.groups != self.groups[rows[self.keys[rows].argmax()]])
        return held


def has_random_test(dataset: Dataset) -> bool:
    """`label` asks mostly for hard photos, so only those drawn at random make a fair test."""
    drawn = 0 if dataset.drawn is None else int(dataset.drawn.sum())
    return drawn >= max(FEWEST_DRAWN, HELD_OUT_SHARE / 2 * len(dataset))


def choose_test(dataset: Dataset, splitter: Splitter) -> Array:
    """The mask of test rows: the user's own, or a fifth of the training rows."""
    test = dataset.splits == TEST
    if not test.any() and has_random_test(dataset):
        assert dataset.drawn is not None
        rows = np.flatnonzero(dataset.drawn)
        most = min(
            max(HELD_OUT_SHARE * len(dataset), 2 * FEWEST_DRAWN), len(dataset) / 2, LARGEST_TEST
        )
        rows = rows[np.argsort(splitter.keys[rows])[: int(most)]]
        return splitter.spare_last_rows(np.isin(splitter.groups, splitter.groups[rows]))
    if not test.any():
        rows = np.flatnonzero(dataset.splits != VALIDATION)
        count = min(HELD_OUT_SHARE * len(rows), LARGEST_TEST)
        test[rows] = splitter.take(rows).hold_out(count, every_class=True)
        test &= ~np.isin(splitter.groups, splitter.groups[dataset.splits == VALIDATION])
    return test


def choose_folds(
    splits: Array, splitter: Splitter, folds: int | None, validation: float | str | None
) -> Array:
    """The fold of each training row. A single validation split is fold 0."""
    count = len(splits)
    if folds is not None:
        return splitter.folds(folds)
    if validation is not None:
        held = _asked_validation(splitter, str(validation))
    elif 0 < np.count_nonzero(splits == VALIDATION) < count:
        held = splits == VALIDATION
    elif count <= LARGEST_CROSS_VALIDATION:
        return splitter.folds(FOLDS)
    else:
        held = splitter.hold_out(min(HELD_OUT_SHARE * count, LARGEST_VALIDATION))
    return np.where(held, 0, ALWAYS_TRAINS)


def _asked_validation(splitter: Splitter, text: str) -> Array:
    count = len(splitter.labels)
    number = text.removeprefix("first:")
    if not number.isdecimal() or not 0 < int(number) < count:
        raise LookalikeError(
            f"--validation takes N or first:N with N from 1 to {count - 1}, not {text!r}."
        )
    if number == text:
        return splitter.hold_out(int(number))
    held = np.isin(splitter.groups, splitter.groups[: int(number)])
    if len(np.setdiff1d(splitter.labels[held], splitter.labels[~held])):
        raise LookalikeError(
            f"--validation {text} takes every image of a class, as the rows are sorted by class: "
            f"use --validation {number}."
        )
    return held


def _apportion(shares: Array) -> Array:
    """Whole numbers with the same sum: the largest remainders are rounded up."""
    whole = np.floor(shares + 1e-9)
    spare = round(shares.sum() - whole.sum())
    whole[np.argsort(whole - shares, kind="stable")[:spare]] += 1
    return whole
