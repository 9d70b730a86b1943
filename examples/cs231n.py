"""The first lectures of Stanford's CS231n, reproduced with lookalike's public API.

The figures are printed, and the pictures saved.
"""

import argparse
from pathlib import Path

import numpy as np

import lookalike as lk

try:
    import matplotlib.pyplot as plt
    from matplotlib.colors import ListedColormap
except ImportError:
    raise SystemExit('This needs the examples extra: run pip install ".[examples]"') from None

REG = 250  # the weight of |W|^2 beside the mean loss, for pixels from 0 to 255
PIXEL_KNN = {"features": "pixels", "classifier": "knn", "weights": "uniform", "save": False}
COLOURS = np.array(["#d1495b", "#2a9d8f", "#3a6ea5"])
REGIONS = ListedColormap(["#f4cdd2", "#c4e8e3", "#c9d9ee", "white"])


def nearest_neighbour(dataset):
    """The course's first classifier, and why its training accuracy says nothing."""
    for metric in ("l1", "l2"):
        result = lk.train(dataset, k=1, metric=metric, **PIXEL_KNN)
        print(f"1-NN, {metric}: {result.test.accuracy:.2%} of the test images")
    own = dataset[result.plan.training[:1000]]
    right = result.model.predict(own) == np.array(own.classes)[own.labels]
    print(f"1-NN on {len(own):,} of its own training images: {right.mean():.2%}")
    return result


def choosing_k(dataset, training):
    """By one validation split, then by cross-validation. Neither touches the test set."""
    settings = {"skip_test": True, **PIXEL_KNN}
    split = lk.train(dataset, metric="l1", validation="first:1000", **settings)
    test_rows = split.plan.test
    subset = dataset[np.concatenate([training[:5000], test_rows])]
    folded = lk.train(subset, metric="l2", folds=5, **settings)
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.2))
    titles = "The first 1,000 validate (L1)", f"5 folds of {len(folded.plan.training):,} (L2)"
    for axis, result, title in zip(axes, (split, folded), titles, strict=True):
        ks = [candidate.params["k"] for candidate in result.candidates]
        folds = 100 * np.array([candidate.fold_accuracies for candidate in result.candidates])
        axis.plot(ks, folds, ".", color="silver")
        axis.errorbar(ks, folds.mean(axis=1), folds.std(axis=1), marker="o", color=COLOURS[2])
        axis.set(title=title, xscale="log", xlabel="k", ylabel="accuracy, %")
        axis.set_xticks(ks, ks)
        chosen = result.chosen
        print(f"{title}: k={chosen.params['k']} with {chosen.validation_accuracy:.1%}")
    return figure


def neighbour_grid(images, queries):
    """Near in pixels mostly means the same colours and background."""
    _, rows = lk.NeighborIndex(images, metric="l2").search(queries, k=10)
    figure, axes = plt.subplots(len(queries), 12, figsize=(8, 0.7 * len(queries)))
    for line, query, neighbours in zip(axes, queries, images[rows], strict=True):
        for axis, image in zip(line, [query, None, *neighbours], strict=True):
            show(axis, image)
    return figure


def decision_regions(rng):
    """k=1 grows an island around each outlier; k=5 smooths them away. Ties are white."""
    y = np.arange(90) % 3
    X = np.array([[-1, -0.6], [1, -0.6], [0, 1]])[y] + rng.normal(size=(90, 2)) * 0.65
    figure, axes = plt.subplots(1, 2, figsize=(8, 4))
    for axis, k in zip(axes, (1, 5), strict=True):
        draw_regions(axis, lk.KNNClassifier(n_neighbors=k), X, y, f"k = {k}")
    return figure


def same_distance(image):
    """Three changes that a person ranks very differently, and L2 can't tell apart."""
    original = image.astype(float)
    shifted = np.roll(original, 1, axis=1)
    distance = np.linalg.norm(shifted - original)
    boxed, third = original.copy(), len(image) // 3
    middle = boxed[third:-third, third:-third]
    middle[:] = np.where(middle > 127, 0, 255)
    figure, axes = plt.subplots(1, 4, figsize=(8, 2.5))
    show(axes[0], original, "original")
    changes = {"shifted": shifted, "patched": boxed, "darkened": original / 2}
    for axis, (name, changed) in zip(axes[1:], changes.items(), strict=True):
        changed = original + (changed - original) * distance / np.linalg.norm(changed - original)
        measured = lk.NeighborIndex(original[None]).search(changed[None], k=1)[0].item()
        show(axis, changed, f"{name}\nL2 = {measured:.1f}")
    return figure


