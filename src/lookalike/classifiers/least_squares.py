"""Ridge regression on the labels, coded as 1 for a row's class and -1 for the others.

With weights w, let Z be the rows less their weighted mean, times sqrt(w), and T the targets treated
alike. Then with alpha = 1 / (2 C),

    W.T = (Z.T Z + alpha I)^-1 Z.T T = Z.T (Z Z.T + alpha I)^-1 T,

so only the smaller Gram matrix is needed, and its eigenvectors give W for every alpha.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.linalg import lapack

from lookalike.arrays import Array, allocate, spans
from lookalike.classifiers.solvers.solution import NOT_FINITE, Solution, check_c, row_weights
from lookalike.compute.pca import add_up, eigenpairs, gram
from lookalike.compute.workers import Workers, single_threaded_blas
from lookalike.errors import LookalikeError

LARGEST_GRAM = 16_384  # rows and columns: 2 GB
_BLOCK_VALUES = 2**20


class Regression:
    """Z and T, read a block at a time. Products are in float32 only if the rows are."""

    def __init__(
        self, X: Array, y: Array, n_classes: int, weights: Array | None, workers: Workers
    ) -> None:
        if min(X.shape) > LARGEST_GRAM:
            raise LookalikeError(
                f"Ridge takes up to {LARGEST_GRAM:,} rows or columns, whichever are fewer, and "
                f"these are {len(X):,} x {X.shape[1]:,}: use softmax, or smaller features."
            )
        self.X, self.y, self.workers = X, y, workers.quiet()
        self.weights = row_weights(weights, len(X))
        self.dtype = np.float32 if X.dtype == np.float32 else np.float64
        shares = self.weights / self.weights.sum()
        sums = self.workers.map(lambda at: shares[at] @ X[at], self.blocks(len(X)))
        self.mean, self.target_mean = add_up(sums), 2 * np.bincount(y, shares, n_classes) - 1
        self.roots, self.centre = np.sqrt(self.weights), self.mean.astype(self.dtype)

    def blocks(self, count: int) -> list[slice]:
        return spans(count, max(512, _BLOCK_VALUES // self.X.shape[1]))

    def centred(self, rows: slice | Array, columns: slice = slice(None)) -> Array:
        return np.subtract(self.X[rows, columns], self.centre[columns], dtype=self.dtype)

    def targets(self, rows: slice | Array) -> Array:
        """Less their mean."""
        return 2 * (self.y[rows, None] == np.arange(len(self.target_mean))) - 1 - self.target_mean

    def _scaled(self, block: Array, rows: slice | Array) -> Array:
        block *= self.roots[rows, None].astype(block.dtype)
        return block

    def moments(self, rows: Array) -> Array:
        """[1 Z].T [1 Z T] over these rows, where the ones too are times sqrt(w)."""
        d, K = self.X.shape[1], len(self.target_mean)

        def of_block(block: slice) -> Array:
            at = rows[block]
            Z = self._scaled(np.column_stack([np.ones(len(at), self.dtype), self.centred(at)]), at)
            products = np.empty((d + 1, d + 1 + K))
            products[:, : d + 1] = gram(Z.T)
            products[:, d + 1 :] = Z.T @ self._scaled(self.targets(at), at).astype(self.dtype)
            return products

        # Threads hold several blocks' products at once, so large ones are shared by two alone.
        workers = self.workers if d <= 2048 else Workers(min(2, self.workers.threads))
        return _finite(add_up(workers.map(of_block, self.blocks(len(rows)))))

    def kernel(self) -> Array:
        """Z Z.T, with sqrt(w) as its first eigenvector. That direction is the bias's, and would
        otherwise have an eigenvalue of 0 but for rounding."""
        n, d = self.X.shape
        parts, every = spans(d, max(1024, _BLOCK_VALUES // n)), slice(None)
        sums = self.workers.map(lambda part: gram(self.centred(every, part)), parts)
        products = _finite(add_up(sums)).astype(float)
        products += 2 * (products.diagonal() @ self.weights or 1) / self.weights.sum()
        return products * np.outer(self.roots, self.roots)

    def solution(self, W: Array) -> Solution:
        return Solution(W, self.target_mean - W @ self.mean, True, 1, 0.0)


@single_threaded_blas()
def fit_ridge(problem: Regression, C: float, held_out: Array) -> tuple[Solution, Array]:
    """The optimum; and the scores of the rows `held_out`, each by a fit without that one row.

    A row of weight w counts as w copies, of which one is left out.
    """
    check_c(C)
    (n, d), alpha, total = problem.X.shape, 1 / (2 * C), problem.weights.sum()
    weights, targets = problem.weights[held_out], problem.targets(held_out)
    if d < n:
        moments = problem.moments(np.arange(n))[1:, 1:]
        factor = _cholesky(moments[:, :d], alpha)
        W = lapack.dpotrs(factor, moments[:, d:], lower=1)[0].T
        rows = problem.centred(held_out).astype(float)
        residuals, whitened = targets - rows @ W.T, _solve_lower(factor, rows.T)
        leverage = 1 / total + np.square(whitened).sum(axis=0)
    else:
        factor, roots = _cholesky(problem.kernel(), alpha), problem.roots[:, None]
        duals = lapack.dpotrs(factor, roots * problem.targets(slice(None)), lower=1)[0]
        coefficients = (roots * duals).T
        W = add_up(coefficients[:, at] @ (problem.X[at] - problem.mean) for at in spans(n, 64))
        residuals = alpha * duals[held_out] / roots[held_out]
        inverse = np.square(_solve_lower(factor, 1.0 * (np.arange(n)[:, None] == held_out)))
        of_bias = problem.roots @ lapack.dpotrs(factor, roots, lower=1)[0][:, 0] / total**2
        leverage = (1 - alpha * inverse.sum(axis=0)) / weights + alpha * of_bias
    kept = np.maximum(1 - leverage * np.minimum(weights, 1), 1e-12)[:, None]
    return problem.solution(W), targets + problem.target_mean - residuals / kept


def ridge_path(problem: Regression, folds: Array, values: Sequence[float]) -> Iterator[Array]:
    """For each C, the scores of the rows with folds >= 0, each by a fit to the other folds."""
    scored = np.flatnonzero(folds >= 0)
    places = [np.flatnonzero(folds[scored] == name) for name in np.unique(folds[scored])]
    path = _by_columns if problem.X.shape[1] < len(folds) else _by_rows
    with single_threaded_blas():
        for parts in path(problem, [scored[at] for at in places], [1 / (2 * C) for C in values]):
            scores = np.empty((len(scored), len(problem.target_mean)))
            for at, part in zip(places, parts, strict=True):
                scores[at] = part + problem.target_mean
            yield scores


def _by_rows(problem: Regression, folds: list[Array], alphas: list[float]) -> Iterator[list[Array]]:
    """One decomposition serves all folds. With M = (Z Z.T + alpha I)^-1 outside the direction of
    the bias, the residuals of a held-out fold F are M[F, F]^-1 (M T)[F]."""
    kernel, roots = problem.kernel(), problem.roots[:, None]
    values, vectors = (x[..., 1:] for x in eigenpairs(kernel))
    targets = problem.targets(slice(None))
    rotated, parts = vectors.T @ (roots * targets), [vectors[fold] for fold in folds]

    def solve(alpha: float) -> list[Array]:
        inverse = 1 / (np.maximum(values, 0) + alpha)
        residuals = (
            np.linalg.solve(gram(part * np.sqrt(inverse)), (part * inverse) @ rotated)
            for part in parts
        )
        return [targets[F] - r / roots[F] for F, r in zip(folds, residuals, strict=True)]

    return problem.workers.map(solve, alphas)


def _by_columns(
    problem: Regression, folds: list[Array], alphas: list[float]
) -> Iterator[list[Array]]:
    """With more rows than columns, a fold's own moments are taken off those of all rows."""
    (n, d), K = problem.X.shape, len(problem.target_mean)
    total = problem.moments(np.arange(n))
    solutions = allocate((len(alphas), len(folds), d + 1, K), problem.dtype)  # the bias first

    def solve(fold: int) -> None:
        rest = total - problem.moments(folds[fold])
        means = rest[0, 1:] / rest[0, 0]
        scatter = rest[1:, 1:] - np.outer(rest[1:, 0], means)
        values, vectors = eigenpairs(np.ascontiguousarray(scatter[:, :d]))
        rotated = vectors.T @ scatter[:, d:]
        for alpha, out in zip(alphas, solutions[:, fold], strict=True):
            W = vectors @ (rotated / (np.maximum(values, 0) + alpha)[:, None])
            out[0], out[1:] = means[d:] - means[:d] @ W, W

    problem.workers.run(solve, range(len(folds)))
    for group in spans(len(alphas), max(1, 2**23 // (K * sum(map(len, folds))))):
        side_by_side = solutions[group].transpose(1, 2, 0, 3).reshape(len(folds), d + 1, -1)

        def score(fold: int, both: Array = side_by_side) -> Array:
            rows, (bias, W) = folds[fold], np.split(both[fold], [1])
            parts = [problem.centred(rows[at]) @ W + bias for at in problem.blocks(len(rows))]
            return np.vstack(parts).reshape(len(rows), -1, K).swapaxes(0, 1)

        yield from map(list, zip(*problem.workers.map(score, range(len(folds))), strict=True))


def _cholesky(matrix: Array, alpha: float) -> Array:
    """Of matrix + alpha I. Where rounding hides an alpha, the least that it doesn't hide serves."""
    matrix = np.array(matrix, order="F")
    diagonal = matrix.diagonal().copy()
    while True:
        np.fill_diagonal(matrix, diagonal + alpha)
        factor, failed = lapack.dpotrf(matrix, lower=1)
        if not failed:
            return factor
        alpha = max(10 * alpha, 1e-15 * diagonal.sum())


def _solve_lower(factor: Array, columns: Array) -> Array:
    return lapack.dtrtrs(factor, columns, lower=1)[0] if columns.size else columns


def _finite(products: Array) -> Array:
    if not np.isfinite(products).all():
        raise LookalikeError(NOT_FINITE)
    return products
