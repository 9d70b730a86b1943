import csv
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
from PIL import Image

import lookalike as lk
from lookalike.errors import LookalikeError
from lookalike.labelling import heap
from lookalike.labelling.estimate import estimate
from tests.data.files import labels_of, write
from tests.features.support import photo
from tests.labelling.conftest import CLASSES, answer, open_heap, write_heap
from tests.support import cli


def rows_in(path, **options):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, **options))


def trained_labels(source):
    with warnings.catch_warnings(action="error"):
        dataset = lk.load_dataset(source)
    return dict(zip(dataset.names, labels_of(dataset), strict=True))


def test_a_few_answers_label_the_heap_and_only_they_are_stored(photos, truth):
    before, labeller = {path: path.read_bytes() for path in photos.iterdir()}, open_heap(photos)
    first = labeller.suggest(20)
    assert {each.label for each in first} == {None} and sum(each.drawn for each in first) == 4
    assert {truth[each.path] for each in first} == set(CLASSES)
    answer(labeller, truth)
    assert {each.path: each.label for each in labeller.predictions()} == truth
    assert {each.path for each in labeller.suggest(70)} == truth.keys() - labeller.labels.keys()
    rows = rows_in(photos / "labels.csv")
    assert [(row["file"], row["lookalike_by"]) for row in rows] == [
        (x.path, "person") for x in first
    ]
    assert trained_labels(photos) == open_heap(photos).labels == labeller.labels
    assert all(path.read_bytes() == content for path, content in before.items())


def test_a_given_label_stands(photos, truth):
    labeller = open_heap(photos)
    labeller.assign(truth | {"0.png": "bee"})
    assert labeller.predictions(["0.png", photos / "3.png"])[0].label == "bee"
    assert [(each.paths, each.suggested) for each in labeller.review()] == [(["0.png"], "ant")]
    labeller.assign({"0.png": "bee"})
    assert labeller.review() == open_heap(photos).review() == []


def test_a_labelled_set_is_cleaned_with_its_test_split(photos):
    truth = write_heap(
        photos, 60, lambda n, label: f"{'test' if n > 40 else 'train'}/{label}/{n}.png"
    )
    (photos / "test/ant/42.png").rename(photos / "test/cow/42.png")
    shutil.copy(photos / "train/bee/1.png", photos / "train/ant/copy.png")
    labeller = open_heap(photos)
    copies, suspect = labeller.review()
    assert (set(copies.paths), suspect.paths) == (
        {"train/bee/1.png", "train/ant/copy.png"},
        ["test/cow/42.png"],
    )
    assert {truth[name] for name in suspect.neighbors} == {"ant"}
    labeller.assign({"test/cow/42.png": "ant"})
    labeller.skip(["train/ant/copy.png"], usable=False)
    found, dataset = trained_labels(photos), lk.load_dataset(photos)
    assert (found["test/cow/42.png"], len(found), int((dataset.splits == 2).sum())) == (
        "ant",
        60,
        19,
    )


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_half_sorted_folder(photos, tmp_path, elsewhere):
    truth = write_heap(photos, 60, lambda n, label: f"{label}/{n}.png" if n < 9 else f"{n}.png")
    labeller = open_heap(photos, table := tmp_path / "mine/a.csv" if elsewhere else None)
    assert len(labeller.labels) == 9 and all(x.label == truth[x.path] for x in labeller.suggest())
    answer(labeller, truth)
    assert open_heap(photos, table).labels == labeller.labels
    assert sorted(trained_labels(table or photos).values()) == sorted(labeller.labels.values())


def test_folders_that_are_not_the_named_classes_are_only_storage(photos):
    truth = write_heap(photos, 30, lambda n, label: f"{'work' if n % 2 else 'home'}/{n}.png")
    answer(open_heap(photos, classes="ant,bee"), truth)
    assert len(trained_labels(photos)) == len(open_heap(photos).labels) == 20


