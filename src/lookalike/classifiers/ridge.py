"""Ridge: least squares on the labels, in closed form."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lookalike.classifiers.base import Asked, Contest, LabelledVectors
from lookalike.classifiers.linear import LinearModel, MarginLoss
from lookalike.classifiers.solvers.solution import ladder

RUNGS = range(-5, 7)  # C times the rows' variance runs from 0.003 to 1,000
LARGEST_UNASKED = 2_048  # rows or columns; past it, a decomposition costs more than all the others


@dataclass(eq=False)
class Ridge(LinearModel):
    """Minimises |W|^2 / 2 + C * the sum of (s_j - t_j)^2, with t_j 1 for a row's class, else -1."""

    C: float

    name, title, options, plot = "ridge", "Ridge", MarginLoss.options, MarginLoss.plot
    turn = 0

    @classmethod
    def grid(cls, asked: Asked, rows: int = sys.maxsize) -> list[Self]:
        return [cls(C) for C in asked.get("C", (1.0, 3.0))]

    @classmethod
    def tune(cls, asked: Asked, contest: Contest) -> None:
        from lookalike.classifiers.least_squares import Regression, ridge_path

        rows, vectors = contest.rows, contest.views[0][0]
        if contest.may_skip and min(vectors.shape) > LARGEST_UNASKED:
            return
        variance = vectors[:: 1 + len(rows.labels) // 256].var(axis=0, dtype=float).sum()
        middle = round(-2 * math.log10(variance or 1))
        values = sorted(asked.get("C") or (ladder(middle + rung) for rung in RUNGS))
        paths = [
            ridge_path(
                Regression(X, rows.labels, rows.n_classes, rows.weights, rows.workers),
                folds,
                values,
            )
            for X, folds in contest.views
        ]
        for C, *scores in zip(values, *paths, strict=True):
            contest.enter(cls(C), contest.joined(scores))

    def fit(self, rows: LabelledVectors) -> Self:
        from lookalike.classifiers.least_squares import Regression, fit_ridge

        problem = Regression(rows.vectors, rows.labels, rows.n_classes, rows.weights, rows.workers)
        solution, _ = fit_ridge(problem, self.C, np.empty(0, np.intp))
        return replace(self, weights=solution.weights, bias=solution.bias)
