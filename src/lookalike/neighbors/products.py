"""Lower bounds on L2 (and so on cosine) from 16-bit codes.

Let y be a point's coordinates on orthonormal axes, and t the length of all that they leave out.
By Pythagoras and the triangle inequality, for the first s axes,

    |q - r|^2  >=  |y_q - y_r|^2 + (t_q - t_r)^2
               =   |y_q|^2 + |y_r|^2 - 2 y_q . y_r + (t_q - t_r)^2.

Each stage adds some axes to the dot product, and so tightens the bound. Principal axes make it
tight early; with no axes, y is the point itself. Rounding enters in three ways.

1. The coded point is within e |x| of the true one, where e is the level's `error`. As
   |r| <= |q| + |q - r|, coded points are within (1 + e) |q - r| + 2 e |q|: the query's limit.
2. The part of t^2 that no axis covers is |x|^2 - |y|^2, known to within D = 2.1 e' |x|^2 for the
   projection's error e'. With t at its upper end, (true t_q - true t_r)^2 is at least
   (t_q - t_r)^2 - 2 D_q - 2 D_r, so each row's offset gives up 2 D.
3. The tile's float32 sums err by less than (2 stages + 32) 2^-24 (|q|^2 + |r|^2), which the offsets
   give up too.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lookalike.arrays import Array, spans
from lookalike.jit import kernel
from lookalike.neighbors.frame import ROUNDING, Points, padded
from lookalike.neighbors.simd import BARE
from lookalike.neighbors.tile import OFFSET, PRODUCTS, SCALE, TAIL
from lookalike.workers import Workers

_LONGEST_STAGE = 512
_LONGEST_SUM = 512  # terms that BLAS adds in one float32 sum, whose error grows with their number
_CODE_LENGTH = 32740  # a stage's code is this long before rounding, so no int32 sum overflows
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Projection:
    """A level of the screen: a point's coordinates on some axes, or on its own."""

    dims: int
    axes: Array | None = None  # float32 (padded dims, a multiple of 8)
    family = PRODUCTS

    @classmethod
    def principal(cls, sample: Array, dims: int, count: int, workers: Workers) -> Self:
        """The leading axes of centred points. Poor axes cost speed, and never correctness."""

        def times_covariance(basis: Array | None) -> Array:
            def term(span: slice) -> Array:
                rows = sample[span]
                return rows.T @ (rows if basis is None else rows @ basis)

            parts = spans(len(sample), max(256, -(-len(sample) // workers.threads)))
            return sum(workers.map(term, parts)).astype(np.float64)  # type: ignore[union-attr]

        if count == sample.shape[1]:
            axes = np.linalg.eigh(times_covariance(None))[1]
        else:  # subspace iteration from rows of the sample, then the axes within that subspace
            start = np.sign(np.resize(sample, (count, sample.shape[1]))).T
            basis = _orthonormal(times_covariance(start))
            pulled = times_covariance(basis.astype(np.float32))
            pulled = pulled @ np.linalg.eigh(basis.T @ pulled)[1]
            axes = _orthonormal(pulled[:, ::-1])[:, ::-1]
        return cls(dims, np.ascontiguousarray(axes[:, ::-1], np.float32))

    @cached_property
    def edges(self) -> Array:
        """The bytes of the code at which stages start, and its end."""
        if self.axes is None:
            width = padded(self.dims, 4)
            starts = list(range(0, width, _LONGEST_STAGE))
        else:
            width = self.axes.shape[1]
            starts = [s for s in (0, 32, 64, 96, 128, 192, 256, 384, 512, 768) if s < width]
        return 2 * np.array([*starts, width])

    @cached_property
    def _projection_error(self) -> float:
        """Each coordinate errs by at most (terms added) 2^-24 |x|, in whatever order BLAS adds."""
        if self.axes is None:
            return 0.0
        dims, count = self.axes.shape
        terms = min(dims, _LONGEST_SUM) + dims // _LONGEST_SUM + 8
        return terms * ROUNDING * math.sqrt(count)

    @cached_property
    def error(self) -> float:
        longest = min(self.dims, np.diff(self.edges).max() // 2)
        return 0.52 * math.sqrt(longest) / _CODE_LENGTH + self._projection_error + 64 * ROUNDING

    def encode(self, points: Points) -> tuple[Array, Array]:
        """The codes (n, bytes) and the terms (n, stages, 3)."""
        values, doubt = points.values, 0.0
        if self.axes is not None:
            first, *others = spans(len(self.axes), _LONGEST_SUM)
            values = points.values[:, first] @ self.axes[first]
            for span in others:
                values += points.values[:, span] @ self.axes[span]
            if self.axes.shape[1] < self.dims:
                doubt = 2.1 * self._projection_error
        rounding = (2 * len(self.edges) + 32) * ROUNDING
        codes = np.empty((len(values), self.edges[-1] // 2), np.int16)
        terms = np.empty((len(values), len(self.edges) - 1, 3), np.float32)
        _encode(values, points.squares, self.edges // 2, doubt, rounding, codes, terms)
        return codes.view(np.uint8), terms


def _orthonormal(columns: Array) -> Array:
    """Gram-Schmidt by Cholesky, which is many times faster than QR where it is accurate."""
    columns = columns / np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    gram = columns.T @ columns
    least = np.linalg.eigvalsh(gram)[0]
    if least < 1e-12:
        return np.linalg.qr(columns)[0]
    columns = columns @ np.linalg.inv(np.linalg.cholesky(gram)).T
    return columns if least > 1e-5 else _orthonormal(columns)


@kernel(**BARE, fastmath={"reassoc", "contract"})
def _encode(
    values: Array,
    squares: Array,
    edges: Array,
    doubt: float,
    rounding: float,
    codes: Array,
    terms: Array,
) -> None:
    stages = len(edges) - 1
    for i in range(len(values)):
        head = covered = 0.0
        for stage in range(stages):
            part = values[i, edges[stage] : edges[stage + 1]]
            code = codes[i, edges[stage] : edges[stage + 1]]
            square = 0.0
            for j in range(len(part)):
                square += np.float64(part[j]) * np.float64(part[j])
            scale = np.float32(max(math.sqrt(square), _NEGLIGIBLE) / _CODE_LENGTH)
            inverse, coded = np.float32(1) / scale, np.int32(0)
            for j in range(len(part)):
                step = np.int32(np.rint(part[j] * inverse))
                code[j] = step
                coded = np.int32(coded + np.int32(step * step))
            length = coded * np.float64(scale) ** 2
            head += length
            covered += square
            terms[i, stage, SCALE] = scale
            terms[i, stage, OFFSET] = head - (2 * doubt + rounding) * squares[i]
            terms[i, stage, TAIL] = length
        tail = max((1 + doubt) * squares[i] - covered, 0.0) if doubt else 0.0
        for stage in range(stages - 1, -1, -1):
            length = terms[i, stage, TAIL]
            terms[i, stage, TAIL] = math.sqrt(tail)
            tail += length
