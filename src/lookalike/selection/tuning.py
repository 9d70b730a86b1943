"""Trying every candidate on the same folds. No test row ever comes here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from lookalike.arrays import Array
from lookalike.classifiers import CLASSIFIERS, Classifier
from lookalike.classifiers.base import LabelledVectors
from lookalike.classifiers.calibration import Calibration, held_out_log_loss
from lookalike.compute.workers import Workers
from lookalike.data import Samples
from lookalike.features import Features
from lookalike.metrics import balanced_accuracy
from lookalike.selection.candidates import Candidate, Grid

# Features this far behind other features get a first look from each classifier, and no more.
PLAINLY_BEHIND = 0.15


@dataclass
class Trial:
    """A candidate, with its scores for the rows that it was not fitted on."""

    candidate: Candidate
    merit: float  # the measure that tuning aims at
    scores: Array  # (scored rows, classes): shares of the vote, or linear scores
    labels: Array
    setting: Classifier

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.fit(self.scores, self.labels, self.setting.votes)

    @cached_property
    def log_loss(self) -> float:
        loss = held_out_log_loss(self.scores, self.labels, self.setting.votes)
        return round(loss, 6)  # so that the order of a sum never settles a tie

    def beats(self, other: "Trial") -> bool:
        if self.merit != other.merit:
            return self.merit > other.merit
        return self.log_loss < other.log_loss


@dataclass
class Validation:
    """One kind of features on one set of folds: a `Contest` of every candidate tried."""

    features: Features
    rows: LabelledVectors
    folds: Array
    grid: Grid
    rival: float = 0.0  # the best merit that other features have reached
    candidates: list[Candidate] = field(default_factory=list, init=False)
    best: Trial | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.scored = np.flatnonzero(self.folds >= 0)

    @property
    def winner(self) -> Trial:
        assert self.best is not None
        return self.best

    @property
    def least_training(self) -> int:
        return len(self.folds) - int(np.bincount(self.folds[self.scored], minlength=1).max())

    def run(self) -> Self:
        kinds, asked = self.grid.kinds, self.grid.asked
        if not len(self.scored):  # no class has two distinct training images
            setting = kinds[0].grid(asked, self.least_training)[0]
            self.candidates.append(Candidate(self.features.name, setting.name, setting.params))
            scores = np.empty((0, self.rows.n_classes))
            self.best = Trial(self.candidates[0], 0.0, scores, self.rows.labels[:0], setting)
            return self
        for kind in reversed(CLASSIFIERS.values()):
            if kind in kinds:
                kind.tune(asked, self)
        return self

    def enter(self, setting: Classifier, scores: Array) -> Trial:
        labels, folds = self.rows.labels[self.scored], self.folds[self.scored]
        predicted = scores.argmax(axis=1)
        correct = predicted == labels
        candidate = Candidate(
            self.features.name,
            setting.name,
            setting.params,
            validation_accuracy=float(correct.mean()),
            validation_balanced_accuracy=balanced_accuracy(predicted, labels),
            fold_accuracies=(np.bincount(folds, correct) / np.bincount(folds)).tolist(),
        )
        trial = Trial(
            candidate, candidate.measured(self.grid.measure) or 0, scores, labels, setting
        )
        self.candidates.append(candidate)
        if self.best is None or trial.beats(self.best):
            self.best = trial
        return trial

    def plainly_losing(self) -> bool:
        noise = 1 / np.sqrt(len(self.scored))  # two standard errors of an accuracy, at most
        return self.winner.merit < self.rival - PLAINLY_BEHIND - noise


def tune(
    samples: Samples,
    labels: Array,
    folds: Array,
    recipes: Sequence[Features],
    grid: Grid,
    workers: Workers,
) -> tuple[list[Candidate], Validation]:
    """Every candidate tried, weakest features first, and the validation that holds the winner.

    A tie goes to the lower log loss, then to the stronger features, which are tried first.
    """
    candidates: list[Candidate] = []
    leader: Validation | None = None
    for features in sorted(recipes, key=lambda features: -features.strength):
        vectors, balanced = features.extract(samples, workers), grid.measure == "balanced"
        rows = LabelledVectors(vectors, labels, int(labels.max()) + 1, balanced, workers)
        rival = leader.winner.merit if leader else 0.0
        validation = Validation(features, rows, folds, grid, rival).run()
        if leader is None or validation.winner.beats(leader.winner):
            leader = validation
        candidates[:0] = validation.candidates
    assert leader is not None
    return candidates, leader
