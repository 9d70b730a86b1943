"""CSV and TSV files that list images and their labels."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice

from lookalike.data.dataset import Options, Skipped
from lookalike.data.files import MISSING, Tree, content
from lookalike.data.labels import TRAIN, clean, split_mentioned
from lookalike.data.readers.assemble import Listing
from lookalike.data.readers.columns import (
    NotAManifestError,
    choose_columns,
    other_columns,
    roles_named,
    split_in,
)
from lookalike.data.readers.folders import has_picture_suffix
from lookalike.data.readers.locate import Locator
from lookalike.errors import LookalikeError

SUFFIXES = (".csv", ".tsv")

_DELIMITERS = (",", ";", "\t", "|", " ")
_HEADER_WITHIN = 50  # rows
_BLANKS = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "-", "?"}
_WHOLE_NUMBER = re.compile(r"(-?[0-9]+)(\.0)?")  # 1.000 may be a thousand

_Row = tuple[int, list[str]]  # the line number, and the cells


def list_manifests(tree: Tree, names: list[str], options: Options) -> Listing:
    """The rows of one manifest, or of one for each split."""
    listing = Listing(f"a manifest, {', '.join(names)}")
    for name in names:
        _list_rows(listing, tree, name, options)
    listing.labels = _one_spelling(listing.labels, names[0])
    return listing


def _list_rows(listing: Listing, tree: Tree, name: str, options: Options) -> None:
    header, rows = _read_table(content(tree[name]), name, options.columns)

    def values(column: int) -> list[str]:
        return [cells[column] for _, cells in rows]

    sample = [cells for _, cells in rows[:20]]
    with_paths = [i for i in range(len(header)) if any(has_picture_suffix(c[i]) for c in sample)]
    columns = choose_columns(header, values, with_paths, options.columns, name, options.labelled)
    locator, split = Locator(name, tree[name], tree), split_mentioned(name)
    others = other_columns(header, columns)
    for line, cells in rows:
        place = f"Line {line} of {name}"
        row = {role: cells[column] for role, column in columns.items()}
        label = row["label"] if options.labelled else "unlabelled"
        if not row["image"]:
            listing.skipped.append(Skipped(f"{name}, line {line}", "names no image"))
            continue
        if options.exclusions.match(row["image"].replace("\\", "/")):
            continue
        if label in _BLANKS:
            listing.skipped.append(Skipped(f"{name}, line {line}", "has no label"))
            continue
        if "split" in row:
            split = split_in(row["split"], place)
        path, file = locator.find(row["image"], label, split, place)
        if file is MISSING and line == rows[-1][0] and not has_picture_suffix(path):
            listing.skipped.append(Skipped(f"{name}, line {line}", "names no image"))  # a total
        elif not options.exclusions.match(path):
            group = row.get("group", "")
            rest = {name: cells[i] for name, i in others.items() if cells[i] not in _BLANKS}
            listing.add(
                file, path, label, split or TRAIN, None if group in _BLANKS else group, rest
            )


def _read_table(data: bytes, name: str, asked: dict[str, str]) -> tuple[list[str], list[_Row]]:
    """The header, and the rows below it, each as long as the header."""
    try:
        text = data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, marked or not
    except UnicodeError as error:  # any guess among the code pages would garble some labels
        raise LookalikeError(f'{name} is not Unicode text: save it as "CSV UTF-8".') from error
    try:
        starts = [(*_find_header(text, d, asked), d) for d in _DELIMITERS]
        _, first, delimiter = max(starts, key=lambda start: start[0])
        rows = list(islice(_rows(text, delimiter), first, None))
    except csv.Error as error:
        raise NotAManifestError(f"{name} is not a table ({error}): save it as CSV.") from error
    if len(rows) < 2:
        raise NotAManifestError(f"{name} lists no images: give a row for each, below the header.")
    header = rows[0][1]
    if any(map(has_picture_suffix, header)):  # there is none, so columns go by their numbers
        header = [str(number + 1) for number in range(len(header))]
    body = []
    for line, cells in rows:
        if any("\n" in cell and _swallows_rows(cell, delimiter) for cell in cells):
            raise LookalikeError(f"A quote before line {line} of {name} is left open: close it.")
        if len(cells) > len(header):
            raise LookalikeError(
                f"Line {line} of {name} has {len(cells)} cells but its header has {len(header)}: "
                f"put quotes around any value that holds {delimiter!r}."
            )
        if cells != header:
            body.append((line, cells + [""] * (len(header) - len(cells))))
    return header, body


def _swallows_rows(cell: str, delimiter: str) -> bool:
    """Whether a cell of several lines is the rows after an open quote, and not just a note."""
    lines = cell.split("\n")[1:]
    return any(
        delimiter in line and any(map(has_picture_suffix, line.split(delimiter))) for line in lines
    )


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """The rows that hold anything, without spaces around cells or empty cells at the end."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and not (len(cells) == 1 and cells[0].startswith(("#", "```", "\x1a"))):
            yield reader.line_num, cells


def _find_header(text: str, delimiter: str, asked: dict[str, str]) -> tuple[tuple[int, ...], int]:
    """How well this delimiter fits, and the row where the table starts, below any title."""
    try:
        rows = [cells for _, cells in islice(_rows(text, delimiter), _HEADER_WITHIN)]
    except csv.Error:
        rows = []
    is_data = [len(cells) > 1 and any(map(has_picture_suffix, cells)) for cells in rows]
    end = is_data.index(True) if any(is_data) else len(rows)
    scores = [roles_named(cells, asked) * (len(cells) > 1) for cells in rows[:end]]
    best = max(scores, default=0)
    if best:  # a comment above the header may name the columns too
        first = end - 1 - scores[::-1].index(best) if any(is_data) else scores.index(best)
    elif any(is_data):  # a header of unknown names, or none
        first = end - 1 if end and len(rows[end - 1]) >= len(rows[end]) else end
    else:
        first = next((index for index, cells in enumerate(rows) if len(cells) > 1), 0)
    if delimiter == " ":  # only where nothing else splits the rows: most text has spaces
        return (0, 0, any(is_data), 0), first
    return (any(is_data), best, False, any(len(cells) > 1 for cells in rows)), first


def _one_spelling(labels: list[str], name: str) -> list[str]:
    """Labels as typed, but 1.0 is 1, and `Cat` beside `cat` is refused as a likely slip."""
    spelled = {label: " ".join(clean(label).split()) for label in dict.fromkeys(labels)}
    numbers = {label: _WHOLE_NUMBER.fullmatch(label) for label in spelled}
    if all(numbers.values()):
        spelled = {label: match[1] for label, match in numbers.items() if match}
    seen: dict[str, str] = {}
    for label in spelled.values():
        if len(label) > 1 and (other := seen.setdefault(label.casefold(), label)) != label:
            raise LookalikeError(
                f"{name} has the labels {other!r} and {label!r}: spell them alike if they are one "
                "class, or apart by more than letter case if they are two."
            )
    return [spelled[label] for label in labels]
