"""The recipe of docs/architecture.md: one class, one line to register it, and its ONNX form."""

import sys
from dataclasses import dataclass, replace

import numpy as np
import onnxruntime
import pytest
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.neighbors import NearestCentroid

import lookalike as lk
from lookalike.classifiers import CLASSIFIERS, Classifier
from lookalike.errors import positive
from lookalike.export import classifier as onnx_forms
from lookalike.features.graph import DOUBLE
from tests.support import blobs, write_folders


@dataclass(eq=False)
class Centroids(Classifier):
    """The nearest class mean, with the means drawn towards zero."""

    scale: float
    means: np.ndarray | None = None

    name, title, tensors = "centroids", "Nearest centroid", ("means",)
    options = {"scale": positive(float)}
    plot = "Centroids", "scale", "The means' scale"

    @classmethod
    def grid(cls, asked, rows=sys.maxsize):
        return [cls(scale) for scale in asked.get("scale", (1.0, 0.1))]

    @classmethod
    def tune(cls, asked, contest):
        rows, folds = contest.rows, contest.folds
        for setting in cls.grid(asked):
            scores = np.empty((len(folds), rows.n_classes))
            for held in (folds == fold for fold in range(folds.max() + 1)):
                rest = replace(rows, vectors=rows.vectors[~held], labels=rows.labels[~held])
                scores[held] = setting.fit(rest).scores(rows.vectors[held], rest)
            contest.enter(setting, scores[contest.scored])

    def fit(self, rows):
        means = [rows.vectors[rows.labels == label].mean(axis=0) for label in range(rows.n_classes)]
        return replace(self, means=self.scale * np.array(means, float))

    def scores(self, vectors, rows):
        return -np.square(vectors[:, None] - self.means).sum(axis=2)


@onnx_forms.scores.register
def _(centroids: Centroids, g, vector, rows):
    offsets = g("Sub", g("Cast", vector, to=DOUBLE), centroids.means)
    return g("Neg", g("ReduceSumSquare", offsets, [1]))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(CLASSIFIERS, "centroids", Centroids)


def test_it_joins_the_default_grid_on_the_same_folds():
    X, y = blobs(200, spread=3)
    result = lk.train(X, y, save=False)
    plain, shrunk = (each for each in result.candidates if each.classifier == "centroids")
    rows, folds = result.plan.training, PredefinedSplit(result.plan.folds)
    assert (plain.describe(), shrunk.describe()) == ("scale=1", "scale=0.1")
    expected = cross_val_score(NearestCentroid(), X[rows], y[rows], cv=folds)
    assert plain.fold_accuracies == pytest.approx(expected)


def test_it_is_reported_stored_grown_and_exported(tmp_path):
    photos, run = write_folders(tmp_path / "photos"), tmp_path / "run"
    result = lk.train(photos, features="pixels", classifier="centroids", output=run, validation=6)
    assert result.test.accuracy == 1 and result.checked_labels == 16
    page = (run / "report.html").read_text(encoding="utf-8")
    assert "Nearest centroid" in page and "scale=0.1" in page
    assert (lk.load(run).predict_proba(photos) == result.model.predict_proba(photos)).all()

    yaks = write_folders(tmp_path / "more", ["yaks"], seed=1, first_label=2)
    model = lk.add(run, yaks).model
    assert {answer.label for answer in lk.load(run).classify(yaks)} == {"yaks"}

    lk.export_onnx(run, tmp_path / "model.onnx")
    image = lk.read_image(yaks / "yaks" / "1-0.png")
    (found,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"image": image})
    np.testing.assert_allclose(found, model.predict_proba(image)[0], atol=1e-6)
