"""`load_dataset`: the way in for labelled data."""

import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.compute.workers import Workers
from lookalike.data.dataset import FOUND_FAMILIES, Dataset, Names, Options, concatenate_samples
from lookalike.data.files import Exclusions, suffix_of
from lookalike.data.images.collection import Images
from lookalike.data.labels import TEST, VALIDATION, Label, group_keys, natural_order
from lookalike.data.readers.numpy_files import read_arrays
from lookalike.data.readers.objects import as_list, is_path, read_objects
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
    group_pattern: str | None = None,
    groups: Any = None,
    class_level: int | None = None,
    known_classes: Iterable[Label] = (),
    white: float | None = None,
    lenient: bool = False,
    workers: Workers | None = None,
) -> Dataset:
    """Read labelled images or vectors from a path, a data set's name, or Python objects.

    `test` is a second source, for the test split. `class_level` is the depth of the class folders,
    where it can't be inferred. `known_classes` and `white` are a model's, when the data is for it.
    Rows stay together if they share a value of `groups`, which has one for each, or the part of
    their names that `group_pattern` matches.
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
    if sum(way is not None for way in (groups, group_column, group_pattern)) > 1:
        raise LookalikeError("Give the groups in one way: a list, a column or a pattern.")
    if groups is not None:
        groups = (
            np.asarray(groups)
            if hasattr(groups, "__array__")
            else np.array(as_list(groups), object)
        )
    dataset = _grouped(_read(source, labels, replace(options, groups=groups)), group_pattern)
    if test is None:
        return _with_a_test_split(dataset)
    options = replace(
        options,
        known_classes=options.known_classes | set(map(str, dataset.classes)),
        white=dataset.samples.white if isinstance(dataset.samples, Images) else None,
    )
    return _join(dataset, _with_a_test_split(_grouped(_read(test, None, options), group_pattern)))


def _read(source: Any, labels: Any, options: Options) -> Dataset:
    if not isinstance(source, Dataset) and not (is_path(source) and labels is None):
        dataset = read_objects(_array_if_path(source), _array_if_path(labels), options)
    else:
        dataset = source if isinstance(source, Dataset) else read_path(source, options)
        if options.groups is not None:
            if options.groups.shape != (len(dataset),):
                raise LookalikeError(
                    f"{dataset.name} has {len(dataset):,} rows but there are "
                    f"{options.groups.size:,} groups: give one for each, in the order of its names."
                )
            dataset = replace(dataset, group_keys=group_keys(options.groups), groups=None)
    if "group" in options.columns and dataset.group_keys is None:
        raise LookalikeError(f"{dataset.name} has no such groups: leave out --group-column.")
    return dataset


def _grouped(dataset: Dataset, pattern: str | None) -> Dataset:
    """Groups from the names: what the pattern's parentheses match, or else the whole match."""
    if pattern is None:
        return dataset
    try:
        matches = list(map(re.compile(pattern).search, dataset.names))
    except re.error as error:
        raise LookalikeError(
            f"--group-pattern is no regular expression ({error}): mend it."
        ) from error
    if None in matches:
        raise LookalikeError(
            f"--group-pattern does not match {dataset.names[matches.index(None)]}: "
            "widen it, or leave such files out with --exclude."
        )
    parts = ["/".join(filter(None, match.groups())) or match[0] for match in matches if match]
    return replace(dataset, group_keys=group_keys(parts), groups=None)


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
    keys = [
        np.zeros(len(d), np.uint64) if d.group_keys is None else d.group_keys for d in (own, test)
    ]
    columns = {
        name: np.concatenate([column, test.columns.get(name, np.zeros(len(test), np.uint64))])
        for name, column in own.columns.items()
    }
    if FOUND_FAMILIES in columns:  # each file numbers its own
        columns[FOUND_FAMILIES][len(own) :] = 0
    folder = f"{'test' if test.name in (own.name, 'data') else test.name}/"
    return replace(
        own,
        samples=concatenate_samples([own.samples, test.samples]),
        labels=np.concatenate(labels),
        classes=classes,
        names=Names([(own.names, len(own)), ([folder + n for n in test.names], len(test))]),
        splits=np.append(own.splits, np.full(len(test), TEST, np.int8)),
        group_keys=None if own.group_keys is None else np.concatenate(keys),
        groups=None,
        columns=columns,
        skipped=own.skipped + [replace(s, path=folder + s.path) for s in test.skipped],
        layout=f"{own.layout}; tested on {test.layout}",
    )
