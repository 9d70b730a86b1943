"""A model at work: python -m benchmarks.using [PART...]

The parts are rules, maps, serve and add.
"""

import http.client
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import lookalike as lk
from benchmarks.harness import data, table, timed_process
from lookalike.data import TEST
from lookalike.metrics import exact_interval

SETS = "signs", "aerial", "leaves", "characters", "solar"
SEEDS = 10
PRECISIONS, RECALLS = (0.9, 0.95, 0.98), (0.8, 0.9, 0.95)
CLIENTS, LOAD_SECONDS = 32, 60


def rules():
    """Each seed but the first deals the images out anew.

    A promise holds if it is no higher than the top of the test's interval.
    """
    row = table("set", "precision: promises that hold", "recall", "accepted at 0.98 (least)")
    for name in SETS:
        dataset, held, accepted = lk.load_dataset(data(f"{name}.zip")), ([], []), []
        for seed in range(SEEDS):
            splits = (
                np.random.default_rng(seed).permutation(dataset.splits) if seed else dataset.splits
            )
            model = lk.train(replace(dataset, splits=splits), seed=seed, save=False).model
            test = dataset.take(splits == TEST)
            (probabilities, unknown), labels = model.answer(model.embed(test)), test.labels
            assert model.classes == test.classes
            for wanted in PRECISIONS:
                with suppress(lk.LookalikeError):
                    best, taken = model.rule(wanted).apply(probabilities, unknown)
                    held[0].append(
                        exact_interval((best == labels)[taken].sum(), taken.sum())[1] >= wanted
                    )
                    accepted += [taken.mean()] * (wanted == 0.98)
            for number, label in enumerate(model.classes):
                for wanted in RECALLS:
                    with suppress(lk.LookalikeError):
                        best = model.rule(recall={label: wanted}).apply(probabilities, unknown)[0]
                        caught = best[labels == number] == number
                        held[1].append(exact_interval(caught.sum(), len(caught))[1] >= wanted)
        share = (
            f"{np.mean(accepted):.0%} ({min(accepted):.0%}) in {len(accepted)}"
            if accepted
            else "no promise"
        )
        row(name, *(f"{sum(each)} of {len(each)}" for each in held), share)


def maps():
    """Of defective test tiles classified rightly: those with the peak within a patch of it."""
    archive, dataset = zipfile.ZipFile(data("tiles.zip")), lk.load_dataset(data("tiles.zip"))
    row = table("seed", "model", "peak on the defect")
    for seed in range(3):
        result, hits = lk.train(dataset, seed=seed, save=False), []
        for index, (path, _, _, _, is_right) in zip(
            result.test.rows, result.test.answers(), strict=True
        ):
            mask = (
                np.asarray(Image.open(io.BytesIO(archive.read(path[:-3] + "png"))).convert("L"))
                > 127
            )
            if is_right and mask.any():
                heat = result.model.explain(dataset.samples.take([index]))
                gaps = np.abs(np.argwhere(mask) - np.unravel_index(heat.argmax(), heat.shape))
                hits.append((gaps <= np.array(mask.shape) / 16).all(axis=1).any())
        model = f"{result.chosen.classifier} on {result.chosen.features}"
        row(seed, model, f"{sum(hits)} of {len(hits)}, {np.mean(hits):.0%}")


def serve():
    """One request in ten is bad. The command gets 900 photos, of which none is cached."""
    run, paths = (
        lk.train(data("flowers"), output="served").folder,
        sorted(data("flowers").glob("*/*.jpg")),
    )
    Path("folder").mkdir()
    for number, path in enumerate(paths * 3):
        Image.open(path).rotate(number / 100 + 1).save(f"folder/{number}.jpg", quality=90)
    seconds, _, output = timed_process("-m", "lookalike", "predict", run, "folder", "--json")
    expected = [(Path(each["path"]).read_bytes(), each) for each in json.loads(output)]
    command = [sys.executable, "-m", "lookalike", "serve", run, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        address = server.stdout.readline().split("/")[-2]
        end, memory = time.monotonic() + LOAD_SECONDS, []

        def client(number):
            connection, good, lost = http.client.HTTPConnection(address), 0, 0
            for turn in range(number * 29, 10**9):
                if time.monotonic() > end:
                    return good, lost
                content, answer = expected[turn % len(expected)]
                is_bad = turn % 10 == 0
                connection.request(
                    "POST", "/predict", content[: len(content) // 2] if is_bad else content
                )
                response = connection.getresponse()
                (found,) = json.load(response)
                own, other = (np.array(list(x["probabilities"].values())) for x in (found, answer))
                is_same = (
                    not is_bad
                    and found["label"] == answer["label"]
                    and np.allclose(own, other, 0, 1e-9)
                )
                good, lost = (
                    good + is_same,
                    lost + (response.status != 422 if is_bad else not is_same),
                )
            return good, lost

        with ThreadPoolExecutor(CLIENTS) as pool:
            counts = pool.map(client, range(CLIENTS))
            for _ in range(6):
                time.sleep(LOAD_SECONDS / 6)
                memory.append(int(Path(f"/proc/{server.pid}/statm").read_text().split()[1]) // 256)
            good, lost = np.sum(list(counts), axis=0)
        rate, command_rate = good / (time.monotonic() - end + LOAD_SECONDS), len(expected) / seconds
        server.terminate()
    row = table("serve, images/s", "predict", "ratio", "wrong or lost", "MB, every 10 s")
    row(f"{rate:.1f}", f"{command_rate:.1f}", f"{rate / command_rate:.0%}", lost, memory)


def add():
    """Each kind of flower in turn is left out, and then added with three photos."""
    flowers = lk.load_dataset(data("flowers"))
    row = table(
        "added", "of 30 others, found in five draws", "accuracy on the run's test, before and after"
    )
    for number, label in enumerate(flowers.classes):
        found, accuracies = [], []
        for seed in range(5):
            own = np.random.default_rng(seed).permutation(np.flatnonzero(flowers.labels == number))
            first = lk.train(flowers.take(flowers.labels != number), seed=seed, report=False)
            addition = lk.add(first.folder, flowers.take(own[:3]))
            found.append(int((addition.model.predict(flowers.take(own[3:33])) == label).sum()))
            accuracies.append([first.test.accuracy, addition.result.test.accuracy])
        row(label, found, "{:.1%} and {:.1%}".format(*np.mean(accuracies, axis=0)))


if __name__ == "__main__":
    warnings.simplefilter("ignore", lk.LookalikeWarning)
    os.environ["LOOKALIKE_DATA"] = str(data("").resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for part in sys.argv[1:] or ["rules", "maps", "serve", "add"]:
            globals()[part]()
