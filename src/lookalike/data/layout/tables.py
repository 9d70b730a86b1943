"""A file of rows, however it was saved: CSV and its kin, a list, JSON, JSON lines or Parquet."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from itertools import islice

from lookalike.data.files import File, content, suffix_of
from lookalike.data.labels import split_named
from lookalike.data.layout import json_tables
from lookalike.data.layout.columns import roles_named
from lookalike.data.layout.parquet import read_parquet
from lookalike.data.layout.pictures import has_picture_suffix
from lookalike.data.layout.table import NotATableError, Table
from lookalike.errors import LookalikeError

SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".list", ".parquet", *json_tables.SUFFIXES)

_DELIMITERS = (",", ";", "\t", "|", " ")
_WHOLE_LINES = "\x1f"
_HEADER_WITHIN = 50  # rows

_Row = tuple[int, list[str]]  # the line number, and the cells


def read_table(name: str, file: File, asked: dict[str, str], knows: Callable[[str], bool]) -> Table:
    """`knows` tells whether a cell names a picture."""
    if suffix_of(name) == ".parquet":
        return read_parquet(name, file)
    text = text_of(name, content(file))
    if suffix_of(name) in json_tables.SUFFIXES:
        return json_tables.read_json(name, text)
    try:
        return _read_delimited(name, text, asked, knows)
    except csv.Error as error:
        raise NotATableError(f"{name} is not a table ({error}): save it as CSV.") from error


def text_of(name: str, data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8, -16 or -32, marked or not
    except UnicodeError as error:  # any guess among the code pages would garble some labels
        raise LookalikeError(f'{name} is not Unicode text: save it as "CSV UTF-8".') from error


def _read_delimited(
    name: str, text: str, asked: dict[str, str], knows: Callable[[str], bool]
) -> Table:
    starts = [(*_find_header(text, d, asked), d) for d in _DELIMITERS]
    fit, first, delimiter = max(starts, key=lambda start: start[0])
    if not any(fit):  # no delimiter but a space splits these lines, and no cell has a suffix
        first, delimiter = 0, " "
    if delimiter == " ":
        whole = [cells[0] for _, cells in islice(_rows(text, _WHOLE_LINES), first, first + 20)]
        if all(map(knows, [line for line in whole[1:] if " " in line][:3])):
            first, delimiter = 0, _WHOLE_LINES if len(whole) > 1 else " "
    rows = list(islice(_rows(text, delimiter), first, None))
    header = rows[0][1] if rows else []
    if is_data := any(map(has_picture_suffix, header)) or (
        not any(has_picture_suffix(cell) for _, cells in rows[1:2] for cell in cells)
        and not roles_named(header, asked)
        and any(map(knows, header))
    ):
        header = [str(number + 1) for number in range(len(header))]
        if delimiter == " " and _may_end_in_one_label([cells for _, cells in rows]):
            width = max(len(cells) for _, cells in rows)
            header = [*map(str, range(1, width + 1)), "rest"]
            rows = [(n, [*c, *[""] * (width - len(c)), " ".join(c[1:])]) for n, c in rows]
    header_line = rows[0][0] if rows and not is_data else 0
    rows = [(line, cells) for line, cells in rows if is_data or cells != header]
    may_swallow = '"' in text
    for line, cells in rows:
        if may_swallow and any("\n" in cell and _swallows_rows(cell, delimiter) for cell in cells):
            raise LookalikeError(f"A quote before line {line} of {name} is left open: close it.")
        if len(cells) > len(header):
            raise LookalikeError(
                f"Line {line} of {name} has {len(cells)} cells but its header has {len(header)}: "
                f"put quotes around any value that holds {delimiter!r}."
            )
        cells += [""] * (len(header) - len(cells))
    columns = list(map(list, zip(*(cells for _, cells in rows), strict=True)))
    columns, lines = columns or [[] for _ in header], [line for line, _ in rows]
    return Table(
        name, header, columns.__getitem__, lines, delimiter=delimiter, header_line=header_line
    )


def _may_end_in_one_label(rows: list[list[str]]) -> bool:
    """Whether the words after each line's picture may be one label, such as `Boeing 747`."""
    return (
        all(len(cells) > 1 and cells[1][:1].isalpha() for cells in rows)
        and any(len(cells) > 2 for cells in rows)
        and not any(map(has_picture_suffix, rows[0][1:]))
        and any(all(split_named(word) is None for word in cells[1:]) for cells in rows)
    )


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
        if cells and not (
            (len(cells) == 1 or delimiter == " ") and cells[0].startswith(("#", "```", "\x1a"))
        ):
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
