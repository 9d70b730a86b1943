"""The losses of losses.py as the solver needs them: compiled, and along a line.

Arrays are (classes, rows), so that the inner loops run over rows in vector registers. Both losses
depend only on the margins z_j = s_j - s_y of the wrong classes; a row's own class holds NEVER.
A term's dual variable is the loss's derivative by its margin, between 0 and 1:

    softmax   exp(z_j) / (1 + sum of exp(z))
    hinge     clip(z_j / smoothing, 0, 1), where z_j also holds 1 + smoothing * multiplier_j

`smoothing` is 0 for softmax.
"""

import math

from lookalike.arrays import Array
from lookalike.compute.jit import callee, kernel

NEVER = -1e30
_FAST = {"contract", "reassoc", "nsz", "nnan"}
_TAYLOR = tuple(1 / math.factorial(power) for power in range(9, -1, -1))


@callee(fastmath={"contract", "nnan", "nsz"})
def _exp(x: float) -> float:
    """exp(x) for x <= 0, to 1e-13, in arithmetic that vectorises."""
    small = max(x, -50.0) * (1 / 128)
    value = 0.0
    for coefficient in _TAYLOR:
        value = value * small + coefficient
    for _ in range(7):
        value *= value
    return value if x > -50.0 else 0.0


@kernel(fastmath=_FAST)
def to_margins(scores: Array, bias: Array, labels: Array, own: Array) -> None:
    """Add the bias, and subtract each row's own class's score."""
    classes, count = scores.shape
    for i in range(count):
        own[i] = scores[labels[i], i] + bias[labels[i]]
    for k in range(classes):
        for i in range(count):
            scores[k, i] += bias[k] - own[i]


@kernel(fastmath=_FAST)
def hinge_slope(margins: Array, change: Array, weights: Array, t: float, smoothing: float) -> float:
    """The loss's derivative by t at margins + t * change."""
    slope, stiffness = 0.0, 1 / smoothing
    for k in range(len(margins)):
        for i in range(len(weights)):
            dual = min(max((margins[k, i] + t * change[k, i]) * stiffness, 0.0), 1.0)
            slope += weights[i] * dual * change[k, i]
    return slope


@kernel(fastmath=_FAST)
def hinge_step(margins: Array, change: Array, weights: Array, t: float, smoothing: float) -> None:
    """Add t * change to the margins, and leave the weighted duals in `change`."""
    stiffness = 1 / smoothing
    for k in range(len(margins)):
        for i in range(len(weights)):
            margin = margins[k, i] + t * change[k, i]
            margins[k, i] = margin
            change[k, i] = weights[i] * min(max(margin * stiffness, 0.0), 1.0)


@callee(fastmath=_FAST)
def _shift(margins: Array, change: Array, t: float, top: Array, total: Array) -> None:
    """Set `top` to each row's highest score, and start `total` with its own class's exp."""
    for i in range(len(top)):
        top[i] = 0.0
    for k in range(len(margins)):
        for i in range(len(top)):
            top[i] = max(top[i], margins[k, i] + t * change[k, i])
    for i in range(len(top)):
        total[i] = _exp(-top[i])


@kernel(fastmath=_FAST)
def softmax_slope(margins: Array, change: Array, weights: Array, t: float, scratch: Array) -> float:
    top, total, moment = scratch[0], scratch[1], scratch[2]
    _shift(margins, change, t, top, total)
    for i in range(len(weights)):
        moment[i] = 0.0
    for k in range(len(margins)):
        for i in range(len(weights)):
            odds = _exp(margins[k, i] + t * change[k, i] - top[i])
            total[i] += odds
            moment[i] += odds * change[k, i]
    slope = 0.0
    for i in range(len(weights)):
        slope += weights[i] * moment[i] / total[i]
    return slope


@kernel(fastmath=_FAST)
def softmax_step(margins: Array, change: Array, weights: Array, t: float, scratch: Array) -> None:
    """As `hinge_step`. A row's loss is then scratch[0] + log(scratch[1])."""
    top, total, share = scratch[0], scratch[1], scratch[2]
    _shift(margins, change, t, top, total)
    for k in range(len(margins)):
        for i in range(len(weights)):
            margin = margins[k, i] + t * change[k, i]
            odds = _exp(margin - top[i])
            margins[k, i], change[k, i] = margin, odds
            total[i] += odds
    for i in range(len(weights)):
        share[i] = weights[i] / total[i]
    for k in range(len(margins)):
        for i in range(len(weights)):
            change[k, i] *= share[i]


@kernel(fastmath=_FAST)
def to_gradient(duals: Array, labels: Array, total: Array, bias_gradient: Array) -> None:
    """Make the duals the gradient by the scores: the own class takes minus their sum."""
    classes, count = duals.shape
    for i in range(count):
        total[i] = 0.0
    for k in range(classes):
        of_class = 0.0
        for i in range(count):
            total[i] += duals[k, i]
            of_class += duals[k, i]
        bias_gradient[k] += of_class
    for i in range(count):
        duals[labels[i], i] = -total[i]
        bias_gradient[labels[i]] -= total[i]


@kernel(fastmath=_FAST)
def survey_hinge(
    margins: Array,
    multipliers: Array,
    weights: Array,
    distance: Array,
    smoothing: float,
    excess: float,
) -> tuple[float, float, float]:
    """Weighted sums of the true hinge loss, dual * violation and (dual - multiplier)^2.

    `excess` is the margin asked for beyond 1. Sets `distance` to how far each row's nearest margin
    is from the quadratic part.
    """
    loss, claimed, drift, stiffness = 0.0, 0.0, 0.0, 1 / smoothing
    for i in range(len(weights)):
        distance[i] = -NEVER
    for k in range(len(margins)):
        for i in range(len(weights)):
            margin = margins[k, i]
            violation = margin - smoothing * multipliers[k, i] - excess
            loss += weights[i] * max(violation, 0.0)
            dual = min(max(margin * stiffness, 0.0), 1.0)
            claimed += weights[i] * dual * violation
            drift += weights[i] * (dual - multipliers[k, i]) * (dual - multipliers[k, i])
            distance[i] = min(distance[i], max(-margin, margin - smoothing))
    return loss, claimed, drift


@kernel(fastmath=_FAST)
def recentre(margins: Array, multipliers: Array, old: float, new: float) -> None:
    """Make the duals the multipliers, as the smoothing goes from `old` to `new`."""
    stiffness = 1 / old
    for k in range(len(margins)):
        for i in range(margins.shape[1]):
            dual = min(max(margins[k, i] * stiffness, 0.0), 1.0)
            margins[k, i] += new * dual - old * multipliers[k, i]
            multipliers[k, i] = dual
