"""Families: the pictures of one object, which must stay on one side of every split.

Copies always belong together, and so do the user's groups. Without groups, relatives are looked
for. Joining too much costs next to nothing, and joining too little makes a false figure. So where
there is clear evidence of relatives, pictures are joined generously; elsewhere, hardly at all.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from lookalike.arrays import Array
from lookalike.compute.workers import Workers
from lookalike.data import Dataset, Names
from lookalike.data.dataset import FOUND_FAMILIES
from lookalike.data.labels import group_ids
from lookalike.selection import clues
from lookalike.selection.likeness import NEIGHBORS, Likeness, Looks, Nearest
from lookalike.selection.linkage import average_linkage, connect, first_of_each, members, sharing

# On a neighbour's gap. Of independent pictures (CIFAR-10, Fashion-MNIST, traffic signs, letters,
# leaves, aerial views), up to 2% have one that stands out; of related ones, 10% to 100%.
CERTAIN, STANDS_OUT, LIKELY = 0.35, 0.5, 0.6
STANDS_OUT_ALONE = 0.25  # where vectors are the only aspect
LEAST_SHARE = 0.08  # of the pictures, with a neighbour that stands out
LEAST_CLASS_SHARE = 0.4  # or of one class, with a certain one
LEAST_COUNT = 10
# On the likeness: of consecutive frames; of a family as it is shown; and as it is kept together.
CONSECUTIVE, SHOWN, KEPT = 0.7, 0.3, 0.15

FEWEST_PICTURES = 32  # among fewer, nothing can stand out of a crowd
FEWEST_COLUMNS = 32  # in fewer, chance alone puts some vectors far closer than others
PROBE = 2_000  # pictures whose neighbours are the evidence
MOST_PROBED = 250_000  # pictures among which those are looked for
FEW_NEAREST = 2
WHOLE_CLASS = 0.9
GIVEN = "the given groups"


@dataclass(frozen=True)
class Families:
    """Each array names a row's family by its first row."""

    kept: Array  # what no split divides
    shown: Array  # the surer parts of those, as near to the true objects as can be told
    evidence: list[str] = field(default_factory=list)  # empty if there is nothing to tell
    whole_classes: list[int] = field(default_factory=list)  # one family each, which had to be cut
    random_accuracy: float | None = None  # the winner's, on folds that ignore the families

    @property
    def count(self) -> int:
        return len(np.unique(self.shown[self.shown >= 0]))

    def to_json(self, dataset: Dataset) -> dict[str, Any] | None:
        if not self.evidence:
            return None
        return {
            "count": self.count,
            "evidence": self.evidence,
            "random_accuracy": self.random_accuracy,
            "whole_classes": [str(dataset.classes[label]) for label in self.whole_classes],
            "members": [[dataset.names[row] for row in rows] for rows in members(self.shown)],
        }

    def describe(self, noun: str) -> str:
        about = "" if self.evidence == [GIVEN] else "about "
        return (
            f"{np.count_nonzero(self.shown >= 0):,} {noun}s form {about}{self.count:,} families, "
            f"going by {' and '.join(self.evidence)}"
        )

    def among(self, count: int, rows: Array) -> Self:
        """As `rows` of `count`. The other rows are kept alone, and shown as -1."""
        kept, shown = np.arange(count), np.full(count, -1)
        kept[rows], shown[rows] = rows[self.kept], rows[self.shown]
        return replace(self, kept=kept, shown=shown)


