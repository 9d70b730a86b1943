"""A model as one safetensors file. docs/model-file.md describes the format."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from lookalike.arrays import LARGEST_IN_MEMORY, Array, concatenate, contiguous
from lookalike.classifiers import CLASSIFIERS
from lookalike.classifiers.calibration import Calibration
from lookalike.compute.workers import Workers
from lookalike.data import InputSpec
from lookalike.data.images.scale import USUAL_RANGES, Scale
from lookalike.disk import replacing
from lookalike.errors import LookalikeError
from lookalike.features import Features, restore_features
from lookalike.model import Model, TrainingRows

FORMAT_VERSION = 3
FEATURES = "features."


def write_model(model: Model, path: Path) -> None:
    feature_settings, feature_arrays = model.features.state()
    rows, classifier = model.rows, model.classifier
    settings = json.dumps(
        {
            "features": feature_settings,
            "classifier": classifier.name,
            "params": classifier.params,
            "classes": model.classes,
            "balanced": model.balanced,
            "calibration": asdict(classifier.calibration),
            "unknown_distance": model.unknown_distance,
            "input": asdict(model.spec),
            "independent": model.independent,
            "vector_type": rows.vectors.dtype.name,
        }
    )
    arrays = {
        "vectors": rows.vectors,
        "labels": rows.labels.astype(np.int64),
        "hashes": rows.hashes,
        "signatures": rows.signatures,
        "palettes": rows.palettes if rows.palettes.size else None,
        "groups": rows.group_keys,
        "names": np.frombuffer(json.dumps(list(rows.names)).encode(), np.uint8),
        **{name: getattr(classifier, name) for name in classifier.tensors},
        **{FEATURES + name: array for name, array in feature_arrays.items()},
    }
    tensors = {name: contiguous(array) for name, array in arrays.items() if array is not None}
    metadata = {
        "format": "lookalike",
        "version": str(FORMAT_VERSION),
        "settings": settings,
        "checksum": _checksum(settings, tensors),
    }
    with replacing(path) as partial:
        try:
            save_file(tensors, partial, metadata)
        except SafetensorError as error:
            raise OSError(f"Could not write {path.name}: {error}") from error


def read_model(path: Path, workers: Workers, mapped: bool = True) -> Model:
    """Windows can't replace a file while it is `mapped`."""
    damaged = LookalikeError(
        f"{path} is damaged, or is no lookalike model: copy it afresh, or train again."
    )
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "lookalike":
                raise damaged
            if int(metadata["version"]) > FORMAT_VERSION:
                raise LookalikeError(
                    f"{path} is in model format {int(metadata['version'])}, which is newer than "
                    f"this lookalike's {FORMAT_VERSION}: upgrade lookalike."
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
    features = settings.pop("features")
    if metadata["version"] == "1" and features["kind"] == "dinov2":
        features["coarse"] = not features["float32"]
    feature_arrays = {
        name.removeprefix(FEATURES): array
        for name, array in tensors.items()
        if name.startswith(FEATURES)
    }
    kind = CLASSIFIERS[settings.pop("classifier")]
    state = settings.pop("params") | {name: tensors[name] for name in kind.tensors}
    restored = restore_features(features, feature_arrays)
    return Model(
        classifier=kind(**state, calibration=Calibration(**settings.pop("calibration"))),
        features=restored,
        spec=_spec(settings, restored),
        rows=TrainingRows(
            tensors["vectors"],
            tensors["labels"].astype(np.intp, copy=False),
            tensors["hashes"],
            tensors["signatures"],
            json.loads(tensors["names"].tobytes()),
            tensors.get("palettes", tensors["signatures"][:, :0]),
            tensors.get("groups"),
        ),
        workers=workers,
        **settings,
    )


def _spec(settings: dict[str, Any], features: Features) -> InputSpec:
    if "input" in settings:
        return InputSpec.from_json(settings.pop("input"))
    # Formats 1 and 2 kept only the white, which was negative for values from it to its opposite.
    scale, shape = Scale(), features.image_shape
    if white := settings.pop("white"):
        ends = min(white, 0), abs(white)
        scale = Scale(*ends, deep=True, takes_bytes=ends in USUAL_RANGES)
    return InputSpec(scale, grey=bool(shape and shape[2] == 1), size=shape and shape[:2])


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
