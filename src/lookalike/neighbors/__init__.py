"""Exact nearest neighbours."""

from lookalike.neighbors.index import METRICS, NeighborIndex

__all__ = ["METRICS", "NeighborIndex"]