def find_families(
    dataset: Dataset, looks: Looks | None, copies: Array, workers: Workers
) -> Families:
    """`copies` names each row's set of them. Without `looks`, no relatives are looked for."""
    count, labels = len(dataset), dataset.labels
    base = connect(count, np.empty((0, 2), np.intp), copies)
    copies = np.column_stack([np.arange(count), base])
    if dataset.groups is not None:
        groups = connect(count, copies, dataset.groups)
        return Families(groups, groups, [GIVEN])
    if looks is None:
        return Families(base, base)
    if FOUND_FAMILIES in dataset.columns:
        keys = dataset.columns[FOUND_FAMILIES]
        groups = connect(count, copies, group_ids(keys))
        evidence = ["what embed found"] if np.count_nonzero(keys) >= LEAST_SHARE * count else []
        return _cutting_whole_classes(Families(groups, groups, evidence), base, labels)

    # One row for each distinct picture, in an order that content alone decides.
    _, distinct, place = np.unique(dataset.samples.hashes, return_index=True, return_inverse=True)
    if not _can_tell(looks, len(distinct)):
        return Families(base, base)
    probed = distinct[:MOST_PROBED]
    likeness = Likeness(looks, probed, workers)
    nearest = likeness.nearest(np.arange(min(PROBE, len(probed))))
    is_related = _is_related(nearest, labels[probed], labels[probed], looks)
    proposed = (
        (words, keys[distinct])
        for words, keys in clues.propose(dataset.names, dataset.columns, dataset.times)
    )
    rows = np.arange(len(nearest.rows))
    clue = clues.confirmed(proposed, labels[distinct], rows, nearest.rows[:, 0], len(probed))
    evidence = ["their content"] * is_related + ([clue[0]] if clue else [])
    if not evidence and (len(distinct) > PROBE or not looks.has_pictures):
        return Families(base, base)

    if len(distinct) > MOST_PROBED:
        likeness = Likeness(looks, distinct, workers)
    if len(distinct) > PROBE:
        nearest = likeness.nearest(np.arange(len(distinct)))
    pairs = np.stack(np.broadcast_arrays(np.arange(len(distinct))[:, None], nearest.rows), axis=2)
    linked = (nearest.gaps < CERTAIN) | nearest.repeats
    if is_related:  # a chain joins a whole video; only one of a single label can flatter a score
        chains = (nearest.gaps < LIKELY) | (nearest.likeness > CONSECUTIVE)
        linked |= chains & (labels[distinct][:, None] == labels[distinct][nearest.rows])
    links = np.concatenate([pairs[linked], place[copies]])
    shown = kept = connect(len(distinct), links, group_ids(clue[1]) if clue else None)
    if is_related:
        shown = average_linkage(likeness.own.codes, pairs.reshape(-1, 2), shown, SHOWN)
        kept = average_linkage(likeness.own.codes, pairs.reshape(-1, 2), shown, KEPT)
    kept, shown = (connect(count, copies, groups[place]) for groups in (kept, shown))
    return _cutting_whole_classes(Families(kept, shown, evidence), base, labels)


@dataclass(frozen=True)
class Pictures:
    """One side of a comparison: a model's training rows, or the rows that are to test it."""

    looks: Looks
    hashes: Array
    labels: Array  # in one numbering for both sides
    names: Sequence[str]
    group_keys: Array | None
    columns: Mapping[str, Array]
    times: Array


