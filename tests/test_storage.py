import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from multiprocessing import get_context

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import lookalike as lk
from lookalike.disk import replacing
from lookalike.storage import rows_file
from tests.support import blobs, cli, command, write_folders

KNN = {"classifier": "knn", "k": 3, "metric": "l2", "weights": "distance"}
SOFTMAX = {"classifier": "softmax", "C": 1}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")


@pytest.fixture
def run(tmp_path):
    return lk.train(*blobs(), output=tmp_path / "run", **KNN).folder


@pytest.fixture
def more(tmp_path):
    X, y = blobs(40, classes=4, seed=1)
    np.savez(tmp_path / "more.npz", x=X, y=y)
    return tmp_path / "more.npz"


@pytest.mark.parametrize("classifier", ["knn", "svm", "softmax"])
@pytest.mark.parametrize("mapped", [False, True])
def test_a_saved_model_predicts_as_before(tmp_path, monkeypatch, classifier, mapped):
    if mapped:
        monkeypatch.setattr(rows_file, "LARGEST_IN_MEMORY", 0)
    X, y = blobs(spread=3)
    result = lk.train(np.asfortranarray(X), y, output=tmp_path, classifier=classifier)
    assert lk.load(tmp_path).classify(X * 1.2) == result.model.classify(X * 1.2)


def test_damage_anywhere_in_a_model_file_is_noticed(run):
    path = run / "model.safetensors"
    whole = path.read_bytes()
    expected = lk.load(run).classify(blobs(5)[0])
    for position in range(0, len(whole), 23):
        path.write_bytes(whole[:position])
        with pytest.raises(lk.LookalikeError, match="damaged"):
            lk.load(run)
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            assert lk.load(run).classify(blobs(5)[0]) == expected  # the flip hit padding
        except lk.LookalikeError as error:
            assert "model.safetensors" in str(error)


def test_a_newer_model_asks_for_an_upgrade(run):
    path = run / "model.safetensors"
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    save_file(load_file(path), run / "next.safetensors", {**metadata, "version": "99"})
    with pytest.raises(lk.LookalikeError, match="upgrade lookalike"):
        lk.load(run / "next.safetensors")


