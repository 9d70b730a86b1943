import json
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from urllib3 import encode_multipart_formdata

import lookalike as lk
from lookalike.web import uploads
from lookalike.web.serving import serving_app
from tests.features.support import write_encoder
from tests.labelling.conftest import running
from tests.support import blobs, cli, cli_json, command, fetch, write_folders


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    encoder = str(write_encoder(folder / "encoder.onnx"))
    lk.train(
        write_folders(folder / "old", each=30),
        features=encoder,
        classifier="ridge",
        output=folder / "run",
    )
    write_folders(folder / "new", seed=1)
    return folder


@pytest.fixture(scope="module")
def url(folder):
    with running(serving_app(lk.load(folder / "run"), None)) as (url, _):
        yield url


def post(url, body, kind="image/png"):
    status, content = fetch(f"{url}predict", body, {"Content-Type": kind})
    return status, json.loads(content)


def form(*files):
    return encode_multipart_formdata([("files", each) for each in files])


def test_the_command_answers_as_predict_does_and_keeps_nothing(folder, tmp_path):
    expected = cli_json("predict", folder / "run", folder / "new", "--precision", 0.9)
    files = [(each["path"], Path(each["path"]).read_bytes()) for each in expected]
    arguments = command("serve", folder / "run", "--port", 0, "--precision", 0.9)
    environment = os.environ | {"LOOKALIKE_CACHE": str(tmp_path), "TMPDIR": str(tmp_path)}
    del environment["ORT_DISABLE_TELEMETRY"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url = process.stdout.readline().split()[-1]
            assert url.startswith("http://127.0.0.1:")
            assert json.loads(fetch(f"{url}health")[1])["classes"] == ["cats", "dogs"]
            status, found = post(url, *form(*files))
        finally:
            process.send_signal(signal.SIGINT)
    assert (status, process.returncode) == (200, 130)
    for own, other in zip(found, expected, strict=True):
        assert own == other | {"probabilities": pytest.approx(other["probabilities"])}
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_no_answer_is_lost_or_mixed_up_under_load(url, folder):
    paths = sorted((folder / "new").glob("*/*.png")) * 10
    bodies = [
        b"bad" if number % 10 == 3 else path.read_bytes() for number, path in enumerate(paths)
    ]
    with ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda body: post(url, body), bodies))
    expected = [
        (422, None) if body == b"bad" else (200, path.parent.name)
        for body, path in zip(bodies, paths, strict=True)
    ]
    assert [(status, rows[0]["label"]) for status, rows in answers] == expected


def test_bad_uploads(url, folder, monkeypatch):
    good = next((folder / "new/cats").iterdir()).read_bytes()
    status, rows = post(url, *form(("a", good), ("b", good[:99])))
    assert (status, [(row["path"], row["error"]) for row in rows]) == (
        200,
        [("a", None), ("b", "truncated")],
    )
    assert (
        post(url, b"")[0]
        == post(url, str(folder / "new/cats/1-0.png").encode(), "text/plain")[0]
        == 422
    )
    for body, kind in (
        form("no file"),
        (b"x", "multipart/form-data"),
        (b"x", "multipart/form-data; boundary=a"),
        form(*[("a", b"")] * 257),
    ):
        assert post(url, body, kind)[0] == 400
    monkeypatch.setattr(uploads, "MOST_BYTES", 1000)
    assert post(url, good)[0] == post(url, iter([good]))[0] == 413
    assert fetch(f"{url}health", headers={"Host": "example.test"})[0] == 403


def test_the_page_takes_a_photo_and_shows_the_docs(url, folder, browser):
    page = browser.new_page()
    page.goto(f"{url}docs")
    page.set_input_files("input[type=file]", folder / "new/dogs/1-0.png")
    assert "dogs" in page.locator(".answer p").first.inner_text()
    assert "64 MiB" in page.locator("#docs dl").first.inner_text()
    page.close()
    assert set(json.loads(fetch(f"{url}openapi.json")[1])["paths"]) == {"/predict", "/health"}


def test_a_model_of_vectors_is_not_served(tmp_path):
    run = lk.train(*blobs(), classifier="ridge", output=tmp_path).folder
    assert "can't take images" in cli("serve", run, "--port", 0, status=2).stderr
