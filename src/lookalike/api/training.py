"""Run an experiment, save it and write its report."""

import operator
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from lookalike import experiment
from lookalike.api.datasets import check_independent
from lookalike.classifiers import CLASSIFIERS
from lookalike.compute.workers import Progress, Workers
from lookalike.data import Dataset, load_dataset
from lookalike.errors import (
    LookalikeError,
    LookalikeWarning,
    check_choice,
    check_keywords,
    import_extra,
    one_of,
)
from lookalike.features import Features, choose_features, default_features
from lookalike.result import Result
from lookalike.selection.candidates import Grid
from lookalike.selection.fine_tuning import Networks
from lookalike.storage import run_folder, sources
from lookalike.storage.outputs import check_writable

Value = TypeVar("Value")
Choices: TypeAlias = str | Value | Iterable[Value] | None  # one value, several, or "a,b,c"

EFFORTS = ("quick", "normal", "best")
RUNS = Path("runs")
SIZED_BY_DATA = ("pixels", "hog")


def train(
    data: Any,
    labels: Any = None,
    *,
    output: str | PathLike[str] | None = None,
    test: Any = None,
    groups: Any = None,
    independent: bool = False,
    effort: str = "normal",
    features: Choices[str] = None,
    size: int | None = None,
    crop: bool = False,
    float32: bool = False,
    classifier: Choices[str] = None,
    k: Choices[int] = None,
    metric: Choices[str] = None,
    weights: Choices[str] = None,
    C: Choices[float] = None,
    measure: str = "accuracy",
    folds: int | None = None,
    validation: int | str | None = None,
    seed: int = 0,
    skip_test: bool = False,
    final: bool = False,
    report: bool = True,
    save: bool = True,
    threads: int | None = None,
    device: str = "cpu",
    scheduler: Any = None,
    progress: Progress | None = None,
    on_read: Callable[[Dataset], None] | None = None,
    **reading: Any,
) -> Result:
    """Tune a classifier on `data`, test it once, and save the run in `output` or under `runs/`.

    The keywords are the flags of `lookalike train`; those not listed go to `load_dataset`.
    """
    check_keywords(train, reading, load_dataset)
    grid = _grid(classifier, measure, k=k, metric=metric, weights=weights, C=C)
    check_choice("--effort", effort, EFFORTS)
    if effort == "best":
        import_extra("torch", "torch", "--effort best")
    check_independent(independent, reading | {"groups": groups})
    seed = operator.index(seed)
    protocol = experiment.Protocol(
        grid, folds, validation, seed, skip_test, final, bool(independent), save and report
    )
    if save and output is None:
        check_writable(RUNS)
    elif save and output is not None:
        run_folder.check_free(Path(output))
    workers = replace(Workers.create(threads, device, scheduler, progress), one_off=True)
    dataset = load_dataset(data, labels, test=test, groups=groups, workers=workers, **reading)
    if on_read:
        on_read(dataset)
    recipes = _recipes(
        _listed("--features", features, str), dataset, effort, size=size, crop=crop, float32=float32
    )
    if effort == "best":
        protocol = replace(protocol, fine_tune=Networks.among(recipes, dataset.samples, size))
        if protocol.fine_tune is None:
            raise LookalikeError(
                "--effort best fine-tunes DINOv2 on images: give images, with dinov2-small, "
                "-base or -large among any --features, or leave out --effort."
            )

    result = experiment.run(dataset, recipes, protocol, workers)
    for note in result.notes:
        warnings.warn(note, LookalikeWarning, stacklevel=2)
    if not save:
        return result

    folder = RUNS / dataset.name if output is None else Path(output)
    earlier = run_folder.count_tests(folder.resolve().parent, result.test_fingerprint)
    result = replace(result, earlier_tests=earlier)
    page = None
    if report:
        from lookalike.report import render_report

        page = render_report(result, workers)
    folder = run_folder.save_run(result, page, folder, insist=output is not None)
    sources.remember(folder / run_folder.MODEL, data, reading)
    return replace(result, folder=folder)


def _grid(classifier: Choices[str], measure: str, **flags: Any) -> Grid:
    names = _listed("--classifier", classifier, one_of(CLASSIFIERS)) or CLASSIFIERS
    readers = {name: read for kind in CLASSIFIERS.values() for name, read in kind.options.items()}
    asked = {
        name: values
        for name, given in flags.items()
        if (values := _listed(f"--{name}", given, readers[name]))
    }
    return Grid(tuple(CLASSIFIERS[name] for name in names), asked, measure, classifier is not None)


def _listed(flag: str, given: Any, convert: Callable[[str], Value]) -> tuple[Value, ...] | None:
    if given is None:
        return None
    if isinstance(given, str):
        given = given.split(",")
    words = [str(word).strip() for word in (given if isinstance(given, Iterable) else [given])]
    try:
        values = tuple(dict.fromkeys(convert(word) for word in words if word))
    except ValueError as wanted:
        raise LookalikeError(
            f"{flag} takes {wanted}, with commas between them, not {','.join(words)!r}."
        ) from None
    if not values:
        raise LookalikeError(f"{flag} is empty: give it a value, or leave it out.")
    return values


def _recipes(
    names: tuple[str, ...] | None, dataset: Dataset, effort: str, **settings: Any
) -> list[Features]:
    samples = dataset.samples
    chosen = names or default_features(samples, effort)
    # Beside a backbone, the size is the backbone's: it would make huge vectors of pixels.
    has_backbone = any(name not in SIZED_BY_DATA for name in chosen)
    return [
        choose_features(name, samples)
        if has_backbone and name in SIZED_BY_DATA
        else choose_features(name, samples, effort=effort, **settings)
        for name in chosen
    ]
