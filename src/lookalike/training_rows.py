"""What is kept of labelled images once they are vectors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lookalike.arrays import Array, concatenate, take
from lookalike.data import Dataset, Label, Names, Remembered, natural_order
from lookalike.selection.likeness import Looks


@dataclass(frozen=True)
class TrainingRows:
    """The rows that a model was fitted on, or those that tested it."""

    vectors: Array
    labels: Array  # positions in the model's classes
    hashes: Array
    signatures: Array  # to recognise near copies
    names: Sequence[str]
    palettes: Array  # with the signatures, to recognise relatives; of no width in format 1
    group_keys: Array | None

    @classmethod
    def of(cls, dataset: Dataset, vectors: Array, looks: Looks) -> Self:
        known = dataset.labels, dataset.samples.hashes, looks.signatures, dataset.names
        return cls(vectors, *known, looks.palettes, dataset.group_keys)

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> Self:
        columns = {n: take(c, rows) for n, c in vars(self).items() if isinstance(c, np.ndarray)}
        return replace(self, **columns, names=Names([(self.names, len(self))], rows))

    @classmethod
    def joined(cls, parts: Sequence[tuple[Self, Sequence[Label]]]) -> tuple[Self, list[Label]]:
        """Each part comes with its own list of classes, and the whole with a new one."""
        by_text = {str(own[c]): own[c] for rows, own in parts[::-1] for c in np.unique(rows.labels)}
        classes, every = natural_order(by_text.values()), [rows for rows, _ in parts]
        position = {str(label): number for number, label in enumerate(classes)}
        moved = [
            np.array([position.get(str(c), 0) for c in own], np.intp)[x.labels] for x, own in parts
        ]
        keys = [
            np.zeros(len(x), np.uint64) if x.group_keys is None else x.group_keys for x in every
        ]
        width = min(rows.palettes.shape[1] for rows in every)
        return cls(
            concatenate([rows.vectors for rows in every]),
            np.concatenate(moved),
            np.concatenate([rows.hashes for rows in every]),
            concatenate([rows.signatures for rows in every]),
            [name for rows in every for name in rows.names],
            concatenate([rows.palettes[:, :width] for rows in every]),
            np.concatenate(keys) if any(map(np.any, keys)) else None,
        ), classes

    def as_dataset(self, classes: list[Label], splits: Array, name: str) -> Dataset:
        times = np.full(len(self), np.nan)
        samples = Remembered(self.vectors, self.hashes, self.signatures, self.palettes, times)
        return Dataset(
            samples, self.labels, classes, self.names, splits, self.group_keys, name=name
        )


def match_classes(dataset: Dataset, known: Sequence[Label]) -> tuple[Array, list[Label]]:
    """The rows' labels as positions in a list: `known`, then the other classes that occur."""
    classes = list(known)
    position = {str(label): number for number, label in enumerate(classes)}
    moved = np.zeros(len(dataset.classes), np.intp)
    for number in np.unique(dataset.labels):
        label = dataset.classes[number]
        if str(label) not in position:
            position[str(label)] = len(classes)
            classes.append(label)
        moved[number] = position[str(label)]
    return moved[dataset.labels], classes
