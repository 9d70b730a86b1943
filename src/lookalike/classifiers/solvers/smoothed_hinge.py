"""The SVM's solver for badly conditioned problems: the method of multipliers.

Coordinate ascent (hinge.py) cannot be preconditioned, and crawls where a large C meets columns of
very different scales. This solver takes over there.

max(0, m) is the maximum of a * m over a in [0, 1]. Charging smoothing * (a - multiplier)^2 / 2
for a's distance from its last value rounds the hinge's corner, so that L-BFGS can descend; the
maximising a, the term's dual variable, then becomes the next multiplier. C * weight * dual is
hinge.py's alpha, so the same duality gap certifies the result.
"""

import numpy as np

from lookalike.arrays import Array
from lookalike.classifiers.solvers import margins as kernels
from lookalike.classifiers.solvers.descent import Memory
from lookalike.classifiers.solvers.design import Problem, squared_weights
from lookalike.classifiers.solvers.hinge import EXCESS, balancing_scales
from lookalike.classifiers.solvers.smooth import ROUND_GAIN, Solver
from lookalike.classifiers.solvers.terms import Block

FIRST_STIFFNESS = 30  # C * variance / smoothing: how hard the first smooth problem is
INEXACTNESS = 3  # a smooth problem is solved once its residual is this many times the drift
LEAST_REACH = 0.3


class SmoothedHingeSolver(Solver):
    def __init__(self, problem: Problem, C: float, tolerance: float, start: Array) -> None:
        smoothing = max(2.0, C * problem.design.variance / FIRST_STIFFNESS)
        super().__init__(problem, C, tolerance, start, smoothing)
        self.excess = EXCESS * tolerance
        self.terms.reset(1 + self.excess)
        for block, multipliers in zip(self.terms.blocks, self.terms.storage(), strict=True):
            multipliers.fill(0)
            block.multipliers = multipliers
        self.distance = np.empty(len(problem.rows))
        self.last_drift = np.inf

    def review(self) -> float:
        objective, slack, drift, residual = self._survey()
        allowed = self.tolerance * objective
        self.certificate = (slack + residual) / objective
        if self.certificate <= self.tolerance:
            self.certificate = 1 - self._dual() / objective
        if slack <= 0.7 * allowed or self.certificate <= self.tolerance:
            wanted = (allowed - slack) / 2  # these multipliers will do
        else:
            if self.iterations and residual < 3 * INEXACTNESS * drift:
                self._update_multipliers(sharpen=drift > self.last_drift / 2)
                self.last_drift = drift
                *_, drift, residual = self._survey()
            wanted = INEXACTNESS * min(drift, self.last_drift)
        return self.decrease * np.clip(wanted / max(residual, 1e-300), ROUND_GAIN, 1 / 3)

    def _survey(self) -> tuple[float, float, float, float]:
        """The objective; the gap's part that is due to the multipliers; what the dual gains if
        they move to the duals; and the gap's part that is due to the weights."""
        smoothing = self.terms.smoothing

        def of_block(b: Block) -> Array:
            arrays = b.margins, b.multipliers, b.weights, self.distance[b.place]
            return np.array(kernels.survey_hinge(*arrays, smoothing, self.excess))

        loss, claimed, drift = self.C * self.terms.sum(of_block)
        residual = squared_weights(self.gradient) / 2
        return self.penalty + loss, loss - claimed, smoothing * drift / 2, residual

    def _update_multipliers(self, sharpen: bool) -> None:
        old = self.terms.smoothing
        if sharpen:
            self.terms.smoothing /= 3
            self.memory = Memory(self.parameters.size)
        for block in self.terms.blocks:
            kernels.recentre(block.margins, block.multipliers, old, self.terms.smoothing)
        self.loss_gradient = self.terms.step(0.0)
        self.look_around()

    def _dual(self) -> float:
        K = self.terms.n_classes
        flows = self.terms.sum(lambda b: np.array([np.bincount(b.labels, k, K) for k in b.work]))
        np.fill_diagonal(flows, 0)
        scales = balancing_scales(flows)
        W = self.C * self.terms.weighted_sum(lambda b: b.work * scales[b.labels])
        return self.C * flows.sum(axis=0) @ scales - np.vdot(W, W) / 2

    def hessian_diagonal(self, block: Block) -> Array:
        curved = ((block.work > 0) & (block.work < block.weights)).astype(float)
        curved[block.labels, np.arange(len(block.labels))] = curved.sum(axis=0)
        return curved * (block.weights / self.terms.smoothing)

    def class_curvatures(self) -> Array:
        """Even where no hinge is curved now, a step will meet one."""
        return super().class_curvatures() + 1 / self.terms.smoothing + self.curvatures / 10

    def active_rows(self) -> Array:
        """The rows that a move like the last one could bring to a corner."""
        if not self.iterations:
            return np.ones(len(self.distance), bool)
        rows = self.terms.rows[:: max(1, len(self.distance) // 128)].copy()
        moved = np.empty((self.terms.n_classes, len(rows)))
        self.design.scorer(self.last_move[:, :-1])(rows, moved)
        typical = np.sqrt(2 * np.mean((moved + self.last_move[:, -1:]) ** 2))
        return self.distance < max(2 * typical, LEAST_REACH)
