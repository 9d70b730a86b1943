"""What a competent user would write in place of each command. benchmarks.everything runs them.

Each job imports only what it needs, as a script of its own would.
"""

import pickle
import sys
from functools import cache
from pathlib import Path


def photos_in(source):
    paths = sorted(Path(source).rglob("*.jpg")) or [Path(source)]
    return paths, [path.parent.name for path in paths]


@cache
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
    print(knn.score(Q, answers), linear.score(Q, answers), file=sys.stderr)
    return linear


def rows_of(source):
    """Vectors and labels."""
    import numpy as np

    if source == "digits":
        from sklearn.datasets import load_digits

        return load_digits(return_X_y=True)
    if not source.endswith(".npz"):
        paths, labels = photos_in(source)
        return vectors_of(paths), np.array(labels)
    arrays = np.load(source)
    X = arrays["x"].reshape(len(arrays["y"]), -1)
    return X / np.float32(255) if X.dtype == np.uint8 else X, arrays["y"]


def loaded(saved):
    return pickle.loads(Path(saved).read_bytes())


def train(source, saved="out.pkl"):
    X, y = rows_of(source)
    Path(saved).write_bytes(pickle.dumps((X, y, tuned(X, y))))


def fine_tune(source):
    from benchmarks.accuracy import every_block

    print(every_block(source))


def predict(saved, source):
    import csv

    model = loaded(saved)[2]
    odds = model.predict_proba(rows_of(source)[0])
    csv.writer(sys.stdout).writerows(zip(model.classes_[odds.argmax(1)], odds.max(1), strict=True))


def sort(saved, source):
    import shutil

    model, paths = loaded(saved)[2], photos_in(source)[0]
    for path, odds in zip(paths, model.predict_proba(vectors_of(paths)), strict=True):
        folder = Path("out", model.classes_[odds.argmax()] if odds.max() > 0.7 else "review")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)


def heat_map(path, weights):
    """Grad-CAM, through the last block alone."""
    import torch
    from PIL import Image

    processor, model = backbone()
    with torch.no_grad():
        inputs = processor(Image.open(path).convert("RGB"), return_tensors="pt")
        tokens = model(**inputs, output_hidden_states=True).hidden_states[-2].requires_grad_()
    vector = model.layernorm(model.encoder.layer[-1](tokens))[0, 0]
    (gradient,) = torch.autograd.grad(vector @ torch.tensor(weights).float(), tokens)
    return (gradient.mean(1) * tokens.detach())[0, 1:].sum(1).reshape(16, 16).numpy()


def explain(saved, source):
    from PIL import Image

    weights = loaded(saved)[2].coef_[0]
    for path in photos_in(source)[0]:
        heat = Image.fromarray(255 * heat_map(path, weights)).resize(Image.open(path).size)
        Image.blend(Image.open(path), heat.convert("RGB"), 0.5).save("out.jpg")


def scored(model, X, y):
    from sklearn.metrics import classification_report

    return classification_report(y, model.predict(X))


def evaluate(saved, source):
    print(scored(loaded(saved)[2], *rows_of(source)))


def compared(first, second, X, y):
    gains = (second.predict(X) == y).astype(int) - (first.predict(X) == y)
    return gains.mean(), 1.96 * gains.std() / len(y) ** 0.5


def compare(first, second, source):
    from sklearn.neighbors import KNeighborsClassifier

    knn = KNeighborsClassifier(10, n_jobs=-1).fit(*loaded(second)[:2])
    print(compared(loaded(first)[2], knn, *rows_of(source)))


def similar(saved, source):
    print(((loaded(saved)[0] - vectors_of([source])) ** 2).sum(axis=1).argsort()[:10])


def embed(source):
    print(rows_of(source)[0].shape)


def hog(source):
    import numpy as np
    from PIL import Image
    from skimage.feature import hog

    images = (np.asarray(Image.open(path)) for path in photos_in(source)[0])
    np.save("out.npy", [hog(image, 9, (7, 7), (2, 2)) for image in images])


def add(saved, source):
    import numpy as np

    (X, y, _), (more, labels) = loaded(saved), rows_of(source)
    tuned(np.vstack([X, more]), np.hstack([y, labels]))


def label(source):
    from sklearn.cluster import KMeans

    print(KMeans(20).fit_transform(rows_of(source)[0]).argmin(axis=0))


def serve(saved):
    import io
    import socket

    import uvicorn
    from fastapi import FastAPI, Request

    app, model, listener = FastAPI(), loaded(saved)[2], socket.create_server(("127.0.0.1", 0))

    @app.post("/predict")
    async def answer(request: Request):
        return [{"label": str(model.predict(vectors_of([io.BytesIO(await request.body())]))[0])}]

    print(f"http://127.0.0.1:{listener.getsockname()[1]}/", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def stress(saved, source, count):
    """Nineteen versions of each image. Which distortions they are makes no odds to the time."""
    changes = [lambda image, angle=angle: image.rotate(angle) for angle in range(19)]
    vectors = vectors_of(photos_in(source)[0][: int(count)], changes)
    print(loaded(saved)[2].predict(vectors))


def inspect(source):
    import hashlib

    from PIL import Image

    print(len({hashlib.md5(Image.open(path).tobytes()).digest() for path in photos_in(source)[0]}))


def export(path):
    import torch

    torch.onnx.export(backbone()[1], (torch.zeros(1, 3, 224, 224),), path, dynamo=False)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
