"""What every solver answers, and the checks on what it is asked."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from lookalike.arrays import Array
from lookalike.errors import LookalikeError

LOSSES = ("hinge", "softmax")
NOT_FINITE = "The vectors hold NaN, infinity or values too large to multiply: mend or scale them."


@dataclass(frozen=True)
class Solution:
    weights: Array  # (classes, d)
    bias: Array  # (classes,)
    converged: bool = False
    iterations: int = 0
    certificate: float = np.inf  # how far above its minimum the objective is, as a share of it


def check_c(C: object) -> None:
    if not isinstance(C, Real) or not 0 < float(C) < np.inf:
        raise LookalikeError(f"C must be a positive, finite number, not {C!r}.")


def row_weights(sample_weight: Array | None, n: int) -> Array:
    if sample_weight is None:
        return np.ones(n)
    weights = np.asarray(sample_weight, float)
    if weights.shape != (n,):
        raise LookalikeError(f"sample_weight must have shape ({n},), not {weights.shape}.")
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise LookalikeError(f"Row {bad[0]} has weight {weights[bad[0]]}: give 0 or more.")
    if not weights.any():
        raise LookalikeError("Every row's weight is zero: give some row a positive weight.")
    return weights


def ladder(rung: int) -> float:
    """..., 0.1, 0.3, 1, 3, 10, ... with 1 at rung 0."""
    return float(f"{3 if rung % 2 else 1}e{rung // 2}")
