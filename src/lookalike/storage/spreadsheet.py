"""CSV files in which users' text stays text when a spreadsheet opens them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(header)
    writer.writerows(map(_cell, row) for row in rows)
    text = buffer.getvalue()
    # Excel reads UTF-8 only after a byte order mark; programs are happier without one.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "backslashreplace")


def _cell(value: object) -> object:
    if isinstance(value, str) and FORMULA.match(value) and not NEGATIVE_NUMBER.fullmatch(value):
        return f"'{value}"
    return value