@pytest.mark.parametrize("column", ["label", "Tier"])
@pytest.mark.parametrize("is_source", [False, True])
def test_someones_own_table_keeps_all_that_it_holds(photos, truth, column, is_source):
    notes = ";notes" * (column == "label")
    lines = ["My insects", "", f"id;{column}{notes}", "0;ant", "3;ant", "1;cow", "2;", "999;bee"]
    lines[3:] = [line + ';"=1+1; é"' * bool(notes) for line in lines[3:]]
    table = write(photos / "labels.csv", "\r\n".join(lines).encode("utf-16"))
    labeller = open_heap(table if is_source else photos)
    assert labeller.labels == {"0.png": "ant", "3.png": "ant", "1.png": "cow"}
    assert len(labeller.predictions()) == (4 if is_source else 90)
    labeller.assign({"2.png": "cow", "1.png": "bee"} | ({} if is_source else {"4.png": "bee"}))
    title, blank, *rest = table.read_text("utf-8-sig").splitlines()
    rows = list(csv.DictReader(rest, delimiter=";"))
    assert (title, blank) == ("My insects", "")
    assert [(row["id"], row[column]) for row in rows[:5]] == [
        ("0", "ant"),
        ("3", "ant"),
        ("1", "bee"),
        ("2", "cow"),
        ("999", "bee"),
    ]
    assert rows[2]["lookalike_before"] == "cow" and all(
        r.get("notes", "=1+1; é") == "=1+1; é" for r in rows[:5]
    )
    dataset = lk.load_dataset(photos, lenient=True)
    assert (
        dict(zip(dataset.names, labels_of(dataset), strict=True))
        == labeller.labels
        == open_heap(photos).labels
    )


def test_labels_follow_renamed_photos(photos, truth):
    open_heap(photos).assign(dict(list(truth.items())[:6]))
    (photos / "0.png").rename(photos / "new name.png")
    (photos / "1.png").rename(photos / "0.png")
    Image.open(photos / "2.png").rotate(1).save(photos / "2.png")
    expected = {"new name.png": "ant", "0.png": "bee"} | dict(list(truth.items())[2:6])
    labeller = open_heap(photos)
    assert labeller.labels == trained_labels(photos) == expected
    labeller.assign({"0.png": "cow", "6.png": "ant"})
    assert open_heap(photos).labels == expected | {"0.png": "cow", "6.png": "ant"}


def test_a_photo_may_be_renamed_while_it_is_labelled(photos, truth):
    labeller = open_heap(photos)
    labeller.assign({"0.png": "ant", "1.png": "bee"})
    asked = labeller.suggest(1)[0].path
    unseen = next(name for name in list(truth)[2:] if name != asked)
    for name in ("0.png", asked, unseen):
        (photos / name).rename(photos / f"new {name}")
    labeller.rename("ant", "emmet")
    labeller.assign({asked: "cow"})
    with pytest.raises(LookalikeError, match="moved or deleted, so that was not saved"):
        labeller.assign({unseen: "cow"})
    assert open_heap(photos).labels == {"new 0.png": "emmet", "1.png": "bee", f"new {asked}": "cow"}


def test_a_photo_that_takes_a_deleted_ones_name_does_not_take_its_label(photos, truth):
    kept = dict(list(truth.items())[3:33])
    open_heap(photos).assign(kept | {"0.png": "ant"})
    os.utime(photos / "1.png", (1e9, 1e9))
    (photos / "1.png").replace(photos / "0.png")
    labeller = open_heap(photos)
    assert labeller.labels == kept
    labeller.assign({"0.png": "bee"})
    (photos / "0.png").touch()
    assert open_heap(photos).labels == kept | {"0.png": "bee"}


def test_a_table_with_several_annotators_loses_nothing(photos, truth):
    lines = ["file,label,labelled_by", "0.png,ant,A", "0.png,bee,B", "1.png,bee,A", "1.png,,B"]
    table = write(photos / "labels.csv", "\n".join(lines).encode())
    labeller = open_heap(photos)
    assert labeller.labels == {"1.png": "bee"}
    labeller.assign({"0.png": "cow", "1.png": "cow"})
    labeller.assign({"0.png": "ant"})
    assert [row["lookalike_before"] for row in rows_in(table)] == ["ant", "bee", "bee", ""]
    labeller.undo()
    labeller.undo()
    assert [",".join(list(row.values())[:3]) for row in rows_in(table)][:3] == lines[1:4]


