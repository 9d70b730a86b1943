"""The slow, obviously right search that every path is held to, bit for bit."""

import numpy as np


def ordered_sum(terms):
    """Sum the last axis in the documented order: 16 partial sums, then halves folded."""
    partial = np.zeros((*terms.shape[:-1], 16))
    for start in range(0, terms.shape[-1], 16):
        run = terms[..., start : start + 16]
        partial[..., : run.shape[-1]] += run
    for half in (8, 4, 2, 1):
        partial = partial[..., :half] + partial[..., half:]
    return partial[..., 0]


def distances(rows, query, metric):
    if metric == "l1":
        return ordered_sum(np.abs(rows - query))
    if metric == "l2":
        return np.sqrt(ordered_sum((rows - query) ** 2))
    squares, own = ordered_sum(rows * rows), ordered_sum(query * query)
    with np.errstate(invalid="ignore"):
        apart = np.clip(1 - ordered_sum(rows * query) / np.sqrt(squares * own), 0, 2)
    return np.where((squares == 0) | (own == 0), (squares != own) * 1.0, apart)


def search(X, Q, metric, k, groups=None, query_groups=None, max_distance=None):
    X, Q = (np.asarray(a, np.float64).reshape(len(a), -1) for a in (X, Q))
    table = np.array([distances(X, query, metric) for query in Q])
    if groups is not None:
        table[np.asarray(query_groups)[:, None] == np.asarray(groups)] = np.inf
    if max_distance is not None:
        table[table > max_distance] = np.inf
    indices = np.argsort(table, axis=1, kind="stable")[:, :k]
    nearest = np.take_along_axis(table, indices, axis=1)
    return nearest, np.where(np.isinf(nearest), -1, indices)
