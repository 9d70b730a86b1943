"""A model as one safetensors file, and its test rows as another.

docs/model-file.md describes the format.
"""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from lookalike.arrays import under
from lookalike.classifiers import KINDS
from lookalike.classifiers.calibration import Calibration
from lookalike.compute.workers import Workers
from lookalike.data import InputSpec, Label
from lookalike.data.images.scale import USUAL_RANGES, Scale
from lookalike.features import Features, restore_features
from lookalike.model import Model
from lookalike.rules import HeldOut
from lookalike.storage.rows_file import read_rows, write_rows
from lookalike.training_rows import TrainingRows

FORMAT_VERSION = 4
WITHOUT_FINE_TUNING = 3  # all that other files need, so that the release before opens them too
FEATURES, HELD_OUT = "features.", "held_out."


def write_model(model: Model, path: Path) -> None:
    feature_settings, feature_arrays = model.features.state()
    classifier = model.classifier
    settings = {
        "features": feature_settings,
        "classifier": classifier.name,
        "params": classifier.params,
        "classes": model.classes,
        "balanced": model.balanced,
        "calibration": asdict(classifier.calibration),
        "unknown_distance": model.unknown_distance,
        "input": asdict(model.spec),
        "independent": model.independent,
        "tuning": model.tuning,
    }
    arrays = {
        "test_hashes": model.test_hashes,
        **{name: getattr(classifier, name) for name in classifier.tensors},
        **{FEATURES + name: array for name, array in feature_arrays.items()},
        **{
            HELD_OUT + name: x
            for name, x in (vars(model.held_out) if model.held_out else {}).items()
        },
    }
    version = WITHOUT_FINE_TUNING if model.features.tuned_on is None else FORMAT_VERSION
    write_rows(path, "lookalike", version, settings, model.rows, arrays)


def read_model(path: Path, workers: Workers, mapped: bool = True) -> Model:
    version, settings, rows, tensors = read_rows(path, "lookalike", FORMAT_VERSION, mapped)

    features = settings.pop("features")
    if version == 1 and features["kind"] == "dinov2":
        features["coarse"] = not features["float32"]
    kind, restored = (
        KINDS[settings.pop("classifier")],
        restore_features(features, under(FEATURES, tensors)),
    )
    state = settings.pop("params") | {name: tensors.get(name) for name in kind.tensors}
    return Model(
        classifier=kind(**state, calibration=Calibration(**settings.pop("calibration"))),
        features=restored,
        spec=_spec(settings, restored),
        rows=rows,
        held_out=HeldOut(**held_out) if (held_out := under(HELD_OUT, tensors)) else None,
        test_hashes=tensors.get("test_hashes"),
        workers=workers,
        **settings,
    )


def write_test(rows: TrainingRows, classes: list[Label], path: Path) -> None:
    write_rows(path, "lookalike test", WITHOUT_FINE_TUNING, {"classes": classes}, rows, {})


def read_test(path: Path) -> tuple[TrainingRows, list[Label]]:
    _, settings, rows, _ = read_rows(path, "lookalike test", FORMAT_VERSION, mapped=False)
    return rows, settings["classes"]


def _spec(settings: dict[str, Any], features: Features) -> InputSpec:
    if "input" in settings:
        return InputSpec.from_json(settings.pop("input"))
    # Formats 1 and 2 kept only the white, which was negative for values from it to its opposite.
    scale, shape = Scale(), features.image_shape
    if white := settings.pop("white"):
        ends = min(white, 0), abs(white)
        scale = Scale(*ends, deep=True, takes_bytes=ends in USUAL_RANGES, signed=True)
    return InputSpec(scale, grey=bool(shape and shape[2] == 1), size=shape and shape[:2])
