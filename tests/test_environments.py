"""Places and ways in which a library gets used."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import lookalike as lk
from tests.support import blobs, write_folders


def test_from_several_threads_at_once(tmp_path):
    photos = write_folders(tmp_path)

    def job(_):
        return lk.train(photos, save=False).model.predict_proba(photos)

    shared = lk.train(*blobs(400), classifier="knn", save=False).model
    queries = [blobs(50, seed=seed)[0] for seed in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(each, job(0)) for each in pool.map(job, range(3)))
        answers = list(pool.map(shared.predict_proba, queries))
    assert np.array_equal(np.concatenate(answers), shared.predict_proba(np.concatenate(queries)))


def test_with_nowhere_to_keep_compiled_kernels(tmp_path):
    # A file where each folder should be stops even root from writing there.
    package = tmp_path / "site" / "lookalike"
    shutil.copytree(Path(lk.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (blocked := tmp_path / "home").touch()
    places = ("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR", "LOOKALIKE_CACHE")
    environment = (
        os.environ | dict.fromkeys(places, str(blocked)) | {"PYTHONPATH": str(package.parent)}
    )
    script = (
        "import lookalike as lk; print(lk.__file__);"
        "print(lk.train('digits', features='hog', classifier='knn', metric='l2').test.accuracy)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=environment,
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    imported, accuracy = done.stdout.splitlines()
    assert Path(imported).parent == package and float(accuracy) > 0.97
