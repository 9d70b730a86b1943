"""CSV files in which users' text stays text when a spreadsheet opens them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    return encode_rows([header, *(map(as_text, row) for row in rows)])


def encode_rows(rows: Iterable[Iterable[object]], delimiter: str = ",") -> bytes:
    """The cells just as they are."""
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=delimiter).writerows(rows)
    text = buffer.getvalue()
    # Excel reads UTF-8 only after a byte order mark; programs are happier without one.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace")


def as_text(value: Any) -> Any:
    if isinstance(value, str) and FORMULA.match(value) and not NEGATIVE_NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def as_typed(cell: str) -> str:
    """The inverse of `as_text`."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
