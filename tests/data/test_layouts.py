"""Every layout is read rightly, or refused with commands that each read it one way."""

import ast
import json
import os
import shlex
import shutil
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

import lookalike
from lookalike import errors
from lookalike.data import load_dataset
from lookalike.errors import LookalikeError, LookalikeWarning
from tests.data.ambiguous_layouts import AMBIGUOUS
from tests.data.files import encoded, labels_of, noise, rows_of, write
from tests.data.layouts import (
    CLASSES,
    arrays,
    build,
    images,
    labelled,
    pictures,
    placed,
    table,
)
from tests.data.plain_layouts import PLAIN
from tests.data.test_archives import pack
from tests.support import cli

pytestmark = pytest.mark.filterwarnings("ignore::lookalike.errors.LookalikeWarning")


def keywords(flags):
    pairs = list(zip(flags[::2], flags[1::2], strict=True))
    options = {flag[2:].replace("-", "_"): value for flag, value in pairs}
    options["exclude"] = [value for flag, value in pairs if flag == "--exclude"]
    return options | {name: int(options[name]) for name in ("class_level",) if name in options}


def ways_of(path, **options):
    with pytest.raises(LookalikeError) as caught:
        load_dataset(path, **options)
    return caught.value.ways


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("layout", PLAIN)
def test_a_plain_layout_is_read_and_each_picture_accounted_for(tmp_path, layout, packed):
    files, expected = PLAIN[layout]()
    source = build(tmp_path / "data", files)
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        dataset = load_dataset(shutil.make_archive(source, "zip", source) if packed else source)
    assert rows_of(dataset) == expected
    spare = {
        n for n in files if n.endswith((".png", ".NEF")) and not n.startswith("runs/")
    } - expected.keys()
    assert spare <= {each.path for each in dataset.skipped}
    assert bool(told) == bool(dataset.skipped or dataset.unused)


@pytest.mark.parametrize("layout", AMBIGUOUS)
def test_each_way_out_of_an_ambiguous_layout_reads_it_as_promised(tmp_path, layout):
    files, readings = AMBIGUOUS[layout]()
    ways = ways_of(build(tmp_path, files))
    assert [rows_of(load_dataset(tmp_path, **keywords(way.flags))) for way in ways] == readings


@pytest.mark.parametrize("layout", AMBIGUOUS)
def test_the_advised_commands_run(tmp_path, layout):
    files, readings = AMBIGUOUS[layout]()
    build(tmp_path / "my data", files)
    lines = cli(
        "inspect", "my data", "--json", "--independent", status=2, cwd=tmp_path
    ).stderr.splitlines()
    commands = [line for line in lines if line.startswith("    lookalike ")]
    assert len(commands) == len(readings) and "'" not in "".join(commands)
    for line, reading in zip(commands, readings, strict=True):
        classes = json.loads(cli(*shlex.split(line)[1:], cwd=tmp_path).stdout)["classes"]
        assert set(classes) == {label for label, _ in reading.values()}


def test_a_flat_folder_may_be_a_new_class(tmp_path):
    build(tmp_path / "tulips", pictures(["a.png", "b.png"]))
    (way,) = ways_of(tmp_path / "tulips", known_classes=CLASSES)
    assert load_dataset(tmp_path / "tulips", **keywords(way.flags)).classes == ["tulips"]


