import csv
import gzip
import hashlib
import os
import pickle
import socket
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from lookalike.compute.workers import Workers
from lookalike.data import TEST, load_dataset, load_inputs
from lookalike.data.readers import named
from lookalike.errors import LookalikeError
from tests.data.files import cifar_files, idx_bytes, labels_of, lay_out, noise, pixels_of, write
from tests.data.test_archives import pack
from tests.data.test_tables import write_parquet

IMAGES = noise(0, (5, 32, 32, 3))
LABELS = np.array([2, 0, 1, 1, 2])


@pytest.mark.parametrize("count", [3, 100])
@pytest.mark.parametrize(("binary", "protocol"), [(True, 0), (False, 2), (False, 4), (False, 5)])
def test_cifar_as_a_folder_and_as_its_archive(tmp_path, count, binary, protocol):
    classes = [f"kind {count - number}" for number in range(count)]
    files = cifar_files(IMAGES, LABELS, classes=classes, binary=binary, protocol=protocol)
    files = {f"cifar/{name}": data for name, data in files.items()}
    for name, data in files.items():
        write(tmp_path / name, data)
    for source in (tmp_path / "cifar", pack(tmp_path / "cifar.tar.gz", files)):
        dataset = load_dataset(source)
        assert (pixels_of(dataset) == IMAGES).all()
        assert labels_of(dataset) == [classes[label] for label in LABELS]
        assert dataset.splits.tolist() == [0, 0, 0, 2, 2]


def test_a_cifar_pickle_can_call_nothing(tmp_path):
    class Intruder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for content in (Intruder(), np.array([{}])):
        write(tmp_path / "data_batch_1", pickle.dumps({b"data": content, b"labels": [0]}))
        with pytest.raises(LookalikeError, match=r"data_batch_1 .*(mkdir|type O8)"):
            load_dataset(tmp_path)
    assert not (tmp_path / "made").exists()


def mnist_files(zipped):
    files = {}
    for prefix, rows in {"train": slice(3), "t10k": slice(3, None)}.items():
        end = "-ubyte.gz" if zipped else "-ubyte"
        files[f"{prefix}-images-idx3{end}"] = idx_bytes(IMAGES[rows, ..., 0], zipped)
        files[f"{prefix}-labels-idx1{end}"] = idx_bytes(np.uint8(LABELS[rows]), zipped)
    return files


@pytest.mark.parametrize("forms", [[False], [True], [False, True]])
def test_idx(tmp_path, forms):
    for zipped in forms:
        for name, data in mnist_files(zipped).items():
            write(tmp_path / name, data)
    dataset = load_dataset(tmp_path)
    assert (pixels_of(dataset) == IMAGES[..., :1]).all()
    assert (labels_of(dataset), dataset.splits.tolist()) == (LABELS.tolist(), [0, 0, 0, 2, 2])
    test_images = next(tmp_path.glob("t10k-images*"))
    assert labels_of(load_dataset(test_images)) == LABELS[3:].tolist()
    for path in tmp_path.glob("t10k-labels*"):
        path.unlink()
    assert len(load_inputs(test_images).strict()) == 2
    with pytest.raises(LookalikeError, match="needs its labels file"):
        load_dataset(tmp_path)


def test_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    dataset, digits = load_dataset("digits"), load_digits()
    assert (pixels_of(dataset)[..., 0] == 15 * digits.images).all()
    assert labels_of(dataset) == digits.target.tolist()


def test_a_path_wins_over_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(lay_out(tmp_path, ["digits/one/a.png"]))
    assert load_dataset("digits").classes == ["one"]


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Point `mnist` at a port of this test's, with a cache of its own."""
    monkeypatch.setenv("LOOKALIKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in mnist_files(True).items()}
    return lambda port: monkeypatch.setattr(
        named, "DOWNLOADS", {"mnist": named.Download(f"http://127.0.0.1:{port}/", checksums)}
    )


@pytest.fixture
def requests_served(tmp_path, offer):
    served = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            served.append(self.path)

    for name, data in mnist_files(True).items():
        write(tmp_path / "site" / name, data)
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(Handler, directory=tmp_path / "site")
    ) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        offer(site.server_port)
        yield served
        site.shutdown()


