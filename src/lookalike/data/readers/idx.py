"""IDX files, gzipped or not: MNIST and its relatives."""

import gzip
import io
import math
import re
import struct
import zlib

import numpy as np

from lookalike.arrays import Array, allocate, blocks
from lookalike.data.archives import check_expansion
from lookalike.data.assemble import Part, from_parts
from lookalike.data.dataset import Dataset, Options
from lookalike.data.files import Tree, content
from lookalike.data.labels import TRAIN, NoLabelsError, split_mentioned
from lookalike.errors import LookalikeError

_NAME = re.compile(r"(.*)(images|labels)[-._]idx\d[-._]\w+(\.gz)?", re.IGNORECASE)
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def idx_files_in(tree: Tree) -> dict[tuple[str, str], str]:
    """Names by (prefix, "images" or "labels"). Of a file and its .gz, the plain one is kept."""
    found: dict[tuple[str, str], str] = {}
    for name in tree:
        if "idx" in name and (match := _NAME.fullmatch(name.rpartition("/")[2])):
            key = match[1], match[2].lower()
            other = found.setdefault(key, name)
            if _home(other) != _home(name):
                raise LookalikeError(f"Both {other} and {name} are there: give the folder of one.")
    return found


def _home(name: str) -> list[str]:
    """A file's folders, less the one that unpacking tools name after the file itself."""
    return [folder for folder in name.split("/")[:-1] if not _NAME.fullmatch(folder)]


def read_idx_set(tree: Tree, files: dict[tuple[str, str], str], options: Options) -> Dataset:
    splits = {prefix: split_mentioned(prefix) or TRAIN for prefix, _ in files}
    prefixes = sorted(splits, key=splits.__getitem__)
    if len(set(splits.values())) < len(splits):
        raise LookalikeError(
            f"There are several IDX data sets ({', '.join(prefixes)}): "
            "leave out all but one with --exclude."
        )
    for prefix, kind in files:
        if (prefix, "images") not in files:
            raise LookalikeError(f"{files[prefix, kind]} needs its images file beside it.")
        if options.labelled and (prefix, "labels") not in files:
            raise NoLabelsError(f"{files[prefix, kind]} needs its labels file beside it.")
    names = list(files.values())
    read = options.workers.map(lambda name: read_idx(content(tree[name]), name), names)
    values = dict(zip(files, read, strict=True))
    parts = []
    for prefix in prefixes:
        images = values[prefix, "images"]
        labels = values.get((prefix, "labels"), np.zeros(len(images), np.uint8))
        parts.append(Part(f"{prefix}images", images, labels, splits[prefix]))
    return from_parts(parts, "IDX files", options)


def read_idx(data: bytes, name: str) -> Array:
    stream = gzip.open(io.BytesIO(data)) if data[:2] == b"\x1f\x8b" else io.BytesIO(data)  # noqa: SIM115
    try:
        zeros, code, axes = struct.unpack(">HBB", stream.read(4))
        shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        if zeros or code not in _TYPES or not 1 <= axes <= 4 or 0 in shape:
            raise OSError("its header is wrong")
        size = math.prod(shape) * np.dtype(_TYPES[code]).itemsize
        if size > len(data) * (1 if isinstance(stream, io.BytesIO) else 1032):  # deflate's utmost
            raise OSError("it is shorter than its header says")
        check_expansion(name, size, len(data))
        raw = allocate((size,), np.uint8)
        if sum(stream.readinto(raw[block].data) for block in blocks(raw)) < size or stream.read(1):
            raise OSError("its length is not what its header says")
    except (OSError, EOFError, struct.error, zlib.error) as error:
        raise LookalikeError(
            f"{name} is not a sound IDX file ({error}): download it again."
        ) from error
    return raw.view(_TYPES[code]).reshape(shape)
