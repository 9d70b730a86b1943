"""A scan in NumPy, for a process that asks so little that loading Numba would take longer."""

import sys

import numpy as np

from lookalike.arrays import Array, blocks
from lookalike.neighbors.distances import DISTANCES, METRICS, PARTIAL_SUMS
from lookalike.neighbors.request import Neighbors, Request

_OVERHEAD = 2**16  # of a query, counted in values
_allowance = 2**25  # values that this process may yet compare here: a part of the time to load


def spares_loading(rows: Array, request: Request) -> bool:
    """Whether to search here. Threads that race for the allowance overdraw it, and no worse."""
    global _allowance
    values = len(request.queries) * (rows.size + 2 * PARTIAL_SUMS * len(rows) + _OVERHEAD)
    loaded = "lookalike.neighbors.screen.kernels" in sys.modules
    if loaded or values > _allowance:
        return False
    _allowance -= values
    return True


def search(rows: Array, request: Request) -> Neighbors:
    best = Neighbors.vacant(request.ceilings, request.k)
    parts = blocks(rows, 2**16 * rows.itemsize)
    distance = DISTANCES[METRICS[request.metric]]
    for i, query in enumerate(request.vectors().astype(np.float64)):
        apart = np.concatenate([distance(rows[part].astype(np.float64), query) for part in parts])
        counts = apart <= request.ceilings[i]
        if len(request.groups):
            counts &= request.groups != request.query_groups[i]
        nearest = np.flatnonzero(counts)[np.argsort(apart[counts], kind="stable")[: request.k]]
        best.distances[i, : len(nearest)], best.indices[i, : len(nearest)] = apart[nearest], nearest
    return best
