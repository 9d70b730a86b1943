"""Lower bounds on L2 (and so on cosine) from integer codes.

Let y be a point's coordinates on orthonormal axes, and t the length of all that they leave out.
By Pythagoras and the triangle inequality, for the first s axes,

    |q - r|^2  >=  |y_q - y_r|^2 + (t_q - t_r)^2
               =   |y_q|^2 + |y_r|^2 - 2 y_q . y_r + (t_q - t_r)^2.

Each stage adds some axes to the dot product, and so tightens the bound. Principal axes make it
tight early; with no axes, y is the point itself. Rounding enters in four ways.

1. The coded point is within e |x| of the true one, where e is the level's `error`. As
   |r| <= |q| + |q - r|, coded points are within (1 + e) |q - r| + 2 e |q|: the query's limit.
2. The part of t^2 that no axis covers is |x|^2 - |y|^2, known to within D = 2.1 e' |x|^2 for the
   projection's error e'. With t at its upper end, (true t_q - true t_r)^2 is at least
   (t_q - t_r)^2 - 2 D_q - 2 D_r, so each row's offset gives up 2 D.
3. The tile's float32 sums err by less than (2 stages + 32) 2^-24 (|q|^2 + |r|^2), which the offsets
   give up too.
4. Later principal axes hold little of a point's length, so bytes are enough for them. With u and v
   for two points' parts in such a stage, u' and v' for their codes, and a and b for the lengths of
   the rounding errors, 2 u . v <= 2 u' . v' + 2 (a |v| + b |u| + a b). For any c > 0 the last term
   is at most (c |u|^2 + (1 + 1 / c) a^2) + (c |v|^2 + (1 + 1 / c) b^2), which the offsets give up.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lookalike.arrays import Array, padded, spans
from lookalike.compute.jit import kernel
from lookalike.compute.pca import principal_axes
from lookalike.compute.workers import Workers
from lookalike.neighbors.screen.frame import ROUNDING, Points, square
from lookalike.neighbors.screen.tile import (
    BIAS,
    BYTE_PRODUCTS,
    HEADER_BYTES,
    OFFSET,
    PRODUCTS,
    SCALE,
    TAIL,
)

_LONGEST_STAGE = 512
_LONGEST_SUM = 512  # terms that BLAS adds in one float32 sum, whose error grows with their number
CODE_LENGTH = 32740  # a stage's code is this long before rounding, so no int32 sum overflows
_HALF_LENGTH = 181  # 181^2 < 2^15
_NEGLIGIBLE = 1e-12
_STAGE_STARTS = (0, 32, 96, 160, 256, 384, 512)


@dataclass(frozen=True)
class Projection:
    """A level of the screen: a point's coordinates on some axes, or on its own."""

    dims: int
    axes: Array | None = None  # float32 (padded dims, a multiple of 8)

    @classmethod
    def principal(cls, sample: Array, dims: int, count: int, workers: Workers) -> Self:
        """The leading axes of centred points. Poor axes cost speed, and never correctness."""
        spectrum = principal_axes(sample.__getitem__, sample.shape, count, workers, iterations=1)
        return cls(dims, np.ascontiguousarray(spectrum.axes.T))

    @cached_property
    def _columns(self) -> Array:
        """The coordinates at which stages start, and their end."""
        if self.axes is None:
            width = padded(self.dims, 4)
            return np.array([*range(0, width, _LONGEST_STAGE), width])
        width = self.axes.shape[1]
        return np.array([*(start for start in _STAGE_STARTS if start < width), width])

    @cached_property
    def families(self) -> list[int]:
        later = PRODUCTS if self.axes is None else BYTE_PRODUCTS
        return [PRODUCTS] + [later] * (len(self._columns) - 2)

    @cached_property
    def edges(self) -> Array:
        """The bytes of the code at which stages start, and its end."""
        counts = np.diff(self._columns)
        widths = np.where(np.equal(self.families, PRODUCTS), 2 * counts, HEADER_BYTES + counts)
        return np.concatenate([[0], np.cumsum(widths)])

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
        longest = min(self.dims, self._columns[1])
        return 0.52 * math.sqrt(longest) / CODE_LENGTH + self._projection_error + 64 * ROUNDING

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
        codes = np.empty((len(values), self.edges[-1]), np.int8)
        terms = np.empty((len(values), len(self.families), 3), np.float32)
        lengths = np.empty((len(values), len(self.families), 2))
        wide = self.families.count(PRODUCTS)
        _to_shorts(values, self._columns[: wide + 1], codes.view(np.int16), terms, lengths)
        if wide < len(self.families):
            _to_bytes(
                values, self._columns, self.edges, codes, codes.view(np.int16), terms, lengths
            )
        rounding = (2 * len(self.edges) + 32) * ROUNDING
        _fill_terms(points.squares, lengths, doubt, rounding, terms)
        return codes.view(np.uint8), terms


