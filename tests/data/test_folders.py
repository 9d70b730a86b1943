import os
import unicodedata

import pytest

from lookalike.data import NoLabelsError, Skipped, load_dataset, load_inputs
from lookalike.errors import LookalikeError, LookalikeWarning
from tests.data.files import encoded, lay_out, noise, rows_of, write

PETS = ["cats/a.png", "cats/b.png", "dogs/a.png", "dogs/b.png"]


def under(*folders):
    return [f"{folder}/{name}" for folder in folders for name in PETS]


def test_litter_is_neither_class_nor_image(tmp_path):
    lay_out(tmp_path, [*PETS, "cats/._a.jpg", "__MACOSX/cats/a.png", ".ipynb_checkpoints/a.png"])
    lay_out(tmp_path, ["dogs/.ipynb_checkpoints/a.png", "cats/Thumbs.db"])
    for name in (".DS_Store", "LICENSE.txt", "LICENSE", "docs/notes.md", "cats/a.json", "a.csv"):
        write(tmp_path / name, b"words")
    dataset = load_dataset(tmp_path)
    assert (list(dataset.names), dataset.classes, dataset.skipped) == (PETS, ["cats", "dogs"], [])


@pytest.mark.parametrize(
    "folders",
    [
        ("train", "val", "test"),
        ("Train", "VALID", "Test"),
        ("training_set", "validation", "testing"),
    ],
)
def test_split_folders(tmp_path, folders):
    rows = rows_of(load_dataset(lay_out(tmp_path, under(*folders))))
    assert [rows[f"{folder}/dogs/a.png"] for folder in folders] == [
        ("dogs", "train"),
        ("dogs", "validation"),
        ("dogs", "test"),
    ]


def test_val_is_the_test_when_there_is_no_other(tmp_path):
    rows = rows_of(load_dataset(lay_out(tmp_path, under("train", "val"))))
    assert (rows["train/cats/a.png"][1], rows["val/cats/a.png"][1]) == ("train", "test")


def test_splits_inside_the_classes(tmp_path):
    names = [f"{kind}/{split}/a.png" for kind in ("cats", "dogs") for split in ("train", "test")]
    rows = rows_of(load_dataset(lay_out(tmp_path, names)))
    assert rows == {name: tuple(name.split("/")[:2]) for name in names}


def test_a_split_folder_outranks_a_deeper_folder_of_such_a_name(tmp_path):
    lay_out(tmp_path, [*under("train"), "test/cats/train/a.png"])
    assert rows_of(load_dataset(tmp_path))["test/cats/train/a.png"] == ("cats", "test")


def test_a_train_can_be_a_class(tmp_path):
    names = ["bus/a.png", "car/photo of a train.jpg", "train/a.png", "train/old/b.png"]
    rows = rows_of(load_dataset(lay_out(tmp_path, names)))
    assert rows == {name: (name.split("/")[0], "train") for name in names}


def test_the_class_is_the_first_level_that_branches(tmp_path):
    lay_out(tmp_path, [*under("pets/all"), "pets/all/cats/2020/may/c.png", "cover.png"])
    dataset = load_dataset(tmp_path)
    assert dataset.classes == ["cats", "dogs"]
    assert rows_of(dataset)["pets/all/cats/2020/may/c.png"] == ("cats", "train")
    assert dataset.skipped == [Skipped("cover.png", "not in a class folder")]


def test_wrappers_inside_splits(tmp_path):
    lay_out(tmp_path, [*under("seg_train/seg_train"), "seg_test/seg_test/dogs/x/a.png"])
    assert rows_of(load_dataset(tmp_path))["seg_test/seg_test/dogs/x/a.png"] == ("dogs", "test")


def test_classes_are_matched_by_name_across_splits(tmp_path):
    lay_out(tmp_path, [*under("train"), "test/dogs/a.png", "test/ants/a.png"])
    (tmp_path / "test/cats").mkdir()
    dataset = load_dataset(tmp_path)
    assert dataset.classes == ["ants", "cats", "dogs"]
    assert rows_of(dataset)["test/dogs/a.png"] == ("dogs", "test")
    assert rows_of(dataset)["test/ants/a.png"] == ("ants", "test")


def test_numbered_folders_keep_their_names_in_natural_order(tmp_path):
    dataset = load_dataset(lay_out(tmp_path, ["1/a.png", "2/a.png", "10/a.png"]))
    assert dataset.classes == ["1", "2", "10"]
    assert rows_of(dataset)["10/a.png"][0] == "10"


def test_composed_and_decomposed_names_are_one_class(tmp_path):
    decomposed = unicodedata.normalize("NFD", "café")
    lay_out(tmp_path, ["train/café/a.png", "train/tea/a.png", f"test/{decomposed}/a.png"])
    assert load_dataset(tmp_path).classes == ["café", "tea"]


def test_a_file_name_that_is_not_utf_8(tmp_path):
    try:
        lay_out(tmp_path, [os.fsdecode(b"caf\xe9/a.png"), "tea/a.png"])
    except (OSError, UnicodeError):
        pytest.skip("this file system has no such names")
    assert load_dataset(tmp_path).classes == ["caf\\xe9", "tea"]


def test_one_class_alone_loads(tmp_path):
    lay_out(tmp_path, ["new/cats/a.png", "more/cats/2023/a.png", "more/cats/2024/a.png"])
    assert load_dataset(tmp_path / "new").classes == ["cats"]
    for source in ("more", "more/cats", "new/cats"):
        assert load_dataset(tmp_path / source, known_classes=["cats", 1]).classes == ["cats"]
    assert load_dataset(tmp_path / "new/cats", class_level=0).classes == ["cats"]


