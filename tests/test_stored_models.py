"""Models that earlier releases stored must open and predict as they did.

When the format's version rises, add the models that are written in it, and keep the old ones:

    python -m tests.test_stored_models
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from safetensors import safe_open

import lookalike as lk
from lookalike.features import runtime
from lookalike.selection import fine_tuning
from lookalike.storage.model_file import FORMAT_VERSION
from tests.support import blobs, picture

FIXTURES = Path(__file__).parent / "fixtures"
KINDS = {
    "pixels-knn": {"features": "pixels", "size": 8, "classifier": "knn", "k": 3},
    "pixels-svm": {"features": "pixels", "size": 8, "classifier": "svm"},
    "hog-softmax": {"features": "hog", "classifier": "softmax"},
    "vectors-knn": {"classifier": "knn", "k": 5, "weights": "softmax", "measure": "balanced"},
    "dinov2-softmax": {"features": "dinov2-small", "size": 56, "classifier": "softmax"},
    "dinov2-float32-svm": {
        "features": "dinov2-small",
        "size": 56,
        "float32": True,
        "classifier": "svm",
    },
    "dinov2-layers-ridge": {"features": "dinov2-small+layers", "size": 56, "classifier": "ridge"},
    "dinov2-tuned": {"features": "dinov2-small", "size": 28, "float32": True, "effort": "best"},
}
# A quantised backbone's rounding differs from one CPU to another; the float32 one pins its recipe.
TOLERANCES = {
    "dinov2-softmax": 0.05,
    "dinov2-layers-ridge": 0.05,
    "dinov2-float32-svm": 1e-3,
    "dinov2-tuned": 1e-3,
}


@pytest.mark.parametrize(
    "path", sorted(FIXTURES.glob("*/*.safetensors")), ids=lambda p: f"{p.parent.name}/{p.stem}"
)
@pytest.mark.parametrize("runtimes", [runtime.RUNTIMES, runtime.RUNTIMES[-1:]], ids=["best", "any"])
def test_a_stored_model_predicts_as_it_did(path, runtimes, hub_model, monkeypatch):
    if path.stem.startswith("dinov2"):
        hub_model("facebook/dinov2-small")
    monkeypatch.setattr(runtime, "RUNTIMES", runtimes)
    expected = json.loads(path.with_suffix(".json").read_text())
    model = lk.load(path)
    with np.load(path.parent / "queries.npz") as stored:
        queries = stored["vectors" if path.stem.startswith("vectors") else "images"]
    assert model.predict(queries).tolist() == expected["labels"]
    tolerance = TOLERANCES.get(path.stem, 1e-5)
    np.testing.assert_allclose(
        model.predict_proba(queries), expected["probabilities"], atol=tolerance
    )
    assert list(model.rows.names) == expected["names"]


@pytest.mark.parametrize("kind", ["pixels-knn", "dinov2-softmax"])
def test_a_model_of_the_first_format_can_be_added_to(kind, tmp_path, hub_model):
    hub_model("facebook/dinov2-small")
    shutil.copy(FIXTURES / "v1" / f"{kind}.safetensors", tmp_path / "model.safetensors")
    before, rng = lk.load(tmp_path), np.random.default_rng(1)
    new = np.stack([picture(1, rng) for _ in range(6)])
    lk.add(tmp_path, new[:5], ["new"] * 5)
    after = lk.load(tmp_path)
    assert after.features == before.features and after.predict(new[5:]).tolist() == ["new"]
    assert set(map(bytes, before.rows.vectors)) < set(map(bytes, after.rows.vectors))


@pytest.mark.parametrize("run", sorted(FIXTURES.glob("*/run")), ids=lambda path: path.parent.name)
def test_a_stored_run_keeps_its_test_and_its_rules(run, tmp_path):
    shutil.copytree(run, tmp_path / "run")
    assert lk.load(run).rule(precision=0.3).threshold > 0
    new = np.stack([picture(0, np.random.default_rng(1))])
    tested = json.loads((run / "result.json").read_text())["test"]
    assert lk.add(tmp_path / "run", new, ["a"]).result.test_fingerprint == tested["fingerprint"]


def test_each_kind_and_the_current_format_have_a_model():
    assert {path.stem for path in FIXTURES.glob("*/*.safetensors")} == set(KINDS)
    assert any(FIXTURES.glob(f"v{FORMAT_VERSION}/*.safetensors"))


@patch("lookalike.features.tuned.adapters.RANK", 1)  # this, and few rows, keep that file small
@patch.object(fine_tuning, "leaders", lambda contenders, _: contenders[::-1])
def store_fixtures():
    folder = FIXTURES / f"v{FORMAT_VERSION}"
    folder.mkdir()
    rng, y = np.random.default_rng(0), np.arange(24) % 3
    inputs = {"images": np.stack([picture(2 * label, rng) for label in y]), "vectors": blobs(24)[0]}
    np.savez_compressed(folder / "queries.npz", **{key: x[18:] for key, x in inputs.items()})
    for kind, settings in KINDS.items():
        x = inputs["vectors" if kind.startswith("vectors") else "images"]
        with tempfile.TemporaryDirectory() as run:
            rows = [0, 2, 3, 5, 6, 8] if kind == "dinov2-tuned" else slice(18)
            labels = np.array(["a", "b", "猫"])[y[rows]]
            model = lk.train(x[rows], labels, output=run, **settings).model
            with safe_open(Path(run) / "model.safetensors", "numpy") as file:
                if int(file.metadata()["version"]) < FORMAT_VERSION:
                    continue
            shutil.copy(Path(run) / "model.safetensors", folder / f"{kind}.safetensors")
            if kind == "pixels-knn":
                shutil.copytree(run, folder / "run", ignore=shutil.ignore_patterns("*.html"))
        expected = {
            "labels": model.predict(x[18:]).tolist(),
            "probabilities": model.predict_proba(x[18:]).tolist(),
            "names": list(model.rows.names),
        }
        (folder / f"{kind}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    store_fixtures()
