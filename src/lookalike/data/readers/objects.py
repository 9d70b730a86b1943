"""Data sets that are already Python objects: arrays, lists of images, and pairs."""

import os
from collections.abc import Iterable, Mapping, Sized
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lookalike.arrays import Array, from_tensor
from lookalike.data.assemble import Listing, Part, from_listing, from_parts
from lookalike.data.dataset import Dataset, Options
from lookalike.data.files import relative_names
from lookalike.data.images.decode import Item, Source
from lookalike.data.images.survey import PREVIEW_SIDE
from lookalike.data.labels import TRAIN, NoLabelsError, label_column
from lookalike.errors import LookalikeError


def is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def is_open_file(value: object) -> bool:
    return hasattr(value, "read")


def as_array(samples: Any) -> Array | None:
    """The samples as one array of numbers, or None if they are separate images."""
    if isinstance(samples, list | tuple):
        first = samples[0] if samples else None
        is_row = getattr(first, "ndim", 0) == 2 and len(first) == 1  # type: ignore[arg-type]
        if first is None or (_is_single_image(first) and not is_row):
            return None
        try:
            array = np.asarray(list(map(from_tensor, samples)))
        except ValueError as error:
            raise LookalikeError(
                "The rows differ in length: give vectors of one length."
            ) from error
    elif hasattr(samples, "__array__"):
        array = np.asarray(from_tensor(samples))
    elif hasattr(samples, "toarray"):
        array = samples.toarray()
    else:
        return None
    # A column of a data frame holds paths, images or vectors, as a list would.
    return as_array(array.tolist()) if array.ndim == 1 and array.dtype.kind in "OUT" else array


def as_list(samples: Any) -> list[Any]:
    if isinstance(samples, Iterable) and not isinstance(samples, Mapping):
        return list(samples)
    raise LookalikeError(
        f"Can't read a {type(samples).__name__}: give a path (that of an .npz file, say), "
        "an array, or a list of images."
    )


def read_objects(samples: Any, labels: Any, options: Options) -> Dataset:
    layout = "Python objects"
    if labels is None:
        if isinstance(samples, tuple) and len(samples) == 2 and not _is_pair(samples[0]):
            samples, labels = samples
        else:
            (samples, labels), layout = _unzip(samples), "(image, label) pairs"
    if not hasattr(labels, "__array__"):
        labels = as_list(labels)
    if (array := as_array(samples)) is not None:
        return from_parts([Part("x", array, labels, groups=options.groups)], "arrays", options)
    samples, labels = as_list(samples), label_column(labels)
    if len(samples) != len(labels):
        raise LookalikeError(
            f"There are {len(samples):,} images but {len(labels):,} labels: give one for each."
        )
    if options.groups is not None and len(options.groups) != len(samples):
        raise LookalikeError(
            f"There are {len(samples):,} images but {len(options.groups):,} groups: "
            "give one for each."
        )
    paths = {row: Path(s).absolute() for row, s in enumerate(samples) if is_path(s)}
    names = dict(zip(paths, relative_names(list(paths.values())), strict=True))
    listing, rows = Listing(layout), []
    for row, (sample, label) in enumerate(zip(samples, labels, strict=True)):
        sample = sample.read() if is_open_file(sample) else sample
        if not options.exclusions.match(name := names.get(row, f"x[{row}]")):
            listing.add(str(paths[row]) if row in paths else sample, name, label, TRAIN)
            rows.append(row)
    listing.groups = None if options.groups is None else options.groups[rows]
    return from_listing(listing, options)


def _is_single_image(value: Any) -> bool:
    is_picture = isinstance(value, Image.Image | Item | bytes)
    return is_picture or is_path(value) or is_open_file(value) or getattr(value, "ndim", 0) >= 2


def _is_pair(value: Any) -> bool:
    if not isinstance(value, tuple | list) or len(value) != 2:
        return False
    return _is_single_image(value[0]) != _is_single_image(value[1]) or (
        not _is_single_image(value[0]) and np.ndim(value[0]) > np.ndim(value[1])
    )


def _unzip(pairs: Any) -> tuple[list[Source], list[Any]]:
    is_indexed = isinstance(pairs, Sized) and hasattr(pairs, "__getitem__")
    is_lazy = is_indexed and not isinstance(pairs, list | tuple | Mapping)
    if hasattr(pairs, "__array__"):
        raise NoLabelsError(
            "An array or a data frame needs its labels apart: give (samples, labels), "
            "such as (X, y) or (frame.path, frame.label)."
        )
    samples, labels = [], []
    for row, pair in enumerate(
        map(pairs.__getitem__, range(len(pairs))) if is_lazy else as_list(pairs)
    ):
        if not _is_pair(pair):
            raise NoLabelsError(
                f"Item {row} is not an (image, label) pair: give pairs, "
                "or the labels as the second argument."
            )
        sample, label = pair
        sides = sample.size if isinstance(sample, Image.Image) else getattr(sample, "shape", ())
        # A data set that loads photos on demand is not to be held in memory all at once.
        is_large = len(sides) >= 2 and max(sides) > PREVIEW_SIDE
        if is_lazy and is_large and not row:  # a random transform gives each image only once
            is_lazy = np.array_equal(from_tensor(sample), from_tensor(pairs[0][0]))
        samples.append(Item(pairs, row) if is_lazy and is_large else sample)
        labels.append(np.asarray(label) if hasattr(label, "__array__") else label)
    names = getattr(pairs, "classes", None)  # torchvision's
    if isinstance(names, list) and all(type(n) is int and 0 <= n < len(names) for n in labels):
        labels = [names[label] for label in labels]
    return samples, labels
