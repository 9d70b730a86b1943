"""Layouts with one meaning. Each gives its files, and {picture: (label, split)}."""

import json

from tests.data.layouts import (
    CLASSES,
    LABELS,
    base,
    embedded,
    half,
    json_lines,
    labelled,
    mask,
    parquet,
    pictures,
    placed,
    table,
)

PLAIN = {}


def plain(layout):
    PLAIN[layout.__name__] = layout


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
