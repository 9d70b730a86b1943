"""Random mixtures of wrappers, splits, storage, tables, masks and strays: none is read wrongly."""

import json
import random

import pytest

from lookalike.data import load_dataset
from lookalike.errors import LookalikeError
from tests.data.files import rows_of
from tests.data.layouts import build, json_lines, mask, parquet, table

SEEDS = range(400)
VOCABULARIES = [["ant", "bee", "cow"], ["0", "1", "2"], ["bus", "car", "train"], ["c0", "c1"]]
STORES = [["part_1", "part_2"], ["fold0", "fold1", "fold2"], ["north", "south"], ["2021", "2022"]]
STRAYS = ["cover.png", "README.md", "notes.txt", "docs/logo.png", "a.mp4", "{folder}/.x.png"]


def mixture(rng):
    """The files, and each picture's true label and split."""
    classes, store = rng.choice(VOCABULARIES), rng.choice([None, *STORES])
    splits = rng.choice([["train"], ["train", "test"], ["train", "validation", "test"]])
    label_table = rng.random() < 0.55
    split_by = rng.choice(
        ["folder", "folder", "lists", *(["column", "files"] if label_table else [])]
    )
    levels = ["label"] if not label_table or rng.random() < 0.3 else []
    levels += ["store"] * bool(store) + ["split"] * (split_by == "folder" and len(splits) > 1)
    levels += ["images"] * (rng.random() < 0.3)
    rng.shuffle(levels)
    wrapper = rng.choice(["", "", "data/", "set/set/"])
    pattern = rng.choice(["img_{}.jpg", "{:04}.png", "{:x}af3.png"])
    truth = {}
    for number in range(36):
        label, split = classes[number % len(classes)], splits[number // 6 % len(splits)]
        parts = {"label": label, "split": split, "store": store and rng.choice(store)}
        folder = "".join(f"{parts.get(level, level)}/" for level in levels)
        truth[wrapper + folder + pattern.format(number + 1)] = label, split
    files = dict.fromkeys(truth)

    def cell(name):
        return {"path": name[len(wrapper) :], "base": name.split("/")[-1]}.get(style) or name.split(
            "/"
        )[-1][:-4]

    style = rng.choice(["path", "base", "id"])
    if split_by == "lists" and len(splits) > 1:
        for split in splits:
            files[f"{wrapper}meta/{split}.txt"] = "\n".join(
                cell(n) for n in truth if truth[n][1] == split
            )
    if label_table:
        header = [rng.choice(["file", "image_id", "Bild"]), rng.choice(["label", "label", "dx"])]
        header = [*header, *["split"] * (split_by == "column"), *["camera"] * (rng.random() < 0.3)]
        form = rng.choice(["csv", "jsonl", "json", "parquet", "one-hot"])
        for part in splits if split_by == "files" else [None]:
            records = [
                dict(
                    zip(
                        header,
                        [cell(name), label, *[split] * (split_by == "column"), rng.choice("AB")],
                        strict=False,
                    )
                )
                for name, (label, split) in truth.items()
                if part in (None, split)
            ]
            suffix, content = saved(records, form, header[1], classes)
            files[f"{wrapper}{part or 'meta'}.{suffix}"] = content
    if ending := rng.choice([None, None, "_mask.png", "-b.png", ".gif"]):
        files |= {name[:-4] + ending: mask(number) for number, name in enumerate(truth)}
    for stray in rng.sample(STRAYS, rng.randrange(3)):
        name = stray.format(folder=next(iter(truth)).rpartition("/")[0] or "x")
        if name != "docs/logo.png" or wrapper:  # beside class folders, it is a class
            files[name] = None if name.endswith("png") else "words"
    return files, truth


def saved(records, form, label, classes):
    if form == "one-hot":
        records = [
            r | {name: int(name == own) for name in classes}
            for r in records
            for own in [r.pop(label)]
        ]
    if form == "parquet":
        return form, parquet({key: [record[key] for record in records] for key in records[0]})
    if form in ("json", "jsonl"):
        return form, json.dumps(records) if form == "json" else json_lines(records)
    return "csv", table(list(records[0]), [list(record.values()) for record in records])


@pytest.mark.filterwarnings("ignore::lookalike.errors.LookalikeWarning")
def test_a_mixture_is_read_rightly_or_refused(tmp_path):
    read, wrong = 0, []
    for seed in SEEDS:
        files, truth = mixture(random.Random(seed))
        try:
            found = rows_of(load_dataset(build(tmp_path / str(seed), files)))
        except LookalikeError:
            continue
        read += 1
        wrong += [seed] * (found != truth)
    assert wrong == []
    assert read > 0.7 * len(SEEDS)
