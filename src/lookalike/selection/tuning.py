"""Trying every candidate on the same folds. No test row ever comes here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from lookalike.arrays import Array
from lookalike.classifiers import Classifier
from lookalike.classifiers.base import LabelledVectors
from lookalike.classifiers.calibration import Calibration, held_out_log_loss
from lookalike.compute.workers import Workers
from lookalike.data import Samples
from lookalike.features import Features
from lookalike.features.standardised import Standardised, standardiser_for
from lookalike.metrics import balanced_accuracy, balancing_weights
from lookalike.selection.candidates import Candidate, Grid
from lookalike.selection.splits import ALWAYS_TRAINS, FOLDS, Splitter

# Features this far behind other features get a first look, and no more.
PLAINLY_BEHIND = 0.15
BEYOND_CHANCE = 1.5  # standard errors of the difference between two candidates


@dataclass
class Trial:
    """A candidate, with its scores for the rows that it was not fitted on."""

    candidate: Candidate
    merit: float  # the measure that tuning aims at
    setting: Classifier
    scores: Array  # (scored rows, classes)
    labels: Array
    weights: Array  # each row's share of the merit

    @cached_property
    def calibration(self) -> Calibration:
        return Calibration.fit(self.scores, self.labels, self.setting.votes)

    @cached_property
    def log_loss(self) -> float:
        loss = held_out_log_loss(self.scores, self.labels, self.setting.votes, self.weights)
        return round(loss, 6)  # so that the order of a sum never settles a tie

    def beats(self, other: "Trial") -> bool:
        if self.merit != other.merit:
            return self.merit > other.merit
        return self.log_loss < other.log_loss

    def noise(self, other: "Trial", families: Array) -> float:
        """What chance may make of the difference in merit. A family's answers go together."""
        own, others = (each.scores.argmax(axis=1) == each.labels for each in (self, other))
        gains = np.bincount(families, self.weights * (1.0 * own - others))
        return BEYOND_CHANCE * float(np.linalg.norm(gains))


