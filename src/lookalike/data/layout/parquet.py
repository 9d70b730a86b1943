"""Parquet files as Hugging Face writes them: encoded images or paths in a column, beside labels."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from lookalike.data.archives import check_expansion
from lookalike.data.files import File, Spool, content, excluding, size_of
from lookalike.data.labels import split_named
from lookalike.data.layout.pictures import base_of, stem_of
from lookalike.data.layout.table import Table
from lookalike.errors import LookalikeError, Way, import_extra

_ROWS_AT_ONCE = 64
_SHARD = re.compile(r"[0-9a-f]*\d[0-9a-f]*|[0-9a-f]{4,}|of|part|partial|")


def read_parquet(name: str, file: File) -> Table:
    with _explaining(name):
        from pyarrow.parquet import ParquetFile

        source = file if isinstance(file, str) else io.BytesIO(content(file))
        table = ParquetFile(source, buffer_size=2**20, pre_buffer=False)
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        check_expansion(name, sum(group.total_byte_size for group in groups), size_of(file))
        schema = table.schema_arrow
        header, count = schema.names, table.metadata.num_rows
        embedded = [i for i, field in enumerate(schema) if "binary" in str(field.type)]

    @cache
    def column(index: int) -> list[Any]:
        with _explaining(name):
            batches = table.iter_batches(_ROWS_AT_ONCE, columns=[header[index]], use_threads=False)
            cells = (cell for batch in batches for cell in batch.column(0).to_pylist())
            if index in embedded:
                spool = Spool()
                return [_image(cell, f"{name}[{row}]", spool) for row, cell in enumerate(cells)]
            if "float" in str(schema[index].type) and schema[index].type.num_fields:
                return [[]] * count  # vectors, which are many and of no use here
            return _with_names(list(cells), schema, header[index])

    return Table(name, header, column, range(count), "row", embedded)


def holds_images(name: str, file: File) -> bool:
    try:
        return bool(read_parquet(name, file).embedded)
    except LookalikeError:
        return False


def check_one_set(names: list[str]) -> None:
    """The files' paths must differ in nothing but their splits and their shards' numbers."""
    sets = defaultdict(list)
    for name in names:
        folders = [part.removeprefix("partial-") for part in name.split("/")[:-1]]
        words = [
            word for word in re.split(r"[._-]", stem_of(name).lower()) if not _SHARD.fullmatch(word)
        ]
        sets[tuple(word for word in folders + words if split_named(word) is None)].append(name)
    if len(sets) > 1:
        first, second, *_ = sets.values()
        raise LookalikeError(
            f"{first[0]} and {second[0]} belong to two data sets, or to a split of unknown use.",
            *(
                Way(f"For {own[0]} and its like", excluding(n for n in names if n not in own))
                for own in list(sets.values())[:4]
            ),
        )


@contextmanager
def _explaining(name: str) -> Iterator[None]:
    arrow = import_extra("pyarrow", "parquet", f"Reading {name}")
    try:
        yield
    except MemoryError:
        raise
    except (arrow.ArrowException, OSError, UnicodeError) as error:
        cause = str(error).partition("\n")[0].rstrip(". ")
        raise LookalikeError(
            f"{name} is not a sound Parquet file ({cause}): download or save it again."
        ) from error


def _image(cell: Any, name: str, spool: Spool) -> File | None:
    """Bytes become a named member; a path alone stays one."""
    data, path = (cell.get("bytes"), cell.get("path")) if isinstance(cell, dict) else (cell, None)
    if not isinstance(data, bytes):
        return path
    member = spool.add(io.BytesIO(data))
    member.name = f"{name}/{base_of(path.replace(chr(92), '/'))}" if path else name
    return member


def _with_names(cells: list[Any], schema: Any, column: str) -> list[Any]:
    """Class numbers replaced by the names that Hugging Face keeps in the schema. -1 is no label."""
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        names = dict(enumerate(features[column]["names"]))
        return [names.get(cell) for cell in cells]
    return cells
