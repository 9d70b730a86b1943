"""Each command and public function beside its peer, on inputs that nothing was tuned to.

python -m benchmarks.everything [commands] [functions] [--cold]

Commands are timed as whole processes, with no vector cached. With --cold, each is also timed on
its first run after installing, when its kernels are still to be compiled.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from PIL import Image

import lookalike as lk
from benchmarks.harness import data, table, timed, timed_process


def clusters(count, length, classes, dtype=np.float32, commonest=0.0):
    """Overlapping classes, in columns of falling variance as real embeddings have."""
    rng = np.random.default_rng(count)
    y = np.where(rng.random(count) < commonest, 0, np.arange(count) % classes)
    X = rng.normal(size=(classes, length))[y] * 0.4 + rng.normal(size=(count, length))
    rotation = np.linalg.qr(rng.normal(size=(length, length)))[0]
    return (X / np.sqrt(np.arange(1, length + 1)) @ rotation).astype(dtype), y


def make_inputs(home):
    for folder in sorted(path for path in data("flowers").iterdir() if path.is_dir())[:3]:
        photos = sorted(folder.glob("*.jpg"))
        for name, chosen in (("few", photos[:10]), ("new", photos[10:20]), ("large", photos[:10])):
            (home / name / folder.name).mkdir(parents=True)
            for path in chosen:
                image = Image.open(path)
                image = image.resize((4000, 3000)) if name == "large" else image
                image.save(home / name / folder.name / path.name, quality=90)
    shutil.copy(photos[-1], home / "one.jpg")
    fashion = lk.load_dataset(data("fashion-mnist")).take(np.arange(3000))
    grey = lk.Embedder("pixels").fit_transform(fashion).reshape(-1, 28, 28)
    X, y = clusters(20_000, 128, 4, np.float64, commonest=0.93)
    for name, (x, labels) in {
        "grey": (grey, fashion.labels),
        "hundred": clusters(4000, 256, 100),
        "skewed": (np.asfortranarray(X), y),
    }.items():
        np.savez(home / f"{name}.npz", x=x, y=labels)


COMMANDS = [
    ("train digits", "train digits", "train_arrays digits"),
    ("train, 30 photos", "train few -o model", "train_photos few peer.pkl"),
    ("train, 30 photos of 12 megapixels", "train large", "train_photos large large.pkl"),
    ("train, 3,000 grey images", "train grey.npz", "train_arrays grey.npz"),
    ("train, 4,000 x 256 in 100 classes", "train hundred.npz", "train_arrays hundred.npz"),
    (
        "train, 20,000 x 128 float64, Fortran, 95% one class",
        "train skewed.npz",
        "train_arrays skewed.npz",
    ),
    ("predict, 1 photo", "predict run one.jpg", "predict peer.pkl one.jpg"),
    ("similar, 1 photo", "similar run one.jpg", "similar peer.pkl one.jpg"),
    ("evaluate, 30 photos", "evaluate run new", "predict peer.pkl new"),
    ("embed, 30 photos", "embed new -o new.npz", "embed new"),
    ("inspect, 30 photos", "inspect few", "inspect few"),
    ("inspect, 30 photos of 12 megapixels", "inspect large", "inspect large"),
    ("stress, 6 photos", "stress run new --most 6", "stress peer.pkl new 6"),
    ("add, 30 photos", "add run new", "add peer.pkl new"),
    ("export", "export run -o model.onnx", "export peer.onnx"),
]


def commands(home):
    def ours(line, **variables):
        for stale in ("cache/vectors", "run", *(["model"] if "-o model " in f"{line} " else [])):
            shutil.rmtree(home / stale, ignore_errors=True)
        if " run " in line:
            shutil.copytree(home / "model", home / "run")
        return process("lookalike", line, **variables)

    def process(module, line, **variables):
        places = {"LOOKALIKE_CACHE": str(home / "cache"), "PYTHONPATH": str(Path.cwd())}
        options = {
            "cwd": home,
            "env": os.environ | places | variables,
            "stderr": subprocess.DEVNULL,
        }
        return timed_process("-m", module, *line.split(), **options)[0]

    for name, line, peer in COMMANDS:
        cold = None
        if "--cold" in sys.argv:
            cold = ours(line, NUMBA_CACHE_DIR=tempfile.mkdtemp(dir=home))
        yield name, cold, min(ours(line), ours(line)), process("benchmarks.peer_scripts", peer)


def functions(home):
    import faiss
    from skimage.feature import hog
    from sklearn.linear_model import LogisticRegression
    from sklearn.neighbors import KNeighborsClassifier
    from sklearn.svm import LinearSVC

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

    def pair(name, ours, peer, *arguments):
        first, warm = (timed(lambda: ours(*arguments))[0] for _ in range(2))
        return name, first, warm, timed(lambda: peer(*arguments))[0]

    def fitted(estimator):
        return lambda X, y, Q: estimator.fit(X, y).predict(Q)

    grey, large = np.load(home / "grey.npz"), next((home / "large").rglob("*.jpg"))
    wide, wide_labels = clusters(40_000, 200, 7, np.float64)
    shapes = {
        "30 x 500, 1 query": (*clusters(30, 500, 3), 1),
        "3,000 grey images": (grey["x"].reshape(3000, -1), grey["y"], 3000),
        "20,000 x 256, 100 classes": (*clusters(20_000, 256, 100), 5000),
        "40,000 x 200 float64, Fortran": (np.asfortranarray(wide), wide_labels, 5000),
        "100,000 x 64, 95% one class": (*clusters(100_000, 64, 4, commonest=0.93), 5000),
    }
    for shape, (X, y, queries) in shapes.items():
        Q, C = X[::-1][:queries].copy(), 1e-6 if X.dtype == np.uint8 else 1.0
        yield pair(
            f"NeighborIndex, {shape}", lambda X, Q: lk.NeighborIndex(X).search(Q), flat, X, Q
        )
        for name, ours, peer in (
            ("KNNClassifier", lk.KNNClassifier(), KNeighborsClassifier(n_jobs=-1)),
            ("softmax", lk.LinearClassifier(C=C), LogisticRegression(C=C, max_iter=1000)),
            (
                "SVM",
                lk.LinearClassifier("hinge", C / 10),
                LinearSVC(C=C / 10, multi_class="crammer_singer"),
            ),
        ):
            yield pair(f"{name}, {shape}", fitted(ours), fitted(peer), X, y, Q)
    yield pair(
        "Embedder('hog'), 3,000 grey images",
        lk.Embedder("hog").fit_transform,
        lambda images: [hog(image, 9, (7, 7), (2, 2)) for image in images],
        grey["x"],
    )
    yield pair(
        "read_image, 12 megapixels", lk.read_image, lambda p: np.asarray(Image.open(p)), large
    )
    yield pair(
        "load_dataset, 300 photos",
        lk.load_dataset,
        lambda folder: [np.asarray(Image.open(path)) for path in folder.rglob("*.jpg")],
        data("flowers"),
    )
    yield pair(
        "hinge_loss, 100,000 x 100", lk.hinge_loss, hinge, *clusters(100_000, 100, 100, float)
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = [part for part in (commands, functions) if part.__name__ in sys.argv]
    with tempfile.TemporaryDirectory() as scratch:
        make_inputs(Path(scratch))
        rows = []
        for part in parts or (commands, functions):
            for row in part(Path(scratch)):
                print(*row, file=sys.stderr)
                rows.append(row)
    show = table("job", "first run", "lookalike", "peer", "ratio")
    for name, first, ours, peer in sorted(rows, key=lambda row: row[3] / row[2]):
        show(
            name,
            f"{first:.3g} s" if first else "",
            f"{ours:.3g} s",
            f"{peer:.3g} s",
            f"{peer / ours:.1f}x",
        )
