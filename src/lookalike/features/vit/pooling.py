"""What `+layers` reads from a transformer, beside its class token.

After each of a few blocks the tokens are normalised, and the patches give their mean and their
standard deviation: once over the whole frame, and once weighted towards its centre, where the
subject tends to be. The order is (block, mean or deviation, region, channel).
"""

from typing import Any

import numpy as np

from lookalike.arrays import Array

SUFFIX = "+layers"
CENTRE_RADIUS = 0.2  # the Gaussian's deviation, as a share of the frame's side
STATISTICS = 4  # for each block and channel
TAPS = (5, 8, 11)  # in twelfths of the depth


def tapped_blocks(depth: int) -> tuple[int, ...]:
    """After how many blocks the tokens are read: 5, 8 and 11 of 12."""
    return tuple(sorted({max(1, depth * twelfths // 12) for twelfths in TAPS}))


def class_token_width(columns: int) -> int:
    """Of a vector of layers, whose first columns it is."""
    return max(1, round(columns / (1 + len(TAPS) * STATISTICS)))


def regions(rows: int, columns: int, other_tokens: int = 1) -> Array:
    """(2, tokens) weights that sum to 1. Tokens that are not patches come first, and get none."""
    y, x = ((np.arange(count) + 0.5) / count - 0.5 for count in (rows, columns))
    centre = np.exp(-(y[:, None] ** 2 + x**2) / (2 * CENTRE_RADIUS**2)).ravel()
    weights = [np.full(len(centre), 1 / len(centre)), centre / centre.sum()]
    return np.pad(weights, ((0, 0), (other_tokens, 0))).astype(np.float32)


def pool(tokens: Any, weights: Any, bias: Any = 0) -> list[Any]:
    """Means and deviations of `tokens + bias`, for (n, tokens, width) in NumPy or PyTorch."""
    means = weights @ tokens
    deviations = (weights @ (tokens * tokens) - means * means).clip(min=0) ** 0.5
    return [part.reshape(len(tokens), -1) for part in (means + bias, deviations)]
