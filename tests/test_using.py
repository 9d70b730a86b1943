"""Rules, sorting, heat maps, comparisons and the learning curve."""

import csv
import io

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import balanced_accuracy_score

import lookalike as lk
from lookalike.errors import LookalikeError
from lookalike.metrics import paired_interval
from lookalike.rules import HeldOut, make_rule
from tests.data.files import write
from tests.features.support import photo, write_encoder
from tests.support import blobs, cli, cli_json, picture, write_folders

pytestmark = pytest.mark.filterwarnings("ignore::lookalike.errors.LookalikeWarning")


def overconfident(rng, count, family_size=1):
    """Probabilities of two classes that claim more than they deliver; a family's are all alike."""
    evidence = rng.normal(0, 4, count // family_size).repeat(family_size)
    labels = (rng.logistic(size=count // family_size).repeat(family_size) < evidence).astype(int)
    second = 1 / (1 + np.exp(-3 * evidence.clip(-11, 11)))
    return np.column_stack([1 - second, second]), labels, np.arange(count) // family_size


@pytest.mark.parametrize("family_size", [1, 4])
def test_promises_are_kept(family_size):
    rng = np.random.default_rng(0)
    probabilities, labels, _ = overconfident(rng, 50_000)
    kept, prices = [], []
    for _ in range(40):
        held_out = HeldOut.of(*overconfident(rng, 600 * family_size, family_size))
        best, accepted = make_rule(held_out, "ab", 0.95, None).apply(probabilities, labels < 0)
        caught = make_rule(held_out, "ab", None, "b=0.95").apply(probabilities, labels < 0)[0][
            labels == 1
        ]
        kept += [(best == labels)[accepted].mean() >= 0.95, caught.mean() >= 0.95]
        prices.append([accepted.mean(), caught.mean()])
    assert np.mean(kept) >= 0.9
    assert np.mean(prices, axis=0)[0] > 0.5 and np.mean(prices, axis=0)[1] < 0.99


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"precision": 0.999}, "too few .* ask for 0.9"),
        ({"recall": {0: 0.99}}, "32 held-out images of 0 are too few"),
        ({"precision": 98}, "between 0 and 1"),
        ({"recall": "crack=0.9"}, "one of 0, 1, 2"),
        ({"recall": 0.9}, "CLASS=R"),
        ({"recall": "0=0.5", "precision": 0.5}, "give one"),
    ],
)
def test_a_promise_that_cannot_be_made_is_refused(rule, message):
    with pytest.raises(LookalikeError, match=message):
        lk.train(*blobs(), classifier="ridge", save=False).model.classify(blobs(3)[0], **rule)


@pytest.mark.parametrize("settings", [{"classifier": "knn", "k": 1}, {"classifier": "ridge"}])
def test_a_stored_rule_sorts_the_sure_from_the_doubtful(tmp_path, settings):
    run = lk.train(*blobs(2000, spread=2.2), output=tmp_path / "run", **settings).folder
    X, y = blobs(3000, spread=2.2, seed=1)
    np.save(tmp_path / "new.npy", np.vstack([X, np.full((1, 8), 99)]))
    *rows, stranger = cli_json("predict", run, tmp_path / "new.npy", "--precision", 0.95)
    right = np.array([row["label"] == str(label) for row, label in zip(rows, y, strict=True)])
    accepted = np.array([row["accepted"] for row in rows])
    assert right.mean() < 0.93 < 0.95 < right[accepted].mean() and accepted.mean() > 0.15
    assert stranger["unknown"] and not stranger["accepted"]
    text = cli("predict", run, tmp_path / "new.npy", "--recall", "2=0.97", "--csv").stdout
    labels = np.array(
        [row["label"] for row in csv.DictReader(io.StringIO(text)) if row["accepted"]]
    )
    assert np.mean(labels[:-1][y == 2] == "2") > 0.96 and np.mean(labels == "2") < 0.8
    assert "accepted" not in cli_json("predict", run, tmp_path / "new.npy")[0]


