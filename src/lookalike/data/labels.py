"""Labels and split names as people write them, brought to small integers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from xxhash import xxh3_64_intdigest

from lookalike.arrays import Array
from lookalike.errors import LookalikeError

Label: TypeAlias = str | int | float | bool

TRAIN, VALIDATION, TEST = 0, 1, 2
SPLIT_NAMES = ("train", "validation", "test")

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trainval"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev"], VALIDATION),
    **dict.fromkeys(["eval", "evaluation"], VALIDATION),
    **dict.fromkeys(["test", "testing", "holdout", "t10k"], TEST),
}
_SPLIT_NAME = re.compile(
    rf"(?:(?:seg|images?|imgs?|data)[ _-]?)?({'|'.join(_SPLIT_WORDS)})"
    r"(?:[ _-]?(?:set|data|dataset|split|images?|imgs?|\d+))?"
)
_GLUED = re.compile(r"(?<=[a-z])(labels?|lists?|files|ids|names|annotations?)(?![a-z])")
_DIGITS = re.compile(r"([0-9]{1,100})")


class NoLabelsError(LookalikeError):
    """The source holds samples but no labels. `load_inputs` reads it."""


@lru_cache(maxsize=4096)
def split_named(name: str) -> int | None:
    """The split that a whole name stands for: `Val` or `test_set`, but not `train station`."""
    match = _SPLIT_NAME.fullmatch(unicodedata.normalize("NFKC", name).strip().lower())
    return _SPLIT_WORDS[match[1]] if match else None


def split_mentioned(path: str) -> int | None:
    """The split that the last such word of a data file's path names: `data/test-00000.parquet`."""
    words = re.split(r"[^a-z0-9]+", _GLUED.sub("", path.lower()))
    return next((split for word in words[::-1] if (split := split_named(word)) is not None), None)


def settle_splits(splits: Any) -> Array:
    """(n,) int8. One split alone is unsplit data."""
    splits = np.array(splits, np.int8)
    if (splits == splits[:1]).all():
        splits[:] = TRAIN
    return splits


def clean(text: str) -> str:
    """One spelling for text that looks the same."""
    return unicodedata.normalize("NFC", text).strip()


def natural_key(label: Label) -> tuple[Any, ...]:
    """Sorts 1, 2, 10 and img2, img10 as people do."""
    if not isinstance(label, str):
        return 0, label
    pieces: list[Any] = _DIGITS.split(label.casefold())
    pieces[1::2] = map(int, pieces[1::2])
    return 1, pieces, label


def natural_order(labels: Iterable[Label]) -> list[Label]:
    return sorted(labels, key=natural_key)


def label_column(values: Any) -> Array:
    """One label a row, from a list, a column or one-hot rows."""
    try:
        column = np.asarray(values)
    except ValueError:
        column = np.empty(())
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim == 2 and column.dtype.kind in "buif" and column.shape[1]:
        one_hot = ((column == 1).sum(axis=1) == 1) & ((column != 0).sum(axis=1) == 1)
        if not one_hot.all():
            raise LookalikeError(
                f"Row {one_hot.argmin()} of the labels is not one-hot: give one class a sample."
            )
        return column.argmax(axis=1)
    if column.ndim != 1 or column.dtype.kind not in "buifOSUT":
        raise LookalikeError("The labels must be one name or number a sample, or one-hot rows.")
    if column.dtype.kind == "U" and isinstance(values, list) and "nan" in column:
        return np.array(values, object).reshape(-1)  # NumPy spelled a missing value as a word
    return column


def encode_labels(values: Any) -> tuple[Array, list[Label]]:
    """Each row's position among the classes, and the classes in natural order."""
    column = label_column(values)
    if column.dtype == object:
        column = np.array([_plain(value) for value in column], object)
        _, first, codes = np.unique(column.astype(str), return_index=True, return_inverse=True)
        distinct = column[first]
    else:
        distinct, codes = np.unique(column, return_inverse=True)
    plain = [_plain(value) for value in distinct]
    if None in plain:
        row = np.flatnonzero(codes == plain.index(None))[0]
        raise LookalikeError(f"Row {row} has no label: give it one, or leave it out.")
    classes = natural_order({label for label in plain if label is not None})
    position: dict[Label | None, int] = {label: index for index, label in enumerate(classes)}
    return np.array([position[label] for label in plain], np.intp)[codes], classes


def label_array(classes: Sequence[Label]) -> Array:
    """Numbers beside words stay numbers."""
    is_mixed = len({isinstance(label, str) for label in classes}) > 1
    return np.array(classes, object if is_mixed else None)


def group_keys(values: Any) -> Array:
    """(n,) uint64 that are equal for equal values, in any source; 0 for a missing value."""
    column = np.asarray(values) if hasattr(values, "__array__") else np.array(values, object)
    if column.dtype == np.uint64 and column.max(initial=0) >> 48:  # keys, as `embed` saves them
        return column
    if column.dtype.kind in "iu":  # each distinct one is spelled once
        distinct, places = np.unique(column, return_inverse=True)
        return group_keys(distinct.tolist())[places]
    texts = (_plain(value) for value in column.tolist())
    keys = (0 if text is None else xxh3_64_intdigest(ascii(str(text)).encode()) for text in texts)
    return np.fromiter(keys, np.uint64, len(column))


def group_ids(keys: Array) -> Array:
    """(n,) numbers from 0, in order of appearance. A row with no key is alone in its group."""
    _, first, places = np.unique(keys, return_index=True, return_inverse=True)
    return np.unique(np.where(keys, first[places], np.arange(len(keys))), return_inverse=True)[1]


def _plain(value: Any) -> Label | None:
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, float):  # 1.0 is the class 1, as it would be in a folder's name
        return int(value) if value.is_integer() else value if np.isfinite(value) else None
    if value is None or isinstance(value, int):
        return value
    return None if str(value) == "<NA>" else clean(str(value)) or None
