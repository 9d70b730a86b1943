"""What one table says about the pictures that it names."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from lookalike.data import marks
from lookalike.data.dataset import Options, Skipped
from lookalike.data.files import MISSING, File, Packed
from lookalike.data.labels import clean, split_mentioned
from lookalike.data.layout.columns import (
    BLANKS,
    MOST_LISTED,
    Columns,
    choose_columns,
    describe,
    is_true,
    no_split,
    splits_in,
)
from lookalike.data.layout.locate import Locator
from lookalike.data.layout.pictures import has_picture_suffix
from lookalike.data.layout.table import NotATableError, Table
from lookalike.errors import LookalikeError
from lookalike.spreadsheet import as_typed

ONE_LABEL = "lookalike takes one label for each image"

_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(\.0)?")  # 1.000 may be a thousand


class Entry(NamedTuple):
    """A row that names a picture."""

    row: int
    name: str
    file: File
    split: int | None


@dataclass(frozen=True)
class Manifest:
    table: Table
    columns: Columns
    entries: list[Entry]
    labels: list[Any] | None  # of each row of the table, None for a blank
    skipped: list[Skipped]

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def label_source(self) -> str:
        roles = self.columns.roles
        return f"column {self.table.header[roles['label']]}" if "label" in roles else "one-hot"

    @property
    def is_marked(self) -> bool:
        return marks.is_marked(self.table.header)

    @property
    def found(self) -> int:
        return sum(entry.file is not MISSING for entry in self.entries)

    def cells(self, role: str) -> list[Any] | None:
        return self.table.column(self.columns.roles[role]) if role in self.columns.roles else None

    def why_unlabelled(self, entry: Entry) -> str:
        cell = (self.cells("label") or {entry.row: ""})[entry.row]
        return f"has no label (its cell says {cell!r})" if cell else "has no label"


def read_manifest(
    table: Table, locator: Locator, classes: Collection[str], options: Options
) -> Manifest:
    """`classes` are the labels met elsewhere, which may tell the column of labels."""
    if not table.lines:
        raise NotATableError(
            f"{table.name} lists no images: give a row for each, below the header."
        )
    columns = choose_columns(table, options.columns, locator.knows, classes)
    roles, count = columns.roles, len(table.lines)
    if "image" not in roles:
        vectors = " (Vectors go in an .npz file, as x and y.)" * (len(table.header) > MOST_LISTED)
        raise NotATableError(
            f"Can't tell which column of {table.name} holds the images: "
            f"give --image-column one of {describe(table)}.{vectors}"
        )
    images, labels = table.column(roles["image"]), labels_in(table, columns)
    if any(isinstance(cell, list) for cell in images[:1]):
        raise LookalikeError(
            f"The column {table.header[roles['image']]} of {table.name} holds lists: name a column "
            "of images with --image-column, or save the vectors as x and y in an .npz file."
        )
    splits = (
        splits_in(table, roles["split"], "split" in options.columns)
        if "split" in roles
        else [split_mentioned(table.name)] * count
    )
    paths = {
        row: str(cell)
        for row, cell in enumerate(images)
        if not isinstance(cell, Packed) and cell not in (None, "")
    }
    if marks.is_marked(table.header):  # lookalike wrote these rows, so they mean just what they say
        written = [row for row, by in enumerate(named(table, marks.BY)) if by and row in paths]
        paths |= {row: as_typed(paths[row]) for row in written}
        for row in written if labels and "label" in roles else ():
            labels[row] = as_typed(table.column(roles["label"])[row]) or None  # type: ignore[index]
    found = locator.find(table, paths, labels or [None] * count, splits)
    if marks.is_marked(table.header):
        marks.follow_renamed(found, named(table, marks.FINGERPRINT), lambda: locator.pictures)
    entries, skipped, hides = [], [], options.exclusions.match
    for row, cell in enumerate(images):
        name, file = (
            (cell.name, cell) if isinstance(cell, Packed) else found.get(row, ("", MISSING))
        )
        is_total = file is MISSING and row == count - 1 and not has_picture_suffix(name)
        if not name or is_total:
            skipped.append(
                Skipped(f"{table.name}, {table.unit} {table.lines[row]}", "names no image")
            )
        elif not (
            options.exclusions and (hides(name) or hides(paths.get(row, "").replace("\\", "/")))
        ):
            if (
                "split" in roles
                and splits[row] is None
                and (labels is None or labels[row] is not None)
            ):
                raise no_split(table, roles["split"], row)
            entries.append(Entry(row, name, file, splits[row]))
    return Manifest(table, columns, entries, labels, skipped)


def named(table: Table, column: str) -> list[str]:
    """A column by its exact name; blank if there is none."""
    return (
        table.column(table.header.index(column))
        if column in table.header
        else [""] * len(table.lines)
    )


def labels_in(table: Table, columns: Columns) -> list[Any] | None:
    if columns.one_hot:
        names = [table.header[i] for i in columns.one_hot]
        rows = zip(*map(table.column, columns.one_hot), strict=True)
        cells = [
            [name for name, cell in zip(names, row, strict=True) if is_true(cell)] for row in rows
        ]
    elif "label" in columns.roles:
        cells = table.column(columns.roles["label"])
    else:
        return None
    return [_label(cell) for cell in cells]


def _label(cell: Any) -> Any:
    """None for a blank. Several labels become a tuple, which `one_spelling` refuses."""
    if isinstance(cell, list):
        return tuple(map(str, cell)) if len(cell) > 1 else _label(cell[0]) if cell else None
    return None if isinstance(cell, dict) or cell in BLANKS or cell != cell else cell


def one_spelling(labels: Collection[Any], source: str, may_join: bool = True) -> dict[Any, Any]:
    """Each label as typed, but 1.0 is 1. Likely slips and combinations of labels are refused."""
    for label in labels:
        if isinstance(label, tuple):
            raise LookalikeError(f"A row of {source} has {' and '.join(label[:2])}: {ONE_LABEL}.")
    spelled = {label: " ".join(clean(label).split()) for label in labels if isinstance(label, str)}
    numbers = {label: _WHOLE_NUMBER.fullmatch(text) for label, text in spelled.items()}
    if all(numbers.values()):
        spelled = {label: match[1] for label, match in numbers.items() if match}
    seen: dict[str, str] = {}
    distinct = set(spelled.values())
    for label in spelled.values():
        key = unicodedata.normalize("NFKC", label).casefold().strip(".,;:!'\"\u200b")
        if len(label) > 1 and key and (other := seen.setdefault(key, label)) != label:
            raise LookalikeError(
                f"{source} has the labels {other!r} and {label!r}: spell them alike if they are "
                "one class, or further apart if they are two."
            )
        if may_join and _is_combination(label, distinct):
            raise LookalikeError(
                f"{source} has the label {label!r}, which joins several: {ONE_LABEL}. "
                "Keep one, or give the combination a name of its own."
            )
    return {label: spelled.get(label, label) for label in labels}


def _is_combination(label: str, labels: set[str]) -> bool:
    """`a|b` beside `a`; `a, b` or `a b` beside both; or a list in brackets."""
    if re.fullmatch(r"\[.+,.+\]", label):
        return True
    for separators, enough in ((r"[|;]", any), (r"[,+/&]", all), (" ", all)):
        parts = {part.strip() for part in re.split(separators, label)}
        if len(parts) > 1 and enough(part in labels for part in parts):
            return True
    return False
