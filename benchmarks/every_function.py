"""The functions and classes of benchmarks.everything, each beside the usual library's."""

import itertools
import pickle
import shutil
from functools import cache, partial
from pathlib import Path

import faiss
import numpy as np
from PIL import Image
from scipy.special import log_softmax
from skimage.feature import hog
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

import lookalike as lk
from benchmarks import peer_scripts as peers
from benchmarks.harness import data, timed


def clusters(count, length, classes, dtype=np.float32, commonest=0.0):
    """Overlapping classes, in columns of falling variance as real embeddings have."""
    rng = np.random.default_rng(count)
    y = np.where(rng.random(count) < commonest, 0, np.arange(count) % classes)
    X = rng.normal(size=(classes, length))[y] * 0.4 + rng.normal(size=(count, length))
    rotation = np.linalg.qr(rng.normal(size=(length, length)))[0]
    return (X / np.sqrt(np.arange(1, length + 1)) @ rotation).astype(dtype), y


def functions():
    def measure(ours, peer):
        def uncached():
            for database in Path("cache/vectors").glob("*"):
                database.unlink()
            return timed(ours)[0]

        first, warm = uncached(), uncached()
        theirs = timed(peer)[0]
        return first, warm, theirs if theirs > 20 else min(theirs, timed(peer)[0])

    for name, ours, peer in itertools.chain(estimators(), on_vectors(), on_images()):
        yield f"lk.{name}", partial(measure, ours, peer)


def flat(X, Q):
    index = faiss.IndexFlatL2(X.shape[1])
    index.add(np.ascontiguousarray(X, np.float32))
    return index.search(np.ascontiguousarray(Q, np.float32), 10)


def hinge(scores, y):
    margins = np.maximum(0, scores - scores[np.arange(len(y)), y][:, None] + 1)
    margins[np.arange(len(y)), y] = 0
    gradient = (margins > 0).astype(float)
    gradient[np.arange(len(y)), y] = -gradient.sum(axis=1)
    return margins.sum() / len(y), gradient / len(y)


def softmax(scores, y):
    logs = log_softmax(scores, axis=1)
    gradient = np.exp(logs)
    gradient[np.arange(len(y)), y] -= 1
    return -logs[np.arange(len(y)), y].mean(), gradient / len(y)


def estimators():
    def fitted(estimator, X, y, Q):
        return estimator.fit(X, y).predict(Q)

    grey, (wide, labels) = np.load("grey.npz"), clusters(40_000, 200, 7, np.float64)
    shapes = {
        "30 x 500, 1 query": (*clusters(30, 500, 3), 1),
        "3,000 grey images": (grey["x"].reshape(3000, -1), grey["y"], 3000),
        "20,000 x 256, 100 classes": (*clusters(20_000, 256, 100), 5000),
        "40,000 x 200 float64, Fortran": (np.asfortranarray(wide), labels, 5000),
        "100,000 x 64, 95% one class": (*clusters(100_000, 64, 4, commonest=0.93), 5000),
    }
    for shape, (X, y, queries) in shapes.items():
        Q, C = X[::-1][:queries].copy(), 1e-6 if X.dtype == np.uint8 else 1.0
        search = partial(lambda X, Q: lk.NeighborIndex(X).search(Q), X, Q)
        yield f"NeighborIndex, {shape}", search, partial(flat, X, Q)
        svm = LinearSVC(C=C / 10, multi_class="crammer_singer")
        for name, *pair in (
            ("KNNClassifier", lk.KNNClassifier(), KNeighborsClassifier(n_jobs=-1)),
            ("LinearClassifier", lk.LinearClassifier(C=C), LogisticRegression(C=C, max_iter=1000)),
            ("LinearClassifier('hinge')", lk.LinearClassifier("hinge", C / 10), svm),
            (
                "LinearClassifier('ridge')",
                lk.LinearClassifier("ridge", C),
                RidgeClassifier(0.5 / C),
            ),
        ):
            yield f"{name}, {shape}", *(partial(fitted, each, X, y, Q) for each in pair)
    for count in (100, 100_000):
        scores = clusters(count, 100, 100, float)
        for ours, peer in ((lk.hinge_loss, hinge), (lk.softmax_loss, softmax)):
            yield (
                f"{ours.__name__}, {count:,} x 100",
                partial(ours, *scores),
                partial(peer, *scores),
            )


