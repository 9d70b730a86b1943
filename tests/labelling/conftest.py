import threading
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

import lookalike as lk
from lookalike.web import server
from tests.support import picture

CLASSES = ["ant", "bee", "cow"]


def write_heap(root, count=90, name=lambda number, label: f"{number}.png"):
    """Returns each photo's true label."""
    rng, truth = np.random.default_rng(0), {}
    for number in range(count):
        path = root / name(number, label := CLASSES[number % 3])
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(2 * (number % 3), rng)).save(path)
        truth[path.relative_to(root).as_posix()] = label
    return truth


def open_heap(root, *arguments, **options):
    return lk.Labeller(root, *arguments, features="pixels", **options)


def answer(labeller, truth, batches=1):
    for _ in range(batches):
        labeller.assign({each.path: truth[each.path] for each in labeller.suggest(20)})


@contextmanager
def running(app):
    """Yields the address, and the function that stops the server."""
    listener = server.bind(server.LOOPBACK, 0, 0)
    listener.listen()
    url, instance = server.url_of(listener), server.server(app, listener)
    thread = threading.Thread(target=instance.run, args=[[listener]])
    thread.start()

    def stop():
        instance.should_exit = True
        thread.join()

    try:
        yield url, stop
    finally:
        stop()


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "photos"


@pytest.fixture
def truth(photos):
    return write_heap(photos)
