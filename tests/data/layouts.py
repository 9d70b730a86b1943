"""Data sets as people lay them out, each with what it means.

A layout gives its files, as {name: text or bytes, or None for a picture}. A plain one also gives
{picture: (label, split)}; an ambiguous one gives that for each way out of its error, in order.
"""

import io
import json
import zipfile

import numpy as np

from tests.data.files import encoded, noise, picture_for, write

CLASSES = ["ant", "bee", "cow"]
LABELS = {f"p{number:02}": CLASSES[number % 3] for number in range(12)}
PLAIN, AMBIGUOUS = {}, {}


def plain(layout):
    PLAIN[layout.__name__] = layout


def ambiguous(layout):
    AMBIGUOUS[layout.__name__] = layout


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


@plain
def json_lines_over_storage():
    rows = placed("shelf_{part}x/{id}.png")
    records = ({"file_name": name, "label": label} for name, label in labelled(rows))
    return pictures(rows) | {"metadata.jsonl": json_lines(records)}, rows


@plain
def json_lines_in_each_split():
    rows = placed("{split}/{id}.png", half)
    return pictures(rows) | {
        f"{split}/metadata.jsonl": json_lines(
            {"file_name": name, "label": [label]} for name, label in labelled(rows, split, base)
        )
        for split in ("train", "test")
    }, rows


@plain
def json_by_picture():
    rows = placed("part_{part}/{id}.png")
    return pictures(rows) | {"a.json": json.dumps(dict(labelled(rows, name=base)))}, rows


@plain
def json_by_class_and_split():
    rows = placed("images/{label}/{id}.png", half)
    return pictures(rows) | {
        f"meta/{split}.json": json.dumps(
            {c: [n[7:-4] for n, label in labelled(rows, split) if label == c] for c in CLASSES}
        )
        for split in ("train", "test")
    }, rows


@plain
def parquet_of_paths_over_storage():
    rows = placed("part_{part}/{id}.png")
    return pictures(rows) | {
        "a.parquet": parquet({"id": list(LABELS), "class": list(LABELS.values())})
    }, rows


@plain
def folds():
    rows = placed("fold_{part}/{label}/{id}.png")
    return pictures(rows), rows


@plain
def years_in_classes():
    rows = placed("{label}/202{part}/{id}.png")
    return pictures(rows), rows


@plain
def tiny_imagenet():
    rows = placed("train/{label}/images/{id}.png")
    rows |= placed("val/images/val_{n}.png", lambda n: "test")
    boxes = [(name, label, 0, 1, 9, 9) for name, label in labelled(rows, "test", base)]
    files = pictures(rows) | pictures(placed("test/images/test_{n}.png"))
    return files | {
        "val/val_annotations.txt": table(None, boxes, "\t"),
        "wnids.txt": "ant\nbee",
    }, rows


@plain
def competition():
    rows, ids = placed("train/{n}.png"), range(8)
    return pictures(rows) | pictures(f"test/{n}.png" for n in ids) | {
        "train.csv": table(["id", "label"], labelled(rows, name=lambda n: base(n)[:-4])),
        "test.csv": table(["id"], zip(ids)),
        "sample_submission.csv": table(["id", "label"], [(n, "ant") for n in ids]),
    }, rows


@plain
def competition_with_an_unnamed_sample():
    rows, unlabelled = placed("train/{id}.png"), [f"test/t{n}.png" for n in range(4)]
    return pictures(rows) | pictures(unlabelled) | {
        "labels.csv": table(["file", "label"], labelled(rows, name=base)),
        "example.csv": table(["file", "label"], [(base(name), "ant") for name in unlabelled]),
    }, rows


@plain
def parquet_with_an_unlabelled_test():
    files = {
        f"data/{split}-00000-of-00001-a1b2c3.parquet": parquet(
            {"image_file_path": list(LABELS), "image": embedded(LABELS), "labels": labels}, names
        )
        for split, labels, names in (("train", [0, 1, 2] * 4, CLASSES), ("test", [-1] * 12, None))
    }
    name = "data/train-00000-of-00001-a1b2c3.parquet"
    return files, placed(name + "[{n}]/{id}")


@plain
def one_hot_in_each_split():
    rows = placed("{split}/{id}.png", half)
    return pictures(rows) | {
        f"{split}/_classes.csv": table(
            ["filename", *CLASSES],
            [(n, *(int(c == label) for c in CLASSES)) for n, label in labelled(rows, split, base)],
            ", ",
        )
        for split in ("train", "test")
    }, rows


