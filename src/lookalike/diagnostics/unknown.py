"""How far from the training set an image must be for the model not to know it."""

import math

import numpy as np

from lookalike.arrays import take
from lookalike.model import Model
from lookalike.selection.splits import Splitter

KNOWN_SHARE = 0.96
MOST_QUERIES = 1_000  # enough to place that quantile within about half a point


def unknown_distance(model: Model, splitter: Splitter) -> float | None:
    """The distance to the nearest training row that nearly all held-out images stay within.

    A training image stands in for a new one once it and its group are left out of the search.
    """
    rows = np.sort(np.argsort(splitter.keys)[:MOST_QUERIES])
    groups = splitter.groups
    queries = take(model.rows.vectors, rows)
    distances = model.gaps(queries, groups=groups, query_groups=groups[rows])
    nearest = np.sort(distances[np.isfinite(distances)])
    if not len(nearest):
        return None
    # A new image is equally likely to take any of the n + 1 places among these n.
    return float(nearest[min(math.ceil((len(nearest) + 1) * KNOWN_SHARE), len(nearest)) - 1])
