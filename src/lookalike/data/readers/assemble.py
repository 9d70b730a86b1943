"""From what a reader found, arrays or a list of files, to a checked Dataset."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lookalike import arrays
from lookalike.arrays import Array
from lookalike.data.dataset import Dataset, Names, Options, Samples, Skipped
from lookalike.data.images.collection import Images
from lookalike.data.images.decode import Source
from lookalike.data.labels import TRAIN, encode_labels, group_keys, label_column, settle_splits
from lookalike.data.vectors import Vectors, without_spare_axes
from lookalike.errors import LookalikeError

FEW_SKIPPED = 5  # more than this many files,
SHARE_SKIPPED = 0.1  # and more than this share of them, is an error


@dataclass
class Listing:
    """Labelled images that have not been opened yet."""

    layout: str
    sources: list[Source] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    labels: list[Any] = field(default_factory=list)
    splits: list[int] = field(default_factory=list)
    groups: list[Any] = field(default_factory=list)
    others: list[dict[str, Any]] = field(default_factory=list)  # each row's other cells
    skipped: list[Skipped] = field(default_factory=list)

    def add(
        self,
        source: Source,
        name: str,
        label: Any,
        split: int,
        group: Any = None,
        others: dict[str, Any] | None = None,
    ) -> None:
        self.sources.append(source)
        self.names.append(name)
        self.labels.append(label)
        self.splits.append(split)
        self.groups.append(group)
        self.others.append(others or {})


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


def from_listing(listing: Listing, options: Options) -> Dataset:
    labels, classes = encode_labels(listing.labels)
    images, reasons = Images.from_sources(listing.sources, options.white, options.workers)
    kept = np.setdiff1d(np.arange(len(labels)), list(reasons), assume_unique=True)
    skipped = listing.skipped + [Skipped(listing.names[i], why) for i, why in reasons.items()]
    splits = settle_splits(listing.splits)
    if not options.lenient:
        _check_share(skipped, len(kept))
        for row in reasons if len(set(labels[kept])) < len(classes) else ():
            if labels[row] not in labels[kept]:
                raise LookalikeError(
                    f"No image of the class {classes[labels[row]]} can be read "
                    f"({listing.names[row]}: {reasons[row]}): "
                    "mend its files, or leave them out with --exclude."
                )
    present, labels = np.unique(labels[kept], return_inverse=True)
    has_groups = any(group is not None for group in listing.groups)
    return Dataset(
        images,
        labels,
        [classes[index] for index in present],
        [listing.names[row] for row in kept] if reasons else listing.names,
        splits[kept],
        group_keys(listing.groups)[kept] if has_groups else None,
        skipped,
        listing.layout,
        columns={
            name: group_keys([row.get(name) for row in listing.others])[kept]
            for name in dict.fromkeys(name for row in listing.others for name in row)
        },
    )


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
    return Dataset(
        _samples(parts, names, options, joined),
        *encode_labels(np.concatenate(columns)),
        names,
        settle_splits(np.repeat([part.split for part in parts], counts)),
        None if groups is None else group_keys(groups),
        layout=layout,
        columns={
            name: group_keys(other)
            for name in parts[0].others
            if (other := _join([part.others.get(name) for part in parts])) is not None
        },
    )


def _samples(
    parts: Sequence[Part], names: Names, options: Options, joined: Array | None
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
        return Images.from_array(joined, options.white, options.workers)
    # The splits differ in size or type, so the first sets the scale.
    first = Images.from_array(values[0], options.white, options.workers)
    rest = [Images.from_array(array, first.white, options.workers) for array in values[1:]]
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
