"""The linear classifiers against scikit-learn: python -m benchmarks.linear [PART...]

The parts are single, svm, shapes, tuning, ridge, accuracy, memory and growth. Peers keep their
default tolerance, and run on whichever number of threads suits them.
"""

import sys
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import PredefinedSplit
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

import lookalike as lk
from benchmarks.harness import data, table, timed, timed_process
from lookalike.classifiers.calibration import held_out_log_loss
from lookalike.classifiers.linear import linear_scores
from lookalike.classifiers.solvers.fitting import fit_linear
from lookalike.classifiers.solvers.path import walk_c
from lookalike.classifiers.solvers.solution import LOSSES
from lookalike.compute.workers import Workers
from lookalike.data import TEST
from lookalike.features import choose_features

WORKERS = Workers.create()


@cache
def dinov2():
    with np.load(data("cifar10-dinov2.npz")) as file:
        classes, y = np.unique(file["y_train"], return_inverse=True)
        return file["x_train"], y, file["x_test"], np.searchsorted(classes, file["y_test"])


def features(source, name):
    dataset = lk.load_dataset(data(source))
    X = choose_features(name, dataset.samples).extract(dataset.samples, WORKERS)
    test = dataset.splits == TEST
    return X[~test], dataset.labels[~test], X[test], dataset.labels[test]


def many_classes(classes, n):
    """Classes of random centres, as far apart and with the same noise as DINOv2's of CIFAR-10."""
    X, y, *_ = dinov2()
    noise = (X - np.array([X[y == k].mean(axis=0) for k in range(10)])[y])[: 2 * n + classes]
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(classes, 500)) @ noise[-500:] * 0.5 / np.sqrt(500)
    labels = rng.permutation(n) % classes
    return (noise[:n] + centres[labels]).astype(np.float32), labels


def objective(model, X, y):
    scores = linear_scores(X, model.coef_, model.intercept_, WORKERS)
    penalty = np.square(model.coef_, dtype=float).sum() / 2
    return penalty + model.C * len(X) * lk.softmax_loss(scores, y)[0]


def quickest_threads(X, y, C):
    """NumPy's and SciPy's thread pools get in each other's way, so one thread often wins."""

    def seconds(threads):
        with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
            return timed(lambda: LogisticRegression(C=C, max_iter=5).fit(X, y))[0]

    return min((1, WORKERS.threads), key=seconds)


def compare_softmax(cases):
    row = table("softmax", "C", "lookalike, s", "scikit-learn, s", "ratio", "objective vs peer's")
    for name, X, y, C in cases:
        ours, model = timed(lambda X=X, y=y, C=C: lk.LinearClassifier(C=C).fit(X, y), 2)
        peer = LogisticRegression(C=C, max_iter=10_000)
        with threadpool_limits(quickest_threads(X, y, C)):
            theirs, _ = timed(lambda X=X, y=y, peer=peer: peer.fit(X, y), 3 if ours < 0.05 else 1)
        excess = objective(model, X, y) / objective(peer, X, y) - 1
        row(name, C, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:.1f}x", f"{excess:+.0e}")


def compare_svm(cases):
    row = table("SVM", "C", "lookalike, s", "Crammer-Singer, s", "ratio", "duality gap")
    for name, X, y, C in cases:
        ours, model = timed(lambda X=X, y=y, C=C: lk.LinearClassifier("hinge", C).fit(X, y), 2)
        peer = LinearSVC(C=C, multi_class="crammer_singer")
        theirs, _ = timed(lambda X=X, y=y, peer=peer: peer.fit(X, y), 3 if ours < 0.05 else 1)
        gap = model.certificate_
        row(name, C, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:.1f}x", f"{gap:.0e}")


def single():
    X, y, *_ = dinov2()
    pixels, labels, *_ = features("cifar-10-batches-py", "pixels")
    pixels = pixels / np.float32(255)
    pixels -= pixels.mean(axis=0)
    compare_softmax(
        [("DINOv2, 50,000 x 384", X, y, C) for C in (0.003, 1)]
        + [("CIFAR-10 pixels / 255, centred", pixels, labels, C) for C in (0.003, 0.1)]
    )


def svm():
    compare_svm([("DINOv2, 50,000 x 384", *dinov2()[:2], 0.001)])


def shapes():
    X, y, *_ = dinov2()
    sets = [
        ("DINOv2, 200 x 384", X[:200], y[:200], (0.003, 1)),
        ("digits, 1,797 x 64", *load_digits(return_X_y=True), (0.01,)),
        ("100 classes, 10,000 x 384", *many_classes(100, 10_000), (0.003,)),
        ("1,000 classes, 10,000 x 384", *many_classes(1000, 10_000), (0.003,)),
    ]
    cases = [(name, X, y, C) for name, X, y, values in sets for C in values]
    compare_softmax(cases)
    compare_svm(cases)


def tune(X, y, folds, loss, values=None):
    """The weights and bias at the best C, and that C."""
    labels, verdicts = y[folds >= 0], {}

    def judge(C, scores):
        accuracy = (scores.argmax(axis=1) == labels).mean()
        verdicts[C] = accuracy, 0 if values else -held_out_log_loss(scores, labels, False)
        return verdicts[C]

    starts = walk_c(X, y, y.max() + 1, folds, loss, judge, values=values, workers=WORKERS)
    C = max(verdicts, key=verdicts.get)
    return fit_linear(X, y, y.max() + 1, loss, C, start=starts[C], workers=WORKERS), C