def find_relatives(new: Pictures, known: Pictures, workers: Workers) -> Array:
    """(m, 2): each of the new rows that has a relative among the known, and that relative."""
    if new.group_keys is not None and known.group_keys is not None:
        return sharing(new.group_keys, known.group_keys)
    found = [np.empty((0, 2), np.intp)]
    distinct = np.unique(known.hashes, return_index=True)[1][:MOST_PROBED]
    if not _can_tell(known.looks, len(distinct)):
        return found[0]
    likeness = Likeness(known.looks, distinct, workers)
    order = np.argsort(new.hashes)
    probed = order[:PROBE]
    nearest = likeness.nearest(np.arange(len(probed)), likeness.encode(new.looks, probed))

    columns = {
        name: np.concatenate([known.columns[name][distinct], new.columns[name]])
        for name in known.columns
        if name in new.columns
    }
    proposed = clues.propose(
        Names(
            [
                (Names([(known.names, len(known.names))], distinct), len(distinct)),
                (new.names, len(order)),
            ]
        ),
        columns,
        np.concatenate([known.times[distinct], new.times]),
    )
    labels = np.concatenate([known.labels[distinct], new.labels])
    probe = len(distinct) + probed, nearest.rows[:, 0]
    clue = clues.confirmed(proposed, labels, *probe, len(distinct))
    is_related = _is_related(nearest, new.labels[order], known.labels, new.looks)
    if (is_related or clue) and len(order) > PROBE:
        nearest = likeness.nearest(np.arange(len(order)), likeness.encode(new.looks, order))
    if is_related:
        close = (nearest.gaps < LIKELY) | (nearest.likeness > CONSECUTIVE) | nearest.repeats
        found.append(np.column_stack([order, nearest.rows[:, 0]])[close[:, 0]])
    if clue:  # two sources may each count from 1, so content must confirm each key too
        known_keys, keys = np.split(clue[1], [len(distinct)])
        is_met = (known_keys[nearest.rows[:, :FEW_NEAREST]] == keys[order, None]).any(axis=1)
        found.append(sharing(keys * np.isin(keys, keys[order[is_met]]), known_keys))
    pairs = first_of_each(np.concatenate(found))
    return np.column_stack([pairs[:, 0], distinct[pairs[:, 1]]])


def _can_tell(looks: Looks, count: int) -> bool:
    """Pictures too small for a signature have one of zeros."""
    values = looks.signatures if looks.has_pictures else looks.vectors
    if values is None or count < FEWEST_PICTURES:
        return False
    sample = values[:: 1 + len(values) // PROBE]
    return int((sample != sample[0]).any(axis=0).sum()) >= FEWEST_COLUMNS


def _is_related(nearest: Nearest, labels: Array, known_labels: Array, looks: Looks) -> bool:
    """Whether so many of the probed pictures have a relative that chance can't explain it."""
    gaps, labels = nearest.gaps[:, 0], labels[: len(nearest.gaps)]
    # In a long run of frames, the crowd is made of relatives too.
    still = nearest.repeats[:, -1] | (nearest.likeness[:, -1] > CONSECUTIVE)
    if not looks.has_pictures:  # vectors are made to put a class together, so its own is the crowd
        crowded = np.bincount(known_labels, minlength=labels.max() + 1)[labels] > NEIGHBORS
        found = crowded & (gaps < STANDS_OUT_ALONE)
        return bool(found.sum() >= max(LEAST_COUNT, 2 * LEAST_SHARE * len(gaps)))
    by_class = np.bincount(labels, (gaps < CERTAIN) | still)
    return bool(
        ((gaps < STANDS_OUT) | still).sum() >= max(LEAST_COUNT, LEAST_SHARE * len(gaps))
        or (by_class >= np.maximum(LEAST_COUNT, LEAST_CLASS_SHARE * np.bincount(labels))).any()
    )


def _cutting_whole_classes(families: Families, copies: Array, labels: Array) -> Families:
    """A class that is one family could be neither tested nor tuned, so only its copies stay."""

    def whole(groups: Array) -> Array:
        cells, sizes = np.unique(groups * len(labels) + labels, return_counts=True)
        classes = cells % len(labels)
        return classes[(sizes >= WHOLE_CLASS * np.bincount(labels)[classes]) & (sizes > 1)]

    kept = families.kept
    for finer in (families.shown, copies):  # what is only kept together generously goes first
        cut = np.isin(labels, whole(kept))
        kept = np.where(cut, finer + len(labels) * (1 + (finer is copies)), kept)
    kept = connect(len(labels), np.column_stack([np.arange(len(labels)), copies]), kept)
    told = np.setdiff1d(whole(families.shown), whole(copies)).tolist() if families.evidence else []
    return replace(families, kept=kept, whole_classes=told)
