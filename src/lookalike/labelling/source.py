"""The photos that are to be labelled, and the labels that they come with."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from lookalike.data import marks
from lookalike.data.dataset import Options
from lookalike.data.files import Tree, walk
from lookalike.data.layout.evidence import list_pictures
from lookalike.data.layout.masks import find_companions
from lookalike.data.layout.pictures import pictures_in, without_clutter, without_runs
from lookalike.errors import LookalikeError
from lookalike.labelling.sheet import Mark, Sheet
from lookalike.storage.outputs import check_writable

LABELS = "labels.csv"


@dataclass(frozen=True)
class Photos:
    root: Path
    files: Tree
    sheet: Sheet
    labels: dict[str, str]  # from folders, and from other tables
    is_table: bool

    def found(self, known: Mapping[str, Mark]) -> dict[str, Mark]:
        """Those labels, unless the sheet is about other classes altogether."""
        classes = {mark.label.casefold(): mark.label for mark in known.values() if mark.label}
        if classes and classes.keys().isdisjoint(map(str.casefold, self.labels.values())):
            return {}
        return {n: Mark(classes.get(c.casefold(), c), marks.FOUND) for n, c in self.labels.items()}

    def relative(self, path: str) -> str:
        whole = Path(os.path.abspath(path))  # noqa: PTH100
        return whole.relative_to(self.root).as_posix() if whole.is_relative_to(self.root) else path

    def to_train_on(self) -> Path:
        path = self.sheet.path
        return (
            path
            if self.is_table or (path.exists() and not path.is_relative_to(self.root))
            else self.root
        )


def open_photos(
    photos: str | PathLike[str],
    labels: str | PathLike[str] | None,
    classes: Sequence[str],
    options: Options,
) -> Photos:
    given = Path(os.path.abspath(Path(photos).expanduser()))  # noqa: PTH100
    is_table = given.is_file() and given.suffix.lower() in (".csv", ".tsv")
    if not (is_table or given.is_dir()):
        raise LookalikeError(
            f"{photos} is no folder of photos, nor a CSV file that lists some: "
            "check the path, and unpack an archive first."
        )
    root = given.parent if is_table else given
    path = given if is_table else root / LABELS
    if labels is not None:
        if is_table:
            raise LookalikeError(f"The labels of {photos} go into that table: leave out --labels.")
        path = Path(os.path.abspath(Path(labels).expanduser()))  # noqa: PTH100
    if path.suffix.lower() not in (".csv", ".tsv") or path.is_dir():
        raise LookalikeError(f"--labels must be a file whose name ends in .csv, not {labels}.")
    check_writable(path.parent, "give --labels a file elsewhere")
    if path.exists() and not os.access(path, os.W_OK):
        raise LookalikeError(
            f"{path} is read-only: allow writing to it, or give --labels another file."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    options = replace(options, partly_labelled=True)
    if is_table:
        sheet = Sheet(path, root, None, options)
        if not sheet.files:
            raise LookalikeError(
                f"None of the photos that {photos} lists is there: check its paths."
            )
        return Photos(root, sheet.files, sheet, {}, True)

    tree = without_runs(walk(root, options.exclusions))
    if not (pictures := pictures_in(tree)):
        raise LookalikeError(f"There are no photos in {photos}: check the path, and any --exclude.")
    others = without_clutter(
        {n: f for n, f in tree.items() if n not in pictures and f != str(path)}
    )
    companions = find_companions(pictures)
    files = {name: file for name, file in pictures.items() if name not in companions}
    sheet = Sheet(path, root, files, options)
    listing = list_pictures(
        pictures, others, root, replace(options, columns={}) if path.exists() else options
    )
    found = {
        name: str(label)
        for name, label in zip(listing.names, listing.labels, strict=True)
        if name in files
    }
    own = set(map(str.casefold, found.values()))
    if (len(own) == 1 and len(found) > len(files) / 2) or (
        classes and own.isdisjoint(map(str.casefold, classes))
    ):
        found = {}  # these folders are only where the photos lie
    return Photos(root, files, sheet, found, False)
