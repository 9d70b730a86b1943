"""Labelled rows, with JSON settings and further tensors, in a safetensors file with a checksum."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from lookalike.arrays import LARGEST_IN_MEMORY, Array, concatenate, contiguous
from lookalike.disk import replacing
from lookalike.errors import LookalikeError
from lookalike.training_rows import TrainingRows


def write_rows(
    path: Path,
    kind: str,
    version: int,
    settings: dict[str, Any],
    rows: TrainingRows,
    others: dict[str, Any],
) -> None:
    arrays = {
        "vectors": rows.vectors,
        "labels": rows.labels.astype(np.int64),
        "hashes": rows.hashes,
        "signatures": rows.signatures,
        "palettes": rows.palettes if rows.palettes.size else None,
        "groups": rows.group_keys,
        "names": np.frombuffer(json.dumps(list(rows.names)).encode(), np.uint8),
        **others,
    }
    tensors = {name: contiguous(array) for name, array in arrays.items() if array is not None}
    text = json.dumps(settings | {"vector_type": rows.vectors.dtype.name})
    metadata = {
        "format": kind,
        "version": str(version),
        "settings": text,
        "checksum": _checksum(text, tensors),
    }
    with replacing(path) as partial:
        try:
            save_file(tensors, partial, metadata)
        except SafetensorError as error:
            raise OSError(f"Could not write {path.name}: {error}") from error


def read_rows(
    path: Path, kind: str, newest: int, mapped: bool
) -> tuple[int, dict[str, Any], TrainingRows, dict[str, Array]]:
    """The version, settings, rows and tensors. Windows can't replace a file that is `mapped`."""
    damaged = LookalikeError(
        f"{path} is damaged, or is no lookalike model: copy it afresh, or train again."
    )
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != kind:
                raise damaged
            if int(metadata["version"]) > newest:
                raise LookalikeError(
                    f"{path} is in model format {int(metadata['version'])}, which is newer than "
                    f"this lookalike's {newest}: upgrade lookalike."
                )
            settings = json.loads(metadata["settings"])
            vector_type = np.dtype(settings.pop("vector_type"))
            tensors = {name: file.get_tensor(name) for name in set(file.keys()) - {"vectors"}}
            tensors["vectors"] = _vectors(file, path, vector_type)
            if not mapped:
                tensors["vectors"] = concatenate([tensors["vectors"]])
        if _checksum(metadata["settings"], tensors) != metadata["checksum"]:
            raise damaged
    except LookalikeError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged from error
    rows = TrainingRows(
        tensors["vectors"],
        tensors["labels"].astype(np.intp, copy=False),
        tensors["hashes"],
        tensors["signatures"],
        json.loads(tensors["names"].tobytes()),
        tensors.get("palettes", tensors["signatures"][:, :0]),
        tensors.get("groups"),
    )
    return int(metadata["version"]), settings, rows, tensors


def _vectors(file: Any, path: Path, dtype: np.dtype[Any]) -> Array:
    """The training vectors, which stay on disk if they are large."""
    if path.stat().st_size <= LARGEST_IN_MEMORY:
        return file.get_tensor("vectors")
    with path.open("rb") as raw:  # safetensors: the header's length, the header, the tensors
        length = int.from_bytes(raw.read(8), "little")
        entry = json.loads(raw.read(length))["vectors"]
        offset = 8 + length + entry["data_offsets"][0]
        return np.asarray(np.memmap(raw, dtype, "r", offset, tuple(entry["shape"])))


def _checksum(settings: str, tensors: dict[str, Array]) -> str:
    digest = xxhash.xxh3_64(settings.encode())
    for name, array in sorted(tensors.items()):
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
