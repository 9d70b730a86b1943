"""Walking C from strong to weak regularisation, each fit starting from the one before."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from typing import TypeAlias

import numpy as np

from lookalike.arrays import Array, allocate
from lookalike.classifiers.solvers.design import Design
from lookalike.classifiers.solvers.fitting import Fit, run_together
from lookalike.classifiers.solvers.solution import LOSSES, Solution, check_c, ladder, row_weights
from lookalike.compute.workers import Workers, single_threaded_blas
from lookalike.errors import check_choice

Verdict: TypeAlias = tuple[float, ...]
Criterion: TypeAlias = Callable[[float, Array], Verdict | None]

TOLERANCES = {"hinge": 5e-2, "softmax": 5e-4}
MAX_ITERATIONS = 300
FIRST = {"hinge": 0.03, "softmax": 0.3}  # C times the rows' mean squared distance from their mean
MOST_STEPS_UP = 20
MOST_STEPS_DOWN = 6
USUAL_STEPS = 8
PATIENCE = 2


def walk_c(
    X: Array | Sequence[Array],
    y: Array,
    n_classes: int,
    folds: Array,
    loss: str,
    criterion: Criterion,
    *,
    values: Sequence[float] | None = None,
    sample_weight: Array | None = None,
    workers: Workers,
) -> dict[float, Solution]:
    """Cross-validate values of C, and return for each a warm start for the fit to all rows.

    Each fold f >= 0 is scored by a fit to the other rows. `criterion(C, scores)` gets the scores of
    the rows with folds >= 0, in order, and returns a tuple that is higher for a better C, or None
    to end the walk. Without `values`, C steps through 1 and 3 times the powers of ten.
    `X` may be a list of vectors that the folds take in turn; the starts then suit the first.
    """
    check_choice("loss", loss, LOSSES)
    for C in values or ():
        check_c(C)
    weights = row_weights(sample_weight, len(y))
    report = workers.progress or (lambda *_: None)
    step, expected = f"Tuning C for the {loss} loss", len(values) if values else USUAL_STEPS
    report(step, 0, expected)
    with single_threaded_blas():
        path = _Path(X, y, n_classes, folds, loss, weights, expected, workers.quiet())
        for C in sorted(set(map(float, values))) if values else path.candidates():
            verdict = criterion(C, path.solve(C))
            if verdict is None:
                break
            path.verdicts[C] = verdict
            report(step, min(len(path.starts), expected - 1), expected)
    report(step, expected, expected)
    return path.starts


class _Path:
    def __init__(
        self,
        X: Array | Sequence[Array],
        y: Array,
        n_classes: int,
        folds: Array,
        loss: str,
        weights: Array,
        steps: int,
        workers: Workers,
    ) -> None:
        self.loss, self.workers = loss, workers
        self.scored = np.flatnonzero(folds >= 0)
        names = np.unique(folds[self.scored])
        views = [X] if isinstance(X, np.ndarray) else X
        fits = len(names) // len(views) * steps
        designs = list(workers.map(lambda view: Design(view, n_classes, workers, fits=fits), views))
        self.design, self.first_view = designs[0], slice(0, None, len(views))
        self.fits = [
            Fit(design, y, weights, n_classes, folds != name)
            for design, name in zip(cycle(designs), names)
        ]
        self.places = [np.flatnonzero(folds[self.scored] == name) for name in names]
        self.labels = y[self.scored]
        self.scale = (self.design.variance or 1) * weights.mean()
        self.trail: dict[float, list[Array]] = {}  # each fold's parameters
        self.right: dict[float, Array] = {}
        self.starts: dict[float, Solution] = {}
        self.verdicts: dict[float, Verdict] = {}

    def solve(self, C: float) -> Array:
        """The validation scores at C. A fold starts from its own past: the others saw its rows."""
        nearest = sorted(self.trail, key=lambda old: abs(math.log(old / C)))[:2]
        for fold, fit in enumerate(self.fits if nearest else ()):
            start = self.trail[nearest[0]][fold]
            if len(nearest) == 2:
                onward = min(math.log(C / nearest[0]) / math.log(nearest[0] / nearest[1]), 1.5)
                start = start + onward * (start - self.trail[nearest[1]][fold])
            fit.move_to(start)
        runs = [fit.steps(self.loss, C, TOLERANCES[self.loss], MAX_ITERATIONS) for fit in self.fits]
        size = self.fits[0].parameters.size
        run_together(runs, len(self.fits[0].problem.rows) * size, self.workers)

        scores = allocate((len(self.scored), len(self.fits[0].parameters)), float)
        for fit, places in zip(self.fits, self.places, strict=True):
            fit.score(self.scored[places], scores, places)
        self.trail[C] = [fit.parameters for fit in self.fits]
        for inner in sorted(self.trail)[2:-2]:  # the walk only goes on from its ends
            del self.trail[inner]
        self.right[C] = scores.argmax(axis=1) == self.labels
        self.starts[C] = Solution(
            *self.design.to_input(np.mean(self.trail[C][self.first_view], axis=0))
        )
        return scores

    def candidates(self) -> Iterator[float]:
        """Upwards while that may help; then downwards while the smallest value is the best."""
        first = round(2 * math.log10(FIRST[self.loss] / self.scale))
        for rung in range(first, first + MOST_STEPS_UP + 1):
            yield ladder(rung)
            if self._past_the_best():
                break
        for rung in range(first - 1, first - MOST_STEPS_DOWN - 1, -1):
            if self._best() != min(self.verdicts):
                break
            yield ladder(rung)

    def _best(self) -> float:
        return max(self.verdicts, key=self.verdicts.__getitem__)

    def _past_the_best(self) -> bool:
        """One step that is worse beyond chance, or several in which nothing improved."""
        tried = list(self.verdicts)
        verdicts = np.array([self.verdicts[C] for C in tried])
        if len(tried) <= USUAL_STEPS:  # small sets tie, so any part of the verdict may lead on
            record = max(verdicts.argmax(axis=0).max(), tried.index(self._best()))
        else:  # on separable rows, the tie-breakers go on improving by a hair for ever
            record = verdicts[:, 0].argmax()
        idle = len(tried) - 1 - record
        best, last = self.right[self._best()], self.right[tried[-1]]
        lost, won = np.count_nonzero(best & ~last), np.count_nonzero(last & ~best)
        return bool(idle >= PATIENCE or (idle and lost - won > 2 * math.sqrt(lost + won)))
