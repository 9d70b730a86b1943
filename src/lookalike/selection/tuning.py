"""Trying every candidate on the same folds. No test row ever comes here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from lookalike.arrays import Array, take
from lookalike.classifiers.calibration import Calibration, held_out_log_loss
from lookalike.classifiers.linear import Solution
from lookalike.classifiers.votes import neighbor_weights, vote
from lookalike.data import Samples
from lookalike.features import Features
from lookalike.metrics import balanced_accuracy, balancing_weights
from lookalike.neighbors import NeighborIndex
from lookalike.selection.c_path import walk_c
from lookalike.selection.candidates import LOSS_OF, Candidate, Grid
from lookalike.workers import Workers

# Features this far behind other features get a first look from each classifier, and no more.
PLAINLY_BEHIND = 0.15


@dataclass
class Trial:
    """A candidate, with its scores for the rows that it was not fitted on."""

    candidate: Candidate
    merit: float  # the measure that tuning aims at
    scores: Array  # (scored rows, classes): shares of the vote, or linear scores
    labels: Array
    start: Solution | None = None  # a warm start for the refit

    @property
    def is_vote(self) -> bool:
        return self.candidate.classifier == "knn"

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.fit(self.scores, self.labels, self.is_vote)

    @cached_property
    def log_loss(self) -> float:
        loss = held_out_log_loss(self.scores, self.labels, self.is_vote)
        return round(loss, 6)  # so that the order of a sum never settles a tie

    def beats(self, other: "Trial") -> bool:
        if self.merit != other.merit:
            return self.merit > other.merit
        return self.log_loss < other.log_loss


@dataclass
class Validation:
    """One kind of features on one set of folds: every candidate tried, and the best."""

    features: Features
    vectors: Array
    labels: Array
    folds: Array
    grid: Grid
    workers: Workers
    rival: float = 0.0  # the best merit that other features have reached
    candidates: list[Candidate] = field(default_factory=list, init=False)
    best: Trial | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.scored = np.flatnonzero(self.folds >= 0)
        self.n_classes = int(self.labels.max()) + 1
        self.row_weights = (
            balancing_weights(self.labels) if self.grid.measure == "balanced" else None
        )

    @property
    def winner(self) -> Trial:
        assert self.best is not None
        return self.best

    @property
    def voters(self) -> int:
        """The fewest rows that any fold leaves to vote."""
        return len(self.folds) - int(np.bincount(self.folds[self.scored], minlength=1).max())

    def run(self) -> Self:
        if not len(self.scored):  # no class has two distinct training images
            candidate = self.grid.first(self.features.name, self.voters)
            self._enter(Trial(candidate, 0.0, np.empty((0, self.n_classes)), self.labels[:0]))
            return self
        # Softmax goes first: it is the best guide to whether these features are worth more time.
        for classifier in LOSS_OF:
            if classifier in self.grid.classifiers:
                self._walk_c(classifier)
        if "knn" in self.grid.classifiers:
            for metric in sorted(self.grid.metrics, key=lambda metric: metric != "l2"):
                self._try_votes(metric)
                if self._plainly_losing():
                    break
        return self

    def _try_votes(self, metric: str) -> None:
        """One search at the largest k scores every k and every weighting."""
        folds = self.folds[self.scored]
        settings = self.grid.votes(self.voters)
        distances, rows = NeighborIndex(self.vectors, metric, workers=self.workers).search(
            take(self.vectors, self.scored), settings[-1][0], groups=self.folds, query_groups=folds
        )
        labels = self.labels[rows]
        balance = 1.0 if self.row_weights is None else self.row_weights[rows]
        weights = {
            name: neighbor_weights(distances, name, metric) * balance for name in self.grid.weights
        }

        def trial(setting: tuple[int, str]) -> Trial:
            k, name = setting
            shares = vote(weights[name][:, :k], labels[:, :k], self.n_classes)
            return self._trial("knn", {"k": k, "metric": metric, "weights": name}, shares)

        for each in self.workers.map(trial, settings):
            self._enter(each)

    def _walk_c(self, classifier: str) -> None:
        merits: list[float] = []

        def judge(C: float, scores: Array) -> tuple[float, float] | None:
            trial = self._trial(classifier, {"C": float(C)}, np.array(scores))
            self._enter(trial)
            merits.append(trial.merit)
            if self.grid.C is None and len(merits) >= 3 and self._plainly_losing():
                recent_gain = merits[-1] - merits[-3]
                if recent_gain < (self.rival - merits[-1]) / 4:
                    return None
            return trial.merit, -trial.log_loss

        starts = walk_c(
            self.vectors,
            self.labels,
            self.n_classes,
            self.folds,
            LOSS_OF[classifier],
            judge,
            values=self.grid.C,
            sample_weight=self.row_weights,
            workers=self.workers,
        )
        if self.winner.candidate.classifier == classifier:
            self.winner.start = starts.get(self.winner.candidate.params["C"])

    def _trial(self, classifier: str, params: dict[str, object], scores: Array) -> Trial:
        labels, folds = self.labels[self.scored], self.folds[self.scored]
        predicted = scores.argmax(axis=1)
        correct = predicted == labels
        candidate = Candidate(
            self.features.name,
            classifier,
            params,
            validation_accuracy=float(correct.mean()),
            validation_balanced_accuracy=balanced_accuracy(predicted, labels),
            fold_accuracies=(np.bincount(folds, correct) / np.bincount(folds)).tolist(),
        )
        return Trial(candidate, candidate.measured(self.grid.measure) or 0.0, scores, labels)

    def _enter(self, trial: Trial) -> None:
        self.candidates.append(trial.candidate)
        if self.best is None or trial.beats(self.best):
            self.best = trial

    def _plainly_losing(self) -> bool:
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
        vectors = features.extract(samples, workers)
        rival = leader.winner.merit if leader else 0.0
        validation = Validation(features, vectors, labels, folds, grid, workers, rival).run()
        if leader is None or validation.winner.beats(leader.winner):
            leader = validation
        candidates[:0] = validation.candidates
    assert leader is not None
    return candidates, leader
