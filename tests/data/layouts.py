"""What data sets are laid out from. Their files are {name: text, bytes, or None for a picture}."""

import io
import json

import numpy as np

from tests.data.files import encoded, noise, picture_for, write

CLASSES = ["ant", "bee", "cow"]
LABELS = {f"p{number:02}": CLASSES[number % 3] for number in range(12)}


def build(root, files):
    for name, content in files.items():
        content = encoded(picture_for(name)) if content is None else content
        write(root / name, content.encode() if isinstance(content, str) else content)
    return root


def table(header, rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in [header, *rows] if row)


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def parquet(columns, names=None):
    import pyarrow as arrow
    from pyarrow.parquet import write_table

    features = {"info": {"features": {"labels": {"names": names}}}}
    metadata = {"huggingface": json.dumps(features)} if names else None
    write_table(arrow.table(columns, metadata=metadata), stream := io.BytesIO())
    return stream.getvalue()


def mask(seed, level=255):
    pixels = np.zeros((12, 10), np.uint8)
    pixels[seed % 5 : seed % 5 + 4, 2:6] = level
    return encoded(pixels)


def placed(pattern, split=lambda number: "train"):
    """{name: (label, split)} for the twelve pictures."""
    return {
        pattern.format(id=key, label=label, part=n % 2 + 1, split=split(n), n=n): (label, split(n))
        for n, (key, label) in enumerate(LABELS.items())
    }


def half(number):
    return "train" if number < 6 else "test"


def pictures(rows):
    return dict.fromkeys(rows)


def labelled(rows, split=None, name=lambda path: path):
    return [(name(path), label) for path, (label, own) in rows.items() if split in (None, own)]


def base(path):
    return path.rpartition("/")[2]


def by_folder(rows, depth):
    return {name: (name.split("/")[depth], "train") for name in rows}


def embedded(rows):
    return [{"bytes": encoded(picture_for(name)), "path": name} for name in rows]


def arrays(**named):
    np.savez(stream := io.BytesIO(), **named)
    return stream.getvalue()


def images(count):
    return noise(0, (count, 6, 6, 3))
