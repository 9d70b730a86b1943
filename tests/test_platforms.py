"""What goes wrong on other platforms, simulated on this one."""

import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest

import lookalike as lk
from lookalike import errors
from lookalike.compute import workers
from lookalike.data.files import relative_names
from lookalike.errors import LookalikeError
from lookalike.features.networks import base
from lookalike.storage import rows_file
from tests.features.support import write_encoder
from tests.support import cli_json, write_folders


@pytest.fixture
def run(tmp_path):
    photos = write_folders(tmp_path / "photos")
    return lk.train(photos, features="pixels", classifier="ridge", output=tmp_path / "run").folder


def contents(folder):
    return {path: path.is_dir() or path.read_bytes() for path in folder.rglob("[!.]*")}


@pytest.mark.parametrize("held", ["predictions.csv", "report.html", "model.safetensors"])
def test_add_changes_nothing_while_windows_holds_a_file(run, tmp_path, monkeypatch, held):
    def replace(source, target):
        if run / held in (Path(source), Path(target)):
            raise PermissionError(13, "The file is being used by another process", held)
        os.rename(source, target)  # noqa: PTH104

    before = contents(run)
    monkeypatch.setattr(os, "replace", replace)
    with pytest.raises(PermissionError):
        lk.add(run, write_folders(tmp_path / "more", seed=1))
    assert contents(run) == before


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's maps")
def test_add_does_not_itself_hold_the_model_mapped(run, tmp_path, monkeypatch):
    def replace(source, target):
        assert str(target) not in Path("/proc/self/maps").read_text()
        os.rename(source, target)  # noqa: PTH104

    monkeypatch.setattr(rows_file, "LARGEST_IN_MEMORY", 0)
    monkeypatch.setattr(os, "replace", replace)
    assert lk.add(run, write_folders(tmp_path / "more", seed=1)).added == 20


def test_a_run_is_not_staged_in_a_private_folder(tmp_path, monkeypatch):
    """On Windows, a file keeps the owner-only ACL of a folder made with mode 0o700."""
    modes, mkdir = [], os.mkdir
    monkeypatch.setattr(
        os, "mkdir", lambda path, mode=0o777: (modes.append(mode), mkdir(path, mode))
    )
    lk.train(write_folders(tmp_path / "photos"), features="pixels", output=tmp_path / "run")
    assert set(modes) == {0o777}


def test_wildcards_are_expanded_for_inputs_and_not_for_exclude(run, tmp_path, monkeypatch, capfd):
    from typer import core

    from lookalike.cli import main

    assert len(cli_json("predict", run, "photos/cats/*.png", cwd=tmp_path)) == 10
    windows = SimpleNamespace(**vars(os) | {"name": "nt"})
    monkeypatch.setattr(core, "os", windows)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["lookalike", "inspect", "photos", "--exclude", "**/*1.png"])
    for module, name in ((sys, "stdout"), (warnings, "showwarning"), (signal, "signal")):
        monkeypatch.setattr(
            module, name, (lambda *_: None) if module is signal else getattr(module, name)
        )
    with pytest.raises(SystemExit, match="0"):
        main()
    assert "18 images" in capfd.readouterr().out


@pytest.mark.parametrize(
    "word", ["a b/", "./[[]x]/*.png", "^([^0-9]+?)[ ._-]*[0-9]", "it's", "a&b|c$"]
)
def test_advice_is_quoted_for_every_shell(word):
    assert errors.shell_words([word]) == f'"{word}"'
    assert (
        subprocess.check_output(f"printf %s {errors.shell_words([word])}", shell=True, text=True)
        == word
    )


@pytest.mark.parametrize("word", ["$(id)", "`id`", 'a"b', "a\\", "!!"])
def test_names_in_advice_stay_text(word):
    assert (
        subprocess.check_output(f"printf %s {errors.shell_words([word])}", shell=True, text=True)
        == word
    )


def test_paths_on_two_drives():
    paths = map(PureWindowsPath, [r"C:\a\1.png", r"D:\a\1.png"])
    assert relative_names(list(paths)) == ["C/a/1.png", "D/a/1.png"]


def test_threads_keep_to_a_containers_quota(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib reads a cgroup's quota in the same way
    assert workers.available_cores.__wrapped__() == 1


def test_onnx_runtime_leaves_out_its_unrepeatable_arm_path(tmp_path):
    session = base.open_session(write_encoder(tmp_path / "a.onnx").read_bytes())
    assert session.get_session_options().get_session_config_entry("mlas.disable_kleidiai") == "1"


def test_an_encoder_past_the_limit_of_onnx(tmp_path, monkeypatch):
    monkeypatch.setattr(base, "MOST_BYTES", 10)
    with pytest.raises(LookalikeError, match="2 GiB"):
        lk.Embedder(write_encoder(tmp_path / "a.onnx")).fit(write_folders(tmp_path / "photos"))


def test_workers_that_keep_dying_are_a_failure_of_the_system():
    distributed = pytest.importorskip("distributed")

    def result():
        raise distributed.KilledWorker("task", None, 3)

    future = SimpleNamespace(result=result, cancel=lambda: True)
    client = SimpleNamespace(nthreads=dict, submit=lambda *_, **__: future)
    with pytest.raises(OSError, match="for want of memory"):
        list(workers.Workers(client=client).spread(print, [()]))