def test_a_users_own_file_is_not_replaced(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(lk.LookalikeError, match="already holds"):
        lk.train(*blobs(), output=tmp_path)
    assert (tmp_path / "report.html").read_text() == "mine"


@pytest.mark.parametrize("settings", [KNN, SOFTMAX])
def test_adding_b_to_a_equals_fitting_on_both(tmp_path, settings):
    options = {"features": "pixels", "final": True, **settings}
    for root in (tmp_path / "a", tmp_path / "both"):
        write_folders(root, ["2", "30"])
    for root in (tmp_path / "b", tmp_path / "both"):
        write_folders(root, ["30", "10"], seed=1, first_label=1)
    lk.train(tmp_path / "a", output=tmp_path / "run", **options)
    addition = lk.add(tmp_path / "run", tmp_path / "b")
    grown, whole = (
        lk.load(tmp_path / "run"),
        lk.train(tmp_path / "both", save=False, **options).model,
    )
    assert (addition.added, addition.new_classes) == (20, ["10"])
    assert grown.classes == whole.classes == ["2", "10", "30"]
    noise = np.random.default_rng(0).integers(0, 200, (50, 24, 24, 3), np.uint8)
    assert (grown.predict(noise) == whole.predict(noise)).all()


def test_add_keeps_the_old_run_and_twice_adds_once(run, more):
    before = {path.name: path.read_bytes() for path in run.iterdir()}
    assert "Test accuracy" in cli("add", run, more).stdout
    assert json.loads((run / "result.json").read_text())["counts"] == {"train": 136, "test": 24}
    assert {path.name: path.read_bytes() for path in (run / "earlier/1").iterdir()} == before
    assert (run / "report.html").read_bytes() != before["report.html"]
    again = lk.add(run, more)
    assert (again.added, again.already_known, len(again.model.rows)) == (0, 40, 136)
    assert not (run / "earlier/2").exists()


def test_two_adds_at_once_lose_nothing(run, tmp_path):
    jobs = []
    for seed in (1, 2, 3):
        X, y = blobs(30, seed=seed)
        np.savez(tmp_path / f"{seed}.npz", x=X, y=y)
        jobs.append(subprocess.Popen(command("add", run, tmp_path / f"{seed}.npz")))
    assert [job.wait() for job in jobs] == [0, 0, 0]
    assert len(lk.load(run).rows) == 96 + 90


@pytest.mark.filterwarnings("ignore:Another run took")
def test_trainings_at_once_on_one_folder_each_keep_their_run(tmp_path):
    def train(size):
        try:
            return lk.train(*blobs(size), output=tmp_path / "run", **KNN)
        except lk.LookalikeError as error:  # it started after another had finished
            assert "already holds a run" in str(error)

    with ThreadPoolExecutor(3) as pool:
        results = [result for result in pool.map(train, (60, 90, 120)) if result]
    assert len({result.folder for result in results}) == len(results) > 0
    for result in results:
        saved = json.loads((result.folder / "result.json").read_text())
        assert (
            len(lk.load(result.folder).rows) == saved["counts"]["train"] == len(result.model.rows)
        )


def killed_at(step, folder, work):
    """Do the work in a process that dies just before its n-th change to the folder."""
    changes = count(1)

    def die(event, arguments):
        is_change = event in ("os.rename", "os.mkdir", "os.chmod") and str(folder) in str(
            arguments[0]
        )
        if is_change and next(changes) == step:
            os.kill(os.getpid(), signal.SIGKILL)

    child = get_context("fork").Process(target=lambda: (sys.addaudithook(die), work()))
    child.start()
    child.join()
    assert child.exitcode in (0, -signal.SIGKILL)
    return child.exitcode != 0


@posix_only
def test_a_kill_at_any_step_of_add_leaves_the_old_model_or_the_new(tmp_path, more):
    sizes = set()
    for step in range(1, 60):
        run = lk.train(*blobs(), output=tmp_path / f"run{step}", **KNN).folder
        was_killed = killed_at(step, run, partial(lk.add, run, more))
        sizes.add(size := len(lk.load(run).rows))
        if (run / "result.json").exists():
            assert json.loads((run / "result.json").read_text())["counts"]["train"] == size
        assert len(lk.add(run, more).model.rows) == 136
        if not was_killed:
            break
    assert sizes == {96, 136}


@posix_only
def test_a_kill_at_random_moments_of_add_loses_nothing(run, tmp_path):
    X, y = blobs(10**4, seed=5)

    def keep_adding():
        for row in range(len(lk.load(run).rows) - 96, len(X)):
            lk.add(run, X[[row]], y[[row]])

    for delay in np.random.default_rng(0).uniform(0.05, 0.5, 8):
        (child := get_context("fork").Process(target=keep_adding)).start()
        child.join(delay)
        child.kill()
        child.join()
        rows = lk.load(run).rows
        assert {bytes(x) for x in X[: len(rows) - 96]} <= set(map(bytes, rows.vectors))
        assert all(lk.load(path).classes == [0, 1, 2] for path in run.glob("earlier/*/model.*"))
    assert lk.add(run, X[-1:], y[-1:]).result.test.count == 24


@posix_only
def test_a_kill_at_any_step_of_train_leaves_no_model_or_a_whole_one(tmp_path, more):
    outcomes = set()
    for step in range(1, 60):
        run = tmp_path / f"run{step}"
        was_killed = killed_at(step, run, partial(lk.train, more, output=run, **KNN))
        outcomes.add(len(lk.load(run).rows) if (run / "model.safetensors").exists() else None)
        if not was_killed:
            break
    assert outcomes == {None, 32}


@posix_only
def test_the_next_run_clears_what_a_kill_left_and_nothing_else(tmp_path, more):
    run = tmp_path / "run"
    assert killed_at(4, run, partial(lk.train, more, output=run, **KNN))
    assert list(run.glob(".*.partial"))
    (run / ".notes.partial").touch()
    cli("train", more, "-o", run, "--classifier", "knn", "--metric", "l2")
    assert [path.name for path in run.glob(".*")] == [".notes.partial"]
    with replacing(run / "live.txt") as live:
        cli("inspect", more, "--save", run / "seen.html")
        assert live.exists()


@posix_only
def test_a_full_disk_damages_nothing(run, more, tmp_path):
    import resource

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    before = {path.name: path.read_bytes() for path in run.iterdir()}
    assert "Error" in cli("add", run, more, status=1, preexec_fn=no_room).stderr
    assert {path.name: path.read_bytes() for path in run.glob("[!.]*")} == before
    flags = "--classifier", "knn", "--metric", "l2"
    cli("train", more, "-o", tmp_path / "new", *flags, status=1, preexec_fn=no_room)
    assert not list((tmp_path / "new").iterdir())
