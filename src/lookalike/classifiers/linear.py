"""Linear classifiers: f(x) = Wx + b. The solvers load late, as predicting needs no Numba."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from lookalike.arrays import Array, allocate, spans
from lookalike.classifiers.base import Asked, Classifier, Contest, LabelledVectors
from lookalike.classifiers.calibration import spread_of
from lookalike.classifiers.solvers.solution import Solution
from lookalike.compute.workers import Workers
from lookalike.errors import positive


@dataclass(eq=False, kw_only=True)
class LinearModel(Classifier):
    weights: Array | None = None  # (classes, d)
    bias: Array | None = None

    tensors = "weights", "bias"

    def for_share(self, share: float) -> Self:
        return replace(
            self, **{name: value / share for name, value in self.params.items() if name == "C"}
        )

    def scores(self, vectors: Array, rows: LabelledVectors) -> Array:
        assert self.weights is not None and self.bias is not None
        return linear_scores(vectors, self.weights, self.bias, rows.workers)


@dataclass(eq=False)
class MarginLoss(LinearModel):
    """Minimises |W|^2 / 2 + C * sum(L_i), for one of the losses of `losses.py`."""

    C: float
    start: Solution | None = None  # a warm start, from tuning
    spread: Callable[[], float] = float  # of the scores that were calibrated

    loss: ClassVar[str]
    options = {"C": positive(float)}
    plot = "Linear classifiers", "C", "C: a larger one fits more closely"

    @classmethod
    def grid(cls, asked: Asked, rows: int = sys.maxsize) -> list[Self]:
        return [cls(C) for C in asked.get("C", (1.0, 3.0))]  # two rungs of the ladder of `walk_c`

    @classmethod
    def tune(cls, asked: Asked, contest: Contest) -> None:
        from lookalike.classifiers.solvers.path import walk_c

        if contest.may_skip and (contest.plainly_losing() or contest.is_outclassed(SVM.name)):
            return  # as another linear one has shown: softmax scores much as the SVM does
        rows, settings, merits = contest.rows, dict[float, MarginLoss](), list[float]()

        def criterion(C: float, scores: Array) -> tuple[float, float] | None:
            standing = contest.enter(settings.setdefault(C, cls(float(C))), np.array(scores))
            merits.append(standing.merit)
            if "C" not in asked and len(merits) >= 3 and contest.plainly_losing():
                recent_gain = merits[-1] - merits[-3]
                if recent_gain < (contest.rival - merits[-1]) / 4:
                    return None
            return standing.merit, -standing.log_loss

        views = [X for X, _ in contest.views]
        problem = views, rows.labels, rows.n_classes, contest.folds, cls.loss, criterion
        starts = walk_c(
            *problem, values=asked.get("C"), sample_weight=rows.weights, workers=rows.workers
        )
        for C, start in starts.items():
            settings[C].start = start if len(views) == 1 else None
            settings[C].spread = partial(spread_of, views[0], start.weights)

    def fit(self, rows: LabelledVectors) -> Self:
        from lookalike.classifiers.solvers.fitting import fit_linear

        problem = rows.vectors, rows.labels, rows.n_classes, self.loss, self.C
        new = fit_linear(
            *problem, sample_weight=rows.weights, start=self.start, workers=rows.workers
        )
        # At one C, more rows give larger scores: in proportion, if the regularisation is strong.
        before = self.spread() if self.weights is None else spread_of(rows.vectors, self.weights)
        growth = before and spread_of(rows.vectors, new.weights) / before
        calibration = replace(
            self.calibration, temperature=self.calibration.temperature * (growth or 1)
        )
        return replace(
            self,
            start=None,
            spread=float,
            weights=new.weights,
            bias=new.bias,
            calibration=calibration,
        )


class SVM(MarginLoss):
    name, title, loss, turn = "svm", "SVM", "hinge", 1


class Softmax(MarginLoss):
    name, title, loss, turn = "softmax", "Softmax", "softmax", 2


def linear_scores(X: Array, weights: Array, bias: Array, workers: Workers) -> Array:
    """X @ weights.T + bias in float64, a block of rows at a time."""
    scores = allocate((len(X), len(bias)), float)
    transposed = np.asarray(weights, float).T

    def score(task: slice) -> None:
        rows, out = X[task], scores[task]
        for block in spans(len(rows), step):
            out[block] = rows[block].astype(float, copy=False) @ transposed + bias

    step = max(32, len(bias) // 2, 2**15 // max(1, X.shape[1]))  # converted rows stay in cache
    workers.run(score, spans(len(X), 16 * step))
    return scores
