"""Labels here are mostly arbitrary, so any score above chance is a leak."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageEnhance, ImageOps
from scipy.cluster.hierarchy import fcluster, linkage

import lookalike as lk
from lookalike.compute.workers import Workers
from lookalike.metrics import family_interval, wilson_interval
from lookalike.selection.linkage import average_linkage
from tests.support import blobs, cli, cli_json

pytestmark = pytest.mark.filterwarnings("ignore::lookalike.LookalikeWarning")


def scene(seed, side=48):
    """Blobs of a few colours of its own."""
    rng = np.random.default_rng([7, seed])
    cells = rng.integers(0, 256, (4, 3), np.uint8)[rng.integers(0, 4, (5, 5))]
    return Image.fromarray(cells).resize((side, side), Image.Resampling.BICUBIC)


def grainy(picture, rng, grain=4):
    pixels = np.asarray(picture)
    return np.uint8((pixels + rng.normal(0, grain, pixels.shape)).clip(0, 255))


def crop(picture, rng):
    left, top = rng.uniform(0, 0.2, 2) * picture.width
    return picture.resize(picture.size, box=(left, top, left + 38, top + 38))


CHANGES = {
    "mirror": lambda picture, rng: ImageOps.mirror(picture),
    "quarter turn": lambda picture, rng: picture.rotate(90),
    "turn": lambda picture, rng: picture.rotate(rng.uniform(10, 30), Image.Resampling.BILINEAR),
    "crop": crop,
    "recolouring": lambda picture, rng: ImageEnhance.Color(picture).enhance(rng.uniform(0, 0.3)),
}


def related(changes, sources=60, first=0):
    """Each source and its versions, with the source of each row."""
    rng = np.random.default_rng(first)
    scenes = [scene(seed) for seed in range(first, first + sources)]
    pictures = scenes + [CHANGES[name](picture, rng) for name in changes for picture in scenes]
    return np.stack(pictures), np.arange(len(pictures)) % sources


def train(*data, **options):
    return lk.train(*data, **{"features": "pixels,hog", "save": False} | options)


def divided(result, objects):
    """The share of objects that are on two sides of some split."""
    side = np.full(len(objects), 99)
    side[result.plan.training] = result.plan.folds
    return np.mean([len(set(side[objects == each])) > 1 for each in np.unique(objects)])


def write(root, pictures, names, **options):
    for pixels, name in zip(pictures, names, strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / name, **options)
    return root


@pytest.mark.parametrize("changes", [*([name] for name in CHANGES), list(CHANGES)], ids=str)
def test_each_kind_of_relative_stays_with_its_source(changes):
    X, objects = related(changes)
    result = train(X, objects % 2)
    assert divided(result, objects) <= 0.1
    assert result.families.evidence == ["their content"] and 45 <= result.families.count <= 80
    assert result.chosen.validation_accuracy < 0.72
    if len(changes) > 1:
        assert result.families.random_accuracy > 0.8
        assert train(X, objects % 2, independent=True).chosen.validation_accuracy > 0.8


@pytest.mark.parametrize(("videos", "frames", "step"), [(30, 13, 0), (8, 120, 0), (10, 60, 1)])
def test_a_run_of_frames_of_any_length_is_one_family(videos, frames, step):
    rng = np.random.default_rng(0)
    X = [
        grainy(scene(video, 110).crop((step * t, 30, step * t + 48, 78)), rng)
        for video in range(videos)
        for t in range(frames)
    ]
    objects = np.repeat(np.arange(videos), frames)
    assert divided(train(np.stack(X), objects % 2, classifier="ridge"), objects) == 0


def test_grainy_frames_of_real_scenes_are_families(real_data):
    scenes = lk.load_dataset(real_data("flowers")).samples.resized(32, 32, Workers())[::5]
    objects = np.repeat(np.arange(60), 20)
    X = grainy(scenes[objects], np.random.default_rng(0), 20)
    assert divided(train(X, objects % 2, classifier="ridge"), objects) == 0


@pytest.mark.parametrize("count", [12, 40, 70, 400])
def test_independent_pictures_are_split_as_if_declared_so(count):
    X, y = np.stack([scene(seed) for seed in range(count)]), np.arange(count) % 2
    found, declared = (train(X, y, classifier="ridge", independent=flag) for flag in (False, True))
    assert found.describe_families() is None and found.candidates == declared.candidates


@pytest.mark.parametrize(("classes", "length"), [(3, 2), (3, 8), (3, 64), (60, 256)])
def test_tight_classes_of_vectors_are_no_families(classes, length):
    result = lk.train(*blobs(600, classes, length, 0.3), classifier="ridge", save=False)
    assert result.describe_families() is None and not result.notes and result.test.count == 120


def test_relatives_among_vectors_are_found():
    rng, objects = np.random.default_rng(0), np.arange(600) // 6
    X = rng.normal(size=(100, 128))[objects] + 0.3 * rng.normal(size=(600, 128))
    assert divided(lk.train(X, objects % 2, classifier="ridge", save=False), objects) == 0


def faint(sources=60, views=6):
    """Views that have so little in common that content alone can't group them all."""
    objects = np.repeat(np.arange(sources), views)
    pairs = zip(objects, range(1000, 1000 + len(objects)), strict=True)
    return np.stack([Image.blend(scene(a), scene(b), 0.5) for a, b in pairs]), objects


