"""From what a reader found, arrays or a list of files, to a checked Dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lookalike import arrays
from lookalike.arrays import Array
from lookalike.data.dataset import Dataset, Names, Options, Samples, Skipped
from lookalike.data.images.collection import Images
from lookalike.data.images.decode import Source
from lookalike.data.labels import (
    TEST,
    TRAIN,
    VALIDATION,
    Label,
    encode_labels,
    group_keys,
    label_column,
    settle_splits,
)
from lookalike.data.marks import AT_RANDOM
from lookalike.data.vectors import Vectors, without_spare_axes
from lookalike.errors import LookalikeError

FEW_SKIPPED = 5  # more than this many files,
SHARE_SKIPPED = 0.1  # and more than this share of them, is an error
NO_LABELS = "in a held-out split that has no labels"


@dataclass
class Listing:
    """Labelled images that have not been opened yet."""

    layout: str
    sources: list[Source] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    splits: list[int] = field(default_factory=list)
    groups: Sequence[Any] | None = None
    asked: list[str | None] | None = None  # see `marks`
    columns: dict[str, list[Any]] = field(default_factory=dict)  # a table's others
    skipped: list[Skipped] = field(default_factory=list)  # faults, of which many are an error
    left_out: list[Skipped] = field(default_factory=list)  # such as masks, and unlabelled tests
    unused: list[Skipped] = field(default_factory=list)  # files that aren't pictures

    def add(self, source: Source, name: str, label: Any, split: int) -> None:
        self.sources.append(source)
        self.names.append(name)
        self.labels.append(label)
        self.splits.append(split)


@dataclass(frozen=True)
class Part:
    """One split's array of images or vectors."""

    name: str
    values: Array
    labels: Any
    split: int = TRAIN
    names: Array | None = None
    hashes: Array | None = None
    groups: Array | None = None
    others: dict[str, Array] = field(default_factory=dict)

    def take(self, rows: Array, split: int) -> "Part":
        names = np.array([f"{self.name}[{row}]" for row in rows])
        columns = self.values, self.labels, self.names, self.hashes, self.groups
        values, labels, own, *rest = (c if c is None else arrays.take(c, rows) for c in columns)
        others = {key: column[rows] for key, column in self.others.items()}
        assert values is not None
        return Part(
            self.name,
            values,
            labels,
            split,
            names if own is None else own,
            rest[0],
            rest[1],
            others,
        )


def from_listing(listing: Listing, options: Options) -> Dataset:
    labels, classes = encode_labels(listing.labels)
    splits, names = np.array(listing.splits, np.int8), listing.names
    blank = _unlabelled(labels, classes, splits, options)
    left_out = listing.left_out + [Skipped(names[row], NO_LABELS) for row in np.flatnonzero(blank)]
    rows = np.flatnonzero(~blank)
    splits[rows] = settle_splits(splits[rows])
    sources = [listing.sources[row] for row in rows] if blank.any() else listing.sources
    images, reasons = Images.from_sources(
        sources, options.scale, options.workers, _trains(splits[rows])
    )
    kept, reasons = np.delete(rows, list(reasons)), {rows[at]: why for at, why in reasons.items()}
    skipped = listing.skipped + [Skipped(names[row], why) for row, why in reasons.items()]
    present, kept_labels = np.unique(labels[kept], return_inverse=True)
    if not options.lenient:
        _check_share(skipped, len(kept))
        for row in (row for row in reasons if labels[row] not in present):
            raise LookalikeError(
                f"No image of the class {classes[labels[row]]} can be read "
                f"({names[row]}: {reasons[row]}): mend its files, or leave them out with --exclude."
            )
    return Dataset(
        images,
        kept_labels,
        [classes[index] for index in present],
        [names[row] for row in kept] if len(kept) < len(names) else names,
        splits[kept],
        None if listing.groups is None else group_keys(listing.groups)[kept],
        skipped + left_out,
        listing.layout + (", with splits" if splits[kept].any() else ""),
        columns={name: group_keys(cells)[kept] for name, cells in listing.columns.items()},
        drawn=(np.array(listing.asked) == AT_RANDOM)[kept] if listing.asked else None,
        unused=listing.unused,
    )


