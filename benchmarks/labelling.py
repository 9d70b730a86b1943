"""`Labeller` with a script that answers truly.

    python -m benchmarks.labelling SET... [--speed SET]

Each set is a folder or an archive of class folders. Its photos are copied, under names that tell
nothing, into one flat folder.
"""

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_hexdigest

import lookalike as lk
from benchmarks.harness import table, timed, timed_process
from lookalike.data.files import Exclusions, content
from lookalike.data.readers.recognise import tree_of

BATCH, SEEDS = 20, 20


def flatten(source, target, most=None):
    """Returns each new name's true label."""
    dataset, tree, truth = lk.load_dataset(source), tree_of(Path(source), Exclusions()), {}
    for row in np.random.default_rng(0).permutation(len(dataset))[:most]:
        name = xxh3_64_hexdigest(dataset.names[row].encode()) + Path(dataset.names[row]).suffix
        (target / name).write_bytes(content(tree[dataset.names[row]]))
        truth[name] = str(dataset.classes[dataset.labels[row]])
    return truth


def answer(labeller, truth, count):
    for _ in range(count // BATCH):
        labeller.assign({each.path: truth[each.path] for each in labeller.suggest(BATCH)})


def fresh(folder, seed, **options):
    (folder / "labels.csv").unlink(missing_ok=True)
    return lk.Labeller(folder, seed=seed, **options)


def one_run(folder, truth, seed):
    """The share that is right after 100 and 300 labels; whether each interval holds; its width."""
    labeller, figures = fresh(folder, seed), []
    for count in (100, 200):
        answer(labeller, truth, count)
        right = {each.path: each.label == truth[each.path] for each in labeller.predictions()}
        rest = np.mean([right[name] for name in right.keys() - labeller.labels.keys()])
        low, high = estimate.interval if (estimate := labeller.estimate()) else (0, 1)
        figures += [np.mean(list(right.values())), low <= rest <= high, high - low]
    return figures


def rare_class(folder, truth, label):
    """The share of a class, cut to 1%, that 100 questions find after one example."""
    own = [name for name in truth if truth[name] == label]
    kept = round((len(truth) - len(own)) / 99)
    labeller = fresh(folder, 0, exclude=own[kept:])
    labeller.assign({own[0]: label})
    answer(labeller, truth, 100)
    return labeller.classes[label] / kept


def quality(sources):
    row = table(
        "set",
        "right after 100",
        "after 300 (worst seed)",
        "intervals that hold, at 100 and 300",
        "their width",
        "rare class found (worst)",
    )
    for source in sources:
        with tempfile.TemporaryDirectory() as temporary:
            truth = flatten(source, folder := Path(temporary))
            runs = np.array([one_run(folder, truth, seed) for seed in range(SEEDS)])
            rare = [rare_class(folder, truth, label) for label in sorted(set(truth.values()))[:7]]
        early, held_early, wide_early, late, held, wide = runs.mean(axis=0)
        row(
            Path(source).stem,
            f"{early:.1%}",
            f"{late:.1%} ({runs[:, 3].min():.1%})",
            f"{held_early * SEEDS:.0f} and {held * SEEDS:.0f} of {SEEDS}",
            f"{100 * wide_early:.0f} and {100 * wide:.0f} points",
            f"{np.mean(rare):.0%} ({min(rare):.0%})",
        )


def speed(source):
    row = table(
        "photos",
        "next batch after 300 labels, s",
        "with nine tenths labelled",
        "reopening, as a process",
    )
    for count in (2_000, 60_000):
        with tempfile.TemporaryDirectory() as temporary:
            truth = flatten(source, folder := Path(temporary), count)
            labeller, seconds = lk.Labeller(folder), []
            answer(labeller, truth, 300)
            script = f"import lookalike; lookalike.Labeller({temporary!r}).suggest()"
            reopening = timed_process("-c", script)[0]
            for given in ({}, dict(list(truth.items())[: len(truth) * 9 // 10])):
                labeller.assign(given)
                batches = [timed(lambda: answer(labeller, truth, BATCH))[0] for _ in range(6)]  # noqa: B023
                seconds.append(f"{np.median(batches):.2f}")
        row(f"{len(truth):,}", *seconds, f"{reopening:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", lk.LookalikeWarning)
    parser = argparse.ArgumentParser()
    parser.add_argument("sets", nargs="*")
    parser.add_argument("--speed")
    arguments = parser.parse_args()
    if arguments.sets:
        quality(arguments.sets)
    if arguments.speed:
        speed(arguments.speed)
