"""What report.html says, for each kind of result."""

import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import confusion_matrix

from lookalike.compute.workers import Workers
from lookalike.data import Images, load_inputs
from lookalike.report.confusion import MOST_IN_GALLERIES, arrange_confusion
from lookalike.report.plots import tuning_plots
from lookalike.report.rendering import percent
from lookalike.report.thumbnails import LARGE_SIDE, SMALL_SIDE, affordable_side, thumbnails
from lookalike.result import Evaluation

from .conftest import ODD_NAMES, noisy_images, report_of, train

KNN = {"features": "pixels", "classifier": "knn", "metric": "l2"}


def decoded(uri):
    return Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2]))).convert("RGB")


def test_the_verdict_gives_the_figures_and_every_warning(odd_result):
    result = replace(odd_result, earlier_tests=3, notes=["Mind <u>this</u>."])
    text, score, clean = report_of(result).text, result.test.score, result.test.without_leaks
    assert (score.count, clean.count) == (32, 30)
    (skipped,) = result.dataset.skipped
    for phrase in (
        f"labels {score.accuracy:.1%} of 32 test images correctly, and {clean.accuracy:.1%}",
        "expect {:.1%} to {:.1%}".format(*clean.interval),
        f"Balanced accuracy{score.balanced_accuracy:.1%}",
        f"Baseline{score.majority_baseline:.1%}",
        "Leaks: 2 test images",
        "3 earlier runs",
        f"1 file was left out, such as {skipped.path} ({skipped.reason})",
        "Mind <u>this</u>.",
        "test/<script>/<script>1.png",
        "train/<script>/<script>1.png",
        result.suspects[0].path,
    ):
        assert phrase in text


def test_names_stay_text_and_paths_stay_relative(odd_result, odd_folder):
    page = report_of(odd_result)
    assert not page.all("script")
    assert all(name in page.text for name in ODD_NAMES)
    alts = [image["alt"].removeprefix("Heat map of ") for image in page.all("img")]
    assert {alt.partition(", at")[0] for alt in alts} <= {
        *odd_result.dataset.names,
        *ODD_NAMES,
    }
    assert odd_folder.parent.name not in page.html
    links = [value for _, tag in page.tags for key, value in tag.items() if key in ("src", "href")]
    anchors = {f"#{tag['id']}" for _, tag in page.tags if "id" in tag}
    assert all(link.startswith("data:") or link in anchors for link in links)


def test_a_name_that_is_not_utf8_can_be_saved(odd_result):
    dataset = replace(odd_result.dataset, name="caf\udce9")
    assert rb"caf\udce9" in report_of(replace(odd_result, dataset=dataset)).html.encode()


def test_each_picture_is_of_the_file_that_it_names(odd_result, odd_folder):
    shown = [tag for tag in report_of(odd_result).all("img") if ".png" in tag["alt"]]
    shown = [tag for tag in shown if not tag["alt"].startswith("Heat map of ")]
    assert len(shown) > 100
    for tag in shown:
        with Image.open(odd_folder / tag["alt"].partition(", at")[0]) as original:
            assert decoded(tag["src"]).tobytes() == original.tobytes()


@pytest.mark.parametrize(("side", "size"), [(SMALL_SIDE, (64, 32)), (LARGE_SIDE, (192, 96))])
def test_thumbnails_keep_proportions_and_are_never_enlarged(side, size):
    images = Images.from_pictures([Image.new("RGB", each, "red") for each in ((400, 200), (9, 20))])
    uris = thumbnails(images, [1, 0, 1], side, Workers())
    assert [decoded(uris[row]).size for row in (0, 1)] == [size, (9, 20)]


def test_a_file_that_has_gone_is_shown_from_its_preview(tmp_path):
    Image.new("RGB", (400, 200), "red").save(tmp_path / "a.png")
    images = load_inputs(tmp_path / "a.png").strict()
    (tmp_path / "a.png").unlink()
    assert decoded(thumbnails(images, [0], LARGE_SIDE, Workers())[0]).size == (64, 32)


def test_many_thumbnails_are_sharp_only_where_that_is_cheap():
    def side(count, pixels):
        images = Images.from_pictures([Image.new("L", (pixels, pixels))])
        return affordable_side(images.take([0] * count), range(count))

    assert side(100, 300) > SMALL_SIDE
    assert side(1_000, 100) == side(100, 1_000) == side(100, 32) == SMALL_SIDE


def test_vectors_have_names_in_place_of_pictures():
    images, labels = noisy_images(3, 20)
    result = train(images.reshape(60, -1)[:, :50].astype(np.float32), labels, classifier="knn")
    page = report_of(result)
    assert not page.all("img")
    assert "12 test vectors" in page.text
    assert all(result.dataset.names[row] in page.text for row in result.test.rows)


