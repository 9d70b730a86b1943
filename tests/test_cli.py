import csv
import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

from tests.support import blobs, cli, cli_json, command, write_folders

QUICK = ("--features", "pixels", "--classifier", "knn", "--metric", "l2")
AWKWARD = ["<script>", "=1+1", "[red]", "猫", "bell\x07\x1b[31m"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with photos/, and the run that was trained on them."""
    folder = tmp_path_factory.mktemp("home")
    write_folders(folder / "photos")
    (folder / "photos" / "cats" / "broken.png").write_bytes(b"")
    (folder / "train.json").write_text(cli("train", "photos", *QUICK, "--json", cwd=folder).stdout)
    return folder


def test_train_prints_and_saves_its_result(home):
    printed = json.loads((home / "train.json").read_text())
    run = home / "runs" / "photos"
    assert printed["classes"] == ["cats", "dogs"]
    assert [skipped["path"] for skipped in printed["skipped"]] == ["cats/broken.png"]
    assert printed["chosen"] in printed["candidates"]
    assert (printed["test"]["accuracy"], printed["test"]["count"]) == (1, 4)
    assert json.loads((run / "result.json").read_text())["test"] == printed["test"]
    files = [
        "model.safetensors",
        "predictions.csv",
        "report.html",
        "result.json",
        "test.safetensors",
    ]
    assert sorted(path.name for path in run.iterdir()) == files
    assert len((run / "predictions.csv").read_text().splitlines()) == 5
    assert not any(str(home).encode() in (run / name).read_bytes() for name in files)


def test_digits_with_no_flags(tmp_path):
    done = cli("train", "digits", cwd=tmp_path)
    result = json.loads((tmp_path / "runs" / "digits" / "result.json").read_text())
    assert result["test"]["accuracy"] > 0.97
    assert f"{result['test']['accuracy']:.2%}" in done.stdout
    tried = {(each["features"], each["classifier"]) for each in result["candidates"]}
    assert tried == {(f, c) for f in ("pixels", "hog") for c in ("knn", "svm", "softmax", "ridge")}


def test_a_second_run_goes_beside_the_first_and_counts_its_test(home):
    again = cli_json("train", "photos", *QUICK, "--no-report", cwd=home)
    assert (again["run"], again["test"]["earlier_runs"]) == (os.path.join("runs", "photos-2"), 1)  # noqa: PTH118
    assert not (home / again["run"] / "report.html").exists()


def test_a_separate_test_folder(home, tmp_path):
    test = write_folders(tmp_path / "later", ["dogs"], each=3, seed=1, first_label=1)
    result = cli_json("train", home / "photos", *QUICK, "--test", test, "-o", tmp_path / "run")
    assert result["counts"] == {"train": 20, "test": 3}
    assert result["test"]["accuracy"] == 1


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("train nowhere", "nowhere"),
        ("train photos -o runs/photos", "already holds a run"),
        ("train photos -o train.json/run", "train.json"),
        ("train photos --k 0", "--k"),
        ("train photos --k three", "--k"),
        ("train photos --C -1", "--C"),
        ("train photos --metric l3", "--metric"),
        ("train photos --features sift", "sift"),
        ("train photos --folds 1", "--folds"),
        ("train photos --folds 3 --validation 4", "--validation"),
        ("train photos --classifier svm --k 3", "--classifier"),
        ("train photos --threads 0", "threads"),
        ("predict photos photos", "no model"),
        ("predict train.json photos", "train.json"),
        ("predict runs/photos missing.png", "missing.png"),
        ("predict photos/cats/0-0.png runs/photos", "first argument"),
        ("predict runs/photos photos --csv out.csv", "> out.csv"),
        ("evaluate runs/photos runs/photos", "is a run"),
        ("similar runs/photos photos/dogs", "one image"),
        ("embed photos -o train.json", ".npz"),
    ],
)
def test_a_mistake_gets_one_sentence_and_status_2(home, arguments, cause):
    assert cause in cli(*arguments.split(), cwd=home, status=2).stderr.splitlines()[-1]


def test_predict_gives_every_input_a_row(home):
    rows = cli_json(
        "predict", "runs/photos", "photos/dogs/0-1.png", "photos/cats", cwd=home, status=1
    )
    assert [row["label"] for row in rows] == ["dogs", *["cats"] * 10, None]
    assert rows[-1]["path"].endswith("broken.png") and rows[-1]["error"]
    assert sum(rows[0]["probabilities"].values()) == pytest.approx(1)
    assert rows[0]["unknown"] is False


def test_evaluate_says_how_many_images_it_left_out(home):
    scored = cli_json("evaluate", "runs/photos/model.safetensors", "photos", cwd=home)
    assert (scored["count"], scored["left_out"]) == (4, 16)
    assert "Left out 16 images" in cli("evaluate", "runs/photos", "photos", cwd=home).stdout


def test_similar_lists_and_draws_the_neighbours(home, tmp_path):
    query = write_folders(tmp_path, each=1, seed=5) / "dogs" / "5-0.png"
    found = cli_json(
        "similar", home / "runs/photos", query, "--k", 3, "--save", tmp_path / "near.png"
    )
    assert [each["label"] for each in found] == ["dogs"] * 3
    nearest = np.asarray(Image.open(home / "photos" / found[0]["path"]), float)
    assert found[0]["distance"] == pytest.approx(np.linalg.norm(nearest - Image.open(query)))
    assert Image.open(tmp_path / "near.png").width > 100


def test_inspect_counts_classes_and_finds_copies(tmp_path):
    write_folders(tmp_path, each=4)
    (tmp_path / "dogs" / "copy.png").write_bytes((tmp_path / "cats" / "0-2.png").read_bytes())
    found = cli_json("inspect", tmp_path)
    assert found["splits"] == {"train": {"cats": 4, "dogs": 5}}
    assert found["duplicates"] == [["cats/0-2.png", "dogs/copy.png"]]
    assert "labels differ" in cli("inspect", tmp_path).stdout


def test_embedded_vectors_train_to_the_same_result(home, tmp_path):
    vectors = tmp_path / "vectors.npz"
    cli("embed", home / "photos", "-o", vectors, "--features", "hog")
    direct = cli_json("train", home / "photos", "--features", "hog", "-o", tmp_path / "a")
    indirect = cli_json("train", vectors, "-o", tmp_path / "b")
    assert indirect["chosen"] == {**direct["chosen"], "features": "vectors"}
    cli("embed", home / "photos" / "dogs", "-o", vectors, "--features", "hog")
    assert len(cli_json("predict", tmp_path / "b", vectors)) == 10


def test_stress_prints_a_table_and_writes_a_page(home, tmp_path):
    done = cli("stress", home / "runs/photos", home / "photos", "-o", tmp_path / "stress.html")
    assert "occlusion" in done.stdout.lower()
    assert "occlusion" in (tmp_path / "stress.html").read_text(encoding="utf-8").lower()


def test_names_stay_text_in_the_terminal_and_in_spreadsheets(tmp_path):
    write_folders(tmp_path / "=photos", AWKWARD, each=5)
    printed = cli("train", "=photos", *QUICK, "-o", "run", cwd=tmp_path).stdout
    assert all(name in printed for name in AWKWARD[:4])
    assert "\x1b" not in printed and r"bell\x07\x1b[31m" in printed
    saved = (tmp_path / "run" / "predictions.csv").read_text(encoding="utf-8")
    for text in (saved, cli("predict", "run", "=photos", "--csv", cwd=tmp_path).stdout):
        assert text.startswith("\ufeff")
        cells = {cell for row in csv.reader(text.splitlines()) for cell in row}
        assert {"<script>", "'=1+1", "[red]", "猫"} <= cells
        assert not any(cell.startswith("=") for cell in cells)


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "lookalike", "train", "--help"],
        capture_output=True,
        text=True,
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "--features" in done.stdout and "typer" in loaded
    assert not loaded & {"numpy", "numba", "sklearn", "PIL", "onnxruntime"}


def test_a_second_run_compiles_nothing(tmp_path):
    environment = {**os.environ, "NUMBA_DEBUG_CACHE": "1"}
    _, log = (cli("train", "digits", cwd=tmp_path, env=environment).stdout for _ in range(2))
    assert "data loaded" in log and "data saved" not in log


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_ends_a_run_and_leaves_nothing(tmp_path):
    X, y = blobs(40_000, length=300, spread=30)
    np.savez(tmp_path / "large.npz", x=X, y=y)
    with subprocess.Popen(
        command("train", "large.npz"), cwd=tmp_path, stderr=subprocess.PIPE
    ) as run:
        run.stderr.readline()
        time.sleep(0.3)
        run.send_signal(signal.SIGINT)
        assert b"Traceback" not in run.stderr.read()
    assert run.returncode == 130
    assert not (tmp_path / "runs").exists()


def test_train_leads_with_the_verdict_and_ends_with_what_to_do(tmp_path):
    X, y = blobs(400, 2)
    y[:3] = 1 - y[:3]  # wrong labels
    y[370:] = 2  # a rare class that looks like the others
    np.savez(tmp_path / "data.npz", x=X, y=y)
    said = cli("train", "data.npz", "--classifier", "softmax", "-o", "a run", cwd=tmp_path).stdout
    verdict, steps = said.split("Next:")
    assert verdict.startswith("Test accuracy") and "Rare classes do worse" in verdict
    assert "Found: 2 0%" in verdict
    assert all(words in steps for words in ("report.html", "suspect label", "--measure balanced"))
    assert steps.endswith('lookalike predict "a run" VECTORS.npz\n')


def test_inspect_cuts_long_lists_but_keeps_what_is_rare(tmp_path):
    write_folders(tmp_path, each=40)
    for number in range(40):
        twin = "dogs" if number == 39 else "cats"
        (tmp_path / twin / f"copy{number}.png").write_bytes(
            (tmp_path / "cats" / f"0-{number}.png").read_bytes()
        )
        (tmp_path / "cats" / f"broken{number}.png").write_bytes(b"no picture")
    (tmp_path / "dogs" / "nothing.png").touch()
    said = cli("inspect", tmp_path).stdout
    assert len(said.splitlines()) < 50 and "and 30 more" in said and "and 31 more" in said
    assert "labels differ" in said and "nothing.png" in said


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize(
    "where",
    [
        "type('Finalised', (), {'__del__': lambda _: stop()})(); time.sleep(5)",
        "exec('try: stop()\\nexcept BaseException: raise ImportError')",
    ],
)
def test_ctrl_c_at_an_awkward_moment_prints_nothing(where):
    script = f"""
import signal, time, lookalike.cli
def stop(): signal.raise_signal(signal.SIGINT)
def load(name): {where}
lookalike.cli.import_module = load
lookalike.cli.main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (130, "")
