"""The principal axes of the rows. Poor axes cost iterations, and never change the optimum."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np
from scipy.linalg import eigh

from lookalike.arrays import Array, spans
from lookalike.workers import Workers

# The smallest variance, as a share of the largest, that each precision can tell from rounding.
RESOLUTION = {np.dtype(np.float32): 1e-5, np.dtype(np.float64): 1e-13}
ROWS_A_TASK = 512
MANY_AXES = 1536  # past this, a square matrix is much of a fit's memory


@dataclass(frozen=True)
class Spectrum:
    axes: Array  # (rank, d), orthonormal
    variances: Array  # falling


def find_spectrum(
    centred: Callable[[Array], Array], rows: Array, d: int, rank: int, workers: Workers
) -> Spectrum:
    """About `rank` leading axes of `centred(rows)`, by a randomised range finder."""
    parts = spans(len(rows), ROWS_A_TASK)
    basis = None
    if d > 1.5 * rank:

        def sketch(part: slice) -> Array:
            block = centred(rows[part])
            coins = np.random.default_rng(part.start).integers(0, 2, (rank, len(block)), np.int8)
            return (2 * coins - 1).astype(block.dtype) @ block

        mixed = add_up(workers.map(sketch, parts))
        wide = mixed.astype(float)
        lengths, vectors = principal(gram(wide), 1e-8)
        basis = ((vectors / lengths).T @ wide).astype(mixed.dtype)

    def covariance(part: slice) -> Array:
        columns = centred(rows[part]).T
        return gram(columns if basis is None else basis @ columns)

    # Threads would hold several partial sums at once, and a large one is most of the memory.
    sums = map(covariance, parts) if rank > MANY_AXES else workers.map(covariance, parts)
    total = add_up(sums)
    lengths, vectors = principal(total, RESOLUTION[total.dtype] if basis is None else 1e-5)
    axes = np.ascontiguousarray(vectors.T) if basis is None else vectors.T @ basis
    return Spectrum(axes, lengths.astype(float) ** 2 / len(rows))


def add_up(parts: Iterable[Array]) -> Array:
    """The sum, in order and in the first part's memory."""
    return reduce(iadd, parts)


def gram(rows: Array) -> Array:
    return rows @ rows.T


def principal(matrix: Array, least: float) -> tuple[Array, Array]:
    """The roots of the eigenvalues above `least` times the largest, falling, and their vectors."""
    if len(matrix) > MANY_AXES:  # in the matrix's own memory, which NumPy would copy twice
        values, vectors = eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
    else:
        values, vectors = np.linalg.eigh(matrix)
    kept = np.flatnonzero(values > least * values.max(initial=0))[::-1]
    return np.sqrt(values[kept]), vectors[:, kept]
