"""The confusion matrix and the table of classes, whose figures open to their test images."""

from dataclasses import dataclass

import numpy as np

from lookalike.arrays import Array
from lookalike.metrics import ClassScore
from lookalike.result import Evaluation

LARGEST_WHOLE_MATRIX = 26
PART_OF_MATRIX = 16  # the classes that stand for a larger one
MOST_LISTED = 1_000
MOST_IN_GALLERY = 24
MOST_IN_GALLERIES = 1_200  # about 3 MB of photos


@dataclass(frozen=True)
class Gallery:
    """Test images of one class that share an outcome."""

    id: str
    label: str
    answer: str | None  # None for several wrong answers
    positions: Array  # in the `Evaluation`, surest first
    share: float  # of the class's images


@dataclass(frozen=True)
class ClassRow:
    label: str
    score: ClassScore
    rival: str | None  # the commonest wrong answer
    mistakes: Gallery | None


@dataclass(frozen=True)
class Confusion:
    labels: list[str]  # of the matrix's rows, and of its columns
    cells: list[list[Gallery | None]]  # a partial matrix has one more column, for other classes
    partial: bool
    classes: list[ClassRow]  # weakest first
    galleries: list[Gallery]
    shown: int  # how many images a gallery shows, at most


def arrange_confusion(test: Evaluation) -> Confusion:
    names, scores = list(test.score.per_class), list(test.score.per_class.values())
    order = np.argsort(-test.probabilities.max(axis=1), kind="stable")
    labels, answers = test.labels[order], test.probabilities.argmax(axis=1)[order]
    galleries: dict[bytes, Gallery] = {}

    def gallery(label: int, members: Array) -> Gallery | None:
        """One gallery for one set of images, however many figures lead to it."""
        if not len(members):
            return None
        given = answers[members]
        answer = names[given[0]] if (given == given[0]).all() else None
        share = len(members) / scores[label].count
        made = Gallery(f"g{len(galleries)}", names[label], answer, order[members], share)
        return galleries.setdefault(members.tobytes(), made)

    partial = len(names) > LARGEST_WHOLE_MATRIX
    kept = _most_confused(labels, answers, len(names)) if partial else list(range(len(names)))
    cells = []
    for label in kept:
        own = np.flatnonzero(labels == label)
        columns = [answers[own] == answer for answer in kept]
        if partial:
            columns.append(~np.isin(answers[own], kept))
        cells.append([gallery(label, own[column]) for column in columns])

    classes = []
    recalls = [np.inf if score.recall is None else score.recall for score in scores]
    for label in np.lexsort(([-score.count for score in scores], recalls))[:MOST_LISTED].tolist():
        wrong = np.flatnonzero((labels == label) & (answers != label))
        rival = names[np.bincount(answers[wrong]).argmax()] if len(wrong) else None
        classes.append(ClassRow(names[label], scores[label], rival, gallery(label, wrong)))

    sizes = np.array([len(each.positions) for each in galleries.values()])
    limits = range(MOST_IN_GALLERY, 1, -1)
    shown = next((n for n in limits if np.minimum(sizes, n).sum() <= MOST_IN_GALLERIES), 1)
    matrix_labels = [names[label] for label in kept]
    return Confusion(matrix_labels, cells, partial, classes, list(galleries.values()), shown)


def _most_confused(labels: Array, answers: Array, n_classes: int) -> list[int]:
    """The classes of the commonest mistakes, those that are mixed up next to each other."""
    wrong = labels != answers
    pairs, counts = np.unique(
        np.sort(np.column_stack([labels[wrong], answers[wrong]])), axis=0, return_counts=True
    )
    ranked = pairs[np.argsort(-counts, kind="stable")].ravel().tolist()
    return list(dict.fromkeys([*ranked, *range(n_classes)]))[:PART_OF_MATRIX]