def on_vectors():
    """The peers have read their data and their libraries, as a notebook has."""
    (X, y), (Q, answers), more = map(peers.rows_of, ("hundred.npz", "rest.npz", "more.npz"))
    run = cache(lambda: lk.train(X, y, output="vectors"))
    other = cache(lambda: lk.train(X, y, classifier="knn", k=10, save=False).model)
    peer, knn = cache(lambda: peers.tuned(X, y)), KNeighborsClassifier(10, n_jobs=-1).fit(X, y)

    def add():
        shutil.rmtree("grown", ignore_errors=True)
        lk.add(shutil.copytree(run().folder, "grown"), lk.load_dataset(*more))

    def stored():
        Path("model.safetensors").unlink(missing_ok=True)
        lk.save(run().model, "model.safetensors")
        return lk.load("model.safetensors")

    def pickled():
        Path("model.pkl").write_bytes(pickle.dumps((X, y, peer())))
        return pickle.loads(Path("model.pkl").read_bytes())

    for rows in ((X[y < 3], y[y < 3]), (X, y)):
        ours = partial(lk.train, *rows, save=False)
        yield f"train, {len(rows[1]):,} vectors", ours, partial(peers.tuned, *rows)
    for queries in (Q[:1], Q):
        yield (
            f"Model.predict_proba, {len(queries):,} vectors",
            lambda Q=queries: run().model.predict_proba(Q),
            lambda Q=queries: peer().predict_proba(Q),
        )
    yield (
        "Model.classify, 50,000 vectors",
        lambda: run().model.classify(Q),
        lambda: [dict(enumerate(row)) for row in peer().predict_proba(Q).tolist()],
    )
    yield (
        "evaluate, 50,000 vectors",
        lambda: lk.evaluate(run().model, lk.load_dataset(Q, answers)),
        lambda: peers.scored(peer(), Q, answers),
    )
    yield (
        "compare, 50,000 vectors",
        lambda: lk.compare([run().model, other()], lk.load_dataset(Q, answers)),
        lambda: peers.compared(peer(), knn, Q, answers),
    )
    both = np.vstack([X, more[0]]), np.hstack([y, more[1]])
    yield "add, 1,000 vectors", add, partial(peers.tuned, *both)
    yield "save and load, 4,000 vectors", stored, pickled
    yield (
        "Dataset.sample, of 50,000 vectors",
        partial(lk.load_dataset(Q, answers).sample, 5),
        lambda: Q[
            np.hstack(
                [
                    np.random.default_rng(0).permutation(np.flatnonzero(answers == c))[:5]
                    for c in range(100)
                ]
            )
        ],
    )


def on_images():
    """`embed`, `inspect`, `stress` and `export_onnx` are their commands, less the start."""

    def decoded(folder):
        return [np.asarray(Image.open(path)) for path in Path(folder).rglob("*.jpg")]

    def labelled():
        Path("heap/labels.csv").unlink(missing_ok=True)
        labeller = lk.Labeller("heap")
        for _ in range(5):
            labeller.assign({each.path: truth[each.path] for each in labeller.suggest(20)})

    def labelled_by_peer():
        X, y = (
            peers.vectors_of(paths := sorted(Path("heap").glob("*.jpg"))),
            np.array([truth[p.name] for p in paths]),
        )
        asked = KMeans(20).fit_transform(X).argmin(axis=0)
        for _ in range(4):
            odds = np.sort(LogisticRegression().fit(X[asked], y[asked]).predict_proba(X))
            asked = np.union1d(asked, np.argsort(odds[:, -1] - odds[:, -2])[:20])

    truth = {path.name: path.parent.name for path in data("flowers").rglob("*.jpg")}
    grey, large = np.load("grey.npz")["x"], next(Path("large").rglob("*.jpg"))
    model, photos = (
        cache(lambda: lk.train("few", save=False).model),
        sorted(Path("new").rglob("*.jpg")),
    )
    yield (
        "read_image, 12 megapixels",
        partial(lk.read_image, large),
        lambda: np.asarray(Image.open(large)),
    )
    for folder, size in (("few", "30 photos"), ("tiny", "20,000 small files")):
        yield f"load_dataset, {size}", partial(lk.load_dataset, folder), partial(decoded, folder)
    yield (
        "Embedder('hog'), 3,000 grey images",
        partial(lk.Embedder("hog").fit_transform, grey),
        lambda: [hog(image, 9, (7, 7), (2, 2)) for image in grey],
    )
    yield (
        "Embedder, 30 photos",
        partial(lk.Embedder().transform, photos),
        partial(peers.vectors_of, photos),
    )
    for name in ("predict", "similar"):
        yield (
            f"Model.{name}, 1 photo",
            lambda name=name: getattr(model(), name)("one.jpg"),
            partial(peers.vectors_of, ["one.jpg"]),
        )
    yield (
        "Model.explain, 1 photo",
        lambda: model().explain("one.jpg"),
        partial(peers.heat_map, "one.jpg", np.ones(384)),
    )
    yield "Labeller, 100 of 180 photos", labelled, labelled_by_peer