@plain
def is_valid():
    rows = placed("{label}/{id}.png", half)
    cells = [(name, label, split == "test") for name, (label, split) in rows.items()]
    return pictures(rows) | {"a.csv": table(["path", "label", "is_valid"], cells)}, rows


@plain
def lists_of_splits():
    rows = placed("images/{label}/{id} copy.png", half)
    lists = {
        f"meta/{split}.txt": "".join(f"{name[7:-4]}\n" for name, _ in labelled(rows, split))
        for split in ("train", "test")
    }
    return pictures(rows) | lists | {"meta/classes.txt": "\n".join(CLASSES)}, rows


@plain
def a_list_of_the_test_alone():
    rows = placed("{label}/{id}.png", half)
    return pictures(rows) | {
        "testing_list.txt": "\n".join(n for n, _ in labelled(rows, "test"))
    }, rows


@plain
def lists_of_path_and_label():
    rows = placed("all/{id}.png", half)
    lists = {
        name: table(None, labelled(rows, split), " ")
        for name, split in (("train.txt", "train"), ("val.txt", "test"))
    }
    return pictures(rows) | lists, rows


def with_masks(mask_name, level=255):
    rows = placed("{label}/{id}.jpg")
    return pictures(rows) | {name: mask(n, level) for n, name in enumerate(placed(mask_name))}, rows


for _name in (
    "{label}/{id}.png",
    "{label}/{id}_mask.png",
    "{label}/{id}-1stHO.png",
    "{label}/m_{id}.png",
    "{label}/outlines/{id}.png",
    "ground_truth/{label}/{id}.png",
):
    PLAIN[f"masks as {_name}"] = lambda name=_name: with_masks(name)
PLAIN["masks of small numbers"] = lambda: with_masks("{label}/{id}_x.png", 3)


@plain
def photos_of_masks():
    rows = {
        f"{c}/{n}{end}.png": (c, "train")
        for n in range(4)
        for c, end in (("mask", "_mask"), ("none", ""))
    }
    return pictures(rows), rows


@plain
def raw_files_beside_their_photos():
    rows = placed("{label}/{id}.jpg")
    return pictures(rows) | pictures(placed("{label}/{id}.NEF")), rows


@plain
def a_stray_file_beside_splits_in_a_class():
    rows = placed("{label}/{split}/{id}.png", half)
    return pictures(rows) | {"ant/cover.png": None}, rows


def _with_a_lost_file(name):
    rows = placed("train/{n}.png")
    text = table(["file", "label"], labelled(rows, name=base))
    del rows["train/7.png"]
    return pictures(rows) | pictures(f"test/{n}.png" for n in (7, 20, 21)) | {name: text}, rows


PLAIN["a lost file, in train.csv"] = lambda: _with_a_lost_file("train.csv")
PLAIN["a lost file, in labels.csv"] = lambda: _with_a_lost_file("labels.csv")


@plain
def files_that_hold_no_labels():
    rows = placed("{label}/{n}.png")
    return pictures(rows) | {
        "LICENSE.txt": "".join(f"{name} CC-BY by someone\n" for name in rows),
        "classes.csv": table(["id", "name"], enumerate(CLASSES)),
        "sizes.csv": table(["file", "width", "height"], [(name, 10, 12) for name in rows]),
        "answers.csv": table(
            ["path", "label", "probability", "unknown"], [(n, "ant", 1, 0) for n in rows]
        ),
        "runs/a/model.safetensors": "",
        "runs/a/result.json": "",
        "runs/a/neighbours.png": None,
    }, rows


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


def arrays(**named):
    np.savez(stream := io.BytesIO(), **named)
    return stream.getvalue()


def images(count):
    return noise(0, (count, 6, 6, 3))


@plain
def masks_beside_the_table():
    rows = placed("images/{id}.png")
    masks = {f"notes/masks/{key}.png": mask(n) for n, key in enumerate(LABELS)}
    return pictures(rows) | masks | {"notes/a.csv": table(["id", "label"], LABELS.items())}, rows


@plain
def classes_beside_their_test():
    rows = placed("{split}/{label}/{id}.png", half)
    rows = {name.removeprefix("train/"): meaning for name, meaning in rows.items()}
    return pictures(rows), rows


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