def test_those_layouts_reach_every_piece_of_advice(tmp_path, monkeypatch):
    reached, make = set(), errors.Way.__new__

    def noting(*arguments):
        caller = sys._getframe(1)
        reached.add((Path(caller.f_code.co_filename).name, caller.f_lineno))
        return make(*arguments)

    monkeypatch.setattr(errors.Way, "__new__", noting)
    for name, layout in AMBIGUOUS.items():
        ways_of(build(tmp_path / name, layout()[0]))
    test_a_flat_folder_may_be_a_new_class(tmp_path)
    written = {
        (path.name, node.lineno)
        for path in Path(lookalike.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Way"
    }
    assert written == reached


@pytest.mark.parametrize(
    "text",
    [
        "file,label\np00.png,ant\np01.png,bee\np02.png,ant|bee",
        "file,label\np00.png,ant\np01.png,bee\np02.png,bee ant",
        "file,label\np00.png,ant\np01.png,\"['ant', 'bee']\"",
        "file,label\np00.png,ant\np00.png,bee",
        "file,ant,bee\np00.png,1,0\np01.png,1,1\np02.png,0,1",
    ],
)
def test_several_labels_for_one_image_are_refused(tmp_path, text):
    build(tmp_path, pictures(["p00.png", "p01.png", "p02.png"]) | {"a.csv": text})
    for source in (tmp_path, tmp_path / "a.csv"):
        with pytest.raises(LookalikeError, match="one label for each image"):
            load_dataset(source)


@pytest.mark.parametrize("slip", ["ant.", "\uff41\uff4e\uff54", "ANT"])
def test_a_slip_in_a_label_is_no_class(tmp_path, slip):
    build(tmp_path, {"a.png": None, "b.png": None, "a.csv": f"file,label\na.png,ant\nb.png,{slip}"})
    with pytest.raises(LookalikeError, match="spell them alike"):
        load_dataset(tmp_path)


def test_a_skipped_row_is_a_warning_that_quotes_its_cause(tmp_path):
    rows = placed("{id}.png") | {"p00.png": ("NA", "train")}
    build(tmp_path, pictures(rows) | {"a.csv": table(["file", "label"], labelled(rows))})
    with pytest.warns(LookalikeWarning, match=r"p00\.png: has no label .* 'NA'"):
        assert len(load_dataset(tmp_path / "a.csv")) == 11


@pytest.mark.parametrize("source", ["", "train"])
def test_a_class_called_train_inside_the_training_split(tmp_path, source):
    known = ["bus", "car", "train"]
    build(tmp_path, pictures(f"train/{label}/{n}.png" for label in known for n in range(2)))
    assert labels_of(load_dataset(tmp_path / source, known_classes=known)) == sorted(known * 2)


@pytest.mark.parametrize(
    "flag",
    [
        {"group_column": "a"},
        {"split_column": "a"},
        {"image_column": "a"},
        {"label_column": "a"},
        {"class_level": 1},
        {"label_pattern": "a"},
    ],
)
def test_a_flag_that_the_source_cannot_use_is_refused(tmp_path, flag):
    folder = build(tmp_path / "folder", pictures(placed("{label}/{id}.png")))
    sources = ["digits", (images(4), [0, 1, 0, 1]), load_dataset(folder)]
    sources += [write(tmp_path / "a.npz", arrays(x=images(2), y=[0, 1]))]
    sources += (
        [folder]
        if "column" in next(iter(flag))
        else [write(folder / "a.csv", b"file,label\nant/p00.png,a")]
    )
    for source in sources:
        with pytest.raises(LookalikeError, match="--" + next(iter(flag)).replace("_", "-")):
            load_dataset(source, **flag)


def test_arrays_obey_flags(tmp_path):
    columns = {"coarse": [5, 5, 6, 6], "part": ["train", "test"] * 2, "names": list("abcd")}
    path = write(tmp_path / "a.npz", arrays(x=images(4), y=[0, 1, 2, 3], **columns))
    dataset = load_dataset(path, label_column="coarse", split_column="part", exclude="d")
    assert rows_of(dataset) == {"a": (5, "train"), "b": (5, "test"), "c": (6, "train")}


def test_a_data_set_takes_new_labels():
    dataset = load_dataset(images(3), [0, 1, 2])
    assert labels_of(load_dataset(dataset, ["b", "a", "b"])) == ["b", "a", "b"]
    with pytest.raises(LookalikeError, match="3 rows but there are 2 labels"):
        load_dataset(dataset, [0, 1])


def test_arrays_whose_test_has_no_labels(tmp_path):
    x = images(4)
    path = write(
        tmp_path / "a.npz", arrays(x_train=x, y_train=[0, 1] * 2, x_test=x, y_test=[-1] * 4)
    )
    with pytest.warns(LookalikeWarning, match="x_test"):
        assert labels_of(load_dataset(path)) == [0, 1] * 2


def test_a_test_split_of_other_classes_is_refused():
    x = images(8)
    with pytest.raises(LookalikeError, match="none of the training classes"):
        lookalike.train(x[:6], [0, 1] * 3, test=(x[6:], ["a", "b"]), save=False)


def test_zips_that_only_windows_can_read(tmp_path):
    path = pack(tmp_path / "a.zip", {"XXXXXX/a.png": encoded(noise(0))})
    data = path.read_bytes()
    deflate64 = bytearray(data)
    deflate64[data.index(b"PK\1\2") + 10] = 9
    for content in (data.replace(b"XXXXXX", "ソファ".encode("shift_jis")), deflate64):
        with pytest.raises(LookalikeError, match="unpack it first"):
            load_dataset(write(path, content))


def test_many_files_of_one_name_take_linear_work(tmp_path):
    first = write(tmp_path / "image.png", encoded(noise(0)))

    def calls(count):
        root = tmp_path / str(count)
        for number in range(count):
            (root / f"case{number}").mkdir(parents=True)
            os.link(first, root / f"case{number}/image.png")
        cells = [(f"C:/data/case{number}/image.png", number % 2) for number in range(count)]
        path, events = write(root / "a.csv", table(["file", "label"], cells).encode()), []
        sys.setprofile(lambda *_: events.append(None))
        try:
            assert len(load_dataset(path)) == count
        finally:
            sys.setprofile(None)
        return len(events)

    assert calls(800) < 5 * calls(200)


def test_the_tiles_are_read_without_their_masks(real_data):
    dataset = load_dataset(real_data("tiles.zip"))
    assert {name[-4:] for name in dataset.names} == {".jpg"}
    assert len(dataset.skipped) == len(dataset) and np.ptp(dataset.labels)
