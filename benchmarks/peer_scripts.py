"""What a competent user would write in place of each command. benchmarks.everything runs them.

Each job imports only what it needs, as a script of its own would.
"""

import pickle
import sys
from pathlib import Path


def photos_in(source):
    paths = sorted(Path(source).rglob("*.jpg")) or [Path(source)]
    return paths, [path.parent.name for path in paths]


def backbone():
    from transformers import AutoImageProcessor, AutoModel

    name, local = "facebook/dinov2-small", {"local_files_only": True}
    return AutoImageProcessor.from_pretrained(name, **local), AutoModel.from_pretrained(
        name, **local
    )


def vectors_of(paths, changes=(lambda image: image,)):
    import torch
    from PIL import Image

    processor, model = backbone()
    batches = []
    with torch.inference_mode():
        for start in range(0, len(paths), 16):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + 16]]
            for change in changes:
                inputs = processor([change(image) for image in images], return_tensors="pt")
                batches.append(model(**inputs).pooler_output)
    return torch.cat(batches).numpy()


def tuned(X, y):
    """A small part of lookalike's search: one metric, one weighting, and no SVM."""
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import GridSearchCV, train_test_split
    from sklearn.neighbors import KNeighborsClassifier

    X, Q, y, answers = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
    knn = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3, 5, 10]}).fit(X, y)
    linear = LogisticRegressionCV(Cs=9).fit(X, y)
    print(knn.score(Q, answers), linear.score(Q, answers))
    return linear


def train_photos(source, saved):
    paths, labels = photos_in(source)
    X = vectors_of(paths)
    Path(saved).write_bytes(pickle.dumps((X, labels, tuned(X, labels))))


def train_arrays(source):
    import numpy as np

    if source == "digits":
        from sklearn.datasets import load_digits

        return tuned(*load_digits(return_X_y=True))
    arrays = np.load(source)
    X = arrays["x"].reshape(len(arrays["y"]), -1)
    return tuned(X / np.float32(255) if X.dtype == np.uint8 else X, arrays["y"])


def predict(saved, source):
    print(pickle.loads(Path(saved).read_bytes())[2].predict(vectors_of(photos_in(source)[0])))


def similar(saved, source):
    X = pickle.loads(Path(saved).read_bytes())[0]
    print(((X - vectors_of([source])) ** 2).sum(axis=1).argsort()[:10])


def embed(source):
    print(vectors_of(photos_in(source)[0]).shape)


def add(saved, source):
    import numpy as np
    from sklearn.linear_model import LogisticRegression

    X, labels, _ = pickle.loads(Path(saved).read_bytes())
    paths, more = photos_in(source)
    LogisticRegression().fit(np.vstack([X, vectors_of(paths)]), labels + more)


def stress(saved, source, count):
    """Nineteen versions of each image. Which distortions they are makes no odds to the time."""
    changes = [lambda image, angle=angle: image.rotate(angle) for angle in range(19)]
    vectors = vectors_of(photos_in(source)[0][: int(count)], changes)
    print(pickle.loads(Path(saved).read_bytes())[2].predict(vectors))


def inspect(source):
    import hashlib

    from PIL import Image

    print(len({hashlib.md5(Image.open(path).tobytes()).digest() for path in photos_in(source)[0]}))


def export(path):
    import torch

    torch.onnx.export(backbone()[1], (torch.zeros(1, 3, 224, 224),), path, dynamo=False)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
