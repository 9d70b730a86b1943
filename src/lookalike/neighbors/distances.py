"""The three distances, from each of the float64 `rows` (n, d) to one `query` (d,).

Small searches run these as they stand, and every faster path gives their answer to the last bit.
"""

import numpy as np

from lookalike.arrays import Array


def l1(rows: Array, query: Array) -> Array:
    """The sum over p of |x_p - q_p|."""
    return _sum(np.abs(rows - query))


def l2(rows: Array, query: Array) -> Array:
    """The root of the sum over p of (x_p - q_p)^2."""
    return np.sqrt(_sum(np.square(rows - query)))


def cosine(rows: Array, query: Array) -> Array:
    """1 - x . q / (|x| |q|). A zero vector is at 0 from a zero vector, and at 1 from any other."""
    xx, qq = _sum(np.square(rows)), _sum(np.square(query[None]))
    lengths = np.sqrt(xx * qq)
    cosines = np.divide(_sum(rows * query), lengths, out=1.0 * (xx == qq), where=lengths > 0)
    return np.clip(1 - cosines, 0, 2)


DISTANCES = {"l1": l1, "l2": l2, "cosine": cosine}
METRICS = tuple(DISTANCES)
L1, L2, COSINE = range(3)
PARTIAL_SUMS = 16


def _sum(terms: Array) -> Array:
    """Each row's sum, in an order that any CPU or GPU can follow.

    Column j is added to partial sum j mod 16, from left to right. Then the upper half of the
    partial sums is added to the lower half, four times over.
    """
    if missing := -terms.shape[1] % PARTIAL_SUMS:
        terms = np.pad(terms, ((0, 0), (0, missing)))
    # NumPy adds in sequence along any axis but the last.
    sums = terms.reshape(len(terms), -1, PARTIAL_SUMS).sum(axis=1)
    while half := sums.shape[1] // 2:
        sums = sums[:, :half] + sums[:, half:]
    return sums[:, 0]
