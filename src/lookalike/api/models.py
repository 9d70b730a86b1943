"""Using a saved model: load it, score it, compare it, export it."""

import warnings
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from lookalike.compute.workers import Progress, Workers
from lookalike.data import Dataset, load_dataset
from lookalike.diagnostics.notes import evaluation_notes
from lookalike.disk import write_whole
from lookalike.errors import LookalikeError, LookalikeWarning, check_choice, check_keywords
from lookalike.model import Model
from lookalike.result import Evaluation, Result
from lookalike.selection.candidates import MEASURES
from lookalike.storage import run_folder
from lookalike.storage.model_file import read_model, write_model
from lookalike.storage.outputs import prepare_output

if TYPE_CHECKING:
    from lookalike.diagnostics.comparison import Comparison
    from lookalike.diagnostics.stress import Stress

Run: TypeAlias = str | PathLike[str]
MACHINE = "threads", "device", "scheduler", "progress"


def load(
    run: Run,
    *,
    threads: int | None = None,
    device: str = "cpu",
    scheduler: Any = None,
    progress: Progress | None = None,
) -> Model:
    """Open the model of a run folder, or a model file."""
    path = model_path(run)
    return read_model(path, Workers.create(threads, device, scheduler, progress))


def save(model: Model, path: Run) -> None:
    """Write a model that is only in memory to a new .safetensors file, which `load` opens."""
    prepare_output(Path(path), ".safetensors")
    write_model(model, Path(path))


def evaluate(
    model: Model | Result | Run,
    data: Any,
    labels: Any = None,
    *,
    precision: float | None = None,
    recall: Any = None,
    **reading: Any,
) -> Evaluation:
    """Score a model on labelled data, leaving out the images that it was fitted on.

    With a rule, as for `Model.classify`, `under_rule` says what that did.
    """
    check_keywords(evaluate, reading, load_dataset)
    model = _opened(model)
    from lookalike.diagnostics import evaluation

    rule = model.rule(precision, recall)
    scored = evaluation.evaluate(model, read_for(model, data, labels, reading), rule)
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
    from lookalike.diagnostics.stress import stress as measure
    from lookalike.report import render_stress

    check_keywords(stress, reading, load_dataset)
    model = _opened(model)
    if page is not None:
        prepare_output(Path(page), ".html")
    measured = measure(model, read_for(model, data, labels, reading), most=most, seed=seed)
    if page is not None:
        write_whole(Path(page), render_stress(measured, model.workers))
    return measured


def compare(
    runs: Iterable[Model | Result | Run] | Mapping[str, Model | Result | Run],
    data: Any = None,
    labels: Any = None,
    *,
    measure: str = "accuracy",
    **reading: Any,
) -> "Comparison":
    """Score runs on the images that none of them was fitted on, nor on a relative.

    Results need no data: their own tests are compared. A mapping gives the runs their names.
    """
    from lookalike.diagnostics import comparison

    check_keywords(compare, reading.keys() - MACHINE, load_dataset)
    check_choice("--measure", measure, MEASURES)
    if isinstance(runs, Mapping):
        names, runs = list(map(str, runs)), list(runs.values())
    else:
        runs = [] if isinstance(runs, str | PathLike | Model | Result) else list(runs)
        names = [
            str(run) if isinstance(run, str | PathLike) else f"run {n}"
            for n, run in enumerate(runs, 1)
        ]
    results = [run for run in runs if isinstance(run, Result)]
    if len(runs) < 2 or (data is None and len(results) < len(runs)):
        raise LookalikeError("compare takes two runs or more, and then the data.")
    if data is None:
        return comparison.compare_tests(results, names, measure)
    machine = {name: reading.pop(name) for name in MACHINE if name in reading}
    models = [
        load(run, **machine) if isinstance(run, str | PathLike) else _opened(run) for run in runs
    ]
    known = [label for model in models for label in model.classes]
    dataset = load_dataset(
        data,
        labels,
        known_classes=known,
        scale=models[0].spec.scale,
        workers=models[0].workers,
        **reading,
    )
    return comparison.compare(models, names, dataset, measure)


def export_onnx(model: Model | Result | Run, output: Run) -> None:
    """Write one ONNX file that maps an image's bytes to class probabilities."""
    from lookalike.export import export_onnx

    prepare_output(Path(output), ".onnx")
    tried = model.candidates if isinstance(model, Result) else []
    if isinstance(model, str | PathLike):
        tried = run_folder.read_candidates(Path(model))
    export_onnx(_opened(model), Path(output), tried)


def model_path(run: Run) -> Path:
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


def read_for(model: Model, data: Any, labels: Any, reading: dict[str, Any]) -> Dataset:
    return load_dataset(
        data,
        labels,
        known_classes=model.classes,
        scale=model.spec.scale,
        workers=model.workers,
        **reading,
    )
