"""Exact nearest neighbours: screen, then refine.

The answer is that of a naive scan with the formulas of `distances`, ordered by (distance, index).
Few of those distances are computed. Each row has a short integer code, from which a rigorous lower
bound on its distance follows; a row whose bound is above the query's k-th distance so far can't be
among its neighbours. Only the rest are refined to an exact distance.

    index, request   the public class, and what it asks of a searcher
    searcher, gpu    the search on threads or Dask, and on a GPU
    scan             the search in NumPy, where loading the kernels would take longer
    screen           the codes, their bounds and their kernels
"""

from lookalike.neighbors.distances import METRICS
from lookalike.neighbors.index import NeighborIndex
