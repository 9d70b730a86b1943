import gzip
import io
import pickle
import shutil
import tarfile
import zipfile

import numpy as np
import pytest

from lookalike.data import Skipped, archives, load_dataset, load_inputs
from lookalike.errors import LookalikeError
from tests.data.files import encoded, labels_of, lay_out, noise, rows_of, write

NAMES = [f"pets/{s}/{c}/{n}.png" for s in ("train", "test") for c in ("cats", "猫") for n in "ab"]


def pack(path, files):
    """A zip or tar of {name: bytes}; in a tar, a str is a symbolic link's target."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(data, str):
                entry.type, entry.linkname, data = tarfile.SYMTYPE, data, b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


@pytest.mark.parametrize("format", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_is_its_folder(tmp_path, format):
    folder = lay_out(tmp_path / "in", [*NAMES, "__MACOSX/pets/._a.png"])
    large = noise(0, (80, 80, 3))
    write(folder / "pets/test/cats/0.png", encoded(large))
    path = shutil.make_archive(tmp_path / "pets", format, folder)
    before = sorted(tmp_path.rglob("*"))
    packed, loose = load_dataset(path), load_dataset(folder)
    assert (packed.name, rows_of(packed)) == ("pets", rows_of(loose))
    assert (packed.samples.hashes == loose.samples.hashes).all()
    assert np.array_equal(pickle.loads(pickle.dumps(packed.samples.take([0]))).read(0), large)
    assert load_inputs(path).names[0] == f"{path}/pets/test/cats/0.png"
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_manifests_and_arrays_inside_archives(tmp_path, name):
    files = {"d/labels.csv": b"id,label\n1,a\nimg\\2.png,b"}
    files |= {f"d/img/{n}.png": encoded(noise(n)) for n in (1, 2)}
    assert labels_of(load_dataset(pack(tmp_path / name, files))) == ["a", "b"]
    np.savez(stream := io.BytesIO(), x=np.eye(2), y=[4, 3])
    assert labels_of(load_dataset(pack(tmp_path / name, {"d.npz": stream.getvalue()}))) == [4, 3]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_entries_that_point_outside_are_only_names(tmp_path, name):
    files = {"../cats/a.png": encoded(noise(0)), "/dogs/a.png": encoded(noise(1))}
    files["dogs\\b.png"] = encoded(noise(2))
    (tmp_path / "inner").mkdir()
    dataset = load_dataset(pack(tmp_path / "inner" / name, files))
    assert list(dataset.names) == ["cats/a.png", "dogs/a.png", "dogs/b.png"]
    assert [path.name for path in sorted(tmp_path.rglob("*"))] == ["inner", name]


def test_links_in_a_tar_reach_only_its_own_files(tmp_path):
    outside = write(tmp_path / "outside.png", encoded(noise(1)))
    files = {"cats/a.png": encoded(noise(0)), "dogs/a.png": "../cats/a.png"}
    files |= {"dogs/loop.png": "loop.png", "dogs/out.png": str(outside)}
    dataset = load_dataset(pack(tmp_path / "a.tar", files))
    assert list(dataset.names) == ["cats/a.png", "dogs/a.png"]
    assert dataset.skipped[1] == Skipped("dogs/out.png", "no such file")


def test_utf_8_names_without_the_flag(tmp_path):
    path = pack(tmp_path / "a.zip", {"cafXX/a.png": encoded(noise(0))})
    write(path, path.read_bytes().replace(b"cafXX", "café".encode()))
    assert load_dataset(path).classes == ["café"]


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_a_truncated_archive_is_never_a_smaller_data_set(tmp_path, name):
    data = pack(tmp_path / name, {f"{n}/a.png": encoded(noise(n)) for n in range(9)}).read_bytes()
    for length in (0, 1024, 2048, 2100):
        with pytest.raises(LookalikeError, match="not a sound archive"):
            load_dataset(write(tmp_path / name, data[:length]))


def test_a_header_past_the_limit_is_refused_before_anything_is_expanded(tmp_path):
    entry = tarfile.TarInfo("cats/a.png")
    entry.size = 2**31
    with pytest.raises(LookalikeError, match=r"expands to over 2\.0 GiB"):
        load_dataset(write(tmp_path / "a.tar.gz", gzip.compress(entry.tobuf())))


def test_a_zip_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "FREE_EXPANSION", 1000)
    with pytest.raises(LookalikeError, match="past the limit"):
        load_dataset(pack(tmp_path / "a.zip", {"cats/a.bmp": bytes(10**6)}))
