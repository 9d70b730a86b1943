"""`add` tunes, calibrates and tests again, on a test that it never trains on."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lookalike as lk
from lookalike.errors import LookalikeError
from lookalike.storage.model_file import write_model
from tests.features.support import photo
from tests.support import blobs, cli_json, write_folders

pytestmark = pytest.mark.filterwarnings("ignore::lookalike.errors.LookalikeWarning")


@pytest.fixture
def photos(tmp_path):
    return write_folders(tmp_path / "photos", each=15)


@pytest.fixture
def run(photos, tmp_path):
    return lk.train(photos, features="pixels", classifier="ridge", output=tmp_path / "run").folder


def names_tested(run):
    with (run / "predictions.csv").open() as file:
        return {row["path"] for row in csv.DictReader(file)}


@pytest.mark.parametrize("kind", ["run", "model file", "before format 3"])
def test_the_runs_own_test_images_are_not_trained_on(run, photos, tmp_path, kind):
    tested, target = names_tested(run), run
    if kind == "model file":
        target = Path(shutil.copy(run / "model.safetensors", tmp_path / "mine.safetensors"))
    elif kind == "before format 3":
        old = lk.load(run)
        old.test_hashes, old.tuning, old.held_out = None, {}, None
        write_model(old, run / "model.safetensors")
        (run / "test.safetensors").unlink()
    assert (lk.add(target, photos).added, len(lk.load(target).rows)) == (0, 24)
    for seed in (1, 2):
        addition = lk.add(target, write_folders(photos, each=2, seed=seed))
        assert (addition.added, addition.test_rows) == (4, 6)
        assert set(addition.result.test.paths) == tested and tested.isdisjoint(
            lk.load(target).rows.names
        )
        assert len(lk.load(addition.earlier).rows) == len(addition.model.rows) - 4


def test_nor_are_their_resized_copies(tmp_path):
    images = np.stack([photo(64, 64, seed) for seed in range(40)])
    result = lk.train(
        images, np.arange(40) % 2, features="pixels", classifier="ridge", output=tmp_path
    )
    row = result.plan.test[0]
    assert lk.add(tmp_path, [Image.fromarray(images[row]).resize((48, 48))], [row % 2]).added == 0


def test_a_skipped_test_stays_unscored(photos, tmp_path):
    run = lk.train(
        photos, features="pixels", classifier="ridge", skip_test=True, output=tmp_path / "run"
    ).folder
    addition = lk.add(run, write_folders(photos, each=2, seed=1))
    assert addition.result.test is None and len(addition.model.rows) == 28


def test_a_new_label_replaces_the_old(run, photos):
    trained, tested = lk.load(run).rows.names[0], min(names_tested(run))
    labels = ["dogs" if name.startswith("cats") else "cats" for name in (trained, tested)]
    addition = lk.add(run, [photos / trained, photos / tested], labels)
    assert (addition.added, addition.relabelled, len(addition.model.rows)) == (0, 2, 24)
    assert addition.model.similar(photos / trained, 1)[0].label == labels[0]
    assert addition.result.test.accuracy == 5 / 6


def test_the_previous_model_is_there_to_compare_with(run, tmp_path):
    summary = cli_json(
        "add", run, write_folders(tmp_path / "more", ["yaks"], seed=1, first_label=2)
    )
    new = write_folders(tmp_path / "new", ["cats", "dogs", "yaks"], each=15, seed=2)
    comparison = cli_json("compare", summary["earlier"], run, new)
    assert (comparison["count"], comparison["accuracies"]) == (45, [2 / 3, 1])
    assert (
        comparison["differences"][0]["interval"][0] > 0 and "is better" in comparison["verdicts"][0]
    )


def test_labels_keep_their_type(tmp_path):
    dataset = lk.load_dataset(write_folders(tmp_path / "a"))
    run = lk.train(
        dataset, dataset.labels, features="pixels", classifier="ridge", output=tmp_path / "run"
    ).folder
    lk.add(run, write_folders(tmp_path / "b", ["1", "2"], seed=1, first_label=1))
    assert lk.load(run).predict(tmp_path / "b/2/1-0.png").tolist() == [2]
    lk.add(run, write_folders(tmp_path / "c", ["yaks"], seed=2, first_label=3))
    assert lk.load(run).predict(
        [tmp_path / "b/2/1-0.png", tmp_path / "c/yaks/2-0.png"]
    ).tolist() == [2, "yaks"]


@pytest.mark.parametrize("given", ["new", "new/yaks"])
def test_subfolders_of_a_class_do_not_become_classes(run, tmp_path, given):
    write_folders(tmp_path / "new/yaks", ["2023", "2024"], each=3, seed=1, first_label=2)
    assert lk.add(run, tmp_path / given).new_classes == ["yaks"]
    write_folders(tmp_path / "more/gnus", ["farm", "zoo"], each=3, seed=2, first_label=4)
    with pytest.raises(LookalikeError, match="may be gnus, or farm, zoo"):
        lk.add(run, tmp_path / "more")


def test_a_class_in_another_letter_case_is_no_new_class(run, tmp_path):
    known = lk.load(run).classes[0]
    write_folders(tmp_path / "new", [known.upper(), "yaks"], each=3, seed=1)
    with pytest.raises(LookalikeError, match="spell them alike"):
        lk.add(run, tmp_path / "new")


@pytest.mark.parametrize("classifier", [None, "softmax", "ridge"])
def test_a_class_of_three_is_predicted(tmp_path, classifier):
    X, y = blobs(400, 5, 32, spread=3)
    lk.train(X[y < 4], y[y < 4], classifier=classifier, output=tmp_path)
    addition = lk.add(tmp_path, X[y == 4][:3], [4] * 3)
    assert np.mean(addition.model.predict(X[y == 4][3:]) == 4) >= 0.5
    assert "each class weighs the same" in addition.result.notes[-1]


def test_unknown_is_measured_again_after_a_large_addition(tmp_path):
    lk.train(*blobs(24, length=4), classifier="ridge", output=tmp_path)
    before, after = lk.load(tmp_path), lk.add(tmp_path, *blobs(3000, length=4, seed=1)).model
    strangers, ordinary = (
        blobs(600, length=4, spread=2.2, seed=2)[0],
        blobs(600, length=4, seed=3)[0],
    )
    assert after.answer(strangers)[1].mean() >= before.answer(strangers)[1].mean()
    assert 0.01 < after.answer(ordinary)[1].mean() < 0.08


def test_three_tulips_find_others(real_data, hub_model, tmp_path):
    hub_model("facebook/dinov2-small")
    flowers = lk.load_dataset(real_data("flowers"))
    is_tulip = flowers.labels == flowers.classes.index("tulips")
    lk.train(flowers.take(~is_tulip), output=tmp_path, effort="quick")
    tulips = flowers.take(is_tulip)
    assert (
        lk.add(tmp_path, tulips.take(slice(3))).model.predict(tulips.take(slice(3, 33))) == "tulips"
    ).sum() >= 15
