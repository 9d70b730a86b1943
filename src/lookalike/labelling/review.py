"""Labels that deserve a second look."""

from dataclasses import dataclass

import numpy as np

from lookalike.data import marks
from lookalike.labelling.heap import Heap
from lookalike.labelling.learner import Learner
from lookalike.labelling.sheet import Mark
from lookalike.selection.linkage import members

NEIGHBORS = 4
LEAST_ODDS = 2  # of another class against the given one


@dataclass(frozen=True)
class Doubt:
    paths: list[str]  # one photo, or copies of one
    labels: list[str]  # as given
    suggested: str
    neighbors: list[str]  # the nearest labelled photos


def doubts(
    heap: Heap, known: dict[str, Mark], learner: Learner, classes: list[str], count: int
) -> list[Doubt]:
    if not learner.can_guess:
        return []
    rows, labels = learner.rows, learner.labels
    probabilities, own = learner.held_out_probabilities, learner.agreement
    copies = heap.kinship[0][rows] if heap.is_complete else rows
    sets = [positions for positions in members(copies) if np.ptp(labels[positions])]
    is_suspect = (probabilities.max(axis=1) > LEAST_ODDS * own) & (np.bincount(labels)[labels] > 1)
    is_suspect[[at for positions in sets for at in positions]] = False
    suspects = np.flatnonzero(is_suspect)
    sets += [
        [at]
        for at in suspects[np.argsort(own[suspects], kind="stable")].tolist()
        if known.get(heap.names[rows[at]], Mark()).status != marks.CHECKED
    ]
    return [
        Doubt(
            [heap.names[row] for row in rows[positions]],
            [classes[label] for label in labels[positions]],
            classes[probabilities[positions].mean(axis=0).argmax()],
            [
                heap.names[row]
                for row in learner.nearest(
                    rows[positions[0]], np.delete(rows, positions), NEIGHBORS
                )
            ],
        )
        for positions in sets[:count]
    ]