def _unlabelled(labels: Array, classes: list[Label], splits: Array, options: Options) -> Array:
    """The rows of any held-out split that has just one label, such as -1, which training lacks."""
    blank, trained = np.zeros(len(labels), bool), np.unique(labels[splits == TRAIN])
    for split in (VALIDATION, TEST) if len(trained) > 1 else ():
        own = labels[splits == split]
        if (
            len(own) > 1
            and not np.ptp(own)
            and own[0] not in trained
            and str(classes[own[0]]) not in options.known_classes
        ):
            blank |= splits == split
    return blank


def _trains(splits: Array) -> Array:
    """A validation split may turn out to be the test."""
    return splits == splits.min(initial=TEST)


def from_parts(
    parts: Sequence[Part], layout: str, options: Options, joined: Array | None = None
) -> Dataset:
    """`joined` is the array of which the parts' values are consecutive views, if there is one."""
    columns = [label_column(part.labels) for part in parts]
    for part, column in zip(parts, columns, strict=True):
        if part.values.ndim < 2:
            raise LookalikeError(
                f"{part.name} has shape {part.values.shape}: give a row for each sample, "
                "as (n, d) vectors or (n, height, width[, channels]) images."
            )
        extras = {"names": part.names, "hashes": part.hashes, "groups": part.groups}
        for what, extra in {"labels": column, **extras}.items():
            if extra is not None and extra.shape != (len(part.values),):
                raise LookalikeError(
                    f"{part.name} has {len(part.values):,} rows but {extra.size:,} {what}: "
                    "give one for each row."
                )
    counts = [len(part.values) for part in parts]
    if not sum(counts):
        raise LookalikeError(f"{parts[0].name} has no rows: give at least one sample.")
    names = Names([(p.name if p.names is None else p.names, len(p.values)) for p in parts])
    groups = _join([part.groups for part in parts])
    labels, classes = encode_labels(np.concatenate(columns))
    splits = np.repeat([part.split for part in parts], counts)
    if (blank := _unlabelled(labels, classes, splits, options)).any():
        left_out = [Skipped(p.name, NO_LABELS) for p in parts if p.split in splits[blank]]
        rest = from_parts([p for p in parts if p.split not in splits[blank]], layout, options)
        return replace(rest, skipped=left_out)
    return Dataset(
        _samples(parts, names, _trains(splits), options, joined),
        labels,
        classes,
        names,
        settle_splits(splits),
        None if groups is None else group_keys(groups),
        layout=layout,
        columns={
            name: group_keys(other)
            for name in parts[0].others
            if (other := _join([part.others.get(name) for part in parts])) is not None
        },
    )


def _samples(
    parts: Sequence[Part], names: Names, is_training: Array, options: Options, joined: Array | None
) -> Samples:
    values = [without_spare_axes(part.values) for part in parts]
    if joined is None and len({(array.shape[1:], array.dtype) for array in values}) == 1:
        joined = arrays.concatenate(values) if len(values) > 1 else values[0]
    if all(array.ndim == 2 for array in values):
        if len({array.shape[1] for array in values}) > 1:
            shapes = " and ".join(f"{part.name} {part.values.shape}" for part in parts)
            raise LookalikeError(f"The vectors of {shapes} differ in length: make them alike.")
        joined = arrays.concatenate(values) if joined is None else joined
        return Vectors.checked(joined, names, _join([part.hashes for part in parts]))
    if joined is not None:
        return Images.from_array(joined, options.scale, options.workers, is_training)
    # The splits differ in size or type, so the first sets the scale.
    first = Images.from_array(values[0], options.scale, options.workers)
    rest = [Images.from_array(array, first.scale, options.workers) for array in values[1:]]
    return Images.concatenate([first, *rest])


def _join(columns: Sequence[Array | None]) -> Array | None:
    present = [column for column in columns if column is not None]
    return np.concatenate(present) if len(present) == len(columns) else None


def _check_share(skipped: list[Skipped], kept: int) -> None:
    count, total = len(skipped), len(skipped) + kept
    if not total:
        raise LookalikeError("There are no images to read: check the source and --exclude.")
    if count > kept or count > max(FEW_SKIPPED, SHARE_SKIPPED * total):
        reason = Counter(entry.reason for entry in skipped).most_common(1)[0][0]
        path = next(entry.path for entry in skipped if entry.reason == reason)
        raise LookalikeError(
            f"{count:,} of {total:,} files can't be used, such as {path} ({reason}): mend them or "
            "leave them out with --exclude; `lookalike inspect` lists them all."
        )
