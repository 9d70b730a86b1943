"""Layouts that are refused. Each gives its files, and the reading of each way out, in order."""

import io
import zipfile

from tests.data.layouts import (
    LABELS,
    by_folder,
    embedded,
    half,
    labelled,
    parquet,
    pictures,
    placed,
    table,
)

AMBIGUOUS = {}


def ambiguous(layout):
    AMBIGUOUS[layout.__name__] = layout


def _lesions(folders):
    rows = placed(folders + "/{id}.png")
    cells = [(f"L{n // 2}", key, label, 40 + n) for n, (key, label) in enumerate(LABELS.items())]
    return rows, pictures(rows) | {"meta.csv": table(["lesion_id", "image_id", "dx", "age"], cells)}


@ambiguous
def a_table_of_unknown_columns_over_storage():
    rows, files = _lesions("part_{part}")
    return files, [rows, {name: (f"L{n // 2}", "train") for n, name in enumerate(rows)}]


@ambiguous
def a_table_of_unknown_columns_over_folders():
    rows, files = _lesions("site {part}a")
    by_lesion = {name: (f"L{n // 2}", "train") for n, name in enumerate(rows)}
    return files, [rows, by_lesion, by_folder(rows, 0)]


@ambiguous
def storage_alone():
    rows = placed("part_{part}/{id}.png")
    return pictures(rows), [by_folder(rows, 0)]


@ambiguous
def names_that_repeat():
    rows = placed("site {part}a/{label}/{id}.png")
    return pictures(rows), [rows, by_folder(rows, 0)]


@ambiguous
def a_folder_of_figures():
    rows = placed("images/{label}/{id}.png")
    files = pictures(rows) | {"docs/logo.png": None}
    return files, [rows, by_folder(files, 0)]


@ambiguous
def a_test_folder_beside_classes():
    rows = placed("{label}/{id}.png")
    files = pictures(rows) | {"test/a.png": None}
    return files, [rows, by_folder(files, 0)]


@ambiguous
def a_folder_beside_splits():
    rows = placed("{split}/{label}/{id}.png", half)
    files = pictures(rows) | {"[old] extra/ant/a.png": None}
    return files, [rows, by_folder(files, 0)]


@ambiguous
def mostly_loose():
    rows = {"ant/a.png": ("ant", "train"), "bee/a.png": ("bee", "train")}
    return pictures(rows) | pictures(placed("{id}.png")), [rows]


@ambiguous
def labels_in_file_names():
    rows = placed("train/{label}.{n}.jpg")
    return pictures(rows) | pictures(f"test/{n}.jpg" for n in range(9, 30)), [rows]


@ambiguous
def a_table_that_contradicts_the_folders():
    rows = placed("{label}/{id}.png")
    other = rows | {"ant/p00.png": ("bee", "train")}
    return pictures(rows) | {"a.csv": table(["file", "label"], labelled(other))}, [other, rows]


@ambiguous
def a_table_of_a_few():
    rows = placed("{label}/{id}.png")
    few = {"ant/p00.png": ("dim", "train"), "bee/p01.png": ("sharp", "train")}
    return pictures(rows) | {"a.csv": table(["file", "label"], labelled(few))}, [few, rows]


@ambiguous
def two_tables():
    rows = placed("{id}.png")
    other = rows | {"p00.png": ("bee", "train")}
    tables = {"labels.csv": rows, "old/labels.csv": other}
    return pictures(rows) | {n: table(["file", "label"], labelled(r)) for n, r in tables.items()}, [
        rows,
        other,
    ]


@ambiguous
def two_columns_of_labels():
    rows = placed("{id}.png")
    text = table(["file", "label", "class"], [(n, label, label * 2) for n, label in labelled(rows)])
    return pictures(rows) | {"a.csv": text}, [rows, {n: (c * 2, s) for n, (c, s) in rows.items()}]


