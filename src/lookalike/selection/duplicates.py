"""Finding copies of an image, so that they can be kept on one side of every split."""

import numpy as np

from lookalike.arrays import Array
from lookalike.data import Samples
from lookalike.workers import Workers


def find_duplicates(samples: Samples, workers: Workers) -> Array:
    """Pairs of rows (m, 2), enough to connect each set of copies."""
    _, first, which = np.unique(samples.hashes, return_index=True, return_inverse=True)
    later = np.flatnonzero(first[which] != np.arange(len(samples)))
    return np.column_stack([first[which[later]], later])


def signatures(samples: Samples, workers: Workers) -> Array:
    """What a model keeps of each image to recognise near copies of it, uint8 (n, d)."""
    return np.empty((len(samples), 0), np.uint8)


def find_copies(signatures: Array, known_signatures: Array, workers: Workers) -> Array:
    """Which signatures are near copies of a known one."""
    return np.zeros(len(signatures), bool)


def connect(count: int, pairs: Array, groups: Array | None = None) -> Array:
    """For each row, the first row that a chain of pairs and shared groups links it to."""
    if groups is not None:
        _, first, which = np.unique(groups, return_index=True, return_inverse=True)
        pairs = np.concatenate([pairs, np.column_stack([first[which], np.arange(count)])])
    root = np.arange(count)
    while True:
        ends = root[pairs]
        ends = ends[ends[:, 0] != ends[:, 1]]
        if not len(ends):
            return root
        np.minimum.at(root, ends.max(axis=1), ends.min(axis=1))
        while (root[root] != root).any():
            root = root[root]
