"""Telling what a path holds, and handing it to the reader of that format."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lookalike.data.dataset import Dataset, Options
from lookalike.data.files import Exclusions, Tree, printable, suffix_of, walk
from lookalike.data.labels import NoLabelsError, split_mentioned
from lookalike.data.readers import cifar, idx, manifest, named, numpy_files, parquet
from lookalike.data.readers.archives import is_archive, open_archive
from lookalike.data.readers.assemble import Listing, from_listing
from lookalike.data.readers.columns import NotAManifestError
from lookalike.data.readers.folders import list_class_folders, pictures_in
from lookalike.errors import LookalikeError

DATA_FILE_SUFFIXES = (*numpy_files.SUFFIXES, *manifest.SUFFIXES, parquet.SUFFIX)
_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")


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
    def ending_in(*suffixes: str) -> list[str]:
        return [name for name in rest if suffix_of(name) in suffixes]

    pictures = pictures_in(tree)
    if not tree:
        raise LookalikeError(f"There are no images in {path}: check the path, and any --exclude.")
    if not pictures and "model.safetensors" in tree:
        raise LookalikeError(f"{path} is a run, where data belongs: the run comes first.")
    rest = {name: file for name, file in tree.items() if name not in pictures}
    tables = _manifests_among(ending_in(*manifest.SUFFIXES))
    problem = None
    if pictures:
        try:
            return from_listing(_list_pictures(tree, pictures, tables, path, options), options)
        except NoLabelsError as error:
            problem = error  # unless they only illustrate a data set in another format
    if batches := cifar.batches_in(rest):
        return cifar.read_cifar(rest, batches, options)
    if files := idx.idx_files_in(rest):
        return idx.read_idx_set(rest, files, options)
    if names := ending_in(parquet.SUFFIX):
        return parquet.read_parquet(tree, names, options)
    if (names := ending_in(*numpy_files.SUFFIXES)) and len(pictures) < 10:
        return numpy_files.read_numpy_files({n: rest[n] for n in names}, str(path), options)
    if problem:
        raise problem
    if names := tables or (ending_in(".txt") if path.is_file() else []):
        return from_listing(manifest.list_manifests(tree, _one_a_split(names), options), options)
    if names := ending_in(*_SPREADSHEETS):
        raise LookalikeError(f"{names[0]} is a spreadsheet: save it as CSV, and give that.")
    if names := [name for name in rest if is_archive(Path(name))]:
        raise LookalikeError(f"{path} holds the archive {names[0]}: give the archive itself.")
    raise LookalikeError(
        f"There are no images in {path}: give class folders, an archive, a CSV or Parquet file, "
        "NumPy arrays, CIFAR batches or IDX files."
    )


def _list_pictures(
    tree: Tree, pictures: Tree, tables: list[str], path: Path, options: Options
) -> Listing:
    """Labels come from the folders or from a manifest among them, and must not come from both."""
    if options.columns:
        if not tables:
            role = next(iter(options.columns))
            raise LookalikeError(f"{path} holds no CSV file: leave out --{role}-column.")
        try:
            return manifest.list_manifests(tree, _one_a_split(tables), options)
        except NotAManifestError:
            if options.columns.keys() - {"group", "image"} or "group" not in options.columns:
                raise
    # To a model, one photo has the class of the folder that it is in.
    is_one_photo = path.is_file() and not is_archive(path)
    folder = path.absolute().parent if is_one_photo else path.resolve()
    try:
        folders = list_class_folders(pictures, str(path), folder.name, options)
    except LookalikeError:
        if not tables:
            raise
        return manifest.list_manifests(tree, _one_a_split(tables), options)
    if not tables or options.class_level is not None:
        return folders
    if options.columns:  # the table has the groups, and the folders have the labels
        return _annotated(folders, tree, tables, options)
    is_one_folder = len(set(folders.labels)) == 1 and folders.labels[0] not in options.known_classes
    try:
        listed = manifest.list_manifests(tree, _one_a_split(tables), options)
    except LookalikeError as error:
        if is_one_folder and not isinstance(error, NotAManifestError):
            raise
        with suppress(LookalikeError):
            return _annotated(folders, tree, tables, options)
        return folders
    if pictures.keys().isdisjoint(listed.names):
        return folders
    if is_one_folder:
        return listed
    in_folders = dict(zip(folders.names, folders.labels, strict=True))
    in_table = dict(zip(listed.names, listed.labels, strict=True))
    says_more = any(listed.groups) or (any(listed.splits) and not any(folders.splits))
    if says_more and in_table == in_folders:
        return listed
    if says_more or any(in_folders.get(name, label) != label for name, label in in_table.items()):
        raise LookalikeError(
            f"In {path}, the class folders and {tables[0]} say different things: give the table "
            f"itself, or keep to the folders with --exclude '{tables[0]}'."
        )
    return _annotated(folders, tree, tables, options)


def _annotated(folders: Listing, tree: Tree, tables: list[str], options: Options) -> Listing:
    """The folders' listing, with what a table says of each file beside its label."""
    table = manifest.list_manifests(tree, _one_a_split(tables), replace(options, labelled=False))
    rows = dict(zip(table.names, zip(table.groups, table.others, strict=True), strict=True))
    if options.columns and rows.keys().isdisjoint(folders.names):
        raise LookalikeError(f"{tables[0]} names none of the images: check its paths.")
    groups, others = zip(*(rows.get(name, (None, {})) for name in folders.names), strict=True)
    return replace(folders, groups=list(groups), others=list(others))


def _manifests_among(tables: list[str]) -> list[str]:
    """The tables nearest the top; of those, the ones named after splits if there are any."""
    depth = min((name.count("/") for name in tables), default=0)
    tables = [name for name in tables if name.count("/") == depth]
    return [name for name in tables if split_mentioned(name) is not None] or tables


def _one_a_split(tables: list[str]) -> list[str]:
    if len(set(map(split_mentioned, tables))) < len(tables):
        raise LookalikeError(
            f"Any of {', '.join(tables[:5])} could be the manifest: "
            "give it directly, or leave out the others with --exclude."
        )
    return sorted(tables, key=lambda name: split_mentioned(name) or 0)
