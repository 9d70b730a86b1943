"""Ridge: least squares on the labels, in closed form."""

import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lookalike.arrays import Array, spans
from lookalike.classifiers.base import Asked, Contest, LabelledVectors
from lookalike.classifiers.calibration import held_out_log_loss
from lookalike.classifiers.linear import LinearModel, MarginLoss
from lookalike.classifiers.solvers.solution import Solution, ladder
from lookalike.metrics import balancing_weights

RUNGS = range(-5, 7)  # C times the rows' variance runs from 0.003 to 1,000
SHARES = (0.5, 0.75, 1.0)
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
        vectors = contest.views[0][0]
        if contest.may_skip and min(vectors.shape) > LARGEST_UNASKED:
            return
        values = _strengths(asked, vectors)
        for C, scores in zip(values, _held_out_scores(contest, values, slice(None)), strict=True):
            contest.enter(cls(C), scores)

    def fit(self, rows: LabelledVectors) -> Self:
        solution = _solve(rows, self.C, slice(None))
        return replace(self, weights=solution.weights, bias=solution.bias)


@dataclass(eq=False)
class Average(LinearModel):
    """Ridge on each half of the vectors, with `share` of the scores from the second: the tuned
    network's. One ridge on both would lean on that half, which fits its own labels too well."""

    C: float
    share: float

    name, title, options = "average", "Average", {**Ridge.options, "share": float}
    plot = "The frozen and the tuned network", "share", "The tuned network's share"

    @classmethod
    def grid(cls, asked: Asked, rows: int = sys.maxsize) -> list[Self]:
        return [cls(x.C, share) for x in Ridge.grid(asked) for share in asked.get("share", SHARES)]

    @classmethod
    def tune(cls, asked: Asked, contest: Contest) -> None:
        """Few rows are held out, so each share's C goes by the log loss, which varies less."""
        rows, vectors = contest.rows, contest.views[0][0]
        halves, labels = _halves(vectors), rows.labels[contest.scored]
        weights = balancing_weights(labels) if rows.balanced else None
        values = _strengths(asked, vectors[:, halves[0]])
        best: dict[float, tuple[float, float, Array]] = {}
        paths = [_held_out_scores(contest, values, half) for half in halves]
        for C, frozen, tuned in zip(values, *paths, strict=True):
            for share in asked.get("share", SHARES):
                scores = (1 - share) * frozen + share * tuned
                loss = held_out_log_loss(scores, labels, False, weights)
                if share not in best or loss < best[share][0]:
                    best[share] = loss, C, scores
        for share, (_, C, scores) in best.items():
            contest.enter(cls(C, share), scores)

    def fit(self, rows: LabelledVectors) -> Self:
        frozen, tuned = (_solve(rows, self.C, half) for half in _halves(rows.vectors))
        return replace(
            self,
            weights=np.hstack([(1 - self.share) * frozen.weights, self.share * tuned.weights]),
            bias=(1 - self.share) * frozen.bias + self.share * tuned.bias,
        )


def _halves(vectors: Array) -> list[slice]:
    return spans(vectors.shape[1], vectors.shape[1] // 2)


def _strengths(asked: Asked, vectors: Array) -> list[float]:
    variance = vectors[:: 1 + len(vectors) // 256].var(axis=0, dtype=float).sum()
    middle = round(-2 * math.log10(variance or 1))
    return sorted(asked.get("C") or (ladder(middle + rung) for rung in RUNGS))


def _held_out_scores(contest: Contest, values: list[float], columns: slice) -> Iterator[Array]:
    from lookalike.classifiers.least_squares import Regression, ridge_path

    rows = contest.rows
    rest = rows.labels, rows.n_classes, rows.weights, rows.workers
    paths = [ridge_path(Regression(X[:, columns], *rest), f, values) for X, f in contest.views]
    return map(contest.joined, zip(*paths, strict=True))


def _solve(rows: LabelledVectors, C: float, columns: slice) -> Solution:
    from lookalike.classifiers.least_squares import Regression, fit_ridge

    problem = rows.vectors[:, columns], rows.labels, rows.n_classes, rows.weights, rows.workers
    return fit_ridge(Regression(*problem), C, np.empty(0, np.intp))[0]
