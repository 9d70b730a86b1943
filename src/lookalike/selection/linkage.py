"""Joining rows into groups. A group is named by its first row."""

import numpy as np

from lookalike.arrays import Array, spans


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


def average_linkage(codes: Array, pairs: Array, groups: Array, least: float) -> Array:
    """Join `groups` that `pairs` link, while their rows' mean likeness is at least `least`.

    That mean is the dot product of the groups' mean codes. Two groups that are each other's best
    would be joined sooner or later in any case, so each round joins all such.
    """
    sums, sizes = np.zeros_like(codes), np.bincount(groups, minlength=len(codes))
    np.add.at(sums, groups, codes)
    while True:
        a, b = np.sort(groups[pairs], axis=1).T
        a, b = np.divmod(np.unique((a * len(codes) + b)[a != b]), len(codes))
        dots = [np.vecdot(sums[a[at]], sums[b[at]]) for at in spans(len(a), 4096)]
        likeness = np.concatenate([np.empty(0), *dots]) / (sizes[a] * sizes[b])
        order = np.argsort(-likeness, kind="stable")[: np.count_nonzero(likeness >= least)]
        if not len(order):
            return groups
        a, b, ranks = a[order], b[order], np.arange(len(order))
        pairs, best = np.column_stack([a, b]), np.full(len(codes), len(order))
        np.minimum.at(best, pairs, ranks[:, None])
        a, b = pairs[(best[a] == ranks) & (best[b] == ranks)].T
        sums[a] += sums[b]
        sizes[a] += sizes[b]
        renamed = np.arange(len(codes))
        renamed[b] = a
        groups = renamed[groups]


def members(groups: Array) -> list[list[int]]:
    """The rows of each group of two or more. -1 is no group."""
    sets: dict[int, list[int]] = {}
    for row in np.flatnonzero((groups >= 0) & (np.bincount(groups + 1)[groups + 1] > 1)).tolist():
        sets.setdefault(groups[row], []).append(row)
    return list(sets.values())


def sharing(keys: Array, known: Array) -> Array:
    """(m, 2): the rows whose key is among the `known`, each with its place there. 0 is no key."""
    order, rows = (
        np.argsort(known, kind="stable"),
        np.flatnonzero((keys > 0) & np.isin(keys, known)),
    )
    return np.column_stack([rows, order[np.searchsorted(known[order], keys[rows])]])


def first_of_each(pairs: Array) -> Array:
    """One pair for each row on the left."""
    return pairs[np.unique(pairs[:, 0], return_index=True)[1]]
