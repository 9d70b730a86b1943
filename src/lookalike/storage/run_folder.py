"""A run's folder. No run replaces another, and a kill at any moment leaves whole files."""

import csv
import json
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from lookalike.data import Label
from lookalike.disk import unfinished, write_whole
from lookalike.errors import LookalikeError, LookalikeWarning
from lookalike.result import ANSWER_COLUMNS, Result
from lookalike.selection.candidates import Candidate
from lookalike.spreadsheet import as_typed, to_csv
from lookalike.storage.model_file import read_test, write_model, write_test
from lookalike.storage.outputs import check_writable
from lookalike.training_rows import TrainingRows

MODEL = "model.safetensors"
TEST_ROWS = "test.safetensors"
RESULT = "result.json"
PREDICTIONS = "predictions.csv"
REPORT = "report.html"
STRESS = "stress.html"
EARLIER = "earlier"  # where a model and its scores go when `add` changes it
RUN_FILES = (MODEL, TEST_ROWS, RESULT, PREDICTIONS, REPORT)


def find_model(run: Path) -> Path:
    path = run / MODEL if run.is_dir() else run
    if not path.is_file() or not _may_be_a_model(path):
        raise LookalikeError(
            f"There is no model at {run}: give the folder that `lookalike train` wrote, "
            f"or its {MODEL}, as the first argument."
        )
    return path


def _may_be_a_model(path: Path) -> bool:
    """A file under any name may be one, if it starts as safetensors does."""
    with path.open("rb") as file:
        return path.suffix == ".safetensors" or file.read(9)[8:] == b"{"


def check_free(folder: Path) -> None:
    """Fail before the work, not after it."""
    check_writable(folder)
    if _is_taken(folder):
        raise LookalikeError(
            f"{folder} already holds a run: give -o another folder, or delete that one first."
        )


def count_tests(runs: Path, fingerprint: str) -> int:
    """How many runs in the folder `runs` have scored this test set."""
    total = 0
    for path in (*runs.glob(f"*/{RESULT}"), *runs.glob(f"*/{EARLIER}/*/{RESULT}")):
        with suppress(OSError, ValueError, LookupError, TypeError):  # untested, or not ours
            total += json.loads(path.read_bytes())["test"]["fingerprint"] == fingerprint
    return total


def read_candidates(run: Path) -> list[Candidate]:
    """What was tried for this run, as far as its folder still tells."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return [Candidate(**each) for each in json.loads((run / RESULT).read_bytes())["candidates"]]
    return []


def save_run(result: Result, report: str | None, wanted: Path, *, insist: bool) -> Path:
    """Save in `wanted`, or in the first free one of `wanted-2`, `wanted-3`, ..."""
    folder = wanted
    for number in count(2):
        if not _is_taken(folder) and _try_saving(result, report, folder):
            break
        folder = wanted.absolute().with_name(f"{wanted.absolute().name}-{number}")
        folder = folder if wanted.is_absolute() else Path(os.path.relpath(folder))
    if insist and folder != wanted:
        message = f"Another run took {wanted} meanwhile, so this one is in {folder}."
        warnings.warn(message, LookalikeWarning, stacklevel=3)
    return folder


@contextmanager
def exclusive(model_path: Path) -> Iterator[None]:
    """Wait until no other process is changing this model."""
    from filelock import FileLock

    with FileLock(model_path.with_name(f".{model_path.name}.lock")):
        yield


def read_test_rows(model_path: Path) -> tuple[TrainingRows, list[Label]] | None:
    path = model_path.with_name(TEST_ROWS)
    return read_test(path) if model_path.name == MODEL and path.exists() else None


def tested_names(model_path: Path) -> set[str]:
    """For a model that doesn't know its test images: their names, as far as its folder tells."""
    folder, names = model_path.parent, set()
    for path in (
        (folder / PREDICTIONS, *folder.glob(f"{EARLIER}/*/{PREDICTIONS}"))
        if model_path.name == MODEL
        else ()
    ):
        with (
            suppress(OSError, ValueError, LookupError),
            path.open(encoding="utf-8-sig", newline="") as file,
        ):
            names |= {as_typed(row["path"]) for row in csv.DictReader(file)}
    return names


def replace_run(path: Path, result: Result, report: str) -> Path:
    """Swap in a changed model, and return where the old one is kept.

    The old scores move aside first and the new ones come last, so none lies beside another's model.
    """
    folder, is_run = path.parent, path.name == MODEL
    places = (
        folder / EARLIER / str(n) / MODEL if is_run else path.with_stem(f"{path.stem}-earlier-{n}")
        for n in count(1)
    )
    kept = next(place for place in places if not (place.parent if is_run else place).exists())
    with _staging(folder) as stage, ExitStack() as undo:  # Windows won't move a file that is open
        names = _write_run(result, report, stage) if is_run else []
        if not is_run:
            write_model(result.model, stage / MODEL)
        shutil.copy2(path, stage / EARLIER)
        if is_run:
            kept.parent.mkdir(parents=True)
            undo.callback(_remove_if_empty, kept.parent, kept.parent.parent)
            if (folder / TEST_ROWS).exists():
                shutil.copy2(folder / TEST_ROWS, kept.with_name(TEST_ROWS))
                undo.callback(kept.with_name(TEST_ROWS).unlink)
        (stage / EARLIER).replace(kept)
        undo.callback(kept.unlink)
        for name in (RESULT, PREDICTIONS, REPORT, STRESS) if is_run else ():
            if (folder / name).exists():
                (folder / name).replace(kept.with_name(name))
                undo.callback(kept.with_name(name).replace, folder / name)
        (stage / MODEL).replace(path)
        undo.pop_all()
        for name in names[1:]:
            (stage / name).replace(folder / name)
    return kept.parent if is_run else kept


def _remove_if_empty(*folders: Path) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _is_taken(folder: Path) -> bool:
    return folder.is_file() or any(os.path.lexists(folder / name) for name in RUN_FILES)


def _try_saving(result: Result, report: str | None, folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    with _staging(folder) as stage:
        names = _write_run(result, report, stage)
        try:
            (folder / PREDICTIONS).touch(exist_ok=False)  # of two racing runs, one gets past this
        except FileExistsError:
            return False
        for name in names:
            (stage / name).replace(folder / name)
    return True


def _write_run(result: Result, report: str | None, folder: Path) -> list[str]:
    """Returns the files' names, the model's first."""
    write_model(result.model, folder / MODEL)
    if result.test_rows:
        write_test(result.test_rows, result.dataset.classes, folder / TEST_ROWS)
    write_whole(folder / RESULT, json.dumps(result.to_json(), indent=1) + "\n")
    write_whole(
        folder / PREDICTIONS, to_csv(ANSWER_COLUMNS, result.test.answers() if result.test else ())
    )
    if report is not None:
        write_whole(folder / REPORT, report)
    return [name for name in RUN_FILES if (folder / name).exists()]


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """On Windows, files from a temporary folder would stay open to their owner alone."""
    with unfinished(folder) as stage:
        stage.mkdir()
        yield stage
