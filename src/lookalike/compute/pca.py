"""Principal axes, by a randomised range finder (Halko, Martinsson and Tropp, 2011)."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from operator import iadd

import numpy as np

from lookalike.arrays import Array, spans
from lookalike.compute.workers import Workers, single_threaded_blas

ROWS_A_TASK = 512
MANY_AXES = 1536  # past this, a square matrix is much of a fit's memory


@dataclass(frozen=True)
class Spectrum:
    axes: Array  # (rank, d), orthonormal
    variances: Array  # falling

    def above(self, share: float) -> "Spectrum":
        """The axes whose variance is more than this share of the largest."""
        kept = np.count_nonzero(self.variances > share * self.variances.max(initial=0))
        return Spectrum(self.axes[:kept], self.variances[:kept])


def principal_axes(
    centred: Callable[[slice], Array],
    shape: tuple[int, ...],
    rank: int,
    workers: Workers,
    iterations: int = 0,
) -> Spectrum:
    """The `rank` leading axes of the (n, d) rows that `centred` gives, a part at a time.

    Each power iteration costs two more products with the rows, and brings the axes nearer to the
    true ones. They are orthonormal to the rows' precision in any case.
    """
    (n, d), dtype = shape, centred(slice(1)).dtype
    parts = spans(n, ROWS_A_TASK)

    def total(term: Callable[[slice], Array]) -> Array:
        # Threads would hold several partial sums at once, and a large one is most of the memory.
        sums = map(term, parts) if rank > MANY_AXES else workers.map(term, parts)
        return add_up(sums).astype(float, copy=False)

    def sketch(part: slice) -> Array:
        rows = centred(part)
        if basis is not None:
            return (basis @ rows.T) @ rows
        coins = np.random.default_rng(part.start).integers(0, 2, (rank, len(rows)), np.int8)
        return (2 * coins - 1).astype(dtype) @ rows

    def covariance(part: slice) -> Array:
        columns = centred(part).T
        return gram(columns if basis is None else basis @ columns)

    exact = basis = None
    for _ in range(1 + iterations if d > 1.5 * rank else 0):
        exact = _orthonormal(total(sketch))
        basis = exact.astype(dtype, copy=False)
    values, vectors = eigenpairs(total(covariance))
    axes = vectors.T[:rank] if exact is None else vectors.T @ exact
    return Spectrum(np.ascontiguousarray(axes, dtype), values[:rank] / n)


def add_up(parts: Iterable[Array]) -> Array:
    """The sum, in order and in the first part's memory."""
    return reduce(iadd, parts)


def gram(rows: Array) -> Array:
    return rows @ rows.T


def eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """A symmetric matrix's eigenvalues, falling, and their vectors as columns. It may be spoilt."""
    if len(matrix) > MANY_AXES:  # in the matrix's own memory, which NumPy would copy twice
        from scipy.linalg import eigh

        with single_threaded_blas():
            values, vectors = eigh(matrix.T, overwrite_a=True, check_finite=False, driver="evd")
    else:
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


def _orthonormal(rows: Array) -> Array:
    """Gram-Schmidt by Cholesky, which is many times faster than QR where it is accurate."""
    rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)
    products = gram(rows)
    least = np.linalg.eigvalsh(products)[0]
    if least < 1e-12:
        return np.linalg.qr(rows.T)[0].T
    rows = np.linalg.inv(np.linalg.cholesky(products)) @ rows
    return rows if least > 1e-5 else _orthonormal(rows)