@pytest.mark.parametrize("names", [["a.png", "b.png"], ["train/a.png", "test/a.png"]])
def test_unlabelled_images_are_told_apart(tmp_path, names):
    with pytest.raises(NoLabelsError, match="not in class folders"):
        load_dataset(lay_out(tmp_path, names))
    assert len(load_inputs(tmp_path).strict()) == 2


@pytest.mark.parametrize("extra", ["test/a.png", "unsorted/a.png"])
def test_pictures_with_no_labels_yet_are_left_out(tmp_path, extra):
    with pytest.warns(LookalikeWarning, match=f"{extra}: not in a class folder"):
        dataset = load_dataset(lay_out(tmp_path, [*under("train"), extra]))
    assert list(dataset.names) == under("train")


def test_the_class_level_settles_an_ambiguity(tmp_path):
    lay_out(tmp_path, under("bus", "test", "train"))
    with pytest.raises(LookalikeError, match="--class-level 1"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, class_level=1).classes == ["bus", "test", "train"]
    assert rows_of(load_dataset(tmp_path, class_level=2))["test/cats/a.png"] == ("cats", "test")


@pytest.mark.parametrize(
    "pattern", ["masks", "masks/", "*/masks/*", "**/masks/**", "*_m.png", "{}/cats/masks"]
)
def test_exclude(tmp_path, pattern):
    lay_out(tmp_path, [*PETS, "cats/masks/a_m.png"])
    assert list(load_dataset(tmp_path, exclude=pattern.format(tmp_path)).names) == PETS


def test_a_few_bad_files_are_skipped_and_many_are_an_error(tmp_path):
    lay_out(tmp_path, [f"{folder}/{n}.png" for folder in "abcd" for n in "wxyz"])
    write(tmp_path / "a/0.jpg", b"")
    assert load_dataset(tmp_path).skipped == [Skipped("a/0.jpg", "empty file")]
    for number in range(6):
        write(tmp_path / f"a/{number}.jpg", b"")
    with pytest.raises(LookalikeError, match=r"6 of 22 files .* a/0\.jpg \(empty file\)"):
        load_dataset(tmp_path)
    assert len(load_dataset(tmp_path, lenient=True).skipped) == 6


def test_losing_a_whole_class_is_an_error(tmp_path):
    write(lay_out(tmp_path, PETS) / "bats/scan.dcm", b"DICM")
    with pytest.raises(LookalikeError, match="class bats"):
        load_dataset(tmp_path)
    assert load_dataset(tmp_path, lenient=True).classes == ["cats", "dogs"]


def test_with_nothing_readable_the_reasons_can_still_be_listed(tmp_path):
    write(tmp_path / "cats/a.jpg", b"")
    dataset = load_dataset(tmp_path, lenient=True)
    assert (len(dataset), dataset.classes, len(dataset.skipped)) == (0, [], 1)


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_links_are_followed_and_loops_end(tmp_path):
    root = lay_out(tmp_path / "data", PETS)
    lay_out(tmp_path, ["elsewhere/a.png"])
    (root / "birds").symlink_to(tmp_path / "elsewhere")
    (root / "cats/up").symlink_to(tmp_path)
    (root / "cats/self").symlink_to("self")
    (root / "cats/dead.png").symlink_to("gone.png")
    (tmp_path / "elsewhere/back").symlink_to(root)
    os.mkfifo(root / "dogs/pipe.png")
    dataset = load_dataset(root)
    assert list(dataset.names) == ["birds/a.png", *PETS]
    assert dataset.skipped == [Skipped("cats/dead.png", "no such file")]


def test_a_picture_under_two_labels_or_splits_keeps_one_hash(tmp_path):
    for name in ("train/cats/x.png", "test/dogs/y.bmp"):
        write(tmp_path / name, encoded(noise(0), name[-3:]))
    assert len(set(load_dataset(tmp_path).samples.hashes)) == 1


def test_a_separate_test_source(tmp_path):
    lay_out(tmp_path, [*under("pets/train", "pets/val"), "later/ants/a.png", "later/dogs/a.png"])
    dataset = load_dataset(tmp_path / "pets", test=tmp_path / "later")
    rows = rows_of(dataset)
    assert (dataset.name, dataset.classes) == ("pets", ["ants", "cats", "dogs"])
    assert rows["val/cats/a.png"] == ("cats", "validation")
    assert rows["later/dogs/a.png"] == ("dogs", "test")
    assert dataset.samples.read(9) == load_inputs(tmp_path / "later/dogs/a.png").samples.read(0)
    lay_out(tmp_path, under("pets/test"))
    with pytest.warns(LookalikeWarning, match="4 test rows"):
        assert rows_of(load_dataset(tmp_path / "pets", test=tmp_path / "later")) == rows


def test_inputs_are_named_as_the_user_would(tmp_path, monkeypatch):
    monkeypatch.chdir(lay_out(tmp_path, ["new/10.png", "new/9.png", "one.png"]))
    inputs = load_inputs(["one.png", "gone.png", "new/", noise(0)])
    assert list(inputs.names) == ["one.png", "gone.png", "new/9.png", "new/10.png", "x[3]"]
    assert (len(inputs.samples), inputs.errors) == (4, {1: "no such file"})


@pytest.mark.parametrize(
    ("name", "message"),
    [("nothing", "no file or folder"), ("", "no images"), ("a.xlsx", "save it as CSV")],
)
def test_sources_that_hold_no_data(tmp_path, name, message):
    if name.endswith("xlsx"):
        write(tmp_path / name, b"PK")
    with pytest.raises(LookalikeError, match=message):
        load_dataset(tmp_path / name)
