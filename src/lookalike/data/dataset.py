"""What every reader returns."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from numbers import Integral
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL.Image import Image

from lookalike.arrays import Array
from lookalike.compute.workers import Workers
from lookalike.data.files import Exclusions
from lookalike.data.images.collection import Images, select
from lookalike.data.images.scale import Scale
from lookalike.data.labels import TEST, TRAIN, Label, group_ids, label_array
from lookalike.data.vectors import Remembered, Vectors
from lookalike.errors import LookalikeError

Samples: TypeAlias = Images | Vectors

FOUND_FAMILIES = "lookalike_families"  # the column in which `embed` saves them
MADE_BY = "lookalike_features"


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labelled images or vectors: see `images`, `targets`, `names`, `classes` and `sample`."""

    samples: Samples
    labels: Array = field(repr=False)  # (n,) positions in `classes`
    classes: list[Label]
    names: Sequence[str] = field(repr=False)  # relative to the source
    splits: Array = field(repr=False)  # (n,) TRAIN, VALIDATION or TEST
    group_keys: Array | None = field(default=None, repr=False)  # (n,) of rows that stay together
    skipped: list[Skipped] = field(default_factory=list, repr=False)
    layout: str = "arrays"  # what was understood, in words
    name: str = "data"  # short, and fit to name a folder
    columns: dict[str, Array] = field(default_factory=dict, repr=False)  # a table's others, as keys
    groups: Array | None = field(default=None, repr=False)  # (n,) numbers for the `group_keys`
    drawn: Array | None = field(default=None, repr=False)  # (n,): if `label` drew it at random
    unused: list[Skipped] = field(default_factory=list, repr=False)  # files that aren't pictures

    def __post_init__(self) -> None:
        if self.group_keys is not None and self.groups is None:
            object.__setattr__(self, "groups", group_ids(self.group_keys))

    @property
    def noun(self) -> str:
        is_remembered = (
            isinstance(self.samples, Remembered) and self.samples.signatures.shape[1] > 8
        )
        return "image" if isinstance(self.samples, Images) or is_remembered else "vector"

    @property
    def times(self) -> Array:
        """(n,) when each photo was taken, in seconds; NaN if that is not known."""
        return self.samples.times

    @property
    def targets(self) -> Array:
        """(n,) each row's class itself, where `labels` has its position."""
        return label_array(self.classes)[self.labels]

    def images(self) -> Iterator[Image]:
        """Each row's picture, upright and in RGB, read when its turn comes."""
        if not isinstance(self.samples, Images):
            raise LookalikeError(f"{self.name} holds vectors, and no images.")
        return map(self.samples.read, range(len(self)))

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: ArrayLike | slice) -> Self:
        """`take`, by a slice, positions or a mask."""
        if isinstance(rows, Integral):
            raise TypeError(
                f"A Dataset takes a slice, positions or a mask, such as [[{rows}]]. "
                "Its .images() and .targets give the pictures and their classes."
            )
        return self.take(rows)

    def sample(self, per_class: int, seed: int = 0) -> Self:
        """Up to so many training rows of each class, at random, and any test split whole.

        Under one seed, a larger sample holds each smaller one.
        """
        if not isinstance(per_class, Integral) or per_class < 1:
            raise LookalikeError(f"sample takes a whole number from 1 up, not {per_class!r}.")
        rows = np.random.default_rng(seed).permutation(np.flatnonzero(self.splits != TEST))
        rows = rows[np.argsort(self.labels[rows], kind="stable")]
        ranks = np.arange(len(rows)) - np.searchsorted(self.labels[rows], self.labels[rows])
        is_kept = self.splits == TEST
        is_kept[rows[ranks < per_class]] = True
        splits = np.where(self.splits == TEST, TEST, TRAIN).astype(np.int8)
        return replace(self, splits=splits).take(is_kept)

    def take(self, rows: ArrayLike | slice) -> Self:
        """Some of the rows, with the same list of classes."""
        chosen = select(np.arange(len(self)), rows)
        return replace(
            self,
            samples=self.samples.take(chosen),
            labels=self.labels[chosen],
            names=Names([(self.names, len(self))], chosen),
            splits=self.splits[chosen],
            group_keys=None if self.group_keys is None else self.group_keys[chosen],
            groups=None if self.groups is None else self.groups[chosen],
            drawn=None if self.drawn is None else self.drawn[chosen],
            columns={name: keys[chosen] for name, keys in self.columns.items()},
        )


@dataclass(frozen=True)
class Options:
    """The settings of one call to `load_dataset`, as the readers need them."""

    workers: Workers
    exclusions: Exclusions = field(default_factory=Exclusions)
    columns: dict[str, str] = field(default_factory=dict)  # by role: image, label, split, group
    class_level: int | None = None
    known_classes: frozenset[str] = frozenset()
    label_pattern: str | None = None
    scale: Scale | None = None
    lenient: bool = False
    labelled: bool = True
    partly_labelled: bool = False  # whether few labels, or none, are as expected
    groups: Any = None  # for Python objects: one for each
    obeyed: set[str] = field(default_factory=set)  # the flags that a reader has had a use for


class Names(Sequence[str]):
    """Row names, spelled only when asked for.

    Each part is a count with either its names or the name of its array, as in `x_train[7]`.
    """

    def __init__(
        self, parts: Sequence[tuple[str | Sequence[str] | Array, int]], rows: Array | None = None
    ) -> None:
        self._parts = parts
        self._starts = list(accumulate((count for _, count in parts), initial=0))
        self._rows = range(self._starts[-1]) if rows is None else rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        row = int(self._rows[index])
        part = bisect_right(self._starts, row) - 1
        names, offset = self._parts[part][0], row - self._starts[part]
        return f"{names}[{offset}]" if isinstance(names, str) else str(names[offset])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)


def concatenate_samples(parts: Sequence[Samples]) -> Samples:
    if len(parts) == 1:
        return parts[0]
    images = [part for part in parts if isinstance(part, Images)]
    vectors = [part for part in parts if isinstance(part, Vectors)]
    if images and vectors:
        raise LookalikeError("Images and ready-made vectors can't be mixed: give one kind.")
    return Images.concatenate(images) if images else Vectors.concatenate(vectors)
