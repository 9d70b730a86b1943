"""Whether the reported accuracy holds on new objects, and what finding families costs.

    python -m benchmarks.families [objects] [relatives] [independent] [cost]

`objects` reads NAME.zip and NAME-objects.csv (file, object) for the tiles and the tracks.
"""

import csv
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

import lookalike as lk
from benchmarks.harness import data, table, timed
from lookalike.compute.workers import Workers
from lookalike.features import choose_features
from lookalike.selection.plan import Kinship

CIFAR = "cifar-10-batches-py"


def objects():
    row = table("data", "seed", "claimed", "interval", "on the new objects", "families")
    for name, exclude in (("tiles", ["*.png"]), ("tracks", [])):
        dataset = lk.load_dataset(data(f"{name}.zip"), exclude=exclude)
        with data(f"{name}-objects.csv").open() as file:
            shows = dict(csv.reader(file))
        shown = np.array([shows[path] for path in dataset.names])
        for seed in range(5):
            every = np.random.default_rng(seed).permutation(np.unique(shown))
            is_away = np.isin(shown, every[: len(every) * 2 // 5])
            result = lk.train(dataset.take(np.flatnonzero(~is_away)), save=False)
            new = dataset.take(np.flatnonzero(is_away))
            truth = np.mean(result.model.predict(new) == np.array(new.classes)[new.labels])
            interval = "{:.1%} to {:.1%}".format(*result.test.interval)
            claim = f"{result.test.accuracy:.1%}"
            row(name, seed, claim, interval, f"{truth:.1%}", result.describe_families())


def versions(picture, rng):
    quarter_turn = picture.transpose(rng.choice([2, 3, 4]))
    turn = picture.rotate(rng.choice([-1, 1]) * rng.uniform(8, 30), Image.Resampling.BILINEAR)
    share = rng.uniform(0.7, 0.9)
    left, top = rng.uniform(0, 1 - share, 2)
    box = np.array([left, top, left + share, top + share]) * picture.width
    hsv = np.array(picture.convert("HSV"))
    hsv[..., 0] += np.uint8(rng.integers(15, 100))
    colour = ImageEnhance.Color(Image.fromarray(hsv, "HSV").convert("RGB"))
    colour = ImageEnhance.Brightness(colour.enhance(rng.uniform(0.3, 1.5)))
    return {
        "mirror": [ImageOps.mirror(picture)],
        "quarter turn": [quarter_turn],
        "turn": [turn],
        "crop": [picture.resize(picture.size, box=tuple(box))],
        "recolouring": [colour.enhance(rng.uniform(0.7, 1.3))],
    }


def frames(picture, count, rng):
    grain = rng.normal(0, 4, (count, *picture.size, 3))
    return [Image.fromarray(np.uint8(frame.clip(0, 255))) for frame in picture + grain]


def leak(families, is_telling, features, seeds):
    """The test accuracy where each family's label is a toss of a coin."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for source, family in enumerate(families):
            (place := Path(folder, "ab"[source % 2])).mkdir(exist_ok=True)
            for count, picture in enumerate(family):
                name = f"photo{source}_v{count}" if is_telling else rng.bytes(8).hex()
                picture.save(place / f"{name}.png")
        dataset = lk.load_dataset(folder)
        runs = [lk.train(dataset, features=features, seed=seed, save=False) for seed in seeds]
    return f"{np.mean([run.test.accuracy for run in runs]):.1%}"


def relatives():
    rng, images = np.random.default_rng(0), lk.load_dataset(data(CIFAR)).samples
    sources = [images.read(row) for row in rng.choice(len(images), 2000, replace=False)]
    changed = [versions(source, rng) for source in sources]
    cases = [(telling, features) for features in (None, "pixels,hog") for telling in (True, False)]
    names = [f"{'telling' if telling else 'random'}, {f or 'default'}" for telling, f in cases]
    row = table("sources", "relative", *names)
    for count, seeds in ((60, range(3)), (2000, [0])):
        kinds = {kind: [each[kind] for each in changed] for kind in changed[0]}
        kinds["frames"] = [frames(each, max(2, 1200 // count), rng) for each in sources[:count]]
        for kind, others in kinds.items():
            families = [[sources[i], *others[i]] for i in range(count)]
            row(count, kind, *(leak(families, *case, seeds) for case in cases))


def independent():
    cifar = lk.load_dataset(data(CIFAR))
    sets = {name: data(f"{name}.zip") for name in ("signs", "characters")}
    sets |= {f"CIFAR-10, {count:,}": cifar.take(np.arange(count)) for count in (1000, 10000)}
    row = table("data", "validation", "with --independent", "told")
    for name, source in sets.items():
        runs = [lk.train(source, independent=flag, save=False) for flag in (False, True)]
        scores = (f"{run.chosen.validation_accuracy:.2%}" for run in runs)
        row(name, *scores, runs[0].describe_families())


def cost():
    """With the vectors cached, since the run needs them in any case."""
    cifar, workers = lk.load_dataset(data(CIFAR)), Workers.create()
    row = table("pictures", "copies alone, s", "copies and families, s")
    for count in (1000, 60000):
        dataset = cifar.take(np.arange(count))
        features = choose_features("dinov2-small+layers", dataset.samples)
        seconds = (
            timed(lambda d=dataset, f=features, i=flag: Kinship.of(d, f, i, workers), 2)[0]
            for flag in (True, False)
        )
        row(count, *(f"{each:.2f}" for each in seconds))


if __name__ == "__main__":
    warnings.simplefilter("ignore", lk.LookalikeWarning)
    for part in sys.argv[1:] or ("objects", "relatives", "independent", "cost"):
        globals()[part]()
