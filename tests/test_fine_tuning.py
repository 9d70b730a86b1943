"""`--effort best`. Most tests tune a tiny network with random weights, which is quick."""

import shutil
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge

import lookalike as lk
from lookalike.classifiers.base import LabelledVectors
from lookalike.classifiers.ridge import Average
from lookalike.compute.workers import Workers
from lookalike.diagnostics.advice import fine_tuning_advice
from lookalike.disk import cache_folder
from lookalike.features.networks import transformer
from lookalike.features.networks.base import open_session
from lookalike.features.tuned import schedule
from lookalike.features.tuned.network import Tuned
from lookalike.features.vit.checkpoints import CHECKPOINTS
from lookalike.features.vit.spec import Linear, Spec
from lookalike.selection import fine_tuning
from tests.features.support import photo, write_tiny_dinov2
from tests.features.test_dinov2 import naive_network
from tests.support import blobs

BEST = {"effort": "best", "features": "dinov2-small+layers", "size": 28}
needs_torch = pytest.mark.usefixtures("torch")


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="module", autouse=True)
def tiny_network(tmp_path_factory):
    path = write_tiny_dinov2(tmp_path_factory.mktemp("weights") / "tiny", 64, 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(CHECKPOINTS, "dinov2-small", ("tiny", Spec(64, 4)))
        patch.setattr(transformer, "fetch", lambda *_: path)
        patch.setattr(schedule, "MOST_EPOCHS", 3)
        yield


def digits(count):
    X, y = load_digits(return_X_y=True)
    return (15 * X[:count]).astype(np.uint8).reshape(-1, 8, 8), y[:count]


def let_tuning_win(patch):
    patch.setattr(fine_tuning, "leaders", lambda contenders, _: contenders[::-1])


@pytest.fixture(scope="module")
def tuned(torch, tmp_path_factory):
    """Each three rows are a group."""
    X, y = digits(300)
    with pytest.MonkeyPatch.context() as patch:
        let_tuning_win(patch)
        run = tmp_path_factory.mktemp("runs") / "run"
        return lk.train(X, y, groups=np.arange(300) // 3, output=run, threads=1, **BEST)


def test_an_adapter_has_the_gradients_of_the_plain_formula(torch):
    from lookalike.features.tuned.adapters import Adapter

    rng = np.random.default_rng(0)
    matrix, bias, gain, x = (
        rng.normal(size=shape).astype(np.float32) for shape in ((24, 40), 40, 24, (3, 5, 24))
    )
    adapter = Adapter(Linear(matrix, bias, gain), rng, "cpu", torch.float32)
    adapter.up.data.normal_(generator=torch.Generator().manual_seed(0))
    x = torch.tensor(x, requires_grad=True)
    whole = torch.tensor(gain[:, None] * matrix) + adapter.down @ (adapter.up * adapter.unit)
    plain = torch.nn.functional.layer_norm(x, [24], eps=1e-6) @ whole + torch.tensor(bias)
    found, expected = (
        torch.autograd.grad(out.square().mean(), [x, adapter.down, adapter.up])
        for out in (adapter(x), plain)
    )
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)


def test_the_stored_network_is_the_one_that_trained(torch):
    from lookalike.features.tuned.adapters import Student

    start = transformer.Transformer("dinov2-small", "tiny", 64, 42, True).layered
    student = Student(start.weights(), start.recipe, "cpu", torch.float32, 0)
    for adapter in student.adapters.values():
        adapter.up.data.normal_(0, 0.1, generator=torch.Generator().manual_seed(0))
    image = photo(42, 42)
    found = student(torch.tensor(image[None]))[0].detach().numpy().reshape(4, 64)

    def class_token_and_means(network):
        parts = naive_network(network.weights(), image, (1, 2, 3)).reshape(13, 64)
        return np.vstack([parts[0], parts[1::4] - network.weights().bias])

    stored = Tuned.of(student.updates(), **vars(start))
    np.testing.assert_allclose(found, class_token_and_means(stored), atol=2e-3)
    assert np.abs(found - class_token_and_means(start)).max() > 0.05


def test_the_average_is_that_of_two_ridges():
    X, y = blobs(60, length=10)
    rows = LabelledVectors(X, y, 3, False, Workers())
    found = Average(0.1, 0.001, 0.75).fit(rows).scores(X, rows)
    left, right = (
        Ridge(1 / (2 * C)).fit(half, 2 * np.eye(3)[y] - 1).predict(half)
        for C, half in ((0.1, X[:, :5]), (0.001, X[:, 5:]))
    )
    np.testing.assert_allclose(found, 0.25 * left + 0.75 * right, atol=1e-4)


@needs_torch
def test_tuning_wins_where_the_frozen_network_falls_short(monkeypatch):
    monkeypatch.setattr(schedule, "MOST_EPOCHS", 10)
    rng, y = np.random.default_rng(0), np.arange(600) % 2
    X = rng.integers(0, 200, (600, 28, 28, 3), np.uint8)
    X[..., 0] += (12 * y[:, None, None]).astype(np.uint8)  # a faint tint, under heavy noise
    result = lk.train(X, y, save=False, threads=1, **BEST)
    assert result.fine_tuning.won and result.chosen.features == "dinov2-small+tuned"
    frozen = lk.train(X, y, save=False, **BEST | {"effort": "normal"})
    assert result.test.accuracy > frozen.test.accuracy + 0.03


def test_no_figure_comes_from_the_groups_that_it_was_tuned_on(tuned):
    plan, model = tuned.plan, tuned.model
    is_seen = np.isin(tuned.dataset.samples.hashes, model.features.tuned_on)
    held_out = plan.training[plan.folds == 0]
    assert is_seen.sum() == tuned.fine_tuning.tuned_on == len(plan.training) - len(held_out)
    assert set(np.flatnonzero(is_seen) // 3).isdisjoint(np.append(held_out, plan.test) // 3)
    assert model.held_out.labels.tolist() == tuned.dataset.labels[held_out].tolist()
    frozen = lk.train(tuned.dataset, save=False, **BEST | {"effort": "normal"})
    assert tuned.suspects == frozen.suspects
    assert model.unknown_distance == pytest.approx(frozen.model.unknown_distance, rel=1e-3)


@needs_torch
def test_arbitrary_labels_score_chance_and_test_labels_steer_nothing(monkeypatch, tmp_path):
    let_tuning_win(monkeypatch)
    X, rng = digits(900)[0], np.random.default_rng(0)
    y, results = rng.integers(0, 4, 900), []
    for number, labels in enumerate((y[500:], rng.permutation(y[500:]))):
        for checkpoint in cache_folder("networks").glob("*.tuning") if number else ():
            checkpoint.unlink()
        test = X[500:], labels
        results.append(lk.train(X[:500], y[:500], test=test, save=False, threads=1, **BEST))
    first, second = results
    assert first.chosen.validation_accuracy < 0.38 and abs(first.test.accuracy - 0.25) < 0.07
    assert first.test.probabilities.max(axis=1).mean() < 0.38
    assert first.candidates == second.candidates and first.chosen == second.chosen
    np.testing.assert_array_equal(first.test.probabilities, second.test.probabilities)


@needs_torch
def test_a_rerun_goes_on_from_the_last_epoch(monkeypatch):
    let_tuning_win(monkeypatch)
    totals = []

    def run(stop=None):
        def progress(step, done, total):
            totals.extend([total] if (step, done) == ("Fine-tuning", 0) else [])
            if (step, done) == ("Fine-tuning", stop):
                raise KeyboardInterrupt

        data = digits(100)
        return lk.train(*data, save=False, threads=1, progress=progress, **BEST).model

    whole = run()
    for checkpoint in cache_folder("networks").glob("*.tuning"):
        checkpoint.unlink()
    epoch = totals[0] // 3
    with pytest.raises(KeyboardInterrupt):
        run(stop=2 * epoch + 3)
    assert run().features.tuned.raw == whole.features.tuned.raw
    assert totals[2] == totals[0] - 2 * epoch


def test_the_stored_model_is_an_ordinary_one(tuned, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    model, images = lk.load(tuned.folder), digits(300)[0][tuned.test.rows]
    np.testing.assert_allclose(model.predict_proba(images), tuned.test.probabilities, atol=1e-6)
    assert model.similar(digits(300)[0][tuned.plan.training[0]], 1)[0].distance < 1e-6
    heat = model.explain(images[0])
    assert heat.shape == (8, 8) and np.ptp(heat) > 0
    assert "Fine-tuned on" in (tuned.folder / "report.html").read_text(encoding="utf-8")
    lk.export_onnx(model, tmp_path / "model.onnx")
    session = open_session((tmp_path / "model.onnx").read_bytes())
    exported = [session.run(None, {"image": np.dstack([x] * 3)})[0] for x in images]
    assert np.abs(exported - tuned.test.probabilities).max(axis=1).mean() < 0.05


@pytest.mark.parametrize("has_test", [True, False])
def test_add_never_scores_what_the_network_was_tuned_on(tuned, tmp_path, has_test):
    shutil.copytree(tuned.folder, tmp_path / "run")
    if not has_test:
        (tmp_path / "run" / "test.safetensors").unlink()
    X, y = digits(380)
    stripes = np.random.default_rng(0).integers(0, 256, (20, 8, 1), np.uint8).repeat(8, 2)
    result = lk.add(tmp_path / "run", np.vstack([X[300:], stripes]), [*y[300:], *[10] * 20]).result
    plan, model = result.plan, lk.load(tmp_path / "run")
    scored = np.append(plan.training[plan.folds >= 0], plan.test)
    assert len(scored) > 100 and len(plan.test) > 10
    assert not np.isin(result.dataset.samples.hashes[scored], model.features.tuned_on).any()
    assert model.features.tuned.raw == tuned.model.features.tuned.raw
    assert (model.predict(stripes) == 10).mean() > 0.8


def test_without_pytorch_it_stops_before_reading(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(lk.LookalikeError, match=r"pip install torch .*cpu, .*\[torch\]"):
        lk.train("no such folder", effort="best", save=False)


@needs_torch
@pytest.mark.parametrize("data, features", [(blobs(), None), (digits(40), "hog")])
def test_with_nothing_to_tune_it_says_so(data, features):
    with pytest.raises(lk.LookalikeError, match="fine-tunes DINOv2"):
        lk.train(*data, effort="best", features=features, save=False)


def test_it_is_advised_only_where_there_is_room(tuned):
    X, y = digits(100)

    def advice(X, y, **options):
        return fine_tuning_advice(lk.train(X, y, save=False, **options))

    frozen = BEST | {"effort": "normal"}
    assert "--effort best" in (said := advice(X, y[::-1], **frozen)) and "about" in said
    assert advice(np.where(y[:, None, None] % 2, X // 4, 255 - X // 4), y % 2, **frozen) is None
    assert advice(*blobs(spread=9)) is None and fine_tuning_advice(tuned) is None


@needs_torch
def test_with_no_image_to_hold_out_it_says_that_nothing_was_tuned():
    with pytest.warns(lk.LookalikeWarning) as caught:
        assert lk.train(*digits(3), save=False, **BEST).fine_tuning is None
    assert any("Nothing was fine-tuned" in str(each.message) for each in caught)


def test_balanced_batches_draw_a_rare_class_as_often_as_a_common_one(torch):
    from lookalike.features.tuned.training import _batches

    labels = np.repeat([0, 1], [380, 20])
    for balanced, share in ((False, 0.05), (True, 0.5)):
        drawn = np.concatenate(_batches(labels, balanced, np.random.default_rng(0)))
        assert labels[drawn].mean() == pytest.approx(share, abs=0.04)
