"""Using a saved model: load it, score it, grow it, export it."""

import warnings
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from lookalike.compute.workers import Progress, Workers
from lookalike.data import TEST, Dataset, Label, Skipped, load_dataset
from lookalike.diagnostics.notes import evaluation_notes
from lookalike.disk import write_whole
from lookalike.errors import LookalikeError, LookalikeWarning, counted
from lookalike.model import Model, match_classes
from lookalike.result import Evaluation, Result
from lookalike.selection.candidates import Candidate
from lookalike.storage import run_folder, sources
from lookalike.storage.model_file import read_model, write_model
from lookalike.storage.outputs import check_writable, prepare_output

if TYPE_CHECKING:
    from lookalike.diagnostics.stress import Stress

Run: TypeAlias = str | PathLike[str]


@dataclass(frozen=True)
class Addition:
    model: Model
    added: int
    new_classes: list[Label]
    already_known: int  # the model had these images under the same label
    test_rows: int  # the data's test split, which stays a test
    skipped: list[Skipped]

    def to_json(self) -> dict[str, Any]:
        model = self.model
        return {
            "added": self.added,
            "new_classes": [str(label) for label in self.new_classes],
            "already_known": self.already_known,
            "test_rows": self.test_rows,
            "skipped": [vars(skipped) for skipped in self.skipped],
            "classes": [str(label) for label in model.classes],
            "counts": {"train": len(model.rows)},
            "chosen": asdict(Candidate(model.features.name, model.classifier.name, model.params)),
        }


def load(
    run: Run,
    *,
    threads: int | None = None,
    device: str = "cpu",
    scheduler: Any = None,
    progress: Progress | None = None,
) -> Model:
    """Open the model of a run folder, or a model file."""
    path = _model_path(run)
    return read_model(path, Workers.create(threads, device, scheduler, progress))


def save(model: Model, path: Run) -> None:
    """Write a model that is only in memory to a new .safetensors file, which `load` opens."""
    prepare_output(Path(path), ".safetensors")
    write_model(model, Path(path))


def evaluate(
    model: Model | Result | Run, data: Any, labels: Any = None, **reading: Any
) -> Evaluation:
    """Score a model on labelled data, leaving out the images that it was fitted on."""
    model = _opened(model)
    from lookalike.diagnostics import evaluation

    scored = evaluation.evaluate(model, _read_for(model, data, labels, reading))
    for note in evaluation_notes(scored):
        warnings.warn(note, LookalikeWarning, stacklevel=2)
    return scored


def stress(
    model: Model | Result | Run,
    data: Any,
    labels: Any = None,
    *,
    page: Run | None = None,
    most: int | None = None,
    seed: int = 0,
    **reading: Any,
) -> "Stress":
    """Measure accuracy under the seven classic difficulties, and write it up in `page`."""
    from lookalike.diagnostics.stress import stress
    from lookalike.report import render_stress

    model = _opened(model)
    if page is not None:
        prepare_output(Path(page), ".html")
    measured = stress(model, _read_for(model, data, labels, reading), most=most, seed=seed)
    if page is not None:
        write_whole(Path(page), render_stress(measured, model.workers))
    return measured


def add(
    run: Run,
    data: Any,
    labels: Any = None,
    *,
    threads: int | None = None,
    device: str = "cpu",
    scheduler: Any = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Addition:
    """Teach a saved model new examples and new classes. Its settings stay as they were tuned."""
    path = _model_path(run).resolve()
    check_writable(path.parent)
    with run_folder.exclusive(path):
        old = read_model(path, Workers.create(threads, device, scheduler, progress), mapped=False)
        dataset = _read_for(old, data, labels, reading)
        offered = dataset.take(np.flatnonzero(dataset.splits != TEST))
        new, model = _unknown_rows(old, offered), old
        if len(new):
            model = old.extended(new, old.features.extract(new.samples, old.workers))
        before = set(map(str, old.classes))
        addition = Addition(
            model,
            added=len(new),
            new_classes=[label for label in model.classes if str(label) not in before],
            already_known=len(offered) - len(new),
            test_rows=len(dataset) - len(offered),
            skipped=dataset.skipped,
        )
        if len(new):
            run_folder.replace_model(path, model, addition.to_json())
            sources.remember(path, data, reading, keep=True)
    return addition


def export_onnx(model: Model | Result | Run, output: Run) -> None:
    """Write one ONNX file that maps an image's bytes to class probabilities."""
    from lookalike.export import export_onnx

    prepare_output(Path(output), ".onnx")
    tried = model.candidates if isinstance(model, Result) else []
    if isinstance(model, str | PathLike):
        tried = run_folder.read_candidates(Path(model))
    export_onnx(_opened(model), Path(output), tried)


def _model_path(run: Run) -> Path:
    if not isinstance(run, str | PathLike):
        raise LookalikeError(
            f"A saved run's path is wanted, not a {type(run).__name__}: "
            "lookalike.save(result.model, path) saves a model that is only in memory."
        )
    return run_folder.find_model(Path(run).expanduser())


def _opened(model: Model | Result | Run) -> Model:
    if isinstance(model, Result):
        return model.model
    return model if isinstance(model, Model) else load(model)


def _read_for(model: Model, data: Any, labels: Any, reading: dict[str, Any]) -> Dataset:
    return load_dataset(
        data,
        labels,
        known_classes=model.classes,
        scale=model.spec.scale,
        workers=model.workers,
        **reading,
    )


def _unknown_rows(model: Model, dataset: Dataset) -> Dataset:
    """Leave out what the model already holds, so that adding a folder twice does no harm."""
    hashes, labels = dataset.samples.hashes, match_classes(dataset, model.classes)[0]
    shared = np.isin(model.rows.hashes, hashes)
    held = set(
        zip(model.rows.hashes[shared].tolist(), model.rows.labels[shared].tolist(), strict=True)
    )
    new = np.array(
        [pair not in held for pair in zip(hashes.tolist(), labels.tolist(), strict=True)], bool
    )
    if relabelled := int((new & np.isin(hashes, model.rows.hashes)).sum()):
        warnings.warn(
            f"The model has {counted(relabelled, 'image')} of these under another label, and now "
            "holds both: to correct a label, train again.",
            LookalikeWarning,
            stacklevel=3,
        )
    return dataset.take(np.flatnonzero(new))
