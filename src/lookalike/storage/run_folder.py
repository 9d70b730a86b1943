"""A run's folder. No run replaces another, and a kill at any moment leaves whole files."""

import json
import os
import secrets
import shutil
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from lookalike.disk import write_whole
from lookalike.errors import LookalikeError, LookalikeWarning
from lookalike.model import Model
from lookalike.result import FORMAT_VERSION, Result
from lookalike.selection.candidates import Candidate
from lookalike.spreadsheet import to_csv
from lookalike.storage.model_file import write_model
from lookalike.storage.outputs import check_writable

MODEL = "model.safetensors"
RESULT = "result.json"
PREDICTIONS = "predictions.csv"
REPORT = "report.html"
STRESS = "stress.html"
EARLIER = "earlier"  # where the scores of a model go when `add` changes it
RUN_FILES = (MODEL, RESULT, PREDICTIONS, REPORT)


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
    files: dict[str, str | bytes] = {
        RESULT: _json(result.to_json()),
        PREDICTIONS: _predictions(result),
    }
    if report is not None:
        files[REPORT] = report
    folder = wanted
    for number in count(2):
        if not _is_taken(folder) and _try_saving(result.model, files, folder):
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


def replace_model(path: Path, model: Model, summary: dict[str, Any]) -> None:
    """Swap in a changed model. The old one's scores move aside first, as they aren't its scores."""
    folder = path.parent
    with _staging(folder) as stage:
        write_model(model, stage / MODEL)
        scores = [
            name for name in (RESULT, PREDICTIONS, REPORT, STRESS) if (folder / name).exists()
        ]
        if path.name != MODEL or not scores:
            (stage / MODEL).replace(path)
            return
        write_whole(stage / RESULT, _json({"format": FORMAT_VERSION, **summary, "test": None}))
        earlier = next(p for n in count(1) if not (p := folder / EARLIER / str(n)).exists())
        earlier.mkdir(parents=True)
        with ExitStack() as undo:  # Windows won't move a file that another program has open
            undo.callback(_remove_if_empty, earlier, earlier.parent)
            for name in scores:
                (folder / name).replace(earlier / name)
                undo.callback((earlier / name).replace, folder / name)
            (stage / MODEL).replace(path)
            undo.pop_all()
        (stage / RESULT).replace(folder / RESULT)


def _remove_if_empty(*folders: Path) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()


def _is_taken(folder: Path) -> bool:
    return folder.is_file() or any(os.path.lexists(folder / name) for name in RUN_FILES)


def _try_saving(model: Model, files: dict[str, str | bytes], folder: Path) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    with _staging(folder) as stage:
        write_model(model, stage / MODEL)
        for name, content in files.items():
            write_whole(stage / name, content)
        try:
            (folder / PREDICTIONS).touch(exist_ok=False)  # of two racing runs, one gets past this
        except FileExistsError:
            return False
        for name in (MODEL, *files):
            (stage / name).replace(folder / name)
    return True


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """On Windows, files from a temporary folder would stay open to their owner alone."""
    stage = folder / f".{secrets.token_hex(4)}.partial"
    stage.mkdir()
    try:
        yield stage
    finally:
        shutil.rmtree(stage, ignore_errors=True)


def _json(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=1) + "\n"


def _predictions(result: Result) -> bytes:
    header = ("path", "label", "predicted", "probability", "correct")
    if (test := result.test) is None:
        return to_csv(header, [])
    columns = (
        test.rows,
        test.labels,
        test.probabilities.argmax(axis=1),
        test.probabilities.max(axis=1),
    )
    names, classes = result.dataset.names, test.classes
    return to_csv(
        header,
        (
            (
                names[row],
                classes[label],
                classes[predicted],
                round(probability, 6),
                label == predicted,
            )
            for row, label, predicted, probability in zip(
                *(c.tolist() for c in columns), strict=True
            )
        ),
    )
