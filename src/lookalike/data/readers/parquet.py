"""Parquet files as Hugging Face writes them: encoded images in a column, beside their labels."""

import io
import json
import re
from contextlib import suppress
from typing import Any

from lookalike.data.dataset import Dataset, Options, Skipped
from lookalike.data.files import File, Spool, Tree, content, size_of
from lookalike.data.labels import TRAIN, split_mentioned
from lookalike.data.readers.archives import check_expansion
from lookalike.data.readers.assemble import Listing, from_listing
from lookalike.data.readers.columns import choose_columns, other_columns, split_in
from lookalike.data.readers.locate import Locator
from lookalike.errors import LookalikeError, import_extra

SUFFIX = ".parquet"
_ROWS_AT_ONCE = 64


def read_parquet(tree: Tree, names: list[str], options: Options) -> Dataset:
    arrow = import_extra("pyarrow", "parquet", "Reading Parquet")
    listing, spool = Listing("Parquet"), Spool()
    for name in sorted(names, key=lambda name: split_mentioned(name) or TRAIN):
        try:
            _list_rows(listing, spool, tree, name, options)
        except (arrow.ArrowException, OSError, UnicodeError) as error:
            cause = str(error).partition("\n")[0].rstrip(". ")
            raise LookalikeError(
                f"{name} is not a sound Parquet file ({cause}): download or save it again."
            ) from error
    return from_listing(listing, options)


def _list_rows(listing: Listing, spool: Spool, tree: Tree, name: str, options: Options) -> None:
    table = _open(tree[name], name)
    schema = table.schema_arrow

    def values(column: int) -> list[Any]:
        return table.read([schema.names[column]]).column(0).to_pylist()

    encoded = [i for i, field in enumerate(schema) if "binary" in str(field.type)]
    columns = choose_columns(schema.names, values, encoded, options.columns, name, options.labelled)
    others = {
        column: values(i)
        for column, i in other_columns(schema.names, columns).items()
        if re.fullmatch(r"u?int\d+|(large_)?string|dictionary.*", str(schema[i].type))
    }
    image_column = schema.names[columns.pop("image")]
    cells = {role: _with_names(values(i), schema, schema.names[i]) for role, i in columns.items()}
    batches = table.iter_batches(_ROWS_AT_ONCE, columns=[image_column], use_threads=False)
    locator, split = Locator(name, tree[name], tree), split_mentioned(name)
    for row, image in enumerate(cell for batch in batches for cell in batch.column(0).to_pylist()):
        place = f"Row {row} of {name}"
        label = cells["label"][row] if options.labelled else 0
        if "split" in cells:
            split = split_in(cells["split"][row], place)
        if isinstance(image, dict):
            data, path = image.get("bytes"), image.get("path")
        else:
            data, path = (image, None) if isinstance(image, bytes) else (None, image)
        if isinstance(path, list):
            raise LookalikeError(
                f"The column {image_column} of {name} holds lists: name a column of images with "
                "--image-column, or save the vectors as x and y in an .npz file."
            )
        file: File
        if isinstance(data, bytes) or path is None:
            base = str(path or "").replace("\\", "/").rpartition("/")[2]
            own_name = f"{name}[{row}]" + (f"/{base}" if base else "")
            file = spool.add(io.BytesIO(data or b""))
        else:
            own_name, file = locator.find(str(path), str(label), split, place)
        if options.exclusions.match(own_name):
            continue
        if label is None:
            listing.skipped.append(Skipped(own_name, "has no label"))
        else:
            group = cells["group"][row] if "group" in cells else None
            rest = {column: own[row] for column, own in others.items()}
            listing.add(file, own_name, label, split or TRAIN, group, rest)


def _open(file: File, name: str) -> Any:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(
        file if isinstance(file, str) else io.BytesIO(content(file)),
        buffer_size=2**20,
        pre_buffer=False,
    )
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    check_expansion(name, sum(group.total_byte_size for group in groups), size_of(file))
    return table


def _with_names(cells: list[Any], schema: Any, column: str) -> list[Any]:
    """Class numbers replaced by the names that Hugging Face keeps in the schema. -1 is no label."""
    with suppress(KeyError, TypeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        names = dict(enumerate(features[column]["names"]))
        return [names.get(cell) for cell in cells]
    return cells
