"""Minimising |W|^2 / 2 + C * (a smooth loss), in rounds of preconditioned L-BFGS.

A round measures the curvature, sets aside the rows where the loss is nearly straight (they add a
constant to the gradient), and descends on the rest. A line search over all rows then confirms
the round's move, so a poor choice of rows costs time and nothing else.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from lookalike.arrays import Array
from lookalike.classifiers.solvers.descent import Memory, Preconditioner, search_line
from lookalike.classifiers.solvers.design import Problem, squared_weights
from lookalike.classifiers.solvers.solution import NOT_FINITE
from lookalike.classifiers.solvers.terms import Block, Terms
from lookalike.errors import LookalikeError

FIRST_ROUND = 6  # iterations: far from the optimum, the curvature changes quickly
ROUND = 30
ROUND_GAIN = 0.01  # a round also ends when the expected decrease has fallen by this factor
PIVOT_INTERVAL = 6  # iterations: moving the pivots costs half of one
LARGEST_SUBSET = 0.6
LEAST_SUBSET_WORK = 8e5  # multiplications in a pass, below which a subset saves nothing
# From zero, a weak penalty lets the first steps separate the classes in a poor way that is slow
# to undo. So C rises in short stages, from FIRST_C over the rows' variance.
FIRST_C = 3
STAGE_FACTOR = 5
STAGE_TOLERANCE = 0.1

UNSEEN_ALLOWANCE = 100  # times the tolerance: that bound is rigorous, and far from tight
SET_ASIDE_DOUBT = 0.005  # the share of the wrong classes' probability that a round may ignore


class Solver(ABC):
    """`parameters` is (classes, width + 1): the weights in the design's coordinates, then the bias.

    `certificate` bounds or estimates how far the objective is above its minimum, as a share of it.
    """

    def __init__(
        self, problem: Problem, C: float, tolerance: float, start: Array, smoothing: float
    ) -> None:
        self.design, self.C, self.tolerance = problem.design, C, tolerance
        self.terms = Terms(problem, smoothing)
        self.parameters = start
        self.memory = Memory(start.size)
        self.iterations = 0
        self.certificate = np.inf
        self.curvatures = np.zeros(problem.n_classes)
        self.warm = bool(start.any())
        self.pivots = np.zeros_like(start)
        self.pivots_due = 0 if self.warm else 1  # at 0, the loss does bend alike at every row

    @abstractmethod
    def review(self) -> float:
        """Set `certificate`, and return the `decrease` at which the next round ends."""

    @abstractmethod
    def hessian_diagonal(self, block: Block) -> Array:
        """The weighted loss's second derivative by each score."""

    def class_curvatures(self) -> Array:
        """Its sum over the rows, never 0."""
        return np.maximum(
            self.terms.sum(lambda block: self.hessian_diagonal(block).sum(axis=1)), 1e-20
        )

    @abstractmethod
    def active_rows(self) -> Array:
        """Whether each row should take part in the next round."""

    def steps(self, limit: int) -> Iterator[None]:
        """Solve, pausing after each of at most `limit` iterations."""
        if self.warm:
            self.terms.aim(self.parameters)
        self.loss_gradient = self.terms.step(1.0)
        if not np.isfinite(self.loss_gradient).all():
            raise LookalikeError(NOT_FINITE)
        self.look_around()
        while True:
            goal = self.review()
            if self.certificate <= self.tolerance or self.iterations >= limit:
                return
            if self.iterations >= self.pivots_due:
                self._move_pivots()
            length = ROUND if self.iterations or self.warm else FIRST_ROUND
            yield from self._round(goal, min(length, limit - self.iterations))
            self.look_around()

    def look_around(self) -> None:
        """Measure the curvature over all rows, and choose the next direction."""
        self.curvatures = self.class_curvatures()
        spectrum = self.design.spectrum(self.iterations, self.terms.n_classes)
        self.precondition = Preconditioner(spectrum, self.C * self.curvatures, self.pivots)
        self.gradient = self._with_penalty(self.loss_gradient)
        self.direction = self.memory.direction(self.gradient, self.precondition)

    def _move_pivots(self) -> None:
        self.pivots[:, :-1] = (
            self.terms.weighted_sum(self.hessian_diagonal) / self.curvatures[:, None]
        )
        self.direction = self.memory.direction(self.gradient, self.precondition)
        self.pivots_due = self.iterations + PIVOT_INTERVAL

    @property
    def decrease(self) -> float:
        """What the objective would lose if L-BFGS's picture of it were true."""
        return abs(np.vdot(self.gradient, self.direction)) / 2

    @property
    def penalty(self) -> float:
        return squared_weights(self.parameters) / 2

    def _round(self, goal: float, length: int) -> Iterator[None]:
        origin, origin_gradient = self.parameters, self.gradient
        terms, set_aside = self.terms, np.zeros_like(origin)
        if len(terms.rows) * origin.size > LEAST_SUBSET_WORK:
            chosen = self.active_rows()
            if 0 < chosen.mean() < LARGEST_SUBSET:
                terms = terms.subset(chosen)
                set_aside = self.loss_gradient - terms.step(0.0)
        for _ in range(length):
            step = self._advance(terms, self.direction, set_aside)
            before, self.gradient = self.gradient, self._with_penalty(self.loss_gradient)
            self.memory.add(step, self.gradient - before, self.precondition)
            self.direction = self.memory.direction(self.gradient, self.precondition)
            self.iterations += 1
            yield
            if self.decrease <= goal:
                break
        self.last_move = self.parameters - origin
        if terms is not self.terms:
            self.parameters, self.gradient = origin, origin_gradient
            self._advance(self.terms, self.last_move, np.zeros_like(origin))

    def _advance(self, terms: Terms, direction: Array, set_aside: Array) -> Array:
        """Go to the lowest point along `direction`, and return the step."""
        terms.aim(direction)
        along = direction.copy()
        along[:, -1] = 0
        level = np.vdot(along, self.parameters) + self.C * np.vdot(direction, set_aside)
        rise = np.vdot(along, along)
        first_slope = float(np.vdot(self.gradient, direction))
        t = search_line(lambda t: level + t * rise + self.C * terms.slope(t), first_slope)
        step = t * direction
        self.parameters = self.parameters + step
        self.loss_gradient = terms.step(t) + set_aside
        return step

    def _with_penalty(self, loss_gradient: Array) -> Array:
        gradient = self.C * loss_gradient
        gradient[:, :-1] += self.parameters[:, :-1]
        return gradient