def test_a_named_set_downloads_once_with_progress(requests_served):
    reports = []
    workers = Workers(progress=lambda *report: reports.append(report))
    for name in ("mnist", "MNIST"):
        dataset = load_dataset(name, workers=workers)
        assert (dataset.name, labels_of(dataset)) == ("mnist", LABELS.tolist())
    assert len(requests_served) == 4
    size = len(mnist_files(True)["train-images-idx3-ubyte.gz"])
    assert ("Downloading train-images-idx3-ubyte.gz", size, size) in reports


def test_a_download_that_stalls_is_tried_again(requests_served, monkeypatch):
    def copy(handler, source, target):
        target.write(source.read(5 if len(requests_served) == 1 else -1))
        if len(requests_served) == 1:
            handler.rfile.read(1)  # until the client gives up

    monkeypatch.setattr(named, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(SimpleHTTPRequestHandler, "copyfile", copy)
    assert (len(load_dataset("mnist")), len(requests_served)) == (5, 5)


def test_a_wrong_download_is_not_kept(requests_served, tmp_path):
    write(tmp_path / "site/train-images-idx3-ubyte.gz", b"<html>")
    with pytest.raises(LookalikeError, match="checksum is wrong"):
        load_dataset("mnist")
    assert not list((tmp_path / "cache/datasets/mnist").iterdir())


def test_with_no_network_the_message_says_where_to_put_the_file(tmp_path, offer):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        offer(deaf.getsockname()[1])
        with pytest.raises(LookalikeError) as raised:
            load_dataset("mnist")
        folder = tmp_path / "cache/datasets/mnist"
        assert f"put it in {folder}" in str(raised.value)
        for name, data in mnist_files(True).items():
            write(folder / name, data)
        assert len(load_dataset("mnist")) == 5


def test_fashion_mnist(real_data):
    folder = real_data("fashion-mnist")
    dataset = load_dataset(folder)
    test = dataset.take(dataset.splits == TEST)
    raw = {
        kind: gzip.decompress(next(folder.glob(f"t10k-{kind}*")).read_bytes())
        for kind in ("images", "labels")
    }
    assert len(dataset) == 70_000
    assert test.samples.resized(28, 28, Workers(), grey=True).tobytes() == raw["images"][16:]
    assert bytes(labels_of(test)) == raw["labels"][8:]


def contents(dataset):
    """Each image's split, label and pixels, in an order that does not depend on the source."""
    pixels = dataset.samples.resized(32, 32, Workers())
    return sorted(
        zip(dataset.splits.tolist(), labels_of(dataset), map(hash, map(bytes, pixels)), strict=True)
    )


@pytest.fixture(scope="module")
def cifar(real_data):
    folder = real_data("cifar-10-batches-py")
    dataset = load_dataset(folder)
    batch = pickle.loads((folder / "data_batch_2").read_bytes(), encoding="bytes")
    second = dataset.take(slice(10_000, 20_000))
    assert (
        second.samples.resized(32, 32, Workers()).transpose(0, 3, 1, 2).reshape(10_000, -1)
        == batch[b"data"]
    ).all()
    assert second.labels.tolist() == batch[b"labels"]
    return contents(dataset)


@pytest.mark.parametrize("form", ["binary", "folders", "zip", "manifest", "parquet"])
def test_cifar_10_is_the_same_in_every_form(real_data, cifar, tmp_path, form):
    source = root = real_data("cifar-10-batches-bin" if form == "binary" else "cifar-10-png")
    files = [(path, *path.parts[-3:]) for path in root.glob("*/*/*.png")]
    if form == "zip":
        with zipfile.ZipFile(source := tmp_path / "cifar.zip", "w") as archive:
            for path, *parts in files:
                archive.writestr("/".join(parts), path.read_bytes())
    elif form == "manifest":
        with (source := tmp_path / "cifar.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("path", "split", "label", "name"), *files])
    elif form == "parquet":
        for wanted in ("train", "test"):
            rows = [row for row in files if row[1] == wanted]
            images = [{"bytes": path.read_bytes(), "path": name} for path, *_, name in rows]
            columns = {"img": images, "label": [row[2] for row in rows]}
            write_parquet((source := tmp_path) / f"{wanted}-00000-of-00001.parquet", columns)
    assert contents(load_dataset(source)) == cifar