@dataclass
class Validation:
    """One kind of features on one set of folds: the `Contest` of every candidate tried."""

    features: Features
    rows: LabelledVectors
    folds: Array
    splitter: Splitter
    grid: Grid
    rival: float = 0.0
    candidates: list[Candidate] = field(default_factory=list, init=False)
    champions: dict[str, Trial] = field(default_factory=dict, init=False)  # of each classifier

    def __post_init__(self) -> None:
        self.scored = np.flatnonzero(self.folds >= 0)
        self.families = self.splitter.groups[self.scored]
        self.views = [(self.rows.vectors, self.folds)]
        if not self.features.is_standardised:
            return
        if self.folds.max() <= 0:  # what is fitted to the rows that always train serves for good
            self.features, self.rows = self._standardised(self.folds < 0)
            self.views = [(self.rows.vectors, self.folds)]
            return
        bundles = np.where(self.folds < 0, ALWAYS_TRAINS, self.folds % FOLDS)

        def view(bundle: int) -> tuple[Array, Array]:
            held = bundles == bundle
            return self._standardised(~held)[1].vectors, np.where(held, self.folds, ALWAYS_TRAINS)

        self.views = list(self.rows.workers.map(view, range(bundles.max() + 1)))

    def _standardised(self, chosen: Array) -> tuple[Features, LabelledVectors]:
        rows = self.rows
        features, vectors = standardise(
            self.features, rows.vectors, self.splitter, chosen, rows.workers
        )
        return features, replace(rows, vectors=vectors)

    def settled(self) -> tuple[Features, LabelledVectors]:
        """The features and the rows for a fit to all of them."""
        if self.features.is_standardised:
            return self._standardised(np.ones(len(self.folds), bool))
        return self.features, self.rows

    def again(self, candidate: Candidate, folds: Array) -> "tuple[Validation, Trial] | None":
        """One candidate on other folds, if they leave it rows enough."""
        other = replace(self, folds=folds, grid=self.grid.only(candidate))
        if (
            not len(other.scored)
            or candidate.kind(**candidate.params).least_rows > other.least_training
        ):
            return None
        return other, other.run().champions[candidate.classifier]

    def run(self) -> Self:
        kinds, asked = self.grid.kinds, self.grid.asked
        if not len(self.scored):  # no class has two distinct training images
            setting = kinds[0].grid(asked, self.least_training)[0]
            self.candidates.append(Candidate(self.features.name, setting.name, setting.params))
            nothing = np.empty((0, self.rows.n_classes)), self.scored, np.empty(0)
            self.champions[setting.name] = Trial(self.candidates[0], 0.0, setting, *nothing)
            return self
        for kind in sorted(kinds, key=lambda kind: (kind.turn, kind.name)):
            kind.tune(asked, self)
        self.views = []
        return self

    def trial(self, setting: Classifier, scores: Array) -> Trial:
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
        weights = balancing_weights(labels) if self.rows.balanced else np.ones(len(labels))
        merit = candidate.measured(self.grid.measure) or 0.0
        return Trial(candidate, merit, setting, scores, labels, weights / len(labels))

    def enter(self, setting: Classifier, scores: Array) -> Trial:
        trial = self.trial(setting, scores)
        self.candidates.append(trial.candidate)
        if setting.name not in self.champions or trial.beats(self.champions[setting.name]):
            self.champions[setting.name] = trial
        return trial

    def joined(self, parts: Sequence[Array]) -> Array:
        if len(parts) == 1:
            return parts[0]
        rows = np.concatenate([np.flatnonzero(folds >= 0) for _, folds in self.views])
        return np.concatenate(parts)[np.argsort(rows)]

    @property
    def contenders(self) -> "list[tuple[Validation, Trial]]":
        return [(self, trial) for trial in self.champions.values()]

    @property
    def least_training(self) -> int:
        return len(self.folds) - int(np.bincount(self.folds[self.scored], minlength=1).max())

    @property
    def may_skip(self) -> bool:
        return not self.grid.is_named

    @property
    def merit(self) -> float:
        return max(trial.merit for trial in self.champions.values())

    def plainly_losing(self) -> bool:
        noise = 1 / np.sqrt(len(self.scored))  # two standard errors of an accuracy, at most
        return bool(self.champions) and self.merit < self.rival - PLAINLY_BEHIND - noise

    def is_outclassed(self, name: str) -> bool:
        own = self.champions.get(name)
        return own is not None and any(
            other.merit - own.merit > own.noise(other, self.families)
            for other in self.champions.values()
        )


def tune(
    samples: Samples,
    labels: Array,
    folds: Array,
    splitter: Splitter,
    recipes: Sequence[Features],
    grid: Grid,
    workers: Workers,
) -> tuple[list[Candidate], Validation, Trial]:
    """Every candidate tried, weakest features first; the winner's validation; and the winner."""
    candidates: list[Candidate] = []
    contenders: list[tuple[Validation, Trial]] = []
    for features in sorted(recipes, key=lambda features: -features.strength):
        shape = int(labels.max()) + 1, grid.measure == "balanced"
        rival = max((trial.merit for _, trial in contenders), default=0.0)
        rows = LabelledVectors(features.vectors(samples, workers), labels, *shape, workers)
        validation = Validation(features, rows, folds, splitter, grid, rival)
        del rows  # the raw layers of a large set are most of the memory
        candidates[:0] = validation.run().candidates
        contenders = leaders(contenders + validation.contenders, validation.families)
    return candidates, *contenders[0]


def leaders(
    contenders: list[tuple[Validation, Trial]], families: Array
) -> list[tuple[Validation, Trial]]:
    """Those that only chance may have put behind the best, by their log loss, which varies less
    than accuracy. The earlier keeps a tie."""
    top = max((trial for _, trial in contenders), key=lambda trial: trial.merit)
    near = [x for x in contenders if top.merit - x[1].merit <= x[1].noise(top, families)]
    return sorted(near, key=lambda entry: entry[1].log_loss) if near[1:] else near


def standardise(
    features: Features, vectors: Array, splitter: Splitter, chosen: Array, workers: Workers
) -> tuple[Standardised, Array]:
    """The features and all their vectors, on the scale of the `chosen` rows."""
    order = np.argsort(splitter.keys)
    fitted = standardiser_for(vectors, order[chosen[order]], workers.quiet())
    return Standardised(features, fitted), fitted(vectors, workers)
