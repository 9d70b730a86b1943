"""The checks on a result: python -m benchmarks.trust [unknown] [suspects]."""

import sys
import warnings
from dataclasses import replace

import numpy as np
from skimage import data as samples

import lookalike as lk
from benchmarks.harness import data

VECTORS = "cifar10-dinov2.npz"  # from lookalike embed cifar10 -o cifar10-dinov2.npz


def unknown():
    """Models of the flower photos, shown their own test images and crops of unrelated photos."""
    rng, crops = np.random.default_rng(0), []
    for name in (
        "astronaut",
        "brick",
        "camera",
        "chelsea",
        "coffee",
        "coins",
        "grass",
        "gravel",
        "hubble_deep_field",
        "immunohistochemistry",
        "moon",
        "rocket",
    ):
        photo = getattr(samples, name)()
        for _ in range(5):
            side = int(min(photo.shape[:2]) * rng.uniform(0.4, 0.9))
            top, left = (rng.integers(length - side) for length in photo.shape[:2])
            crops.append(photo[top : top + side, left : left + side])
    flowers = lk.load_dataset(data("flowers"))
    for features in ("dinov2-small", "dinov2-small+layers"):
        shares = []
        for seed in range(10):
            result = lk.train(flowers, features=features, seed=seed, save=False)
            own = flowers.take(result.plan.test)
            shares.append(
                [np.mean([p.unknown for p in result.model.classify(x)]) for x in (crops, own)]
            )
        unrelated, related = np.mean(shares, 0)
        print(f"unknown on {features}: {unrelated:.1%} of unrelated photos, {related:.1%} of own")


def suspects():
    """CIFAR-10's first 5,000 training images, with 250 labels flipped."""
    subset = lk.load_dataset(data(VECTORS)).take(np.r_[:5000, -1])
    rng, labels = np.random.default_rng(0), subset.labels.copy()
    flipped = rng.choice(5000, 250, replace=False)
    labels[flipped] = (labels[flipped] + rng.integers(1, 10, 250)) % 10
    result = lk.train(replace(subset, labels=labels), skip_test=True, save=False)
    found = np.isin([suspect.row for suspect in result.suspects[:250]], flipped)
    print(f"suspects: {found.sum()} of the top 250 are flipped labels")


if __name__ == "__main__":
    warnings.simplefilter("ignore", lk.LookalikeWarning)
    parts = {part.__name__: part for part in (unknown, suspects)}
    for name in sys.argv[1:] or parts:
        parts[name]()
