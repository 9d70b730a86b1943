"""Ridge: least squares on the labels, in closed form."""

import math
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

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
        values = _strengths(asked.get("C"), vectors)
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
    tuned_C: float
    share: float

    name, title, options = "average", "Average", dict.fromkeys(["C", "tuned_C", "share"], float)
    plot = "The frozen and the tuned network", "share", "The tuned network's share"

    @classmethod
    def grid(cls, asked: Asked, rows: int = sys.maxsize) -> list[Self]:
        C = Ridge.grid(asked)[0].C
        return [cls(C, C, share) for share in asked.get("share", SHARES)]

    @classmethod
    def tune(cls, asked: Asked, contest: Contest) -> None:
        """Few rows are held out, so the setting goes by the log loss, which varies less."""
        vectors, labels = contest.views[0][0], contest.rows.labels[contest.scored]
        weights = balancing_weights(labels) if contest.rows.balanced else None

        def path(option: str, half: slice) -> Iterator[tuple[float, Array]]:
            values = _strengths(asked.get(option) or asked.get("C"), vectors[:, half])
            return zip(values, _held_out_scores(contest, values, half), strict=True)

        def loss(entry: tuple[Any, Array]) -> float:
            return held_out_log_loss(entry[1], labels, False, weights)

        left, right = _halves(vectors)
        C, frozen = min(path("C", left), key=loss)
        averages = (
            (cls(C, tuned_C, share), (1 - share) * frozen + share * tuned)
            for tuned_C, tuned in path("tuned_C", right)
            for share in asked.get("share", SHARES)
        )
        contest.enter(*min(averages, key=loss))

    def fit(self, rows: LabelledVectors) -> Self:
        left, right = _halves(rows.vectors)
        frozen, tuned = _solve(rows, self.C, left), _solve(rows, self.tuned_C, right)
        return replace(
            self,
            weights=np.hstack([(1 - self.share) * frozen.weights, self.share * tuned.weights]),
            bias=(1 - self.share) * frozen.bias + self.share * tuned.bias,
        )


def _halves(vectors: Array) -> list[slice]:
    return spans(vectors.shape[1], vectors.shape[1] // 2)


def _strengths(asked: Sequence[float] | None, vectors: Array) -> list[float]:
    variance = vectors[:: 1 + len(vectors) // 256].var(axis=0, dtype=float).sum()
    middle = round(-2 * math.log10(variance or 1))
    return sorted(asked or (ladder(middle + rung) for rung in RUNGS))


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