@pytest.mark.parametrize(
    ("pattern", "evidence"),
    [
        ("{label}/part{object}_{view}.png", "file names"),
        ("{label}/{row:04}x{view}-{object}.png", "file names"),
        ("{label}/p{object}_jpg.rf.{row:x}f{row}.png", "file names"),
        ("{label}/case {object}/{row}.png", "folders"),
    ],
)
def test_names_propose_and_content_confirms(tmp_path, pattern, evidence):
    X, objects = faint()
    shuffled = np.random.default_rng(0).permutation(len(X))
    names = [
        pattern.format(label=each % 2, object=each, view=row % 6, row=shuffled[row])
        for row, each in enumerate(objects)
    ]
    result = train(write(tmp_path, X, names), classifier="ridge")
    assert evidence in result.families.evidence
    assert divided(result, objects[[names.index(name) for name in result.dataset.names]]) == 0


@pytest.mark.parametrize("header", ["file,label,age,lesion,site", "file,note,age,lesion,site"])
def test_any_column_may_be_the_one_even_beside_class_folders(tmp_path, header):
    X, objects = faint()
    shuffled = np.random.default_rng(0).permutation(len(X))
    names = [f"{each % 2}/{number:03}.png" for each, number in zip(objects, shuffled, strict=True)]
    rows = [f"{n},{n[0]},{o % 11},L{o},{o % 3}" for n, o in zip(names, objects, strict=True)]
    (write(tmp_path, X, names) / "table.csv").write_text("\n".join([header, *rows]))
    assert "the column lesion" in lk.inspect(tmp_path).families.evidence
    assert lk.inspect(tmp_path, group_column="site").families.count == 3


def test_a_burst_of_capture_times_is_a_family(tmp_path):
    X, objects = faint(40)
    for row, number in enumerate(np.random.default_rng(0).permutation(len(X))):
        exif, time = Image.Exif(), f"2020:01:01 10:{objects[row]:02}:{row % 6:02}"
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
        write(tmp_path, [X[row]], [f"{objects[row] % 2}/{number}.jpg"], exif=exif)
    assert "capture times" in lk.inspect(tmp_path).families.evidence


