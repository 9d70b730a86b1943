"""`load_dataset`: the way in for labelled data."""

import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.compute.workers import Workers
from lookalike.data.dataset import (
    FOUND_FAMILIES,
    Dataset,
    Names,
    Options,
    Skipped,
    concatenate_samples,
)
from lookalike.data.files import Exclusions, suffix_of
from lookalike.data.images.collection import Images
from lookalike.data.images.scale import Scale
from lookalike.data.labels import TEST, VALIDATION, Label, encode_labels, group_keys, natural_order
from lookalike.data.layout.file_names import captured
from lookalike.data.readers.objects import as_list, is_path, read_objects
from lookalike.errors import LookalikeError, LookalikeWarning, counted

MOST_WARNINGS = 5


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
    label_pattern: str | None = None,
    groups: Any = None,
    class_level: int | None = None,
    known_classes: Iterable[Label] = (),
    scale: Scale | None = None,
    lenient: bool = False,
    workers: Workers | None = None,
) -> Dataset:
    """Read labelled images or vectors from a path, a data set's name, or Python objects.

    `test` is a second source, for the test split. `class_level` is the depth of the class folders,
    where it can't be inferred. `known_classes` and `scale` are a model's, when the data is for it.
    Rows stay together if they share a value of `groups`, which has one for each, or the part of
    their names that `group_pattern` matches.
    With `lenient`, any number of files may be skipped, and without a warning.
    """
    options = reading_options(
        workers or Workers.create(),
        [source, test],
        exclude=exclude,
        class_level=class_level,
        label_pattern=label_pattern,
        image_column=image_column,
        label_column=label_column,
        split_column=split_column,
        group_column=group_column,
    )
    options = replace(
        options, known_classes=frozenset(map(str, known_classes)), scale=scale, lenient=lenient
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
        dataset = _with_a_test_split(dataset)
    else:
        options = replace(
            options,
            known_classes=options.known_classes | set(map(str, dataset.classes)),
            scale=dataset.samples.scale if isinstance(dataset.samples, Images) else None,
        )
        dataset = _join(
            dataset, _with_a_test_split(_grouped(_read(test, None, options), group_pattern))
        )
    flags = {f"--{role}-column": name for role, name in options.columns.items()}
    for flag, value in (
        flags | {"--class-level": class_level, "--label-pattern": label_pattern}
    ).items():
        if value is not None and flag not in options.obeyed:
            raise LookalikeError(
                f"{dataset.name} was read as {dataset.layout}, where {flag} has no use: "
                "leave it out."
            )
    if not lenient:
        warn_of(dataset.skipped, "Skipped")
        warn_of(dataset.unused, "Did not use")
    return dataset


def reading_options(
    workers: Workers,
    sources: Iterable[Any],
    *,
    exclude: str | Iterable[str] = (),
    class_level: int | None = None,
    label_pattern: str | None = None,
    image_column: str | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    group_column: str | None = None,
    group_pattern: str | None = None,  # applied to the rows, once they are read
) -> Options:
    if class_level is not None and not 0 <= class_level <= 100:
        raise LookalikeError(f"--class-level counts folders, so it can't be {class_level}.")
    if sum(way is not None for way in (label_column, label_pattern, class_level)) > 1:
        raise LookalikeError("Give the labels in one way: a column, a pattern or a class level.")
    columns = {
        "image": image_column,
        "label": label_column,
        "split": split_column,
        "group": group_column,
    }
    roots = [Path(path).as_posix() for path in sources if is_path(path)]
    asked = {role: name for role, name in columns.items() if name is not None}
    return Options(
        workers, Exclusions(exclude, roots), asked, class_level, label_pattern=label_pattern
    )


def warn_of(files: list[Skipped], verb: str) -> None:
    """One warning for each of the commonest causes."""
    causes = Counter(each.reason for each in files).most_common()
    for reason, count in causes[:MOST_WARNINGS]:
        first = next(each.path for each in files if each.reason == reason)
        what = first if count == 1 else f"{count:,} files, such as {first}"
        warnings.warn(f"{verb} {what}: {reason}.", LookalikeWarning, stacklevel=3)
    if rest := sum(count for _, count in causes[MOST_WARNINGS:]):
        message = f"{verb} {counted(rest, 'file')} more; `lookalike inspect` lists them."
        warnings.warn(message, LookalikeWarning, stacklevel=3)


def _read(source: Any, labels: Any, options: Options) -> Dataset:
    if not isinstance(source, Dataset) and not (is_path(source) and labels is None):
        return _excluded(
            read_objects(_array_if_path(source), _array_if_path(labels), options), options
        )
    if isinstance(source, Dataset):
        dataset = replace(source, samples=source.samples.on_scale(options.scale, options.workers))
    else:
        from lookalike.data.readers.recognise import read_path

        dataset = read_path(source, options)
    for what, given in (("labels", labels), ("groups", options.groups)):
        if given is not None and len(given) != len(dataset):
            raise LookalikeError(
                f"{dataset.name} has {len(dataset):,} rows but there are {len(given):,} {what}: "
                "give one for each, in the order of its names."
            )
    if labels is not None:
        numbers, classes = encode_labels(labels)
        dataset = replace(dataset, labels=numbers, classes=classes)
    if options.groups is not None:
        dataset = replace(dataset, group_keys=group_keys(options.groups), groups=None)
    return _excluded(dataset, options)


def _excluded(dataset: Dataset, options: Options) -> Dataset:
    """Rows of arrays have names too."""
    if not options.exclusions or not any(
        hidden := list(map(options.exclusions.match, dataset.names))
    ):
        return dataset
    dataset = dataset.take(~np.array(hidden))
    present, labels = np.unique(dataset.labels, return_inverse=True)
    return replace(dataset, labels=labels, classes=[dataset.classes[each] for each in present])


def _grouped(dataset: Dataset, pattern: str | None) -> Dataset:
    if pattern is None:
        return dataset
    parts = captured(pattern, dataset.names, "--group-pattern")
    if None in parts:
        raise LookalikeError(
            f"--group-pattern does not match {dataset.names[parts.index(None)]}: "
            "widen it, or leave such files out with --exclude."
        )
    return replace(dataset, group_keys=group_keys(parts), groups=None)


def _array_if_path(value: Any) -> Any:
    if not is_path(value):
        return value
    if suffix_of(str(value)) != ".npy":
        raise LookalikeError(
            f"{value} can't be paired with separate labels: give it alone, or two .npy files."
        )
    from lookalike.data.readers.numpy_files import read_arrays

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
        drawn=None,
        columns=columns,
        skipped=own.skipped + [replace(s, path=folder + s.path) for s in test.skipped],
        unused=own.unused + [replace(s, path=folder + s.path) for s in test.unused],
        layout=f"{own.layout}; tested on {test.layout}",
    )