# The encoders note each stage's scale in `terms`, and in `lengths` (n, stages, 2) its true squared
# length and what that counts for in the bound.


@kernel(fastmath={"reassoc", "contract"})
def _to_shorts(values: Array, columns: Array, codes: Array, terms: Array, lengths: Array) -> None:
    for i in range(len(values)):
        for stage in range(len(columns) - 1):
            part = values[i, columns[stage] : columns[stage + 1]]
            code = codes[i, columns[stage] : columns[stage + 1]]
            true = square(part)
            scale = np.float32((math.sqrt(true) + _NEGLIGIBLE) / CODE_LENGTH)
            inverse, coded = np.float32(1) / scale, np.int32(0)
            for j in range(len(part)):
                step = np.int32(np.rint(part[j] * inverse))
                code[j] = step
                coded = np.int32(coded + np.int32(step * step))
            terms[i, stage, SCALE] = scale
            lengths[i, stage, 0], lengths[i, stage, 1] = true, coded * np.float64(scale) ** 2


@kernel
def _to_bytes(
    values: Array,
    columns: Array,
    edges: Array,
    codes: Array,
    headers: Array,
    terms: Array,
    lengths: Array,
) -> None:
    """Stages after the first. Coordinates 0 and 1 of every 4 share one sum, and 2 and 3 another."""
    for i in range(len(values)):
        for stage in range(1, len(columns) - 1):
            part = values[i, columns[stage] : columns[stage + 1]]
            code = codes[i, edges[stage] + HEADER_BYTES : edges[stage + 1]]
            first = second = peak = 0.0
            for j in range(0, len(part), 4):
                a, b = np.float64(part[j]) ** 2, np.float64(part[j + 1]) ** 2
                c, d = np.float64(part[j + 2]) ** 2, np.float64(part[j + 3]) ** 2
                first, second = first + (a + b), second + (c + d)
                peak = max(peak, max(max(a, b), max(c, d)))
            room = _HALF_LENGTH - 0.51 * math.sqrt(len(part) / 2)  # rounding may lengthen a half
            needed = max(math.sqrt(max(first, second)) / room, math.sqrt(peak) / BIAS)
            scale = np.float32(needed + _NEGLIGIBLE)
            inverse, error, low, high = 1 / np.float64(scale), 0.0, np.int64(0), np.int64(0)
            for j in range(len(part)):
                steps = part[j] * inverse
                step = np.int64(np.rint(steps))
                code[j] = step
                error += (steps - step) ** 2
                low, high = low + step * (j & 2 == 0), high + step * (j & 2 != 0)
            header = edges[stage] // 2
            headers[i, header], headers[i, header + 1] = -BIAS * low, -BIAS * high
            true, typical = first + second, 0.0014 * math.sqrt(len(part))  # the best c is a / |u|
            loss = typical * true + (1 + 1 / typical) * error * np.float64(scale) ** 2
            terms[i, stage, SCALE] = scale
            lengths[i, stage, 0], lengths[i, stage, 1] = true, true - loss


@kernel
def _fill_terms(
    squares: Array, lengths: Array, doubt: float, rounding: float, terms: Array
) -> None:
    for i in range(len(squares)):
        offset, outside = -(2 * doubt + rounding) * squares[i], (1 + doubt) * squares[i]
        for stage in range(lengths.shape[1]):
            outside -= lengths[i, stage, 0]
            offset += lengths[i, stage, 1]
            terms[i, stage, OFFSET] = offset
        tail = outside if doubt and outside > 0 else 0.0
        for stage in range(lengths.shape[1] - 1, -1, -1):
            terms[i, stage, TAIL] = math.sqrt(tail)
            tail += lengths[i, stage, 0]
