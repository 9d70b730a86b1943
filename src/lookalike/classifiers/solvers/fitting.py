"""Setting up fits, running them on threads, and reading off their solutions."""

import math
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from lookalike.arrays import Array, spans
from lookalike.classifiers.solvers.design import HANDFUL, SMALL, Design, Problem
from lookalike.classifiers.solvers.hinge import HingeSolver, Support
from lookalike.classifiers.solvers.smooth import SoftmaxSolver, Solver
from lookalike.classifiers.solvers.smoothed_hinge import SmoothedHingeSolver
from lookalike.classifiers.solvers.solution import LOSSES, Solution, check_c, row_weights
from lookalike.compute.workers import Workers, single_threaded_blas
from lookalike.errors import LookalikeWarning, check_choice

TOLERANCES = {"hinge": 1e-3, "softmax": 1e-6}
# Small fits get checked by hand, and are cheap to take far past the default tolerance.
HANDFUL_TOLERANCES = {"hinge": 1e-10, "softmax": 1e-20}
SMALL_TOLERANCES = {"hinge": TOLERANCES["hinge"], "softmax": 1e-10}
POLISHING_ITERATIONS = 500

FLOAT32_TOLERANCE = 1e-8
PATIENCE = 2e12  # multiplications: about a minute on two cores
ABSENT_BIAS = -10.0  # the scores of the classes that have rows sum to 0, so one of them beats this
SLICE_SECONDS = 0.02
LEAST_THREADED_WORK = 2**22  # multiplications in a pass; below, threads only fight over the GIL
MOST_UNSHARED_WORK = 2**31


class Fit:
    """A classifier for some rows of a design, and where its last solve left it."""

    def __init__(
        self, design: Design, y: Array, weights: Array, n_classes: int, chosen: Array | bool = True
    ) -> None:
        rows = np.flatnonzero((weights > 0) & chosen)
        self.present, labels = np.unique(y[rows], return_inverse=True)
        self.unit = weights[rows].mean() if len(rows) else 1.0
        self.problem = Problem(design, rows, labels, weights[rows] / self.unit, len(self.present))
        self.parameters = np.zeros((n_classes, design.width + 1))
        self.parameters[:, -1] = ABSENT_BIAS
        self.parameters[self.present] = 0
        self.support: Support | None = None
        self.iterations = 0
        self.certificate = np.inf if len(self.present) > 1 else 0.0

    def steps(self, loss: str, C: float, tolerance: float, limit: int) -> Iterator[None]:
        """Solve from `parameters` in at most `limit` iterations, with short pauses."""
        if len(self.present) < 2:
            return
        arguments = self.problem, C * self.unit, tolerance
        if loss == "softmax":
            yield from self._follow(SoftmaxSolver(*arguments, self._start()), limit)
            return
        solver = HingeSolver(*arguments, self._start(), self.support)
        self.support = solver.support
        yield from self._follow(solver, limit)
        if self.certificate > tolerance and solver.iterations < limit:
            smoothed = SmoothedHingeSolver(*arguments, self._start())
            yield from self._follow(smoothed, limit - solver.iterations)

    def move_to(self, parameters: Array) -> None:
        """Start the next solve from here."""
        self.parameters = self.parameters.copy()
        chosen = parameters[self.present]
        self.parameters[self.present] = chosen - chosen.sum(axis=0) / max(1, len(chosen))

    def _start(self) -> Array:
        return self.parameters[self.present]

    def _follow(self, solver: HingeSolver | Solver, limit: int) -> Iterator[None]:
        for _ in solver.steps(limit):
            self.certificate = solver.certificate
            yield
        self.parameters = self.parameters.copy()
        self.parameters[self.present] = solver.parameters
        self.iterations += solver.iterations
        self.certificate = solver.certificate

    def score(self, rows: Array, out: Array, places: Array) -> None:
        """Set out[places] to the scores of these rows of the design."""
        design, K = self.problem.design, len(self.parameters)
        scorer = design.scorer(self.parameters[:, :-1])

        def task(part: slice) -> None:
            scores = np.empty((K, len(rows[part])))
            scorer(rows[part], scores)
            out[places[part]] = scores.T + self.parameters[:, -1]

        design.workers.run(task, spans(len(rows), max(256, 2**25 // self.parameters.size)))


@single_threaded_blas()
def fit_linear(
    X: Array,
    y: Array,
    n_classes: int,
    loss: str,
    C: float,
    *,
    sample_weight: Array | None = None,
    start: Solution | None = None,
    tolerance: float | None = None,
    max_iterations: int | None = None,
    workers: Workers,
) -> Solution:
    """Solve to the optimum, and warn if the certificate does not come down to `tolerance`."""
    check_choice("loss", loss, LOSSES)
    check_c(C)
    C, weights, limit = float(C), row_weights(sample_weight, len(X)), max_iterations
    precise = tolerance is not None and tolerance < FLOAT32_TOLERANCE
    design = Design(X, n_classes, workers.quiet(), C=C * weights.mean(), precise=precise)
    fit = Fit(design, y, weights, n_classes)
    if start is not None:
        fit.move_to(design.from_input(start.weights, start.bias))
    limit = limit or int(np.clip(PATIENCE / (len(X) * fit.parameters.size), 1000, 20_000))
    if tolerance is None:
        tolerance = TOLERANCES[loss]
        tighter = (HANDFUL_TOLERANCES if len(X) <= HANDFUL else SMALL_TOLERANCES)[loss]
        if (len(X) <= HANDFUL or X.size <= SMALL) and tighter < tolerance:
            deque(fit.steps(loss, C, tighter, min(limit, POLISHING_ITERATIONS)), maxlen=0)
    if fit.certificate > tolerance and fit.iterations < limit:
        report = workers.progress or (lambda *_: None)
        step, shown = f"Minimising the {loss} loss", 0
        for _ in fit.steps(loss, C, tolerance, limit - fit.iterations):
            if tolerance < fit.certificate < 1:  # it falls about geometrically
                shown = max(shown, int(100 * math.log(fit.certificate) / math.log(tolerance)))
            report(step, shown, 100)
        report(step, 100, 100)
    certificate = max(float(fit.certificate), 0)
    if not (converged := certificate <= tolerance):
        warnings.warn(
            f"The {loss} fit with C={C:g} stopped short of the optimum, with a certificate of "
            f"{certificate:.1e} after {fit.iterations} iterations: a smaller C converges sooner.",
            LookalikeWarning,
            stacklevel=3,
        )
    return Solution(*design.to_input(fit.parameters), converged, fit.iterations, certificate)


def run_together(runs: Sequence[Iterator[None]], work: int, workers: Workers) -> None:
    """Finish several solves, each of which reads `work` multiplications' worth in an iteration.

    A thread each is the cheapest sharing, in slices short enough for Ctrl-C. A solve that runs
    alone shares its blocks among the threads instead.
    """
    spare_threads = workers.threads > len(runs) and work > 64 * LEAST_THREADED_WORK
    alone = spare_threads or not LEAST_THREADED_WORK < work < MOST_UNSHARED_WORK
    waiting = deque(runs)

    def lane(deadline: float) -> None:
        while True:
            try:
                run = waiting.popleft()
            except IndexError:
                return
            for _ in run:
                if time.monotonic() > deadline:
                    waiting.appendleft(run)
                    return

    while waiting:
        lanes = 1 if alone else min(workers.threads, len(waiting))
        workers.run(lane, [time.monotonic() + SLICE_SECONDS + work * 1e-9] * lanes)
