"""Working on data without a model: look at it, or turn it into vectors."""

import zipfile
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from lookalike.arrays import Array
from lookalike.compute.workers import Progress, Workers
from lookalike.data import (
    Dataset,
    Inputs,
    NoLabelsError,
    Skipped,
    load_dataset,
    load_inputs,
    save_vectors,
)
from lookalike.diagnostics.inspection import Inspection
from lookalike.errors import LookalikeError
from lookalike.features import choose_features
from lookalike.selection.copies import connect, find_duplicates
from lookalike.selection.splits import sets_of_copies
from lookalike.storage.run_folder import prepare_output


@dataclass(frozen=True)
class Embedding:
    vectors: Array
    features: str  # their name and settings
    skipped: list[Skipped]


def inspect(
    data: Any,
    labels: Any = None,
    *,
    threads: int | None = None,
    device: str = "cpu",
    scheduler: Any = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Inspection:
    """Read the data as `train` would, however many files it must skip, and find its duplicates."""
    workers = Workers.create(threads, device, scheduler, progress)
    dataset = load_dataset(data, labels, lenient=True, workers=workers, **reading)
    copies = connect(len(dataset), find_duplicates(dataset.samples, workers))
    return Inspection(dataset, sets_of_copies(copies))


def embed(
    data: Any,
    output: str | PathLike[str],
    *,
    features: str = "dinov2-small",
    size: int | None = None,
    crop: bool = False,
    float32: bool = False,
    threads: int | None = None,
    device: str = "cpu",
    scheduler: Any = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Embedding:
    """Save the vectors of labelled or unlabelled images in an .npz file that `train` reads."""
    path = Path(output)
    prepare_output(path, ".npz")
    if path.exists() and not _holds_saved_vectors(path):
        raise LookalikeError(f"{path} exists, and `embed` did not write it: give -o another name.")
    workers = Workers.create(threads, device, scheduler, progress)
    source: Dataset | Inputs
    try:
        source = load_dataset(data, workers=workers, **reading)
        skipped = source.skipped
    except NoLabelsError:
        source = load_inputs(data, exclude=reading.get("exclude", ()), workers=workers)
        skipped = [Skipped(source.names[row], reason) for row, reason in source.errors.items()]
    if not len(source.samples):
        raise LookalikeError(
            f"No image of {data} could be read: check it with `lookalike inspect`."
        )
    recipe = choose_features(features, source.samples, size=size, crop=crop, float32=float32)
    vectors = recipe.extract(source.samples, workers)
    save_vectors(path, source, vectors)
    return Embedding(vectors, recipe.describe(), skipped)


def _holds_saved_vectors(path: Path) -> bool:
    """Whether replacing this file would lose nothing but vectors that can be computed again."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.startswith("hashes") for name in archive.namelist())
