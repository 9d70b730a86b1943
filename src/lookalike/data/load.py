"""`load_dataset`: the way in for labelled data."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.compute.workers import Workers
from lookalike.data.dataset import Dataset, Names, Options, concatenate_samples
from lookalike.data.files import Exclusions, suffix_of
from lookalike.data.images.collection import Images
from lookalike.data.labels import TEST, VALIDATION, Label, natural_order
from lookalike.data.readers.numpy_files import read_arrays
from lookalike.data.readers.objects import is_path, read_objects
from lookalike.data.readers.recognise import read_path
from lookalike.errors import LookalikeError, LookalikeWarning


def load_dataset(
    source: Any,
    labels: Any = None,
    *,
    test: Any = None,
    exclude: str | Iterable[str] = (),
    image_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    class_level: int | None = None,
    known_classes: Iterable[Label] = (),
    white: float | None = None,
    lenient: bool = False,
    workers: Workers | None = None,
) -> Dataset:
    """Read labelled images or vectors from a path, a data set's name, or Python objects.

    `test` is a second source, for the test split. `class_level` is the depth of the class folders,
    where it can't be inferred. `known_classes` and `white` are a model's, when the data is for it.
    With `lenient`, any number of files may be skipped.
    """
    if class_level is not None and not 0 <= class_level <= 100:
        raise LookalikeError(f"--class-level counts folders, so it can't be {class_level}.")
    columns = {
        "image": image_column,
        "label": label_column,
        "split": split_column,
        "group": group_column,
    }
    roots = [Path(path).as_posix() for path in (source, test) if is_path(path)]
    options = Options(
        workers or Workers.create(),
        Exclusions(exclude, roots),
        {role: name for role, name in columns.items() if name is not None},
        class_level,
        frozenset(map(str, known_classes)),
        white,
        lenient,
    )
    dataset = _read(source, labels, options)
    if test is None:
        return _with_a_test_split(dataset)
    options = replace(
        options,
        known_classes=options.known_classes | set(map(str, dataset.classes)),
        white=dataset.samples.white if isinstance(dataset.samples, Images) else None,
    )
    return _join(dataset, _with_a_test_split(_read(test, None, options)))


def _read(source: Any, labels: Any, options: Options) -> Dataset:
    if isinstance(source, Dataset):
        return source
    if is_path(source) and labels is None:
        return read_path(source, options)
    return read_objects(_array_if_path(source), _array_if_path(labels), options)


def _array_if_path(value: Any) -> Any:
    if not is_path(value):
        return value
    if suffix_of(str(value)) != ".npy":
        raise LookalikeError(
            f"{value} can't be paired with separate labels: give it alone, or two .npy files."
        )
    (array,) = read_arrays(str(value), str(value)).values()
    return array


def _with_a_test_split(dataset: Dataset) -> Dataset:
    """With no test split, the validation split is the final test."""
    if (dataset.splits == TEST).any() or not dataset.splits.any():
        return dataset
    splits = np.where(dataset.splits == VALIDATION, TEST, dataset.splits).astype(np.int8)
    return replace(dataset, splits=splits)


def _join(own: Dataset, test: Dataset) -> Dataset:
    if left_out := np.count_nonzero(own.splits == TEST):
        message = f"The {left_out:,} test rows of {own.name} are left out, in favour of --test."
        warnings.warn(message, LookalikeWarning, stacklevel=3)
        own = own.take(own.splits != TEST)
    if (test.splits == TEST).any():
        test = test.take(test.splits == TEST)
    by_text = {str(label): label for label in test.classes + own.classes}
    classes = natural_order(by_text.values())
    position = {str(label): index for index, label in enumerate(classes)}
    labels = [
        np.array([position[str(c)] for c in d.classes], np.intp)[d.labels] for d in (own, test)
    ]
    groups = None
    if own.groups is not None:  # the two sources number their groups apart
        groups = np.append(own.groups, own.groups.max(initial=0) + 1 + np.arange(len(test)))
    folder = f"{'test' if test.name in (own.name, 'data') else test.name}/"
    return replace(
        own,
        samples=concatenate_samples([own.samples, test.samples]),
        labels=np.concatenate(labels),
        classes=classes,
        names=Names([(own.names, len(own)), ([folder + n for n in test.names], len(test))]),
        splits=np.append(own.splits, np.full(len(test), TEST, np.int8)),
        groups=groups,
        skipped=own.skipped + [replace(s, path=folder + s.path) for s in test.skipped],
        layout=f"{own.layout}; tested on {test.layout}",
    )
