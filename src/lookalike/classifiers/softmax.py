"""The softmax classifier's solver."""

import numpy as np

from lookalike.arrays import Array
from lookalike.classifiers.design import Problem
from lookalike.classifiers.solver import ROUND_GAIN, Solver
from lookalike.classifiers.terms import Block

# From zero, a weak penalty lets the first steps separate the classes in a poor way that is slow
# to undo. So C rises in short stages, from FIRST_C over the rows' variance.
FIRST_C = 3
STAGE_FACTOR = 5
STAGE_TOLERANCE = 0.1

UNSEEN_ALLOWANCE = 100  # times the tolerance: that bound is rigorous, and far from tight
SET_ASIDE_DOUBT = 0.005  # the share of the wrong classes' probability that a round may ignore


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

    def bending(self, block: Block) -> Array:
        size = np.abs(block.work)  # weight * p for a wrong class, weight * (1 - p) for its own
        rest = size * (-1 / block.weights)
        rest += 1
        size *= rest
        return size

    def bending_rows(self) -> Array:
        doubts = np.sort(self.doubt)
        running = np.cumsum(doubts)
        return self.doubt >= doubts[np.searchsorted(running, SET_ASIDE_DOUBT * running[-1])]
