"""From a query's neighbours, nearest first, to each class's share of the vote."""

import numpy as np

from lookalike.arrays import Array

WEIGHTS = ("uniform", "distance", "softmax")
TEMPERATURE = 0.07  # DINO's
TIE_MARGIN = 1e-9


def neighbor_weights(distances: Array, weights: str, metric: str) -> Array:
    """How much each neighbour counts, (queries, k). The nearest always counts 1."""
    if weights == "uniform":
        return np.ones_like(distances)
    nearest = distances[:, :1]
    if weights == "softmax" and metric == "cosine":
        return np.exp((nearest - distances) / TEMPERATURE)  # exp(similarity / T), rescaled
    # L1 and L2 have no natural unit, so the nearest distance serves as one. Where that is 0,
    # the exact matches share the whole vote.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratio = np.where(distances == nearest, 1.0, distances / nearest)
    return 1 / ratio if weights == "distance" else np.exp((1 - ratio) / TEMPERATURE)


def vote(weights: Array, labels: Array, n_classes: int) -> Array:
    """Shares (queries, n_classes), from the neighbours' weights and labels (queries, k).

    A tie goes to the tied class with the nearest member. That class gets a share larger by one
    part in 1e9, so that `argmax` finds the winner without knowing of the rule.
    """
    queries = np.arange(len(labels))
    cells = labels + n_classes * queries[:, None]
    totals: Array = np.bincount(cells.ravel(), weights.ravel(), len(labels) * n_classes)
    support = totals[cells]  # of each neighbour's class
    best = support.max(axis=1)
    leading = support >= best[:, None] * (1 - TIE_MARGIN / 10)
    winner = cells[queries, leading.argmax(axis=1)]
    tied = (leading & (cells != winner[:, None])).any(axis=1)
    totals[winner[tied]] = best[tied] * (1 + TIE_MARGIN)
    shares = totals.reshape(-1, n_classes)
    return shares / shares.sum(axis=1, keepdims=True)
