"""Likely wrong labels: those that a classifier fitted on the other images contradicts."""

from dataclasses import replace

import numpy as np

from lookalike.arrays import Array
from lookalike.data import Dataset
from lookalike.result import Suspect
from lookalike.selection.splits import Splitter
from lookalike.selection.tuning import Validation

FOLDS = 3
MOST_SUSPECTS = 1_000
LARGEST_SELF_SEARCH = 100_000  # past this, comparing all rows with all rows would dominate a run


def cover_every_row(validation: Validation, splitter: Splitter) -> Validation:
    """Cross-validate the winner, if it has only met one validation split."""
    if validation.folds.max() > 0:
        return validation
    judge = validation.winner.candidate
    if judge.classifier == "knn" and len(validation.labels) > LARGEST_SELF_SEARCH:
        linear = [each for each in validation.candidates if each.classifier != "knn"]
        if not linear:
            return validation
        judge = max(linear, key=lambda candidate: candidate.validation_accuracy or 0)
    every_row = replace(validation, folds=splitter.folds(FOLDS), grid=validation.grid.only(judge))
    return every_row.run() if judge.params.get("k", 0) <= every_row.voters else validation


def rank_suspects(validation: Validation, training: Dataset, rows: Array) -> list[Suspect]:
    """`training` holds the `rows` of the whole data set that `validation` was run on."""
    trial = validation.winner
    wrong = np.flatnonzero(trial.scores.argmax(axis=1) != trial.labels)
    probabilities = trial.calibration.probabilities(trial.scores[wrong])
    labels = trial.labels[wrong]
    own = probabilities[np.arange(len(wrong)), labels]
    return [
        Suspect(
            row=int(rows[validation.scored[wrong[i]]]),
            path=training.names[validation.scored[wrong[i]]],
            label=str(training.classes[labels[i]]),
            suggested=str(training.classes[probabilities[i].argmax()]),
            probability=float(own[i]),
        )
        for i in np.argsort(own, kind="stable")[:MOST_SUSPECTS]
    ]
