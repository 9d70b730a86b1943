""".npy and .npz files, memory-mapped where they are not compressed."""

import io
import math
import re
import zipfile
from dataclasses import replace
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from lookalike import arrays
from lookalike.arrays import Array
from lookalike.data.archives import DAMAGE, check_expansion, data_offset
from lookalike.data.assemble import Part, from_parts
from lookalike.data.dataset import MADE_BY, Dataset, Options, Skipped
from lookalike.data.files import File, Spool, Tree, content, size_of, suffix_of
from lookalike.data.labels import TRAIN, NoLabelsError, split_named
from lookalike.data.vectors import Vectors
from lookalike.errors import LookalikeError

SUFFIXES = (".npy", ".npz")
SMALLEST_MAPPED = 2**24

_ROLES = {
    **dict.fromkeys(["x", "images", "data", "features", "embeddings", "vectors"], "values"),
    **dict.fromkeys(["y", "labels", "label", "targets", "target"], "labels"),
    **{role: role for role in ("names", "hashes", "groups")},
}


def read_numpy_files(tree: Tree, source: str, options: Options) -> Dataset:
    """One data set from arrays named like x_train and y_train, as files or inside an .npz."""
    found: dict[int, dict[str, tuple[str, Array]]] = {}
    every: dict[str, Array] = {}
    others: dict[int, dict[str, Array]] = {}
    for name, file in tree.items():
        stem = Path(name).stem
        for key, array in read_arrays(file, name).items():
            folder = Path(name).parent.name
            every[key if len(tree) == 1 else f"{name}:{key}"] = array
            role, split = _meaning(key, [stem, folder] if len(tree) > 1 else [])
            others.setdefault(split, {})[_unsplit(key)] = array
            if role is None:
                continue
            label = key if len(tree) == 1 or key == stem else f"{stem}:{key}"
            if (other := found.setdefault(split, {}).setdefault(role, (label, array)))[
                1
            ] is not array:
                raise LookalikeError(
                    f"Both {other[0]} and {label} in {source} could be the {role}: keep one."
                )
    made_by = str(every.pop(MADE_BY, ""))
    if len(every) == 1:
        found = {TRAIN: {"values": next(iter(every.items()))}}
    elif list(every) == ["arr_0", "arr_1"]:  # np.savez(file, x, y)
        found = {TRAIN: dict(zip(("values", "labels"), every.items(), strict=True))}
    if not found or any("values" not in roles for roles in found.values()):
        raise LookalikeError(
            f"{source} holds {', '.join(every) or 'no arrays'}: "
            "name the arrays x and y, or x_train, y_train, x_test and y_test."
        )
    unread = [key for key in every if _meaning(key, [])[1] != TRAIN]
    if unread and len(every) > 1 and list(found) == [TRAIN]:
        raise LookalikeError(
            f"{source} holds {unread[0]}, but no samples of that split: save them apart, as "
            "x_test and y_test, or add an array `split` that says train, val or test of each row."
        )
    parts = [
        _part(roles, others.get(split, {}), split, source, options)
        for split, roles in sorted(found.items())
    ]
    dataset = from_parts(
        _by_split_array(parts, others.get(TRAIN, {}), options), "NumPy arrays", options
    )
    if isinstance(dataset.samples, Vectors):
        dataset.samples.made_by = made_by
    used = {id(array) for roles in found.values() for _, array in roles.values()}
    used |= {id(part.labels) for part in parts}
    spare = [key for key, array in every.items() if array.ndim > 1 and id(array) not in used]
    return replace(dataset, unused=[Skipped(key, "an array of unknown use") for key in spare])


def are_saved_vectors(tree: Tree) -> bool:
    """Whether `embed` wrote these files, which are then no data of their own."""
    for file in tree.values():
        try:
            with zipfile.ZipFile(
                file if isinstance(file, str) else io.BytesIO(content(file))
            ) as npz:
                if not any(name.startswith("hashes") for name in npz.namelist()):
                    return False
        except DAMAGE:
            return False
    return True


def _by_split_array(parts: list[Part], others: dict[str, Array], options: Options) -> list[Part]:
    """Where an array names each row's split."""
    key = options.columns.get("split", "split")
    if len(parts) > 1 or key not in others or others[key].shape != parts[0].values.shape[:1]:
        return parts
    options.obeyed.add("--split-column")
    words, places = np.unique(others[key].astype(str), return_inverse=True)
    if None in (meanings := list(map(split_named, words))):
        word = words[meanings.index(None)]
        raise LookalikeError(f"The array {key} has the split '{word}': write train, val or test.")
    splits = np.array(meanings)[places]
    return [parts[0].take(np.flatnonzero(splits == split), split) for split in np.unique(splits)]