@pytest.mark.parametrize(
    ("count", "options", "present", "absent"),
    [
        (40, {"skip_test": True}, "in validation, and has not been tested", "Test accuracy"),
        (40, {"k": 1}, "No settings were compared", "Validation accuracy"),
        (40, {"final": True}, "refitted with the test images", "--skip-test"),
        (40, {"measure": "balanced"}, "by balanced accuracy", "--measure"),
        (3, {}, "does not show that the model beats", "1 test images"),
        (2, {}, "its accuracy has not been measured", "%"),
    ],
)
def test_it_says_what_was_not_measured(count, options, present, absent):
    images, _ = noisy_images(1, count)
    text = report_of(train(images, np.arange(count) % 2, **KNN, **options)).text
    assert present in text
    assert absent not in text
    assert not re.search(r"\b(None|nan|inf)\b[^.]", text)


def test_a_test_set_that_is_all_leaks_promises_nothing(odd_result):
    test = replace(odd_result.test, leaked=np.ones(odd_result.test.count, bool))
    text = report_of(replace(odd_result, test=test)).text
    assert "says nothing about new images" in text
    assert "expect" not in text


def test_a_class_template_is_bright_where_the_class_is():
    images, labels = noisy_images(2, 15, noise=10)
    images[labels == 0, :6], images[labels == 1, 6:] = 255, 255
    page = report_of(train(images, labels, features="pixels", classifier="softmax", C=1e-6))
    top, bottom = (
        np.asarray(decoded(tag["src"])) for tag in page.all("img") if tag["alt"] in ("0", "1")
    )
    assert top[:6].min() > 128 > top[6:].max()
    assert bottom[6:].min() > 128 > bottom[:6].max()


def test_plots_hold_every_setting_with_its_spread(odd_result):
    by_k, by_c = tuning_plots(odd_result)["pixels"]
    tried = sorted(
        (c.params["C"], c.validation_accuracy, min(c.fold_accuracies), max(c.fold_accuracies))
        for c in odd_result.candidates
        if c.classifier == "softmax"
    )
    assert [(p.x, p.y, p.low, p.high) for p in by_c.series["Softmax"]] == tried
    assert [[p.x for p in curve] for curve in by_k.series.values()] == [[1, 3, 5, 10, 20, 50]]
    points = [(plot, p) for plot in (by_k, by_c) for curve in plot.series.values() for p in curve]
    assert sum(p.chosen for _, p in points) == 1
    for plot, p in points:
        assert 0 <= plot.x.place(p.x) <= 100
        assert 0 <= plot.y.place(p.low) <= plot.y.place(p.y) <= plot.y.place(p.high) <= 100


def test_the_choice_is_plotted_when_weightings_tie(odd_result):
    votes = [c for c in odd_result.candidates if c.classifier == "knn"]
    tied = [replace(candidate, validation_accuracy=0.5) for candidate in votes]
    (plot,) = tuning_plots(replace(odd_result, candidates=tied, chosen=tied[-1]))["pixels"]
    assert [p.x for curve in plot.series.values() for p in curve if p.chosen] == [50]


@pytest.mark.parametrize("n_classes", [2, 10, 100, 1_000])
def test_the_matrix_agrees_with_scikit_learn(n_classes):
    random = np.random.default_rng(0)
    labels = random.integers(n_classes, size=5_000)
    probabilities = random.dirichlet(np.ones(n_classes), len(labels))
    classes = list(range(n_classes))
    test = Evaluation(np.arange(5_000), labels, classes, probabilities, np.zeros(5_000, bool))
    expected = confusion_matrix(labels, probabilities.argmax(axis=1), labels=classes)

    confusion = arrange_confusion(test)
    kept = [int(label) for label in confusion.labels]
    counts = np.array([[len(c.positions) if c else 0 for c in row] for row in confusion.cells])
    assert (counts[:, : len(kept)] == expected[np.ix_(kept, kept)]).all()
    assert (counts.sum(axis=1) == expected[kept].sum(axis=1)).all()
    missed = {int(c.label): len(c.mistakes.positions) for c in confusion.classes if c.mistakes}
    assert missed == {c: n for c, n in enumerate(expected.sum(1) - expected.diagonal()) if n}
    if confusion.partial:
        both_ways = np.triu(expected + expected.T, 1)
        assert both_ways[kept[0], kept[1]] == both_ways.max()
    pictures = sum(len(gallery.positions[: confusion.shown]) for gallery in confusion.galleries)
    assert pictures <= MOST_IN_GALLERIES


def test_a_page_full_of_pictures_stays_under_5_mb():
    """Noise is the worst case for JPEG."""
    images, labels = noisy_images(10, 10, side=32)
    tests = np.random.default_rng(1).integers(256, size=(3_000, 32, 32, 3), dtype=np.uint8)
    page = report_of(train(images, labels, test=(tests, np.arange(3_000) % 10), k=1, **KNN))
    assert len(page.all("img")) > 1_000
    assert len(page.html.encode()) < 5e6


def test_rounding_claims_no_perfection():
    shares = (0, 0.00001, 0.5, 0.99999, 1)
    assert [percent(each) for each in shares] == ["0.0%", "0.1%", "50.0%", "99.9%", "100.0%"]
