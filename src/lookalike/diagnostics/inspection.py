"""What was read from a source, before anything is trained on it."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from lookalike.data import SPLIT_NAMES, Dataset, Vectors
from lookalike.selection.families import Families


@dataclass(frozen=True)
class Inspection:
    dataset: Dataset
    duplicates: list[list[int]]  # the rows of each set of copies
    families: Families  # of the rows that are not a test split

    def to_json(self) -> dict[str, Any]:
        dataset = self.dataset
        return {
            "layout": dataset.layout,
            "classes": [str(label) for label in dataset.classes],
            "splits": class_counts(dataset),
            "sizes": describe_sizes(dataset),
            "groups": None if dataset.groups is None else len(np.unique(dataset.groups)),
            "skipped": [asdict(skipped) for skipped in dataset.skipped],
            "unused": [asdict(unused) for unused in dataset.unused],
            "duplicates": [[dataset.names[row] for row in rows] for rows in self.duplicates],
            "families": self.families.to_json(dataset),
        }


def class_counts(dataset: Dataset) -> dict[str, dict[str, int]]:
    """The number of rows of each class in each split that has any."""
    classes = [str(label) for label in dataset.classes]
    return {
        name: dict(zip(classes, np.bincount(labels, minlength=len(classes)).tolist(), strict=True))
        for split, name in enumerate(SPLIT_NAMES)
        if len(labels := dataset.labels[dataset.splits == split])
    }


def describe_sizes(dataset: Dataset) -> str:
    samples = dataset.samples
    if isinstance(samples, Vectors):
        return f"{samples.array.shape[1]:,} numbers each"
    if not len(samples):
        return "no images"
    by_area = samples.sizes[np.argsort(samples.sizes.prod(axis=1), kind="stable")]
    smallest, median, largest = (f"{w}x{h}" for h, w in by_area[[0, len(by_area) // 2, -1]])
    kind = "grey" if samples.grey else "colour"
    if (by_area == by_area[0]).all():
        return f"{kind}, {median}"
    return f"{kind}, {smallest} to {largest}, median {median}"
