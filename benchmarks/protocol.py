"""The protocol as a whole.

python -m benchmarks.protocol [nearest] [grid] [default] [ladder] [resnet] [scaling]
"""

import json
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import lookalike as lk
from benchmarks.harness import data, table, timed, timed_process
from lookalike.classifiers import CLASSIFIERS

CIFAR = "cifar-10-batches-py"


def train_process(source, *flags, cache=None):
    """Seconds, peak megabytes and result of `lookalike train`, by default with an empty cache."""
    with tempfile.TemporaryDirectory() as scratch:
        environment = {**os.environ, "LOOKALIKE_CACHE": cache or scratch}
        arguments = "-m", "lookalike", "train", source, "-o", f"{scratch}/run", "--json", *flags
        seconds, megabytes, output = timed_process(*arguments, env=environment)
    return seconds, megabytes, json.loads(output)


def nearest():
    """The whole process of the course's first experiment, against FAISS's search alone."""
    import faiss

    runs = {}
    for metric in ("l1", "l2"):  # before this process grows: a child's peak starts at its parent's
        flags = "--features", "pixels", "--classifier", "knn", "--k", 1, "--metric", metric
        runs[metric] = min(
            (train_process(data(CIFAR), *flags) for _ in range(2)), key=lambda r: r[0]
        )
    pixels = lk.Embedder("pixels").fit_transform(lk.load_dataset(data(CIFAR))).astype(np.float32)
    row = table("metric", "accuracy", "whole process", "peak memory", "FAISS flat search", "ratio")
    for metric, kind, queries in (("l1", faiss.METRIC_L1, 400), ("l2", faiss.METRIC_L2, 2000)):
        index = faiss.IndexFlat(3072, kind)
        index.add(pixels[:50_000])
        peer = timed(lambda: index.search(pixels[50_000:][:queries], 1))[0] * 10_000 / queries  # noqa: B023
        seconds, megabytes, result = runs[metric]
        accuracy = f"{result['test']['accuracy']:.2%}"
        row(
            metric,
            accuracy,
            f"{seconds:.1f} s",
            f"{megabytes:.0f} MB",
            f"{peer:.0f} s",
            f"{peer / seconds:.1f}x",
        )


def dino_weights(metric):
    def weigh(distances):
        nearest = distances[:, :1]
        return np.exp(-(distances - nearest) / (0.07 * (1 if metric == "cosine" else nearest)))

    return weigh


def grid():
    """The default kNN grid on CIFAR-10's first 5,000 images, against GridSearchCV.

    GridSearchCV would take half an hour. It runs the first fold of one k for each metric and
    weighting, and that time is scaled up: its search costs the same at any k, or more.
    """
    from sklearn.model_selection import GridSearchCV, PredefinedSplit
    from sklearn.neighbors import KNeighborsClassifier

    subset = lk.load_dataset(data(CIFAR)).take(np.r_[:5000, 50_000])
    settings = {"features": "pixels", "classifier": "knn", "skip_test": True, "save": False}
    seconds, result = timed(lambda: lk.train(subset, **settings), repeats=2)
    X, y, folds = (
        result.model.rows.vectors.astype(np.float32),
        subset.labels[:5000],
        result.plan.folds,
    )
    ours = {tuple(c.params.values()): c.fold_accuracies[0] for c in result.candidates}
    peer = 0
    row = table("first fold", "lookalike", "GridSearchCV")
    for metric in ("l1", "l2", "cosine"):
        cases = {
            (1, "uniform"): "uniform",
            (5, "distance"): "distance",
            (10, "softmax"): dino_weights(metric),
        }
        search = GridSearchCV(
            KNeighborsClassifier(metric=metric, n_jobs=-1),
            [{"n_neighbors": [k], "weights": [weights]} for (k, _), weights in cases.items()],
            cv=PredefinedSplit(np.where(folds == 0, 0, -1)),
            refit=False,
        )
        peer += timed(lambda: search.fit(X, y))[0] / len(cases) * 5 * len(ours) / 3  # noqa: B023
        for (k, name), theirs in zip(cases, search.cv_results_["split0_test_score"], strict=True):
            row(f"{metric}, k={k}, {name}", f"{ours[k, metric, name]:.1%}", f"{theirs:.1%}")
    print(f"\n{len(ours)} candidates: {seconds:.2f} s against {peer:.0f} s, {peer / seconds:.0f}x")


def default():
    """`train` with no flags on CIFAR-10, against transformers embedding the images at its size."""
    seconds, megabytes, result = train_process(data(CIFAR), cache=os.environ.get("LOOKALIKE_CACHE"))
    import torch
    from transformers import AutoModel

    model, batch = AutoModel.from_pretrained("facebook/dinov2-small"), torch.randn(16, 3, 154, 154)
    with torch.inference_mode():
        peer = timed(lambda: model(batch), repeats=6)[0] / len(batch) * 60_000
    print(result["chosen"], f"tests at {result['test']['accuracy']:.2%}")
    print(f"{seconds:.0f} s and {megabytes:.0f} MB against {peer:.0f} s, {peer / seconds:.1f}x")


def ladder():
    """Each classifier tuned on each kind of features. Run `default` first, to cache the vectors."""
    cifar = lk.load_dataset(data(CIFAR))
    row = table("features", *CLASSIFIERS)
    for features in ("pixels", "hog", "dinov2-small"):
        cells = []
        for classifier in CLASSIFIERS:
            work = partial(lk.train, cifar, features=features, classifier=classifier, save=False)
            seconds, result = timed(work)
            error = result.test.score.calibration_error
            cells.append(f"{result.test.accuracy:.2%}, {error:.3f}, {seconds:.0f} s")
        row(features, *cells)


def resnet():
    """ResNet-50 is too slow here for all of CIFAR-10, so both backbones get a sample of it."""
    sample = lk.load_dataset(data(CIFAR)).take(np.r_[:2000, 50_000:51_000])
    row = table("features", "embedding", *CLASSIFIERS)
    for features in ("hf:microsoft/resnet-50", "dinov2-small"):
        embedder = lk.Embedder(features).fit(sample)
        seconds = timed(partial(embedder.transform, sample))[0]
        results = (
            lk.train(sample, features=features, classifier=c, save=False) for c in CLASSIFIERS
        )
        row(features, f"{seconds:.0f} s", *(f"{result.test.accuracy:.1%}" for result in results))


def scaling():
    """`train` with no flags on ready-made vectors, as the rows grow tenfold."""
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((10, 384), np.float32) * 0.15
    row = table("rows", "time", "chosen", "accuracy")
    with tempfile.TemporaryDirectory() as scratch:
        for count in (50_000, 500_000):
            y = np.arange(count) % 10
            path = Path(scratch) / "vectors.npz"
            np.savez(path, x=centres[y] + rng.standard_normal((count, 384), np.float32), y=y)
            seconds, _, result = train_process(path)
            row(
                f"{count:,}",
                f"{seconds:.1f} s",
                result["chosen"]["classifier"],
                f"{result['test']['accuracy']:.1%}",
            )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (nearest, grid, default, ladder, resnet, scaling)}
    for name in sys.argv[1:] or parts:
        parts[name]()