def _meaning(key: str, context: list[str]) -> tuple[str | None, int]:
    words = re.split(r"[^a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower())
    splits = [split for word in words + context if (split := split_named(word)) is not None]
    roles = [_ROLES.get(word) for word in words if word and split_named(word) is None]
    return roles[0] if len(roles) == 1 else None, splits[0] if splits else TRAIN


def _unsplit(key: str) -> str:
    """`patient` for `patient_train`."""
    return "_".join(word for word in key.split("_") if split_named(word) is None)


def _part(
    roles: dict[str, tuple[str, Array]],
    others: dict[str, Array],
    split: int,
    source: str,
    options: Options,
) -> Part:
    name, values = roles["values"]
    columns: dict[str, Any] = {role: array for role, (_, array) in roles.items()}
    for role, field in (("label", "labels"), ("group", "groups")):
        if (asked := options.columns.get(role)) is None:
            continue
        if asked not in others:
            raise LookalikeError(
                f"{source} has no array {asked!r} beside {name}: "
                f"give --{role}-column one of {', '.join(others)}."
            )
        columns[field] = others[asked]
        options.obeyed.add(f"--{role}-column")
    if not options.labelled:
        columns["labels"] = np.zeros(values.shape[:1], np.uint8)
    elif "labels" not in columns:
        raise NoLabelsError(
            f"{name} in {source} has no labels: save both in one .npz file, "
            "as x and y, or as x_train, y_train, x_test and y_test."
        )
    if "hashes" in columns and columns["hashes"].dtype != np.uint64:
        del columns["hashes"]  # someone else's
    others = {
        key: array
        for key, array in others.items()
        if array.shape == values.shape[:1]
        and array.dtype.kind in "iuUS"
        and _meaning(key, [])[0] is None
        and array is not columns["labels"]
    }
    return Part(name, split=split, others=others, **columns)


def read_arrays(file: File, name: str) -> dict[str, Array]:
    """The arrays of an .npz file by their keys, or that of an .npy file by the file's stem."""
    path = file if isinstance(file, str) else None
    try:
        with Path(path).open("rb") if path else io.BytesIO(content(file)) as stream:
            if suffix_of(name) == ".npy":
                return {Path(name).stem: _read_array(stream, size_of(file), name, path, 0)}
            with zipfile.ZipFile(stream) as archive:
                entries = [e for e in archive.infolist() if e.filename.endswith(".npy")]
                check_expansion(name, sum(entry.file_size for entry in entries), size_of(file))
                return {e.filename[:-4]: _read_entry(archive, e, name, path) for e in entries}
    except LookalikeError:
        raise
    except (*DAMAGE, SyntaxError, TokenError, TypeError) as error:
        raise LookalikeError(
            f"{name} is not a sound NumPy file ({error}): save it again."
        ) from error


def _read_entry(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, name: str, path: str | None
) -> Array:
    with archive.open(entry) as stream:
        name = f"{entry.filename[:-4]} in {name}"
        if path is None or entry.compress_type != zipfile.ZIP_STORED:
            return _read_array(stream, entry.file_size, name, None, 0)
        start = data_offset(Spool(Path(path).open("rb")), entry)  # noqa: SIM115
        return _read_array(stream, entry.file_size, name, path, start)


def _read_array(stream: IO[bytes], size: int, name: str, path: str | None, start: int) -> Array:
    """Read the `size` bytes of an .npy stream, which also lie in `path` from `start`, if given."""
    head = io.BytesIO(stream.read(2**14))  # a damaged header may claim gigabytes
    is_first_version = npy.read_magic(head) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(head)
    stream.seek(head.tell())
    if dtype.hasobject:
        raise LookalikeError(
            f"{name} holds Python objects, which are not safe to load: "
            "save numbers, or text with .astype(str)."
        )
    length = math.prod(shape) * dtype.itemsize
    if not dtype.itemsize or not 0 <= length <= size - stream.tell():
        raise ValueError("it is shorter than its header says")
    is_aligned = (start + stream.tell()) % dtype.alignment == 0  # np.savez leaves that to chance
    if path and is_aligned and length >= SMALLEST_MAPPED:
        raw = np.asarray(np.memmap(path, np.uint8, "r", start + stream.tell(), (length,)))
    else:
        raw = arrays.allocate((length,), np.uint8)
        for block in arrays.blocks(raw):
            raw[block] = np.frombuffer(stream.read(len(raw[block])), np.uint8).reshape(
                len(raw[block])
            )
    return raw.view(dtype).reshape(shape, order="F" if is_fortran else "C")