def geometry(rng):
    """L1 depends on the axes and L2 doesn't; in many dimensions, all points are about as far."""
    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.2))
    degrees, dimensions = np.arange(181), 2 ** np.arange(1, 13)
    turned = np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    for metric, colour in zip(("l1", "l2"), COLOURS[::2], strict=True):
        lengths = lk.NeighborIndex(np.zeros((1, 2)), metric).search(turned, k=1)[0]
        left.plot(degrees, lengths, label=metric.upper(), color=colour)
        ratios = []
        for d in dimensions:
            index = lk.NeighborIndex(rng.random((500, d)), metric)
            distances = index.search(rng.random((20, d)), k=500)[0]
            ratios.append(np.mean(distances[:, 0] / distances[:, -1]))
        right.plot(dimensions, ratios, color=colour)
    left.set(title="One pair of points, rotated", xlabel="degrees", ylabel="distance")
    left.legend()
    right.set(
        title="500 random points", xscale="log", xlabel="dimensions", ylabel="nearest / farthest"
    )
    return figure


def linear_svm(images, labels, queries, answers):
    """Minibatch descent on the hinge loss. Each row of W is a template for its class."""
    svm = lk.LinearClassifier(loss="hinge", C=1 / (2 * REG * len(images)), solver="sgd")
    svm.fit(images, labels)
    print(f"SVM by minibatch descent: {svm.score(queries, answers):.2%} of the test images")
    figure = plt.figure(figsize=(9, 3.2))
    left, right = figure.subfigures(1, 2)
    curve = left.subplots()
    curve.plot(svm.loss_history_, linewidth=0.6, color=COLOURS[2])
    curve.set(xlabel="step", ylabel="loss of the minibatch")
    for axis, name, row in zip(right.subplots(2, 5).flat, svm.classes_, svm.coef_, strict=False):
        show(axis, 255 * (row - row.min()).reshape(images.shape[1:]) / np.ptp(row), str(name))
    return figure


def image_features(dataset):
    """The same classifier does far better on HOG and a colour histogram than on pixels."""
    result = lk.train(dataset, features="hog", classifier="svm", save=False)
    print(f"SVM on HOG and colours: {result.test.accuracy:.2%} of the test images")


def rings(rng):
    """No straight line separates a ring from what it surrounds."""
    y, angle = np.arange(300) % 2, rng.uniform(0, 2 * np.pi, 300)
    radius = 0.9 + 1.2 * y + rng.normal(size=300) * 0.15
    X = radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    figure, axes = plt.subplots(1, 2, figsize=(8, 4))
    classifiers = {"linear SVM": lk.LinearClassifier(loss="hinge"), "5-NN": lk.KNNClassifier()}
    for axis, (name, classifier) in zip(axes, classifiers.items(), strict=True):
        accuracy = classifier.fit(X[:200], y[:200]).score(X[200:], y[200:])
        print(f"Rings, {name}: {accuracy:.0%}")
        draw_regions(axis, classifier, X[:200], y[:200], f"{name}: {accuracy:.0%}")
    return figure


def draw_regions(axis, classifier, X, y, title):
    steps = np.linspace(-3, 3, 300)
    plane = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    shares = classifier.fit(X, y).predict_proba(plane)
    second, first = np.sort(shares)[:, -2:].T
    regions = np.where(first - second < 1e-8, 3, shares.argmax(axis=1)).reshape(300, 300)
    axis.imshow(regions, REGIONS, vmin=0, vmax=3, origin="lower", extent=(-3, 3, -3, 3))
    axis.scatter(*X.T, c=COLOURS[y], s=14)
    axis.set(title=title, xticks=[], yticks=[])


def show(axis, image, title=""):
    axis.axis("off")
    axis.set_title(title, fontsize=9)
    if image is not None:
        axis.imshow(np.clip(image, 0, 255).astype(np.uint8), "gray", vmin=0, vmax=255)


def main(source, folder):
    plt.rcParams["figure.constrained_layout.use"] = True
    rng, dataset = np.random.default_rng(0), lk.load_dataset(source)
    result = nearest_neighbour(dataset)
    pixels = result.model.embed(dataset).reshape(-1, *result.model.features.image_shape)
    labels = dataset.targets
    training, test = result.plan.training, result.plan.test
    figures = {
        "choosing-k": choosing_k(dataset, training),
        "neighbours": neighbour_grid(pixels[training], pixels[test[:6]]),
        "regions": decision_regions(rng),
        "same-distance": same_distance(pixels[test[1]]),
        "geometry": geometry(rng),
        "svm": linear_svm(pixels[training], labels[training], pixels[test], labels[test]),
        "rings": rings(rng),
    }
    image_features(dataset)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(Path(folder) / f"{name}.png", dpi=90)
    print(f"Pictures in {folder}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data",
        nargs="?",
        default="cifar10",
        help="cifar10, which is downloaded; digits, for a quick look; or a path",
    )
    parser.add_argument("folder", nargs="?", default="cs231n", help="for the pictures")
    try:
        main(*vars(parser.parse_args()).values())
    except lk.LookalikeError as error:
        parser.error(str(error))
