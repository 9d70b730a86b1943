"""Teaching a saved model more: its stored vectors and the new ones are tuned and tested afresh."""

import json
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lookalike import experiment
from lookalike.api.models import Run, model_path, read_for
from lookalike.arrays import Array
from lookalike.compute.workers import Progress, Workers
from lookalike.data import TEST, TRAIN, Dataset, Label, Skipped, load_dataset
from lookalike.data.layout.manifest import one_spelling
from lookalike.errors import LookalikeWarning, check_keywords, listed
from lookalike.model import Model
from lookalike.report import render_report
from lookalike.result import Result
from lookalike.selection.candidates import Candidate, Grid
from lookalike.selection.copies import find_copies
from lookalike.selection.likeness import Looks
from lookalike.storage import run_folder, sources
from lookalike.storage.model_file import read_model
from lookalike.storage.outputs import check_writable
from lookalike.training_rows import TrainingRows

SCARCE = 0.25  # of the median class's size: a class this small would be outvoted


@dataclass(frozen=True)
class Addition:
    model: Model
    added: int
    relabelled: int  # the model, or its test, had these images under another label
    new_classes: list[Label]
    already_known: int  # the model had these images under the same label
    test_rows: int  # the run's own test images and the data's test split, which stay a test
    skipped: list[Skipped]
    result: Result | None = None  # None if there was nothing to change
    earlier: Path | None = None  # the previous model, as a run

    def to_json(self) -> dict[str, Any]:
        model = self.model
        chosen = Candidate(model.features.name, model.classifier.name, model.params)
        unchanged = {
            "classes": list(map(str, model.classes)),
            "counts": {"train": len(model.rows)},
            "chosen": asdict(chosen),
        }
        return (self.result.to_json() if self.result else unchanged) | {
            "added": self.added,
            "relabelled": self.relabelled,
            "new_classes": [str(label) for label in self.new_classes],
            "already_known": self.already_known,
            "test_rows": self.test_rows,
            "skipped": [vars(skipped) for skipped in self.skipped],
            "earlier": self.earlier and str(self.earlier),
        }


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
    """Teach a saved model new examples, classes and labels; then tune, calibrate and test again."""
    check_keywords(add, reading, load_dataset)
    path = model_path(run).resolve()
    check_writable(path.parent, "copy the run to where you can")
    with run_folder.exclusive(path):
        old = read_model(path, Workers.create(threads, device, scheduler, progress), mapped=False)
        dataset = read_for(old, data, labels, reading)
        dataset = replace(
            dataset, classes=[_typed_like(each, old.classes) for each in dataset.classes]
        )
        for label in set(dataset.classes) - set(old.classes):
            twins = [c for c in old.classes if str(c).casefold() == str(label).casefold()]
            one_spelling([*twins[:1], label], "With the new images, the model", False)
        merged, addition = _merged(old, path, dataset)
        if merged is None:
            return addition
        result = _run_again(old, merged)
        for note in result.notes:
            warnings.warn(note, LookalikeWarning, stacklevel=2)
        tests = run_folder.count_tests(path.parent.parent, result.test_fingerprint)
        result = replace(
            result,
            earlier_tests=tests,
            folder=path.parent if path.name == run_folder.MODEL else path,
        )
        earlier = run_folder.replace_run(path, result, render_report(result, old.workers))
        sources.remember(path, data, reading, keep=True)
    new_classes = [label for label in result.classes if label not in old.classes]
    return replace(
        addition, model=result.model, new_classes=new_classes, result=result, earlier=earlier
    )