def test_classes_keep_their_order_and_so_their_keys(photos, truth):
    labeller = open_heap(photos)
    for name in ("2.png", "0.png", "1.png"):
        labeller.assign({name: labeller.add_class(truth[name])})
    assert list(open_heap(photos).classes) == ["cow", "ant", "bee"]


def test_a_half_sorted_folder_is_trained_on_as_it_is(photos):
    write_heap(photos, 60, lambda n, label: f"{label}/{n}.png" if n < 45 else f"{n}.png")
    assert sum(open_heap(photos).train().to_json()["counts"].values()) == 45


@pytest.mark.parametrize(
    "text", ["=1+1", "-a", "'=b", "NA", 'a,"b"', "<b>猫</b>", "ant|bee", "007"]
)
def test_names_stay_text(photos, truth, text):
    (photos / "1.png").rename(photos / "=x.png")
    given = {"0.png": "ant", "2.png": "bee", "=x.png": text}
    open_heap(photos).assign(given)
    assert open_heap(photos).labels == trained_labels(photos) == given
    assert not any(
        cell.startswith(("=", "-"))
        for row in rows_in(photos / "labels.csv")
        for cell in row.values()
    )


def test_two_labellers_and_a_spreadsheet_lose_none_of_each_others_labels(photos, truth):
    first, second = open_heap(photos), open_heap(photos)
    first.assign({"0.png": "ant"})
    second.assign({"1.png": "bee", "0.png": "cow"}, overwrite=False)
    with (photos / "labels.csv").open("a") as file:
        file.write("2.png,cow\n")
    first.assign({"3.png": "ant"})
    assert first.labels == second.labels == dict(list(truth.items())[:4])


def test_classes_are_renamed_merged_and_removed_and_each_step_undone(photos, truth):
    labeller, states = open_heap(photos, classes=["dog"]), []
    for step in (
        lambda: labeller.assign(dict(list(truth.items())[:9])),
        lambda: labeller.rename("ant", "emmet"),
        lambda: labeller.rename("emmet", "bee"),
        lambda: labeller.rename("cow", None),
        lambda: labeller.skip("1.png"),
    ):
        states.append(labeller.labels)
        step()
    assert labeller.classes == {"dog": 0, "bee": 5} and open_heap(photos).labels == labeller.labels
    assert "1.png" not in [each.path for each in labeller.suggest(90)]
    for state in states[::-1]:
        labeller.undo()
        assert open_heap(photos).labels == state
    with pytest.raises(LookalikeError, match="spell them alike"):
        labeller.assign({"0.png": "Dog"})
    with pytest.raises(LookalikeError, match="none of the photos"):
        labeller.assign({"../a.png": "dog"})


def test_a_label_that_was_acknowledged_survives_a_kill(photos, truth):
    script = (
        "import lookalike as lk; x = lk.Labeller('photos', features='pixels')\n"
        "for n in range(10**6): x.assign({f'{n % 90}.png': str(n)}); print(n, flush=True)"
    )
    for delay in (0.013, 0.057):
        with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
            first = process.stdout.readline()
            time.sleep(delay)
            process.send_signal(signal.SIGKILL)
            last = int((first + process.stdout.read()).split()[-1])
        assert open_heap(photos).labels[f"{last % 90}.png"] == str(last)


def test_a_failed_write_changes_nothing(photos, truth, monkeypatch):
    def replace(*_):
        raise PermissionError(13, "Permission denied")

    labeller = open_heap(photos)
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(LookalikeError, match="not saved"):
        labeller.assign({"0.png": "ant"})
    assert labeller.labels == {}


