"""Working on data without a model: look at it, or turn it into vectors."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.arrays import Array
from lookalike.compute.workers import Progress, Workers
from lookalike.data import (
    TEST,
    Dataset,
    Inputs,
    NoLabelsError,
    Samples,
    Skipped,
    load_dataset,
    load_inputs,
    save_vectors,
)
from lookalike.data.dataset import FOUND_FAMILIES
from lookalike.data.load import warn_of
from lookalike.diagnostics.inspection import Inspection
from lookalike.disk import write_whole
from lookalike.errors import LookalikeError, check_keywords
from lookalike.features import Features, choose_features
from lookalike.selection.linkage import members
from lookalike.selection.plan import Kinship
from lookalike.storage.outputs import prepare_output


@dataclass(frozen=True)
class Embedding:
    vectors: Array
    features: str  # their name and settings
    skipped: list[Skipped]


def inspect(
    data: Any,
    labels: Any = None,
    *,
    features: str | None = None,
    independent: bool = False,
    page: str | PathLike[str] | None = None,
    threads: int | None = None,
    device: str = "cpu",
    scheduler: Any = None,
    progress: Progress | None = None,
    **reading: Any,
) -> Inspection:
    """Read the data as `train` would, however many files it must skip; find copies and families.

    With a backbone as `features`, it finds the families that `train` would with them. `page` is an
    HTML file to show them in.
    """
    check_keywords(inspect, reading, load_dataset)
    check_independent(independent, reading)
    if page is not None:
        prepare_output(Path(page), ".html")
    workers = Workers.create(threads, device, scheduler, progress)
    dataset = load_dataset(data, labels, lenient=True, workers=workers, **reading)
    name = features or ("vectors" if dataset.noun == "vector" else None)
    recipe = choose_features(name, dataset.samples).for_likeness if name and len(dataset) else None
    kinship = Kinship.of(dataset, recipe, independent, workers)
    inspection = Inspection(dataset, members(kinship.copies), kinship.families)
    if page is not None:
        from lookalike.report import render_inspection

        write_whole(Path(page), render_inspection(inspection, workers))
    return inspection


def check_independent(independent: bool, reading: dict[str, Any]) -> None:
    given = (reading.get(way) for way in ("groups", "group_column", "group_pattern"))
    if independent and any(way is not None for way in given):
        raise LookalikeError("--independent says that there are no groups: give one or the other.")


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
    check_keywords(embed, reading, load_dataset)
    path = Path(output)
    prepare_output(path, ".npz")
    workers = Workers.create(threads, device, scheduler, progress)
    source: Dataset | Inputs
    try:
        source = load_dataset(data, workers=workers, **reading)
        skipped = source.skipped
    except NoLabelsError:
        if flag := next(
            (name for name in reading if name != "exclude" and reading[name] is not None), None
        ):
            raise LookalikeError(
                f"{data} has no labels, so --{flag.replace('_', '-')} has no use: leave it out."
            ) from None
        source = load_inputs(data, exclude=reading.get("exclude", ()), workers=workers)
        skipped = [Skipped(source.names[row], reason) for row, reason in source.errors.items()]
        warn_of(skipped, "Skipped")
    if not len(source.samples):
        raise LookalikeError(
            f"No image of {data} could be read: check it with `lookalike inspect`."
        )
    recipe = choose_features(features, source.samples, size=size, crop=crop, float32=float32)
    if isinstance(source, Dataset) and source.groups is None:
        source = _with_families(source, recipe.for_likeness, workers)
    vectors = recipe.extract(source.samples, workers)
    save_vectors(path, source, vectors, _made_by(recipe, source.samples, float32))
    return Embedding(vectors, recipe.describe(), skipped)


def _with_families(dataset: Dataset, features: Features | None, workers: Workers) -> Dataset:
    """The pictures show their families better than their vectors will."""
    keys, is_test = np.zeros(len(dataset), np.uint64), dataset.splits == TEST
    for rows in (np.flatnonzero(side) for side in (~is_test, is_test) if side.any()):
        side = replace(dataset.take(rows), splits=np.zeros(len(rows), np.int8))
        families = Kinship.of(side, features, False, workers).families
        kept = np.where(np.isin(side.labels, families.whole_classes), families.shown, families.kept)
        keys[rows] = side.samples.hashes[kept] * (np.bincount(kept)[kept] > 1)
    return replace(dataset, columns={FOUND_FAMILIES: keys})


def _made_by(features: Features, samples: Samples, float32: bool) -> str:
    """All that two files of vectors must share, to be compared."""
    scale = getattr(samples, "scale", None)
    notes = ["in float32"] if float32 and features.operations else []
    if scale and not scale.takes_bytes:
        notes.append(f"on values from {scale.black:.3g} to {scale.white:.3g}")
    return ", ".join([features.describe(), *notes])