def _merged(old: Model, path: Path, dataset: Dataset) -> tuple[Dataset | None, Addition]:
    """The model's rows, its test's and the new ones, or None if nothing changes; and the counts."""
    workers, hashes = old.workers, dataset.samples.hashes
    stored = [(old.rows, old.classes), *filter(None, [run_folder.read_test_rows(path)])]
    pairs = list(
        zip(hashes.tolist(), (str(dataset.classes[c]) for c in dataset.labels), strict=True)
    )
    offered, held = set(pairs), set()
    outdated = []
    for rows, classes in stored:
        shared = np.flatnonzero(np.isin(rows.hashes, hashes))
        own = [(int(rows.hashes[row]), str(classes[rows.labels[row]])) for row in shared]
        outdated.append(shared[[pair not in offered for pair in own]] if len(shared) else shared)
        held |= set(own)

    looks = Looks.of(dataset.samples, workers)
    is_test = _is_test(old, path, dataset, looks, stored[1][0] if stored[1:] else None)
    is_held = np.array([pair in held for pair in pairs])
    is_met = np.isin(hashes, np.concatenate([rows.hashes for rows, _ in stored]))
    new = np.flatnonzero(~is_held & ~(is_test & old.tuning.get("skip_test", False)))
    counts = ~is_held & ~is_met & ~is_test, is_met & ~is_held, is_held & ~is_test, is_test
    added, relabelled, known, tests = (int(mask.sum()) for mask in counts)
    addition = Addition(old, added, relabelled, [], known, tests, dataset.skipped)
    if not (added or relabelled or any(map(len, outdated))):
        return None, addition

    parts = [
        (rows.take(np.delete(np.arange(len(rows)), gone)), classes)
        for (rows, classes), gone in zip(stored, outdated, strict=True)
    ]
    splits = [
        np.full(len(rows), split) for (rows, _), split in zip(parts, (TRAIN, TEST), strict=False)
    ]
    if len(new):
        fresh = dataset.take(new)
        vectors = old.features.extract(fresh.samples, workers)
        parts.append((TrainingRows.of(fresh, vectors, looks.take(new)), dataset.classes))
        splits.append(np.where(is_test[new], TEST, TRAIN))
    rows, classes = TrainingRows.joined(parts)
    name = (path.parent if path.name == run_folder.MODEL else path).stem
    return rows.as_dataset(classes, np.concatenate(splits).astype(np.int8), name), addition


def _is_test(
    old: Model, path: Path, dataset: Dataset, looks: Looks, test: TrainingRows | None
) -> Array:
    """The data's test split, the run's test images and their copies; but none trained on."""
    hashes, is_test = dataset.samples.hashes, dataset.splits == TEST
    if old.test_hashes is not None:
        is_test |= np.isin(hashes, old.test_hashes)
    elif not old.tuning:  # before format 3
        names = run_folder.tested_names(path)
        is_test |= [name in names for name in dataset.names]
    if test:
        is_test[find_copies(looks.signatures, test.signatures, old.workers)[:, 0]] = True
    return is_test & ~np.isin(hashes, old.rows.hashes)


def _run_again(old: Model, merged: Dataset) -> Result:
    """With no test images, a fifth of the rows stands in for them, and is then trained on too."""
    tuning = old.tuning or {
        "classifiers": list(dict.fromkeys([old.classifier.name, "knn"])),
        "asked": {},
        "named": True,
    }
    sizes = np.bincount(merged.labels[merged.splits == TRAIN], minlength=len(merged.classes))
    is_scarce = (sizes > 0) & (sizes < SCARCE * np.median(sizes[sizes > 0]))
    scarce = [
        c
        for c, flag in zip(merged.classes, is_scarce, strict=True)
        if flag and c not in old.classes
    ]
    protocol = experiment.Protocol(
        Grid.from_json(tuning, "balanced" if old.balanced or scarce else "accuracy"),
        seed=tuning.get("seed", 0),
        skip_test=tuning.get("skip_test", False),
        final=not merged.splits.any(),
        independent=old.independent,
        learning_curve=True,
    )
    result = experiment.run(merged, [old.features], protocol, old.workers)
    tested = [
        hashes for hashes in (old.test_hashes, result.model.test_hashes) if hashes is not None
    ]
    result.model.spec = old.spec
    result.model.test_hashes = np.unique(np.concatenate(tested)) if tested else None
    if scarce and not old.balanced:
        result.notes.append(
            f"From now on each class weighs the same, or {listed(scarce)} would be outvoted."
        )
    return result


def _typed_like(label: Label, classes: list[Label]) -> Label:
    """A folder called 3 is the class 3 of a model whose classes are numbers, and vice versa."""
    for known in classes:
        if str(known) == str(label):
            return known
    if all(isinstance(known, str) for known in classes):
        return str(label)
    with suppress(ValueError):
        number = json.loads(str(label))
        if type(number) in (int, float) and str(number) == str(label):
            return number
    return label