def test_train_tests_on_the_random_draws(photos):
    truth = write_heap(photos, 240)
    labeller = open_heap(photos)
    answer(labeller, truth, 3)
    with pytest.warns(lk.LookalikeWarning, match="Too few photos were drawn"):
        labeller.train(classifier="ridge", save=False)
    answer(labeller, truth, 6)
    with warnings.catch_warnings(action="error"):
        result = lk.train(photos, features="pixels", classifier="ridge", save=False)
    drawn = {
        row["file"]
        for row in rows_in(photos / "labels.csv")
        if row["lookalike_asked"] == "at random"
    }
    assert {result.dataset.names[row] for row in result.plan.test} == drawn and len(drawn) == 36
    low, high = labeller.estimate().interval
    assert low < high == 1 and labeller.estimate().remaining == 60


def test_the_estimate_holds_once_the_doubtful_photos_are_gone():
    rng, held = np.random.default_rng(0), []
    for _ in range(300):
        margins = rng.uniform(0, 1, 2000)
        right = rng.random(2000) < 0.5 + 0.49 * margins**0.4
        remaining = 60 + np.flatnonzero(margins[60:] > 0.2)
        low, high = estimate(margins[remaining], margins[:60], right[:60]).interval
        held.append(low <= right[remaining].mean() <= high and high - low < 0.35)
    assert np.mean(held) > 0.95


def test_a_family_is_labelled_as_one(photos):
    photos.mkdir()
    for number in range(120):
        Image.fromarray(photo(64, 64, number // 3)).rotate(2 * (number % 3)).save(
            photos / f"part{number // 3}_{number % 3}.png"
        )
    family = [each.path for each in open_heap(photos).family("part7_1.png")]
    assert family == [f"part7_{view}.png" for view in range(3)]


def test_it_is_usable_before_the_photos_are_embedded(photos, truth, monkeypatch):
    monkeypatch.setattr(heap.Heap, "fill", lambda *_, **__: None)
    labeller = open_heap(photos, wait=False)
    answer(labeller, truth, 2)
    assert len(labeller.labels) == 40 and labeller.estimate() is None and labeller.review() == []
    monkeypatch.undo()
    labeller.heap.fill(is_awaited=False)
    assert {each.path: each.label for each in labeller.predictions()} == truth


def test_reopening_decodes_only_what_changed(photos, hub_model, monkeypatch):
    hub_model("facebook/dinov2-small")
    write_heap(photos, 40)
    lk.Labeller(photos, features="dinov2-small")
    read = []
    (photos / "0.png").write_bytes((photos / "1.png").read_bytes())
    monkeypatch.setattr(
        heap.Looks,
        "of",
        lambda images, workers, of=heap.Looks.of: read.append(len(images)) or of(images, workers),
    )
    again = lk.Labeller(photos, features="dinov2-small")
    assert read == [1] and again.similar("0.png")[0].path == "1.png"


def test_a_damaged_photo_is_named_and_never_asked(photos, truth):
    write(photos / "bad.jpg", b"")
    labeller = open_heap(photos)
    assert labeller.predictions(["bad.jpg"])[0].error == "empty file"
    assert "bad.jpg" not in [each.path for each in labeller.suggest(100)]


def test_plain_messages(photos, truth, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    assert "There are no photos in empty" in cli("label", "empty", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("label", photos, "--port", taken.getsockname()[1], status=2)
    assert "give another --port" in done.stderr
    monkeypatch.setattr(os, "access", lambda path, mode: path != photos)
    with pytest.raises(LookalikeError, match="--labels a file elsewhere"):
        open_heap(photos)
    assert open_heap(photos, tmp_path / "a.csv").assign({"0.png": "ant"}) == 0


def test_a_rare_class_is_found_and_the_rest_guessed(real_data, photos, hub_model):
    hub_model("facebook/dinov2-small")
    sources = sorted(real_data("flowers").glob("*/*.jpg"))
    rare = [path for path in sources if path.parent.name == "sunflowers"]
    photos.mkdir()
    truth = {}
    for path in [path for path in sources if path not in rare][::2] + rare[:4]:
        truth[shutil.copy(path, photos).rpartition(os.sep)[2]] = path.parent.name
    labeller = lk.Labeller(photos)
    labeller.assign({rare[0].name: "sunflowers"})
    answer(labeller, truth, 3)
    assert labeller.classes["sunflowers"] >= 3
    assert np.mean([each.label == truth[each.path] for each in labeller.predictions()]) > 0.9