def test_sorting_copies_overwrites_nothing_and_stays_inside(tmp_path):
    classes, rng = ["../up", "Review", "a/b", "a:b"], np.random.default_rng(0)
    images = np.stack([picture(n % 4, rng) for n in range(80)])
    lk.train(images, classes * 20, features="pixels", classifier="ridge", output=tmp_path / "run")
    for n in range(8):
        (folder := tmp_path / f"in/{n}").mkdir(parents=True)
        Image.fromarray(images[n]).save(folder / "x.png")
    Image.new("RGB", (24, 24), "red").save(tmp_path / "in/red.png")
    write(tmp_path / "in/bad.png", b"?")
    write(tmp_path / "out/a_b/x.png", b"mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    for _ in range(2):
        cli("predict", "run", "in", "--sort-into", "out", cwd=tmp_path, status=1)
    after = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    assert before.items() <= after.items()
    folders = {
        path.parent.relative_to(tmp_path).as_posix() for path in after.keys() - before.keys()
    }
    assert folders == {f"out/{name}" for name in ("_._up", "Review-2", "a_b", "a_b-2", "review")}
    copied = sorted(after[path] for path in after.keys() - before.keys())
    assert copied == sorted(path.read_bytes() for path in (tmp_path / "in").rglob("*.png"))
    assert {"red.png", "bad.png"} <= {path.name for path in (tmp_path / "out/review").iterdir()}
    inside = "predict", "run", "in", "--sort-into", "in/[out]"
    assert len({cli(*inside, cwd=tmp_path, status=1).stdout for _ in range(2)}) == 1


def spotted(seed, place=None):
    image = photo(96, 144, seed) // 2
    if place:
        image[place[0] - 8 : place[0] + 8, place[1] - 8 : place[1] + 8] = (
            np.indices((16, 16)).sum(0) // 4 % 2 * 255
        )[..., None]
    return image


@pytest.mark.parametrize(
    ("features", "options"),
    [
        ("pixels", {"classifier": "softmax"}),
        ("hog", {"classifier": "ridge"}),
        ("encoder.onnx", {"classifier": "softmax"}),
        ("dinov2-small", {"classifier": "softmax", "size": 112, "crop": True}),
        ("dinov2-small+layers", {"classifier": "ridge", "size": 112}),
        ("dinov2-small+layers", {"classifier": "ridge", "size": 112, "float32": True}),
    ],
)
def test_the_heat_lies_on_what_makes_the_class(features, options, hub_model, tmp_path):
    hub_model("facebook/dinov2-small")
    if features.endswith("onnx"):
        features = str(write_encoder(tmp_path / features, ("n", 3, 24, 24)))
    places = [(28, 48), (68, 92)]
    images = np.stack([spotted(n, places[n // 2 % 2] if n % 2 else None) for n in range(160)])
    result = lk.train(
        images, ["plain", "spot"] * 80, features=features, output=tmp_path / "run", **options
    )
    for place in places:
        heat = result.model.explain(spotted(999, place))
        assert heat.shape == (96, 144) and heat.dtype.kind == "f"
        assert np.abs(np.subtract(np.unravel_index(heat.argmax(), heat.shape), place)).max() <= 16
        np.testing.assert_allclose(
            result.model.explain(spotted(999, place), "plain"), -heat, atol=1e-6
        )
    if features == "hog":
        Image.fromarray(spotted(999, places[0])).save(tmp_path / "a.png")
        cli("predict", "run", "a.png", "a.png", "--explain", "maps", cwd=tmp_path)
        assert sorted(path.name for path in (tmp_path / "maps").iterdir()) == [
            "a-2.heat.jpg",
            "a.heat.jpg",
        ]


def test_leaving_out_a_patch_matches_pytorchs_masked_attention():
    torch = pytest.importorskip("torch")
    from lookalike.features.vit.ablation import class_token_changes
    from lookalike.features.vit.spec import Linear

    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", 1e-6, norm_first=True).double()
    weights = {name: each.detach().numpy() for name, each in layer.named_parameters()}
    sources = {
        "qkv": "self_attn.in_proj_",
        "proj": "self_attn.out_proj.",
        "fc1": "linear1.",
        "fc2": "linear2.",
    }
    block = {
        name: Linear(
            weights[f"{key}weight"].T,
            weights[f"{key}bias"],
            np.ones(8) if name in ("qkv", "fc1") else None,
        )
        for name, key in sources.items()
    }
    tokens = rng.normal(size=(5, 8))
    rows = [layer(torch.from_numpy(np.delete(tokens, gone, 0)))[0] for gone in ([], 1, 2, 3, 4)]
    whole, *without = (
        torch.nn.functional.layer_norm(torch.stack(rows), (8,), eps=1e-6).detach().numpy()
    )
    np.testing.assert_allclose(
        class_token_changes(tokens, block, np.ones(8), 4), without - whole, atol=1e-9
    )


def test_the_report_shows_where_it_looked_its_rules_and_its_learning(tmp_path):
    rng = np.random.default_rng(0)
    images, labels = np.stack([picture(n % 2, rng) for n in range(200)]), np.arange(200) % 2
    labels[rng.choice(200, 20)] ^= 1
    result = lk.train(images, labels, features="pixels", classifier="ridge", output=tmp_path)
    page = (tmp_path / "report.html").read_text()
    for text in ("Where it looked", "Share accepted", result.learning_curve.describe("image")):
        assert text in page


@pytest.mark.parametrize(
    ("count", "length", "spread", "words"),
    [(600, 200, 14, "probably help"), (3000, 4, 1.5, "help little")],
)
def test_the_learning_curve_says_whether_more_would_help(tmp_path, count, length, spread, words):
    curve = lk.train(
        *blobs(count, 6, length, spread), classifier="ridge", output=tmp_path
    ).learning_curve
    assert words in curve.describe("image")
    np.testing.assert_allclose(curve.sizes, 0.64 * count / 2.0 ** np.arange(3, -1, -1), rtol=0.05)


def test_the_learning_curve_keeps_families_whole(tmp_path):
    rng, groups = np.random.default_rng(0), np.arange(800) // 8
    X = rng.normal(size=(100, 40))[groups] + 0.01 * rng.normal(size=(800, 40))
    result = lk.train(
        X, rng.integers(0, 2, 100)[groups], groups=groups, classifier="knn", k=1, output=tmp_path
    )
    assert max(result.learning_curve.accuracies) < 0.7


@pytest.mark.parametrize(
    ("families", "size", "discord"),
    [(30, 1, 0.2), (500, 1, 0.1), (2000, 1, 0.3), (12, 8, 0.3), (100, 5, 0.2)],
)
def test_of_two_equally_good_models_a_winner_is_seldom_named(families, size, discord):
    rng, named = np.random.default_rng(0), []
    for _ in range(600):
        ids = np.arange(families).repeat(rng.integers(1, 2 * size, families))
        gains = rng.choice([-1, 0, 1], families, p=[discord / 2, 1 - discord, discord / 2])[ids]
        low, high = paired_interval(gains, ids)
        named.append(low > 0 or high < 0)
    assert np.mean(named) <= 0.07


def test_compare_leaves_out_what_any_run_has_met_and_its_relatives():
    X, y = blobs(900, spread=2.5)
    groups = np.arange(900) // 3
    runs = [
        lk.train(X[rows], y[rows], groups=groups[rows], classifier="ridge", final=True, save=False)
        for rows in (slice(0, 150), slice(300, 450, 2))
    ]
    comparison = lk.compare(runs, X, y, groups=groups)
    fresh = np.r_[150:300, 450:900]
    expected = [np.mean(run.model.predict(X[fresh]) == y[fresh]) for run in runs]
    assert (comparison.count, comparison.accuracies) == (600, expected)
    assert comparison.differences[0].value == pytest.approx(expected[1] - expected[0])
    with pytest.raises(LookalikeError, match="two runs or more"):
        lk.compare(runs[:1], X, y)


def test_compare_can_go_by_balanced_accuracy():
    X, y = blobs(12_000, spread=3)
    keep = (y == 0) | (np.arange(12_000) % 8 == 0)
    X, y = X[keep], y[keep]
    runs = [
        lk.train(X[:600], y[:600], classifier="softmax", measure=measure, save=False)
        for measure in ("accuracy", "balanced")
    ]
    plain, balanced = (
        lk.compare(runs, X[600:], y[600:], measure=m) for m in ("accuracy", "balanced")
    )
    expected = [balanced_accuracy_score(y[600:], run.model.predict(X[600:])) for run in runs]
    assert plain.balanced_accuracies == pytest.approx(expected)
    assert balanced.differences[0].value == pytest.approx(expected[1] - expected[0])
    assert "is worse" in plain.verdicts[0] and "is better" in balanced.verdicts[0]


def test_a_weighted_paired_interval_holds_the_truth():
    rng, labels, held = np.random.default_rng(0), np.repeat([0, 1], [270, 30]), []
    for _ in range(500):
        gains = 1.0 * (rng.random(300) < np.where(labels, 0.7, 0.8)) - (rng.random(300) < 0.5)
        low, high = paired_interval(gains, np.arange(300), np.where(labels, 9.0, 1.0))
        held.append(low <= 0.25 <= high)
    assert 0.93 <= np.mean(held) <= 0.99


def test_evaluate_and_predict_say_what_a_rule_did(tmp_path):
    X, y = blobs(1500, spread=2)
    model = lk.train(X[:900], y[:900], classifier="ridge", output=tmp_path / "run").model
    np.savez(tmp_path / "new.npz", x=X[900:], y=y[900:])
    called = np.array([each.label == 1 for each in model.classify(X[900:], recall={1: 0.95})])
    outcome = cli_json("evaluate", "run", "new.npz", "--recall", "1=0.95", cwd=tmp_path)
    caught = (y[900:][called] == 1).sum()
    expected = {"count": 600, "picked": called.sum(), "right": caught, "members": 200}
    assert outcome["under_rule"] == expected
    accepted = sum(each.accepted for each in model.classify(X[900:], precision=0.9))
    assert lk.evaluate(model, X[900:], y[900:], precision=0.9).under_rule.picked == accepted
    said = cli("predict", "run", "new.npz", "--recall", "1=0.95", cwd=tmp_path).stderr
    assert f"(1 {called.sum()}, " in said
    twice = "--recall", "1=0.9", "--recall", "2=0.9"
    assert (
        "one class only" in cli("predict", "run", "new.npz", *twice, cwd=tmp_path, status=2).stderr
    )


def test_evaluate_writes_a_row_for_each_image(tmp_path):
    run = lk.train(
        write_folders(tmp_path / "a"),
        features="pixels",
        classifier="ridge",
        output=tmp_path / "run",
    ).folder
    text = cli(
        "evaluate", run, write_folders(tmp_path / "b", ["cats", "=yaks"], 2, seed=1), "--csv"
    ).stdout
    rows = [
        (r["path"], r["label"], r["predicted"], r["correct"])
        for r in csv.DictReader(io.StringIO(text))
    ]
    assert rows[1:3] == [
        ("'=yaks/1-1.png", "'=yaks", "dogs", "False"),
        ("cats/1-0.png", "cats", "cats", "True"),
    ]
