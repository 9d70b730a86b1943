"""Vectors saved as an .npz file that NumPy alone can use, and that lookalike reads back whole."""

import os
import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from lookalike import arrays
from lookalike.arrays import Array
from lookalike.data.dataset import FOUND_FAMILIES, MADE_BY, Dataset
from lookalike.data.files import relative_names
from lookalike.data.inputs import Inputs
from lookalike.disk import replacing
from lookalike.errors import LookalikeError

_SUFFIXES = ("_train", "_val", "_test")
_LOCAL_HEADER = 30 + 20  # a zip entry's fixed header, and its Zip64 field
_PADDING_FIELD = b"\x35\xd9"  # the extra field that Android's zipalign uses


def save_vectors(
    path: str | os.PathLike[str], data: Dataset | Inputs, vectors: Array, made_by: str = ""
) -> None:
    """Write one vector for each sample of `data`, with its label, name, hash and group."""
    if len(vectors) != len(data.samples):
        raise LookalikeError(f"There are {len(data.samples)} samples but {len(vectors)} vectors.")
    columns = {"x": vectors, "hashes": data.samples.hashes}
    splits = np.zeros(len(vectors), np.int8)
    if isinstance(data, Dataset):
        splits = data.splits
        columns["y"] = np.array(data.classes)[data.labels]
        columns["names"] = np.array(list(data.names), str)
        if data.group_keys is not None:  # a row without one gets its own
            columns["groups"] = np.where(data.group_keys, data.group_keys, columns["hashes"])
        if FOUND_FAMILIES in data.columns:
            columns[FOUND_FAMILIES] = data.columns[FOUND_FAMILIES]
    else:
        names = [name for position, name in enumerate(data.names) if position not in data.errors]
        columns["names"] = np.array(_without_root(names), str)
    try:
        with (
            replacing(Path(path)) as partial,
            partial.open("wb") as file,
            zipfile.ZipFile(file, "w") as archive,
        ):
            for split in np.unique(splits):
                rows = np.flatnonzero(splits == split)
                for key, column in columns.items():
                    entry = _aligned(key + (_SUFFIXES[split] if splits.any() else ""), file.tell())
                    with archive.open(entry, "w", force_zip64=True) as stream:
                        npy.write_array(stream, arrays.take(column, rows))
            if made_by:
                with archive.open(f"{MADE_BY}.npy", "w") as stream:
                    npy.write_array(stream, np.array(made_by))
    except OSError as error:
        raise LookalikeError(
            f"Can't write {path} ({error.strerror}): choose another place."
        ) from error


def _aligned(key: str, position: int) -> zipfile.ZipInfo:
    """An entry whose data starts on a 64-byte boundary, so that it can be used where it lies."""
    entry = zipfile.ZipInfo(f"{key}.npy")
    padding = -(position + _LOCAL_HEADER + len(entry.filename) + 4) % 64
    entry.extra = _PADDING_FIELD + padding.to_bytes(2, "little") + bytes(padding)
    return entry


def _without_root(names: list[str]) -> list[str]:
    """The names, with absolute paths cut down to what tells them apart."""
    absolute = [name for name in names if Path(name).is_absolute()]
    short = dict(zip(absolute, relative_names(list(map(Path, absolute))), strict=True))
    return [short.get(name, name) for name in names]
