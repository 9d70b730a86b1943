"""Damaged caches, full disks and silent servers end in the right answer or a plain error."""

import os
import socket
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import PngImagePlugin

import lookalike as lk
from lookalike.compute import builds, native
from lookalike.compute.workers import Workers
from lookalike.data import Images, load_dataset
from lookalike.errors import LookalikeError
from lookalike.features import choose_features
from lookalike.storage import sources
from tests.data.files import encoded, noise, write
from tests.features.support import write_encoder
from tests.support import blobs, cli, command, write_folders


@pytest.fixture
def run(tmp_path):
    photos = write_folders(tmp_path / "photos")
    return lk.train(photos, features="pixels", classifier="ridge", output=tmp_path / "run").folder


@pytest.fixture
def encoder(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_CACHE", str(tmp_path / "cache"))
    return str(write_encoder(tmp_path / "encoder.onnx"))


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_photo_that_is_replaced_gets_no_vector(tmp_path, encoder, format):
    path = write(tmp_path / "a.jpg", encoded(noise(0, (600, 600, 3)), format))
    images = load_dataset([path], [0]).samples
    write(path, encoded(noise(1, (600, 600, 3)), format))
    with pytest.raises(LookalikeError, match=r"a\.jpg changed"):
        choose_features(encoder, images).extract(images, Workers())


@pytest.mark.parametrize("side", [20, 80])
def test_nor_does_an_array_that_is_changed(encoder, side):
    images = Images.from_array(stack := noise(0, (2, side, side, 3)))
    stack[1] = 0
    with pytest.raises(LookalikeError, match="changed"):
        choose_features(encoder, images).extract(images, Workers())


def test_a_data_set_with_random_transforms_is_read_once(encoder):
    class Augmented:
        rng = np.random.default_rng(0)

        def __len__(self):
            return 3

        def __getitem__(self, index):
            return self.rng.integers(0, 256, (80, 80, 3), np.uint8), index

    assert len(lk.Embedder(encoder).transform(load_dataset(Augmented()))) == 3


@pytest.mark.filterwarnings("ignore::lookalike.errors.LookalikeWarning")
def test_zeroed_bytes_of_the_cache_never_give_a_wrong_vector(tmp_path, encoder):
    images = Images.from_array(noise(0, (300, 8, 8, 3)))
    features = choose_features(encoder, images)
    expected = features.extract(images, Workers())
    (path,) = (tmp_path / "cache/vectors").iterdir()
    sound = path.read_bytes()
    inside = sound.index(expected[7].tobytes())
    for start in (inside + 2, *range(0, len(sound), 4001)):
        write(path, sound[:start] + bytes(64) + sound[start + 64 :])
        assert (features.extract(images, Workers()) == expected).all()


def test_a_truncated_kernel_cache_is_built_again(tmp_path):
    script = "import lookalike as k, numpy as n; print(k.Embedder('hog').transform([n.eye(16)]))"
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    expected = subprocess.check_output([sys.executable, "-c", script], env=environment)
    for suffix in ("nbi", "nbc"):
        for path in (paths := list(tmp_path.rglob(f"*.{suffix}"))):
            write(path, path.read_bytes()[:40])
        assert subprocess.check_output([sys.executable, "-c", script], env=environment) == expected
        assert paths and all(path.stat().st_size > 40 for path in paths)


def test_a_truncated_note_of_sources_is_written_again(run, tmp_path):
    model = run / "model.safetensors"
    write(note := sources._note(model), note.read_bytes()[:9])
    lk.add(run, write_folders(tmp_path / "more", seed=1))
    assert [Path(each["source"]).name for each in sources.recall(model)] == ["more"]


def test_an_edit_to_any_source_of_a_layer_makes_its_builds_stale(tmp_path, monkeypatch):
    monkeypatch.setattr(builds, "_PACKAGE", tmp_path)
    keys = set()
    for path in ("features/kernels.py", "features/vit/geometry.py", "compute/simd.py"):
        write(tmp_path / path, b"ROWS = 6")
        builds._layer_key.cache_clear()
        keys.add(builds.source_key("lookalike.features.kernels"))
    builds._layer_key.cache_clear()
    assert len(keys) == 3


def test_a_failed_build_is_not_kept(monkeypatch):
    def compile_(module):
        if not (outcome := outcomes.pop()):
            raise native._NotSelfContained
        return outcome

    outcomes = [b"code", b""]
    monkeypatch.setattr(native, "_compile", compile_)
    built = [native.machine_code.__wrapped__("lookalike.features.trial") for _ in range(3)]
    assert built == [b"", b"code", b"code"]


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("export run -o", "a.onnx"),
        ("stress run more --most 2 -o", "a.html"),
        ("inspect photos --save", "a.html"),
        ("similar run photos/cats/0-0.png --save", "a.png"),
        ("similar run photos/cats/0-0.png --save", "a.webp"),
    ],
)
def test_a_command_replaces_only_its_own_file(run, tmp_path, words, name):
    write_folders(tmp_path / "more", seed=1)
    path = write(tmp_path / name, encoded(noise(0)))
    assert "did not write it" in cli(*words.split(), name, status=2, cwd=tmp_path).stderr
    assert path.read_bytes() == encoded(noise(0))
    path.unlink()
    for _ in range(2):
        cli(*words.split(), name, cwd=tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on a file's size")
@pytest.mark.parametrize("flags", [["--csv"], ["--json"], []])
def test_output_that_is_cut_short_is_a_failure(run, tmp_path, flags):
    import resource

    with (tmp_path / "out").open("w") as file:
        done = subprocess.run(
            command("predict", run, tmp_path / "photos", *flags),
            stdout=file,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
        )
    assert done.returncode == 1 and done.stderr.startswith(b"Error:")


@pytest.mark.parametrize("fault", [MemoryError(), OSError("out of memory when reading image file")])
def test_running_out_of_memory_is_not_damage(tmp_path, monkeypatch, fault):
    def load(self):
        raise fault

    path = write(tmp_path / "a.png", encoded(noise(0, (80, 80, 3))))
    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load", load)
    with pytest.raises(MemoryError):
        load_dataset([path], [0], lenient=True)


def test_many_rows_and_classes_need_little_memory():
    vectors, labels = blobs(3000, 1000)
    model = lk.train(vectors, labels, classifier="ridge", C=1, save=False).model
    queries = blobs(40_000, 1000, seed=1)[0]
    tracemalloc.start()
    answers = model.classify(queries, top=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [each.label for each in answers] == model.predict(queries).tolist()
    assert peak < 8 * 1000 * len(queries) / 1.5  # all the probabilities would take that


def test_a_hub_that_never_answers_is_an_error(tmp_path):
    script = (
        "from lookalike.features import hub; hub.ANSWER_SECONDS = 0.5; hub.hub_file('a/b', 'c')"
    )
    with socket.create_server(("127.0.0.1", 0)) as silent:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        environment |= {"HF_HOME": str(tmp_path), "no_proxy": "*"}
        environment["HF_ENDPOINT"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        done = subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, timeout=50
        )
    assert b"LookalikeError: Can't download a/b" in done.stderr and b"Timeout" in done.stderr
