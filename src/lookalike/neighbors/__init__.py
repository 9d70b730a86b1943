"""Exact nearest neighbours: screen, then refine.

The answer is that of a naive scan with the distance of `exact`, ordered by (distance, index). Few
of those distances are computed. Each row has a short integer code, from which a rigorous lower
bound on its distance follows; a row whose bound is above the query's k-th distance so far can't be
among its neighbours. Only the rest are refined to an exact distance.

    index, rows, request    the public class, the checks on its arrays, and what it asks for
    searcher, cluster, gpu  the search on threads, on Dask, and on a GPU
    small                   the search in NumPy, where loading the kernels would take longer
    planner, plan           which levels of bound repay their cost, tried on a sample
    frame                   the centred float32 points that codes are made from
    products, differences   the codes and inequalities for L2 and cosine, and for L1
    tree                    an order that puts near rows together, so that limits tighten early
    shard, kernels, topk    packed codes, the loops over them, and each query's best k
    tile, exact, simd       the vector code, generated for the CPU at hand
"""

from lookalike.neighbors.index import NeighborIndex
from lookalike.neighbors.request import METRICS

__all__ = ["METRICS", "NeighborIndex"]