def accuracy_of(solution, X, y):
    return (linear_scores(X, solution.weights, solution.bias, WORKERS).argmax(axis=1) == y).mean()


def tuning():
    X, y, *test = dinov2()
    folds, values = np.arange(len(X)) % 5, [1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1]
    row = table("9 values of C, 5 folds, refit", "seconds", "C", "test accuracy")
    seconds, (solution, C) = timed(lambda: tune(X, y, folds, "softmax", values), 2)
    row("lookalike", f"{seconds:.3g}", C, f"{accuracy_of(solution, *test):.2%}")
    peer = LogisticRegressionCV(Cs=values, cv=PredefinedSplit(folds), max_iter=10_000, n_jobs=-1)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        seconds, _ = timed(lambda: peer.fit(X, y))
    row("LogisticRegressionCV", f"{seconds:.3g}", np.max(peer.C_), f"{peer.score(*test):.2%}")


def validation_split(n):
    return np.where(np.arange(n) % 10 == 0, 0, -1)


def accuracy():
    row = table("data", "loss", "tuning and refit, s", "C", "test accuracy")
    for name, load in {
        "CIFAR-10 pixels": lambda: features("cifar-10-batches-py", "pixels"),
        "CIFAR-10 HOG": lambda: features("cifar-10-batches-py", "hog"),
        "CIFAR-10 DINOv2": dinov2,
        "Fashion-MNIST pixels": lambda: features("fashion-mnist", "pixels"),
    }.items():
        X, y, *test = load()
        folds = validation_split(len(X))
        for loss in LOSSES:
            seconds, (solution, C) = timed(lambda X=X, y=y, f=folds, k=loss: tune(X, y, f, k))
            row(name, loss, f"{seconds:.2g}", C, f"{accuracy_of(solution, *test):.2%}")


def ridge():
    """Tuning over 12 strengths, and the fit at the best."""
    from sklearn.linear_model import RidgeClassifierCV

    from lookalike.classifiers.least_squares import Regression, fit_ridge, ridge_path

    row = table("ridge", "lookalike, s", "RidgeClassifierCV", "its s", "ratio")
    rng = np.random.default_rng(0)
    for n, d in ((700, 4608), (50_000, 384)):
        y = np.arange(n) % 10
        X = (rng.normal(size=(10, d))[y] / d**0.4 + rng.normal(size=(n, d))).astype(np.float32)
        values = np.logspace(-2.5, 3, 12) / d

        def ours(X=X, y=y, values=values):
            problem = Regression(X, y, 10, None, WORKERS)
            path = ridge_path(problem, np.arange(len(y)) // 10 % 5, values)
            best = np.argmax([np.mean(scores.argmax(axis=1) == y) for scores in path])
            return fit_ridge(problem, values[best], y[:0])

        seconds, _ = timed(ours, 5)
        for name, cv in (("5 folds", 5), ("leave-one-out", None)):
            peer = RidgeClassifierCV(0.5 / values, cv=cv)
            theirs, _ = timed(lambda peer=peer, X=X, y=y: peer.fit(X, y), 1 if cv else 5)
            row(
                f"{n:,} x {d:,}",
                f"{seconds:.2f}",
                name,
                f"{theirs:.2f}",
                f"{theirs / seconds:.1f}x",
            )


def memory():
    X, y, *_ = features("cifar-10-batches-py", "pixels")
    row = table("fit to CIFAR-10's bytes", "peak resident MB")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "pixels.npz"), X=X, y=y)
        for loss in LOSSES:
            # A child's ru_maxrss starts at its parent's, so ask Linux for the child's own peak.
            code = (
                "import numpy as np, lookalike as lk;"
                f"lk.LinearClassifier({loss!r}, 5e-8).fit(**np.load({str(path)!r}));"
                "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
            )
            row(loss, int(timed_process("-c", code)[2]) // 1024)


def growth():
    """Tuning on a memory-mapped file of DINOv2's vectors, mixed in pairs to make new rows."""
    X, y, *_ = dinov2()
    rng, order = np.random.default_rng(0), np.argsort(y, kind="stable").reshape(10, -1)
    row = table("tuning and refit, s", "50,000 rows", "500,000 rows", "ratio")
    with tempfile.TemporaryDirectory() as folder:
        mixed = np.lib.format.open_memmap(Path(folder, "x.npy"), "w+", X.dtype, (500_000, 384))
        for part in np.split(mixed, 10):
            partners = order[y, rng.integers(0, order.shape[1], len(y))]
            part[:] = X + 0.5 * (X[partners] - X[order[y, rng.integers(0, order.shape[1], len(y))]])
        labels = np.tile(y, 10)
        for loss in LOSSES:
            small, large = (
                timed(lambda n=n, k=loss: tune(mixed[:n], labels[:n], validation_split(n), k), 2)[0]
                for n in (50_000, 500_000)
            )
            row(loss, f"{small:.2g}", f"{large:.3g}", f"{large / small:.1f}x")


if __name__ == "__main__":
    parts = {f.__name__: f for f in (memory, single, svm, shapes, tuning, ridge, accuracy, growth)}
    rows = np.random.default_rng(0).integers(0, 255, (600, 128))
    for loss in LOSSES:  # compile outside the clock
        for dtype in (np.uint8, np.float32):
            lk.LinearClassifier(loss, 1e-7).fit(rows.astype(dtype), rows[:, 0] % 3)
    for part in sys.argv[1:] or parts:
        parts[part]()
        print()
