"""The pieces of a quasi-Newton descent: a preconditioner, L-BFGS's memory and a line search."""

from collections.abc import Callable

import numpy as np

from lookalike.arrays import Array
from lookalike.compute.jit import kernel
from lookalike.compute.pca import Spectrum

MEMORY = 10
SHARED_CURVATURE = 0.1  # of the mean, so that no class is taken for flat
FLAT_ENOUGH = 0.25  # of the first slope


class Preconditioner:
    """For each class, the inverse of I + curvature * (covariance of the rows).

    That would be the Hessian if the loss had one curvature at every row. It is most curved at the
    rows near a class's boundary, so each class's bias is taken at their mean: its pivot.
    """

    def __init__(self, spectrum: Spectrum, curvatures: Array, pivots: Array) -> None:
        self.pivots = pivots  # (classes, width + 1), the last column 0
        curvature = curvatures[:, None] + SHARED_CURVATURE * curvatures.mean()
        self.axes, variances = spectrum.axes, spectrum.variances
        rest = variances[-1] if len(variances) else 0.0
        elsewhere = 1 / (1 + curvature * rest)
        self.along = (1 / (1 + curvature * variances) - elsewhere).astype(self.axes.dtype)
        self.elsewhere = np.repeat(elsewhere, self.axes.shape[1] + 1, axis=1)
        self.elsewhere[:, -1:] = 1 / curvature
        self.average = np.full(len(curvatures), 1 / len(curvatures))

    def unseen(self, gradient: Array) -> float:
        """Half the squared norm of the gradient by W outside the axes. The penalty's curvature is
        1, so that bounds what can be gained where the rows' variance is not known."""
        outside = gradient[:, :-1] - self._coordinates(gradient) @ self.axes
        return float(np.vdot(outside, outside)) / 2

    def _coordinates(self, gradient: Array) -> Array:
        return gradient[:, :-1].astype(self.axes.dtype) @ self.axes.T

    def energy(self, gradient: Array) -> float:
        """The gradient's product with its preconditioned self, at half the cost."""
        gradient = gradient - self.pivots * gradient[:, -1:]
        coordinates = self._coordinates(gradient)
        along = np.vdot(coordinates, coordinates * self.along)
        return float(np.vdot(gradient, gradient * self.elsewhere) + along)

    def __call__(self, gradient: Array) -> Array:
        gradient = gradient - self.pivots * gradient[:, -1:]
        scaled = gradient * self.elsewhere
        scaled[:, :-1] += (self._coordinates(gradient) * self.along) @ self.axes
        scaled[:, -1] -= np.vecdot(scaled, self.pivots)
        # Adding the same to every class changes no margin, so the optimum sums to 0 over classes.
        scaled -= self.average @ scaled
        return scaled


class Memory:
    """L-BFGS: the last few steps, and how the gradient changed over them."""

    def __init__(self, size: int) -> None:
        self.steps = np.empty((MEMORY, size))
        self.changes = np.empty((MEMORY, size))
        self.curvatures = np.empty(MEMORY)
        self.shares = np.empty(MEMORY)
        self.count = 0
        self.scale = 1.0

    def add(self, step: Array, change: Array, precondition: Preconditioner) -> None:
        curvature = np.vdot(step, change)
        if curvature > 0:
            slot = self.count % MEMORY
            self.steps[slot], self.changes[slot] = step.ravel(), change.ravel()
            self.curvatures[slot] = curvature
            self.scale = curvature / abs(precondition.energy(change))
            self.count += 1

    def direction(self, gradient: Array, precondition: Preconditioner) -> Array:
        vector = -gradient
        history = self.curvatures, self.shares, self.count
        _recurse(vector.ravel(), self.steps, self.changes, *history, False)
        vector = precondition(vector)
        vector *= self.scale
        _recurse(vector.ravel(), self.changes, self.steps, *history, True)
        return vector


@kernel(fastmath={"contract", "reassoc"})
def _recurse(
    vector: Array,
    measure: Array,
    add: Array,
    curvatures: Array,
    shares: Array,
    count: int,
    second: bool,
) -> None:
    """One of L-BFGS's two loops: the first runs from the newest pair back, the second forth."""
    kept = min(count, len(shares))
    for age in range(kept):
        slot = (count - kept + age if second else count - 1 - age) % len(shares)
        share = 0.0
        for i in range(len(vector)):
            share += measure[slot, i] * vector[i]
        share /= curvatures[slot]
        factor = shares[slot] - share if second else -share
        shares[slot] = share
        for i in range(len(vector)):
            vector[i] += factor * add[slot, i]


def search_line(slope: Callable[[float], float], first_slope: float) -> float:
    """Nearly where a convex function is lowest, from its slopes, which rounding hides far later
    than it hides the differences of its values."""
    if not first_slope < 0:
        return 0.0
    low, low_slope, high, high_slope = 0.0, first_slope, np.inf, 0.0
    t = 1.0
    for trial in range(60):
        found = slope(t)
        if found < 0:
            before, before_slope, low, low_slope = low, low_slope, t, found
        else:
            high, high_slope = t, found
        if high < np.inf:
            share = low_slope / (low_slope - high_slope)
            if abs(found) <= FLAT_ENOUGH * -first_slope:
                return low + share * (high - low)
            limit = 0.1 if trial < 3 else 0.3  # the secant alone creeps up on a sharp bend
            t = low + min(max(share, limit), 1 - limit) * (high - low)
        else:
            rise = found - before_slope
            t = min(t - found * (t - before) / rise, 10 * t) if rise > 0 else 10 * t
            if found >= FLAT_ENOUGH * first_slope:
                return min(t, 1.5 * low)
    return low
