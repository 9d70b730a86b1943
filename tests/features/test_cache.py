import signal
import sqlite3
import subprocess
import sys
import time

import numpy as np
import pytest

import lookalike as lk
from lookalike.compute.builds import built_once
from lookalike.compute.workers import Workers
from lookalike.data import Images
from lookalike.features import choose_features, runtime
from lookalike.features.cache import VectorCache
from tests.features.support import write_encoder

IMAGES = np.random.default_rng(0).integers(0, 256, (40, 8, 8, 3), np.uint8)
WRITER = """
import itertools, sys
import numpy as np
from lookalike.features.cache import VectorCache
cache = VectorCache("shared")
for start in itertools.count(int(sys.argv[1]), 100):
    hashes = np.arange(start, start + 100, dtype=np.uint64)
    cache.add(hashes, np.repeat(hashes[:, None], 384, axis=1))
    cache.save()
    print(start + 100, flush=True)
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOKALIKE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def embed(tmp_path, monkeypatch):
    """Embed with an encoder that returns its input, check the result, and count the work."""
    counts, embed_batch = [], runtime._embed_batch

    def counting(recipe, way, images):
        counts.append(len(images))
        return embed_batch(recipe, way, images)

    def embed(pixels, scale=1, crop=False, progress=None, method="extract"):
        counts.clear()
        encoder = write_encoder(tmp_path / "e.onnx", (1, 8, 8, 3), np.uint8, scale=scale)
        images = Images.from_array(pixels)
        features = choose_features(str(encoder), images, crop=crop)
        vectors = getattr(features, method)(images, Workers(progress=progress))
        np.testing.assert_array_equal(vectors, pixels.reshape(len(pixels), -1) * float(scale))
        return sum(counts)

    monkeypatch.setattr(runtime, "_embed_batch", counting)
    return embed


def test_only_new_content_is_computed(embed):
    assert embed(IMAGES[[0, 1, 0, 2, 1]]) == 3
    assert embed(IMAGES[::-1]) == 37
    assert embed(IMAGES) == 0


def test_other_settings_or_other_weights_under_one_name_share_nothing(embed):
    assert [embed(IMAGES), embed(IMAGES, crop=True), embed(IMAGES, scale=2)] == [40, 40, 40]


def test_passing_images_stay_out_of_the_cache(embed):
    assert [embed(IMAGES, method="extract_once"), embed(IMAGES)] == [40, 40]


def test_an_interrupted_run_keeps_its_work(embed):
    def interrupt(step, done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        embed(IMAGES, progress=interrupt)
    assert embed(IMAGES) == 40 - 3 * runtime.IMAGES_A_TASK


def test_a_damaged_cache_is_replaced(embed, cache):
    embed(IMAGES)
    next(cache.glob("vectors/*")).write_bytes(b"not a database" * 100)
    with pytest.warns(lk.LookalikeWarning, match="cache"):
        assert embed(IMAGES) == 40
    assert [embed(IMAGES), embed(IMAGES)] == [40, 0]


def test_a_full_disk_costs_only_the_cache(embed, monkeypatch):
    embed(IMAGES[:5])
    connect = sqlite3.connect

    def cramped(*arguments, **options):
        database = connect(*arguments, **options)
        database.execute("PRAGMA max_page_count = 2")
        return database

    with monkeypatch.context() as patch, pytest.warns(lk.LookalikeWarning, match="full"):
        patch.setattr(sqlite3, "connect", cramped)
        assert embed(IMAGES) == 35
    assert embed(IMAGES[:5]) == 0


def test_work_goes_on_without_a_cache_folder(embed, cache):
    cache.write_text("a file is in the way")
    with pytest.warns(lk.LookalikeWarning, match="LOOKALIKE_CACHE"):
        assert embed(IMAGES) == 40
    assert built_once("settings", ".bin", lambda: b"built") == b"built"


def test_a_built_network_is_kept_unless_damaged(cache):
    assert built_once("settings", ".bin", lambda: b"first") == b"first"
    assert built_once("settings", ".bin", lambda: b"second") == b"first"
    path = next(cache.glob("networks/*"))
    path.write_bytes(path.read_bytes()[:-1])
    assert built_once("settings", ".bin", lambda: b"third") == b"third"


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_two_writers_killed_at_once_lose_nothing_that_they_saved():
    starts = (0, 1_000_000)
    commands = [[sys.executable, "-W", "error", "-c", WRITER, str(start)] for start in starts]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    try:
        first = [writer.stdout.readline() for writer in writers]
        time.sleep(0.2)
    finally:
        for writer in writers:
            writer.kill()
    for start, line, writer in zip(starts, first, writers, strict=True):
        end = int((line + writer.communicate()[0]).split()[-1])
        assert writer.returncode == -signal.SIGKILL
        hashes = np.arange(start, end, dtype=np.uint64)
        found = list(VectorCache("shared").lookup(hashes))
        assert sum(len(positions) for positions, _ in found) == len(hashes)
        assert all((vectors == hashes[positions, None]).all() for positions, vectors in found)
