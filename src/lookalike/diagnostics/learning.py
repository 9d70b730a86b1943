"""Would more images help? The winner is fitted on fewer of the families, and scored again."""

from functools import partial

import numpy as np

from lookalike.arrays import Array, take
from lookalike.classifiers.base import LabelledVectors
from lookalike.metrics import family_interval, paired_interval
from lookalike.model import Model
from lookalike.result import LearningCurve
from lookalike.selection.tuning import Trial, Validation

SHARES = (1 / 8, 1 / 4, 1 / 2)
MOST_SCORED = 2_000


def learning_curve(validation: Validation, winner: Trial, model: Model) -> LearningCurve | None:
    """None if there are too few families to halve."""
    splitter, folds, rows = validation.splitter, validation.folds, model.training
    places = np.sort(np.argsort(splitter.keys[validation.scored])[:MOST_SCORED])
    scored, kind = validation.scored[places], winner.candidate.kind

    def fold_at(share: float, fold: int) -> tuple[int, Array] | None:
        """The number of rows, and which of the fold's a fit to them gets right."""
        others = np.flatnonzero(folds != fold)
        part = others[splitter.take(others).hold_out(share * len(others), every_class=True)]
        setting, asked = (
            kind(**winner.candidate.params).for_share(share),
            scored[folds[scored] == fold],
        )
        present, labels = np.unique(rows.labels[part], return_inverse=True)
        if len(present) < 2 or len(part) < setting.least_rows:
            return None
        few = LabelledVectors(
            take(rows.vectors, part), labels, len(present), rows.balanced, rows.workers.quiet()
        )
        scores = setting.fit(few).scores(take(rows.vectors, asked), few)
        return len(part), present[scores.argmax(axis=1)] == rows.labels[asked]

    names, families = np.unique(folds[scored]).tolist(), splitter.groups[scored]
    by_fold = np.argsort(np.argsort(folds[scored], kind="stable"))
    steps: dict[int, Array] = {}
    for share in SHARES if len(scored) else ():
        fits = list(rows.workers.map(partial(fold_at, share), names))
        if found := [fit for fit in fits if fit and None not in fits]:
            sizes, right = zip(*found, strict=True)
            steps[round(np.mean(sizes))] = np.concatenate(right)[by_fold]
    whole = sum(int((folds != fold).sum()) for fold in names) // max(len(names), 1)
    if not steps or max(steps) > 0.75 * whole:
        return None
    half = steps[max(steps)]
    steps[whole] = (winner.scores.argmax(axis=1) == winner.labels)[places]
    return LearningCurve(
        list(steps),
        [float(right.mean()) for right in steps.values()],
        [family_interval(right, families) for right in steps.values()],
        paired_interval(1.0 * steps[whole] - half, families),
    )
