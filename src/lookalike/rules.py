"""Thresholds that keep a promise: of precision among the accepted answers, or of a class's recall.

They come from predictions for training images by models that had not seen them. A threshold is
taken only where the lower confidence bound keeps the promise, so few predictions promise little.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np

from lookalike.arrays import Array
from lookalike.data import Label
from lookalike.errors import LookalikeError, counted, listed
from lookalike.metrics import exact_interval, worth_of_each

RISK = 0.05  # that the truth lies below the bound
THRESHOLDS = 100  # that are tried
ONE_RECALL = "--recall can promise one class only, as an image gets one label: give one."


@dataclass(frozen=True)
class HeldOut:
    """For each validation row."""

    labels: Array
    correct: Array
    confidence: Array  # the likeliest class's probability
    own: Array  # the true class's
    families: Array

    @classmethod
    def of(cls, probabilities: Array, labels: Array, families: Array) -> Self:
        own = probabilities[np.arange(len(labels)), labels]
        correct = probabilities.argmax(axis=1) == labels
        return cls(labels, correct, probabilities.max(axis=1), own, families)

    def precisions(self) -> list[tuple[float, float, float, float]]:
        """From the loosest threshold: it, the share accepted, their precision and its bound."""
        shares = np.arange(THRESHOLDS) / THRESHOLDS
        steps: Any = (
            np.unique(np.quantile(self.confidence, shares, method="lower")) if len(self.own) else []
        )
        masks = ((float(step), self.confidence >= step) for step in steps)
        return [
            (
                step,
                float(at.mean()),
                float(self.correct[at].mean()),
                _bound(self.correct[at], self.families[at]),
            )
            for step, at in masks
        ]


@dataclass(frozen=True)
class Outcome:
    """What a rule did with labelled images."""

    count: int
    picked: int  # accepted; under a recall, given that class
    right: int  # of those
    members: int | None = None  # of that class

    def describe(self) -> str:
        share = f"{self.right / self.picked:.1%}" if self.picked else "none"
        picked = f"{self.picked:,} of {self.count:,}, and {share} of those were right."
        if self.members is None:
            return f"The rule accepted {picked}"
        return (
            f"The rule caught {self.right:,} of the class's {self.members:,}. "
            f"It gave that label to {picked}"
        )


@dataclass(frozen=True)
class Rule:
    threshold: float
    summary: str  # what it promises, and at what price
    sought: int | None = None  # the class whose recall is promised

    def apply(self, probabilities: Array, unknown: Array) -> tuple[Array, Array]:
        """Each row's class, and whether that answer is accepted."""
        best = probabilities.argmax(axis=1)
        if self.sought is None:
            return best, (probabilities.max(axis=1) >= self.threshold) & ~unknown
        best[probabilities[:, self.sought] >= self.threshold] = self.sought
        return best, (best == self.sought) | ~unknown

    def outcome(self, probabilities: Array, unknown: Array, labels: Array) -> Outcome:
        best, picked = self.apply(probabilities, unknown)
        members = None
        if self.sought is not None:
            picked, members = best == self.sought, int((labels == self.sought).sum())
        return Outcome(len(labels), int(picked.sum()), int((best == labels)[picked].sum()), members)


def make_rule(
    held_out: HeldOut | None, classes: Sequence[Label], precision: Any, recall: Any
) -> Rule | None:
    """`recall` is "CLASS=R", a pair, or a mapping of one class."""
    if precision is None and recall is None:
        return None
    if precision is not None and recall is not None:
        raise LookalikeError("--precision and --recall are two rules: give one.")
    if held_out is None:
        raise LookalikeError(
            "This model is too old to hold the predictions that a rule needs: train it again."
        )
    if precision is not None:
        return _for_precision(held_out, _share("--precision", precision))
    if isinstance(recall, Mapping):
        if len(recall) != 1:
            raise LookalikeError(ONE_RECALL)
        (recall,) = recall.items()
    recall = recall if isinstance(recall, tuple | list) else str(recall)
    name, share = (
        recall.rpartition("=")[::2] if isinstance(recall, str) else (*recall, None, None)[:2]
    )
    names = list(map(str, classes))
    if str(name) not in names:
        raise LookalikeError(
            f"--recall takes CLASS=R, such as {names[0]}=0.95, with one of {listed(names)}."
        )
    return _for_recall(held_out, names.index(str(name)), str(name), _share("--recall", share))


def _for_precision(held_out: HeldOut, wanted: float) -> Rule:
    steps = held_out.precisions()
    for threshold, accepted, _, bound in steps:
        if bound >= wanted:
            summary = (
                f"Accepting answers from {threshold:.1%} sure, for a precision of "
                f"{_percent(wanted)}. Of held-out images, that accepted {accepted:.0%}."
            )
            return Rule(threshold, summary)
    best = max((bound for *_, bound in steps), default=0)
    raise LookalikeError(
        f"Of {counted(len(held_out.own), 'held-out prediction')}, too few are sure and right to "
        f"promise {_percent(wanted)}: ask for {int(100 * best) / 100} or less, "
        "or train on more images."
    )


def _for_recall(held_out: HeldOut, sought: int, name: str, wanted: float) -> Rule:
    is_own = held_out.labels == sought
    own, families = held_out.own[is_own], held_out.families[is_own]
    rule = None
    for threshold in np.unique(own)[:: 1 + len(own) // (10 * THRESHOLDS)].tolist():
        if _bound(own >= threshold, families) < wanted:
            break
        summary = (
            f"Calling an image {name} from {threshold:.2%} sure, "
            f"to catch {_percent(wanted)} of that class."
        )
        rule = Rule(threshold, summary, sought)
    if rule:
        return rule
    best = _bound(own >= 0, families) if len(own) else 0
    objects, more = len(np.unique(families)), "of them"
    if objects < 0.9 * len(own):
        name, more = f"{name}, which show {counted(objects, 'object')},", "objects"
    raise LookalikeError(
        f"{counted(len(own), 'held-out image')} of {name} are too few to promise "
        f"{_percent(wanted)}: ask for {int(100 * best) / 100} or less, or train on more {more}."
    )


def _bound(hits: Array, families: Array) -> float:
    worth = worth_of_each(hits, families)
    return exact_interval(float(hits.sum()) * worth, len(hits) * worth, RISK)[0]


def _share(flag: str, value: Any) -> float:
    try:
        if isinstance(value, Real | str) and 0 < float(value) < 1:
            return float(value)
    except ValueError:
        pass
    raise LookalikeError(f"{flag} takes a share between 0 and 1, such as 0.95, not {value!r}.")


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