@ambiguous
def two_plans_of_splits():
    rows = placed("{label}/{id}.png", half)
    lists = {
        f"{name}{plan}.txt": "\n".join(n for n, _ in labelled(rows, split))
        for plan, names in ((1, ("train", "test")), (2, ("test", "train")))
        for name, split in zip(names, ("train", "test"), strict=True)
    }
    return pictures(rows) | lists, [rows]


@ambiguous
def a_table_of_unknown_split():
    rows = placed("{id}.png", half)
    tables = {"train.csv": labelled(rows, "train"), "testA.csv": labelled(rows, "test")}
    files = pictures(rows) | {name: table(["file", "label"], own) for name, own in tables.items()}
    return files, [{name: row for name, row in rows.items() if row[1] == "train"}]


@ambiguous
def a_spreadsheet_over_folders():
    rows = placed("site {part}a/{id}.png")
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as book:
        book.writestr("xl/sharedStrings.xml", "".join(f"<t>{key}</t>" for key in LABELS))
    return pictures(rows) | {"labels.xlsx": stream.getvalue()}, [by_folder(rows, 0)]


@ambiguous
def an_unreadable_table_beside_a_sound_one():
    rows = placed("{id}.png")
    text = table(["file", "label"], labelled(rows))
    return pictures(rows) | {"a.csv": text, "b.csv": (text + "é").encode("cp1252")}, [rows]


def _two_parquet_sets(names):
    files = {
        name: parquet({"image": embedded(LABELS), "label": list(LABELS.values())}) for name in names
    }
    return files, [placed(name + "[{n}]/{id}") for name in names]


AMBIGUOUS["two configurations"] = lambda: _two_parquet_sets(
    ["v1/train.parquet", "v2/train.parquet"]
)
AMBIGUOUS["a split testA"] = lambda: _two_parquet_sets(["testA-00.parquet", "train-00.parquet"])


@ambiguous
def parquet_beside_class_folders():
    rows = placed("examples/{label}/{id}.png")
    files, (packed,) = _two_parquet_sets(["data/train.parquet"])
    return pictures(rows) | files, [rows, packed]


@ambiguous
def lists_with_comments_and_labels_of_two_words():
    rows = {n: (f"big {c}", split) for n, (c, split) in placed("{id}.png", half).items()}
    rows = {f"{copy}{name}": meaning for name, meaning in rows.items() for copy in "ab"}
    lists = {
        f"{split}list01.txt": "# one picture on each line, and then its class\n"
        + table([], labelled(rows, split), " ")
        for split in ("train", "test")
    }
    words = [{n: (c.split()[at], split) for n, (c, split) in rows.items()} for at in (1, 0)]
    return pictures(rows) | lists, [words[0], rows, words[1]]


@ambiguous
def row_numbers_beside_the_pictures_numbers():
    rows, labels = placed("{n}.png"), list(LABELS.values())
    text = table(["id", "number", "label"], [(n, 11 - n, labels[11 - n]) for n in range(12)])
    backwards = {f"{n}.png": (labels[11 - n], "train") for n in range(12)}
    return pictures(rows) | {"a.csv": text}, [backwards, rows]


@ambiguous
def numbered_splits():
    rows = placed("{id}.png", half)
    cells = [(name, label, 2 * (split == "test")) for name, (label, split) in rows.items()]
    text = table(["file", "label", "partition"], cells)
    return pictures(rows) | {"a.csv": text}, [rows, placed("{id}.png")]


@ambiguous
def splits_in_the_names_of_classes():
    rows = placed("{label}_{split}/{id}.png", half)
    return pictures(rows), [{name: (name.partition("/")[0], "train") for name in rows}]


@ambiguous
def an_unknown_split_in_each_class():
    rows = placed("{label}/{split}/{id}.png", lambda n: "train" if n < 6 else "unseen")
    return pictures(rows), [{name: (label, "train") for name, (label, _) in rows.items()}]
