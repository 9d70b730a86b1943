"""Data made to break the bounds: each gives (rows, queries). The benchmarks time them too."""

import numpy as np

from tests.neighbors.checks import smooth


def both(change):
    """An attack that treats rows and queries alike."""

    def attack(rng, rows, queries, dims):
        data = change(rng, smooth(rng, rows + queries, dims))
        return data[:rows], data[rows:]

    return attack


def one_outlier(rng, rows, queries, dims):
    X, Q = smooth(rng, rows, dims), smooth(rng, queries, dims)
    X[0] *= 1e30
    Q[0] = X[0] * (1 + 1e-9)
    return X, Q


def far_queries(rng, rows, queries, dims):
    Q = smooth(rng, queries, dims) * 10.0 ** rng.uniform(1, 4, (queries, 1))
    return smooth(rng, rows, dims), Q


def near_ties(rng, rows, queries, dims):
    """Rows on a sphere around the queries, under both L1 and L2."""
    X = rng.choice([-1.0, 1.0], (rows, dims)) * (1 + 1e-15 * rng.integers(0, 9, (rows, 1)))
    return X + 3, np.full((queries, dims), 3.0) + 1e-15 * rng.integers(0, 9, (queries, dims))


def spikes(rng, data):
    """Each row has all its length in a column or two, which strains codes that are scaled by it."""
    return data * (rng.random(data.shape) < 2 / data.shape[1]) + 1e-3 * data


def copies(rng, data):
    return data[rng.integers(0, 20, len(data))] * (1 + 1e-7 * rng.integers(0, 3, (len(data), 1)))


def row_scales(rng, data):
    return data * 10.0 ** rng.uniform(-30, 30, (len(data), 1))


HOSTILE = {
    "all rows equal": both(lambda rng, data: np.tile(data[:1], (len(data), 1))),
    "near ties": near_ties,
    "near copies": both(copies),
    "a huge common offset": both(lambda rng, data: data + 1e12),
    "column scales a million apart": both(lambda rng, d: d * np.geomspace(1e-3, 1e3, d.shape[1])),
    "row scales far apart": both(row_scales),
    "two distant clusters": both(lambda rng, d: d + 1e5 * rng.integers(0, 2, (len(d), 1))),
    "half the rows zero": both(lambda rng, data: data * rng.integers(0, 2, (len(data), 1))),
    "spikes": both(spikes),
    "tiny values": both(lambda rng, data: data * 1e-60),
    "one outlier": one_outlier,
    "far queries": far_queries,
}