class SoftmaxSolver(Solver):
    """The certificate is the squared gradient norm, in the metric of the estimated Hessian."""

    def __init__(self, problem: Problem, C: float, tolerance: float, start: Array) -> None:
        super().__init__(problem, C, tolerance, start, smoothing=0.0)
        self.terms.reset(0.0)
        self.doubt = np.empty(len(problem.rows))
        self.final_c = C
        if not self.warm:
            self.C = min(C, FIRST_C / (problem.design.variance or 1))

    def review(self) -> float:
        def loss(block: Block) -> float:
            top, total, wrong = block.scratch
            self.doubt[block.place] = wrong  # the weighted probability of the wrong classes
            return (top + np.log(total)) @ block.weights

        objective = self.penalty + self.C * self.terms.sum(loss)
        if self.final_c > self.C:
            if self.decrease < STAGE_TOLERANCE * objective:
                self.C = min(self.final_c, self.C * STAGE_FACTOR)
                self.look_around()
            return STAGE_TOLERANCE * min(objective, self.decrease)
        if not self.iterations:  # L-BFGS has yet to learn the Hessian's scale
            return max(self.tolerance * objective / 2, ROUND_GAIN * self.decrease)
        unseen = self.precondition.unseen(self.gradient) / UNSEEN_ALLOWANCE
        self.certificate = max(self.decrease, unseen) / objective
        return self.decrease * max(ROUND_GAIN, self.tolerance / (2 * self.certificate or 1))

    def hessian_diagonal(self, block: Block) -> Array:
        size = np.abs(block.work)  # weight * p for a wrong class, weight * (1 - p) for its own
        rest = size * (-1 / block.weights)
        rest += 1
        size *= rest
        return size

    def active_rows(self) -> Array:
        doubts = np.sort(self.doubt)
        running = np.cumsum(doubts)
        return self.doubt >= doubts[np.searchsorted(running, SET_ASIDE_DOUBT * running[-1])]
