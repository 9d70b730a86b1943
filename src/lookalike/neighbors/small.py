"""A scan in NumPy, for a process that asks so little that loading Numba would be most of the wait.

It follows the order of `exact`, and so gives the kernels' answer to the last bit.
"""

import sys

import numpy as np

from lookalike.arrays import Array, blocks
from lookalike.neighbors.request import L1, L2, PARTIAL_SUMS, Neighbors, Request

_OVERHEAD = 2**16  # of a query, counted in values
_allowance = 2**25  # values that this process may yet compare here: a part of the time to load


def spares_loading(rows: Array, request: Request) -> bool:
    """Whether to search here. Threads that race for the allowance overdraw it, and no worse."""
    global _allowance
    values = len(request.queries) * (rows.size + 2 * PARTIAL_SUMS * len(rows) + _OVERHEAD)
    loaded = "lookalike.neighbors.kernels" in sys.modules
    if loaded or values > _allowance:
        return False
    _allowance -= values
    return True


def search(rows: Array, request: Request) -> Neighbors:
    best = Neighbors.vacant(request.ceilings, request.k)
    parts = blocks(rows, 2**16 * rows.itemsize)
    for i, query in enumerate(request.vectors().astype(np.float64)):
        apart = np.concatenate([_distances(rows[part], query, request.metric) for part in parts])
        counts = apart <= request.ceilings[i]
        if len(request.groups):
            counts &= request.groups != request.query_groups[i]
        nearest = np.flatnonzero(counts)[np.argsort(apart[counts], kind="stable")[: request.k]]
        best.distances[i, : len(nearest)], best.indices[i, : len(nearest)] = apart[nearest], nearest
    return best


def _distances(rows: Array, query: Array, metric: int) -> Array:
    rows = rows.astype(np.float64)
    if metric == L1:
        return _sums(np.abs(rows - query))
    if metric == L2:
        return np.sqrt(_sums(np.square(rows - query)))
    squares, own = _sums(rows * rows), _sums(np.square(query[None]))
    lengths = np.sqrt(squares * own)
    cosines = np.divide(_sums(rows * query), lengths, out=1.0 * (squares == own), where=lengths > 0)
    return np.clip(1 - cosines, 0, 2)


def _sums(terms: Array) -> Array:
    if missing := -terms.shape[1] % PARTIAL_SUMS:
        terms = np.pad(terms, ((0, 0), (0, missing)))
    # NumPy adds in sequence along any axis but the last.
    sums = terms.reshape(len(terms), -1, PARTIAL_SUMS).sum(axis=1)
    while half := sums.shape[1] // 2:
        sums = sums[:, :half] + sums[:, half:]
    return sums[:, 0]
