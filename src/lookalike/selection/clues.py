"""Metadata that may tell which pictures show one object. It proposes, and content confirms.

A clue gives each picture a key. It is believed if nearest neighbours share their key far more often
than pictures of one class do by chance, so no list of column names or naming schemes is needed.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate

import numpy as np

from lookalike.arrays import Array
from lookalike.data.labels import group_keys, split_named

MOST_FIELDS = 6
PAUSES = (2, 20, 300)  # seconds that end a run of capture times
LEAST_LIFT = 0.2  # how much more often than by chance, among the pictures that could share
LEAST_ODDS = 4  # and how many times as often
LARGEST_SHARE = 0.2  # of the pictures under one key: more is a site or a camera, not an object

_COUNTER_OR_HASH = re.compile(r"[\W_]+[^\W_]+\W*$")
_FIELD = re.compile(r"[\W_]*(?:\d+|[^\W\d_]+)")


def propose(
    names: Sequence[str], columns: Mapping[str, Array], times: Array
) -> Iterator[tuple[str, Array]]:
    """Each clue in words, and its keys. A key of 0 is none."""
    for column, keys in columns.items():
        yield f"the column {column}", keys
    if len(timed := np.flatnonzero(np.isfinite(times))):
        timed = timed[np.argsort(times[timed])]
        for pause in PAUSES:
            keys = np.zeros(len(times), np.uint64)
            keys[timed] = np.cumsum(np.diff(times[timed], prepend=-np.inf) > pause)
            yield "capture times", keys
    if not len(names) or names[0].endswith("]"):  # rows of an array
        return
    paths = [name.rpartition("/") for name in names]
    unsplit = {
        folder: "/".join(part for part in folder.split("/") if split_named(part) is None) + "/"
        for folder in {path[0] for path in paths}
    }
    folders = [unsplit[path[0]] for path in paths]
    distinct, places = np.unique(np.array(folders, object), return_inverse=True)
    yield "folders", (by_folder := group_keys(distinct)[places])
    yield "folders", group_keys([f"/{each[:-1].rpartition('/')[2]}" for each in distinct])[places]
    stems = [path[2].rpartition(".")[0] or path[2] for path in paths]
    fields = [_FIELD.findall(stem) or [stem] for stem in stems]
    starts = [list(accumulate(each[:MOST_FIELDS])) for each in fields]
    counts = range(max(map(len, starts)))
    parts = [[each[min(count, len(each) - 1)] for each in starts] for count in counts]
    parts += [["".join(each[-count:]).lstrip("_- .") for each in fields] for count in (1, 2)]
    parts.append([_COUNTER_OR_HASH.sub("", stem) for stem in stems])
    parts.append([max(re.findall(r"\d+", stem), key=len, default=stem) for stem in stems])
    for part in dict.fromkeys(map(tuple, parts)):
        keys = group_keys(part)
        yield "file names", keys
        yield "file names", keys * np.uint64(3) + by_folder


def confirmed(
    clues: Iterator[tuple[str, Array]], labels: Array, rows: Array, nearest: Array, known: int
) -> tuple[str, Array] | None:
    """The clue that best explains the `nearest` of `rows`, which are among the first `known`."""
    best, found = (0.0, 0), None
    for words, keys in clues:
        _, ids, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        if sizes[ids[keys > 0]].max(initial=0) > max(LARGEST_SHARE * len(keys), 2):
            continue
        # The chance: the share of the neighbour's class, the row itself aside, that has its key.
        cells = np.sort(ids[:known] * len(labels) + labels[:known])
        wanted = ids[rows] * len(labels) + labels[nearest]
        itself = (rows < known) & (labels[rows] == labels[nearest])
        sharers = np.searchsorted(cells, wanted, "right") - np.searchsorted(cells, wanted) - itself
        chance = sharers / np.maximum(np.bincount(labels[:known])[labels[nearest]] - itself, 1)
        others = np.bincount(ids[:known], minlength=len(sizes))[ids[rows]] - (rows < known)
        could = (keys[rows] > 0) & (others > 0)
        hits, expected = (ids[rows] == ids[nearest])[could].sum(), chance[could].sum()
        excess = round(hits - expected, 6)
        is_clear = hits >= LEAST_ODDS * expected and excess > 4 * math.sqrt(expected) + 4
        if is_clear and excess >= LEAST_LIFT * could.sum() and (excess, len(sizes)) > best:
            best, found = (excess, len(sizes)), (words, keys)
    return found
