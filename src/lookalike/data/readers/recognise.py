"""Telling what a path holds, and handing it to the reader of that format."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from lookalike.data.archives import is_archive, open_archive
from lookalike.data.assemble import from_listing
from lookalike.data.dataset import Dataset, Options, Skipped
from lookalike.data.files import Exclusions, Tree, excluding, printable, suffix_of, walk
from lookalike.data.labels import NoLabelsError, split_mentioned
from lookalike.data.layout import tables
from lookalike.data.layout.discovery import SPREADSHEETS
from lookalike.data.layout.evidence import list_pictures, list_tables
from lookalike.data.layout.parquet import check_one_set, holds_images
from lookalike.data.layout.pictures import MODEL, pictures_in, without_clutter, without_runs
from lookalike.data.readers import cifar, idx, named, numpy_files
from lookalike.errors import LookalikeError, Way

DATA_FILE_SUFFIXES = (*numpy_files.SUFFIXES, ".csv", ".tsv", ".jsonl", ".parquet")
FEW_PICTURES = 10  # beside arrays, fewer only illustrate them


def read_path(source: str | os.PathLike[str], options: Options) -> Dataset:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (leaves an unknown ~name alone)
    try:
        if os.fspath(source) and path.exists():
            stem = Path(os.path.abspath(path)).name  # noqa: PTH100 (a link keeps its own name)
            name = stem if path.is_dir() else Path(stem).stem.removesuffix(".tar")
        elif name := named.dataset_named(os.fspath(source)) or "":
            if name == "digits":
                return replace(named.read_digits(options), name=name)
            path = named.fetch(name, options.workers.progress)
        else:
            raise LookalikeError(
                f"There is no file or folder {os.fspath(source)!r}: "
                f"give a path, or one of {', '.join(named.DATASET_NAMES)}."
            )
        dataset = read_tree(tree_of(path, options.exclusions), path, options)
    except OSError as error:
        raise LookalikeError(
            f"Can't read {error.filename or path} ({error.strerror or error}): "
            "check the file and its permissions."
        ) from error
    return replace(dataset, name=re.sub(r"[^\w.-]+", "-", printable(name)).strip(".-") or "data")


def tree_of(path: Path, exclusions: Exclusions) -> Tree:
    if os.path.isdir(path):  # noqa: PTH112
        return walk(path, exclusions)
    if is_archive(path):
        return open_archive(path, exclusions)
    # One file of a pair stands for both.
    partner = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    paths = [path, partner] if "idx" in path.name and partner.exists() else [path]
    return {printable(path.name): str(path.absolute()) for path in paths}


def read_tree(tree: Tree, path: Path, options: Options) -> Dataset:
    """The one data set that a tree holds. What it leaves unused is reported."""
    if not tree:
        raise LookalikeError(f"There are no images in {path}: check the path, and any --exclude.")
    pictures = pictures_in(tree := without_runs(tree))
    if not pictures and MODEL in tree:
        raise LookalikeError(f"{path} is a run, where data belongs: the run comes first.")
    rest = {name: file for name, file in tree.items() if name not in pictures}
    others = without_clutter(rest) if len(tree) > 1 else rest
    packed = _packed_sets(others, path, options, len(pictures))
    listing = None
    if pictures:
        loose = {n: f for n, f in others.items() if not any(n in names for names, _ in packed)}
        try:
            listing = list_pictures(pictures, loose, path, options)
        except NoLabelsError:
            if not packed:
                raise
        if listing and not packed:
            return from_listing(listing, options)
        if listing and len(set(listing.labels)) > 1:
            tops = dict.fromkeys(name.partition("/")[0] for name in pictures)
            raise _two_sets(path, [list(tops), *(names for names, _ in packed)])
    if len(packed) > 1:
        raise _two_sets(path, [names for names, _ in packed])
    if not packed:
        return from_listing(list_tables(_lone_tables(others, path), path, options), options)
    names, read = packed[0]
    dataset = read()
    spare = [name for name in (*pictures, *others) if name not in names]
    unused = [Skipped(name, f"no part of the {dataset.layout.partition(',')[0]}") for name in spare]
    return replace(dataset, unused=dataset.unused + unused)


def _packed_sets(
    tree: Tree, path: Path, options: Options, pictures: int
) -> list[tuple[list[str], Callable[[], Dataset]]]:
    """The data sets whose files hold the images themselves: each one's files, and its reader."""

    def ending_in(*suffixes: str) -> Tree:
        names = [name for name in tree if suffix_of(name) in suffixes]
        return {name: tree[name] for name in sorted(names, key=lambda n: split_mentioned(n) or 0)}

    found: list[tuple[list[str], Callable[[], Dataset]]] = []
    if batches := cifar.batches_in(tree):
        names = batches + cifar.class_lists_in(tree)
        found.append((names, partial(cifar.read_cifar, tree, batches, options)))
    if files := idx.idx_files_in(tree):
        names = [name for name in tree if idx.idx_files_in({name: tree[name]})]
        found.append((names, partial(idx.read_idx_set, tree, files, options)))
    if parquets := ending_in(".parquet"):

        def read_parquets() -> Dataset:
            check_one_set(list(parquets))
            return from_listing(list_tables(parquets, path, options), options)

        if not pictures or any(map(holds_images, parquets, parquets.values())):
            found.append((list(parquets), read_parquets))
    arrays = ending_in(*numpy_files.SUFFIXES)
    if (
        arrays
        and not found
        and pictures < FEW_PICTURES
        and not (pictures and numpy_files.are_saved_vectors(arrays))
    ):
        found.append(
            (list(arrays), partial(numpy_files.read_numpy_files, arrays, str(path), options))
        )
    return found


def _two_sets(path: Path, sets: list[list[str]]) -> LookalikeError:
    def way(own: list[str]) -> Way:
        others = [name for names in sets if names is not own for name in names]
        others = [name for name in others if not any(n.startswith(f"{name}/") for n in own)]
        return Way(f"For {own[0]} and its like", excluding(others))

    cause = f"{path} holds two data sets: that of {sets[0][0]}, and that of {sets[1][0]}."
    return LookalikeError(cause, *map(way, sets))


def _lone_tables(tree: Tree, path: Path) -> Tree:
    """With no picture in the tree, tables must name pictures elsewhere."""
    suffixes = (
        tables.SUFFIXES if len(tree) == 1 and not path.is_dir() else (".csv", ".tsv", ".jsonl")
    )
    if found := {name: file for name, file in tree.items() if suffix_of(name) in suffixes}:
        return found
    if names := [name for name in tree if suffix_of(name) in SPREADSHEETS]:
        raise LookalikeError(f"{names[0]} is a spreadsheet: save it as CSV, and give that.")
    if names := [name for name in tree if is_archive(Path(name))]:
        raise LookalikeError(f"{path} holds the archive {names[0]}: give the archive itself.")
    raise LookalikeError(
        f"There are no images in {path}: give class folders, an archive, a CSV or Parquet file, "
        "NumPy arrays, CIFAR batches or IDX files."
    )
