"""Features against their peers: python -m benchmarks.features [PART...]

The parts are hog, cache, predict, cluster, sizes and export.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import lookalike as lk
from benchmarks.harness import data, table, timed, timed_process
from lookalike.compute.workers import Workers
from lookalike.data import TEST, TRAIN
from lookalike.features import choose_features
from tests.cluster import start_cluster

WORKERS = Workers.create()


def photos():
    return sorted(data("flowers").glob("*/*.jpg"))


def cifar(split, count):
    dataset = lk.load_dataset(data("cifar-10-batches-bin"))
    return dataset.take(np.flatnonzero(dataset.splits == split)[:count])


def rate(features, images):
    """Images a second with no cache, and the vectors."""
    features.extract_once(images.take(slice(2)), WORKERS)
    seconds, vectors = timed(lambda: features.extract_once(images, WORKERS))
    return len(images) / seconds, vectors


def hog():
    from skimage.feature import hog

    row = table("HOG", "scikit-image, images/s", "lookalike", "ratio", "largest difference")
    for images in (cifar(TRAIN, 50_000).samples, lk.load_dataset(data("flowers")).samples):
        features = choose_features("hog", images)
        pixels = images.take(slice(1000)).resized(features.size, features.size, WORKERS)
        seconds, expected = timed(
            lambda pixels=pixels: [hog(x, 9, (8, 8), (2, 2), channel_axis=2) for x in pixels]
        )
        speed, vectors = rate(features, images)
        error = np.abs(vectors[: len(pixels), :-64] - expected).max()
        peer = len(pixels) / seconds
        row(
            features.describe(),
            f"{peer:,.0f}",
            f"{speed:,.0f}",
            f"{speed / peer:.0f}x",
            f"{error:.0e}",
        )


def cache():
    from lookalike.features.cache import VectorCache

    row = table("cached vectors of 384 numbers", "seconds to read all", "MB")
    for count in (60_000, 1_000_000):
        hashes = np.random.default_rng(0).integers(0, 2**64, count, np.uint64)
        store = VectorCache(str(count))
        for part in np.array_split(hashes, 10):
            store.add(part, np.ones((len(part), 384), np.float32))
            store.save()
        seconds, _ = timed(lambda: [len(x) for x, _ in store.lookup(np.sort(hashes))])  # noqa: B023
        row(f"{count:,}", f"{seconds:.2f}", Path("vectors", store.name).stat().st_size // 10**6)


def predict():
    row = table("whole process", "seconds")
    for name in ("train", "train again"):
        command = ("-m", "lookalike", "train", data("flowers"), "-o", name, "--no-report")
        row(name, f"{timed_process(*command)[0]:.1f}")
    for seed in range(3):
        Image.open(photos()[seed]).rotate(3).save("new.jpg")
        row(
            "predict a new photo",
            f"{timed_process('-m', 'lookalike', 'predict', 'train', 'new.jpg')[0]:.2f}",
        )


def cluster():
    images = cifar(TEST, 640).samples
    features = choose_features("dinov2-small", images)
    row = table("single-threaded Dask workers", "images/s")
    with start_cluster() as started:
        workers = Workers(client=started.client)
        features.extract_once(images.take(slice(64)), workers)
        two, expected = timed(lambda: features.extract_once(images, workers))
        started.kill_worker()
        one, vectors = timed(lambda: features.extract_once(images, workers))
    assert (vectors == expected).all()
    row(1, f"{len(images) / one:.0f}")
    row(2, f"{len(images) / two:.0f} ({one / two:.2f}x)")


def sizes():
    """Each setting's softmax, cross-validated on the same CIFAR-10 training images."""
    from sklearn.model_selection import cross_val_score

    dataset = cifar(TRAIN, 1000)
    row = table("features", "5-fold accuracy on 1,000 images")
    for name, size in [
        *(("dinov2-small", size) for size in (112, 154, 224)),
        ("dinov2-base", 154),
        ("hf:microsoft/resnet-50", None),
    ]:
        embedder = lk.Embedder(name, size)
        vectors = embedder.transform(dataset)
        scores = cross_val_score(
            lk.LinearClassifier(C=10 / vectors.var(axis=0).sum()), vectors, dataset.labels
        )
        row(embedder.features_.describe(), f"{scores.mean():.1%}")


def export():
    import onnxruntime

    test = cifar(TEST, 1000).samples
    row = table("data", "features", "classifier", "same label")
    for name, training, queries, arrays in (
        ("flowers", data("flowers"), photos(), list(map(lk.read_image, photos()))),
        ("CIFAR-10", cifar(TRAIN, 2000), test, test.resized(32, 32, WORKERS)),
    ):
        for features in ("pixels", "dinov2-small"):
            for classifier in ("knn", "softmax"):
                model = lk.train(
                    training, features=features, classifier=classifier, save=False
                ).model
                lk.export_onnx(model, f"{name}-{features}-{classifier}.onnx")
                session = onnxruntime.InferenceSession(f"{name}-{features}-{classifier}.onnx")
                labels = [session.run(None, {"image": x})[0].argmax() for x in arrays]
                same = np.mean(labels == model.predict_proba(queries).argmax(axis=1))
                row(name, features, classifier, f"{same:.1%}")


if __name__ == "__main__":
    os.environ["LOOKALIKE_DATA"] = str(data("").resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LOOKALIKE_CACHE"] = folder
        os.chdir(folder)
        for part in sys.argv[1:] or [
            "hog",
            "cache",
            "predict",
            "cluster",
            "sizes",
            "export",
        ]:
            globals()[part]()
