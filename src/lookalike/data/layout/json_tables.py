"""JSON and JSON lines as a table."""

import json
import re
from typing import Any

from lookalike.data.files import suffix_of
from lookalike.data.labels import split_named
from lookalike.data.layout.columns import roles_named
from lookalike.data.layout.pictures import has_picture_suffix
from lookalike.data.layout.table import NotATableError, Table
from lookalike.errors import LookalikeError

SUFFIXES = (".json", ".jsonl", ".ndjson")


def read_json(name: str, text: str) -> Table:
    decoder, documents, end = json.JSONDecoder(), [], 0
    try:
        while start := re.compile(r"\S").search(text, end):
            document, end = decoder.raw_decode(text, start.start())
            documents.append(document)
    except (ValueError, RecursionError) as error:
        raise NotATableError(f"{name} is not sound JSON ({error}): mend it.") from error
    rows = documents if len(documents) != 1 or suffix_of(name) != ".json" else documents[0]
    records = [_flat(row) for row in _records(rows, name)]
    header = list(dict.fromkeys(key for record in records for key in record))
    if not header:
        raise NotATableError(f"{name} lists no images: give a record for each.")
    lines = range(1, len(records) + 1)
    return Table(name, header, lambda i: [each.get(header[i]) for each in records], lines, "record")


def _records(value: Any, name: str) -> list[Any]:
    """Rows come as a list, or by picture, or in lists under their split, their label or a title."""
    if isinstance(value, list):
        return value
    if not isinstance(value, dict):
        return []
    lists = {key: rows for key, rows in value.items() if isinstance(rows, list)}
    if not lists or any(map(has_picture_suffix, value)):
        return [{"file": key} | _flat(row, "label") for key, row in value.items()]
    if all(split_named(key) is not None for key in lists):
        return [_flat(row) | {"split": key} for key, rows in lists.items() for row in rows]
    if len(lists) == 1:
        return next(iter(lists.values()))
    if all(isinstance(row, str) for rows in lists.values() for row in rows):
        if any(roles_named([key], {}) for key in lists) and len(set(map(len, lists.values()))) == 1:
            return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
        return [{"file": row, "label": key} for key, rows in lists.items() for row in rows]
    raise LookalikeError(
        f"{name} spreads its records over {', '.join(lists)}: join them into one list, or a CSV."
    )


def _flat(row: Any, lone: str = "file") -> dict[str, Any]:
    """A record's fields, those of records inside it too."""
    if isinstance(row, list) and lone == "file":
        return {str(number + 1): cell for number, cell in enumerate(row)}
    if not isinstance(row, dict):
        return {lone: row}
    inner = [_flat(cell) for cell in row.values() if isinstance(cell, dict)]
    own = {key: cell for key, cell in row.items() if not isinstance(cell, dict)}
    return {key: cell for record in (*inner, own) for key, cell in record.items()}
