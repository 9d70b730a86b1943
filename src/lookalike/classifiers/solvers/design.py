"""The training rows as the solver sees them: centred, and in coordinates that make it quick."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from lookalike.arrays import Array, allocate, blocks, padded, spans
from lookalike.classifiers.solvers import tiles
from lookalike.classifiers.solvers.solution import NOT_FINITE
from lookalike.compute.pca import Spectrum, add_up, eigenpairs, gram, principal_axes
from lookalike.compute.workers import Workers
from lookalike.errors import LookalikeError

MOMENT_SAMPLE = 1024  # rows that the centre and the scale are estimated from
AXES_SAMPLE = 3072
FIRST_AXES = 256
MOST_AXES = 4096

# float64 is for problems so small that it costs nothing, and for those too stiff for float32.
HANDFUL = 64  # rows
SMALL = 30_000  # elements of X
STIFF = 1e8  # C times the rows' variance

# The smallest variance, as a share of the largest, that each precision can tell from rounding.
RESOLUTION: dict[type, float] = {np.float32: 1e-5, np.float64: 1e-13}

LEAST_TILED_SIZE = 2**17  # a few short rows never repay the compilation
FEW_BYTES = 2**20  # these are read as float32, to spare compiling kernels for bytes
MOST_TILED_CLASSES = 100  # with more, BLAS repays the copy that it makes

# What a decomposition's cost is weighed against.
PASSES_A_FIT = 20
QUICK_FIT = 30  # iterations, within which most fits end
ITERATION_OVERHEAD = 5e6  # the multiplications that take as long as an iteration's Python


class Design:
    """Products with `X - centre`, and the leading axes of its covariance.

    `fits` says how many fits will share it, and so how much preparation is worth while. Bytes
    and float32 are read where they lie; other rows are copied once, to a scratch file if large.
    """

    def __init__(
        self,
        X: Array,
        n_classes: int,
        workers: Workers,
        *,
        fits: int = 1,
        C: float = 0,
        precise: bool = False,
    ) -> None:
        n, d = X.shape
        self.workers = workers
        self.mean, self.variance = _moments(_sample(X, MOMENT_SAMPLE))
        if self.variance == 0:  # the sample may have missed the few rows that differ
            self.mean, self.variance = _moments(X)
        if not self.variance < 1e200:
            raise LookalikeError(NOT_FINITE)
        precise = precise or X.size <= SMALL or n <= HANDFUL
        coarse = not precise and 1e-12 < self.variance < 1e16 and C * self.variance < STIFF
        self.dtype = np.float32 if coarse else np.float64
        self.X, self.centre = X, self.mean
        self.span: Array | None = None
        work = fits * PASSES_A_FIT * 2 * n_classes  # multiplications saved by dropping an element
        if n <= MOST_AXES and d >= 2 * n and n * (2 * d + 100 * n) < work * (d - n):
            self._enter_span()
        self._choose_storage(n_classes)
        self.width = self.X.shape[1]
        self.spectra: dict[int, Spectrum] = {}
        self.lock = threading.Lock()

    def _enter_span(self) -> None:
        """The optimal weights are a combination of the rows, so n coordinates will do for d."""
        X, mean = self.X, self.mean
        parts = blocks(X.T, 2**20)
        products = add_up(self.workers.map(lambda part: gram(X[:, part] - mean[part]), parts))
        values, vectors = eigenpairs(products)
        kept = values > RESOLUTION[np.float64] * values[0]
        lengths, vectors = np.sqrt(values[kept]), vectors[:, kept]
        self.original, self.span = X, vectors / lengths  # the axes are span.T @ (X - mean)
        self.X, self.centre = vectors * lengths, np.zeros(len(lengths))

    def spectrum(self, iterations: int, n_classes: int) -> Spectrum:
        """Principal axes: a few at first, and more of them once a fit has spent what they cost.

        Poor axes cost iterations, and never change the optimum.
        """
        n, d = self.X.shape
        spent = (iterations - QUICK_FIT) * (2 * n * d * n_classes + ITERATION_OVERHEAD)
        rank = min(d, max(16, min(n // 16, FIRST_AXES)))
        dtype, level = self.dtype, 0
        while not level or rank < min(n, d, MOST_AXES):
            wider = d if d <= min(6 * rank, MOST_AXES) else min(4 * rank, MOST_AXES)
            if spent < 4 * self._sampled(wider) * d * wider + 12 * wider**3:
                break
            rank, dtype, level = wider, np.float64, level + 1
        with self.lock:
            if level not in self.spectra:
                self.spectra[level] = self._find_spectrum(rank, dtype)
            return self.spectra[level]

    def _sampled(self, rank: int) -> int:
        return min(len(self.X), max(AXES_SAMPLE, 4 * rank))

    def _find_spectrum(self, rank: int, dtype: type) -> Spectrum:
        rows = _sample(np.arange(len(self.X)), self._sampled(rank))
        shape = len(rows), self.width
        rank = self.width if self.width <= 1.5 * rank else rank  # the rest then come free
        found = principal_axes(lambda at: self._centred(rows[at], dtype), shape, rank, self.workers)
        return found.above(RESOLUTION[dtype] if rank == self.width else RESOLUTION[np.float32])

    def _choose_storage(self, n_classes: int) -> None:
        X = self.X
        if X.dtype == np.uint8 and X.size <= FEW_BYTES:
            self.X = X = X.astype(np.float32, order="C")
        if X.dtype in (np.uint8, np.float32) and X.flags.c_contiguous:
            # Rows far from the origin are fine: the difference of nearby numbers is exact.
            self.centre = self.centre.astype(self.dtype)
            self.mean = self.centre.astype(float)
        else:
            self.X = allocate(X.shape, self.dtype)
            self.workers.run(lambda b: np.subtract(X[b], self.centre, out=self.X[b]), blocks(X))
            self.centre = np.zeros(X.shape[1], self.dtype)
        self.X = np.asarray(self.X).view()
        self.X.flags.writeable = False  # one compiled kernel for writable and read-only rows
        self.tiled = (
            self.dtype == np.float32
            and (X.size > LEAST_TILED_SIZE or X.shape[1] > 100)
            and n_classes <= MOST_TILED_CLASSES
            and X.shape[1] >= tiles.STRIDE
        )

    def scorer(self, weights: Array) -> Callable[[Array, Array], None]:
        """The function (rows, out) that sets out = weights @ (X[rows] - centre).T"""
        if self.tiled:
            spread = tiles.spread_out(weights)
            return lambda rows, out: tiles.forward(self.X, rows, self.centre, spread, out)
        weights = weights.astype(self.dtype)

        def score(rows: Array, out: Array) -> None:
            for part in self._parts(rows):
                out[:, part] = weights @ self._centred(rows[part]).T

        return score

    def weighted_sum(self, terms: Iterable[tuple[Array, Array]], n_classes: int) -> Array:
        """The sum of factors @ (X[rows] - centre) over the (rows, factors) given."""
        if self.tiled:
            shape = padded(n_classes, tiles.GROUP), padded(self.width, tiles.STRIDE)
            sums = np.zeros(shape, np.float32)
            for rows, factors in terms:
                tiles.backward(self.X, rows, self.centre, factors, sums)
            return tiles.close_up(sums, n_classes, self.width)
        total = np.zeros((n_classes, self.width))
        for rows, factors in terms:
            for part in self._parts(rows):
                total += factors[:, part].astype(self.dtype) @ self._centred(rows[part])
        return total

    def _parts(self, rows: Array) -> list[slice]:
        return spans(len(rows), max(1, 2**20 // max(1, self.width)))

    def _centred(self, rows: Array, dtype: type | None = None) -> Array:
        taken: Array = self.X.take(rows, axis=0).astype(dtype or self.dtype, copy=False)
        taken -= self.centre
        return taken

    def to_input(self, parameters: Array) -> tuple[Array, Array]:
        """The weights and bias, for the rows as they were given, of (classes, width + 1)."""
        weights = parameters[:, :-1].copy()
        if self.span is not None:
            X, coefficients = self.original, weights @ self.span.T
            weights = np.hstack(
                [coefficients @ (X[:, p] - self.mean[p]) for p in blocks(X.T, 2**20)]
            )
        return weights, parameters[:, -1] - weights @ self.mean

    def from_input(self, weights: Array, bias: Array) -> Array:
        """The inverse of `to_input`."""
        centred_bias = bias + weights @ self.mean
        if self.span is not None:
            X = self.original
            scores = sum(weights[:, p] @ (X[:, p] - self.mean[p]).T for p in blocks(X.T, 2**20))
            weights = scores @ self.span
        return np.column_stack([weights, centred_bias])


class Problem(NamedTuple):
    """Some rows of a design, with their labels (each below n_classes is there) and weights."""

    design: Design
    rows: Array
    labels: Array
    weights: Array
    n_classes: int


def squared_weights(parameters: Array) -> float:
    return float(np.vdot(parameters[:, :-1], parameters[:, :-1]))


def _moments(X: Array) -> tuple[Array, float]:
    """The mean row, and the mean squared distance from it."""
    with np.errstate(all="ignore"):
        first = X[0].astype(float)
        total, squares = np.zeros(X.shape[1]), 0.0
        for block in blocks(X, 2**17):
            shifted = X[block] - first  # equal rows give exactly 0
            total += shifted.sum(axis=0)
            squares += np.vdot(shifted, shifted)
        shift = total / len(X)
        return first + shift, float(squares / len(X) - shift @ shift)


def _sample(X: Array, count: int) -> Array:
    if len(X) <= count:
        return X
    return X[np.sort(np.random.default_rng(0).choice(len(X), count, replace=False))]