def test_names_that_content_does_not_confirm_and_row_order_change_nothing(tmp_path):
    X, objects = related(["crop"], 24)
    results = []
    for seed, pattern in enumerate(["{0}/{2}.png", "{0}/box{1}_{2}.png"]):
        numbers = np.random.default_rng(seed).permutation(len(X))
        names = [pattern.format(o % 2, n // 4, n) for o, n in zip(objects, numbers, strict=True)]
        results.append(train(write(tmp_path / str(seed), X, names)))
    first, second = results
    assert first.candidates == second.candidates and first.chosen == second.chosen
    assert (first.model.predict_proba(X) == second.model.predict_proba(X)).all()


def test_a_class_that_is_one_object_is_scored_and_named():
    rng, (X, _) = np.random.default_rng(0), related([], 80)
    still = np.stack([grainy(scene(500), rng, 2) for _ in range(40)])
    result = train(np.concatenate([X, still]), [*"ab" * 40, *["mug"] * 40], classifier="ridge")
    assert result.test.score.per_class["mug"].count
    assert any("one object" in note and note.endswith("mug.") for note in result.notes)


def test_users_give_their_own_groups(tmp_path):
    (X, y), patients = blobs(200, 2), [f"p{row // 10}" for row in range(200)]
    np.savez(tmp_path / "x.npz", x=X, y=y, ward=patients)
    for result in (
        lk.train(X, y, groups=patients, save=False),
        lk.train(tmp_path / "x.npz", group_column="ward", save=False),
        lk.train(X, y, group_pattern=r"\[\d*(?=\d\])", save=False),
    ):
        assert divided(result, np.arange(200) // 10) == 0 and result.test.family_count == 4
    for wrong, message in (
        ({"groups": patients[1:]}, "199"),
        ({"groups": patients, "independent": True}, "--independent"),
        ({"group_pattern": "("}, "regular expression"),
        ({"group_pattern": "patient"}, "does not match"),
        ({"group_column": "ward"}, "--group-column"),
    ):
        with pytest.raises(lk.LookalikeError, match=message):
            lk.train(X, y, save=False, **wrong)


def test_groups_leak_across_two_sources_and_into_evaluate(tmp_path):
    for name, seed, first in (("train", 0, 0), ("test", 1, 15)):
        X, y = blobs(100, 2, seed=seed)
        np.savez(tmp_path / f"{name}.npz", x=X, y=y, groups=first + np.arange(100) // 5)
    result = lk.train(tmp_path / "train.npz", test=tmp_path / "test.npz", output=tmp_path / "run")
    for test in (result.test, lk.evaluate(tmp_path / "run", tmp_path / "test.npz")):
        assert np.flatnonzero(test.leaked).tolist() == [*range(25)] and test.family_count == 20


def test_a_given_test_stays_whole_and_its_relatives_are_listed(tmp_path):
    X, _ = related(["mirror"], 80)
    new, _ = related([], 40, first=200)
    write(tmp_path / "train", X[:80], [f"{row % 2}/a{row}.png" for row in range(80)])
    write(tmp_path / "test", [*X[80:120], *new], [f"{row % 2}/b{row}.png" for row in range(80)])
    arguments = "--features", "hog", "--classifier", "ridge", "-o", "run"
    assert (
        "without leaks" in cli("train", "train", "--test", "test", *arguments, cwd=tmp_path).stdout
    )
    trained = json.loads((tmp_path / "run" / "result.json").read_text())["test"]
    for test in (trained, cli_json("evaluate", "run", "test", cwd=tmp_path)):
        numbers = [
            [int(name.split("/")[-1][1:-4]) for name in leak.values()] for leak in test["leaks"]
        ]
        assert test["count"] == 80 and sum(a == b for a, b in numbers) >= 38 >= len(numbers) - 6


def test_families_survive_embed_and_are_shown(tmp_path):
    X, objects = related(["mirror", "turn"])
    write(tmp_path / "photos", X, [f"{each % 2}/{row}.png" for row, each in enumerate(objects)])
    cli("embed", "photos", "-o", "x.npz", "--features", "pixels", cwd=tmp_path)
    result = lk.train(tmp_path / "x.npz", classifier="ridge", save=False)
    assert divided(result, objects[[int(name[2:-4]) for name in result.dataset.names]]) <= 0.05

    said = cli("train", "photos", "--features", "hog", "-o", "run", cwd=tmp_path).stdout
    assert "families, going by their content" in said and "random split would have claimed" in said
    assert "families" in cli("inspect", "photos", "--save", "seen.html", cwd=tmp_path).stdout
    for page in ("run/report.html", "seen.html"):
        section = (tmp_path / page).read_text(encoding="utf-8").split('id="families"')[1]
        assert section.split("</section>")[0].count("<img") >= 16


def test_average_linkage_is_scipys():
    codes = np.random.default_rng(0).normal(size=(80, 12))
    codes /= np.linalg.norm(codes, axis=1, keepdims=True)
    found = average_linkage(codes, np.argwhere(np.ones((80, 80))), np.arange(80), 0.2)
    expected = fcluster(linkage(codes, "average", "cosine"), 0.8, "distance")
    assert ((found[:, None] == found) == (expected[:, None] == expected)).all()


@pytest.mark.parametrize("alike", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("equal", [True, False])
def test_the_interval_holds_the_truth_as_often_as_it_says(alike, equal):
    rng, truth, held = np.random.default_rng(0), 0.8, 0
    for _ in range(600):
        sizes = np.full(50, 40) if equal else np.ceil(rng.lognormal(1.5, 1.4, 50)).astype(int)
        families = np.repeat(np.arange(50), sizes)
        chances = rng.beta(truth * (1 / alike - 1), (1 - truth) * (1 / alike - 1), 50)
        low, high = family_interval(rng.random(len(families)) < chances[families], families)
        held += low <= truth <= high
    assert 0.92 <= held / 600 <= 0.99


def test_the_interval_at_its_two_extremes():
    correct = np.arange(40) % 4 > 0
    assert family_interval(correct, np.arange(40)) == wilson_interval(30, 40)
    flawless = family_interval(np.ones(400, bool), np.arange(400) // 40)
    assert flawless == pytest.approx(wilson_interval(10, 10))
