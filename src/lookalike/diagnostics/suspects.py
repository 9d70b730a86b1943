"""Likely wrong labels: those that a classifier fitted on the other images contradicts."""

import numpy as np

from lookalike.arrays import Array
from lookalike.data import Dataset
from lookalike.result import Suspect
from lookalike.selection.tuning import Trial, Validation

FOLDS = 3
MOST_SUSPECTS = 1_000
LARGEST_SELF_SEARCH = 100_000  # past this, comparing all rows with all rows would dominate a run


def cover_every_row(validation: Validation, winner: Trial) -> tuple[Validation, Trial]:
    """Cross-validate the winner, if it has only met one validation split."""
    if validation.folds.max() > 0:
        return validation, winner
    checker = winner.candidate
    if checker.kind.votes and len(validation.folds) > LARGEST_SELF_SEARCH:
        others = [each for each in validation.candidates if not each.kind.votes]
        if not others:
            return validation, winner
        checker = max(others, key=lambda candidate: candidate.validation_accuracy or 0)
    return validation.again(checker, validation.splitter.folds(FOLDS)) or (validation, winner)


def rank_suspects(
    validation: Validation, trial: Trial, training: Dataset, rows: Array
) -> list[Suspect]:
    """`training` holds the `rows` of the whole data set that `validation` was run on."""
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
