"""Lower bounds on L1 from byte codes.

Split the columns into pools, and let s be a point's sum over each. By the triangle inequality,

    |q - r|_1  >=  sum |s_q - s_r|,

which is tight where a pool's columns move together; pools of one column give the distance itself.
A sum is clipped to a window of 255 steps and rounded to a byte c. For any two numbers,
|a - b| = |clipped a - clipped b| + |overshoot of a - overshoot of b|, so with E for a row's total
rounding and V for its total overshoot,

    |q - r|_1  >=  step * sum |c_q - c_r|  -  E_q - E_r  +  |V_q - V_r|.

E is measured row by row, and is the row's offset; V is its tail. The offset also gives up what
float32 can lose in the pools, the rounding and the tile: (pool size + 2 stages + 16) 2^-24 of
the sum of all magnitudes involved.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lookalike.arrays import Array, padded
from lookalike.compute.jit import kernel
from lookalike.compute.simd import MOST_STEPS
from lookalike.compute.workers import Workers
from lookalike.neighbors.screen.frame import ROUNDING, Points
from lookalike.neighbors.screen.tile import DIFFERENCES, OFFSET, SCALE, TAIL
from lookalike.neighbors.screen.tree import arrange


def similar_columns(sample: Array, workers: Workers) -> Array:
    """An order of the columns in which aligned runs of 4, 8, 16... are strongly correlated."""
    return arrange(np.ascontiguousarray(sample[:256].T), 2, workers, care=4)


@dataclass(frozen=True)
class Pooling:
    """A level of the screen: sums over runs of `size` (a power of 4) of the `columns`."""

    size: int
    columns: Array
    low: Array  # float32: where each pool's window starts
    step: float
    error = 256 * ROUNDING

    @classmethod
    def fit(cls, sample: Array, size: int, columns: Array) -> Self:
        """Narrow the windows for as long as less is lost by clipping than is won in rounding."""
        sums = _pooled(sample[:256], size, columns, {})
        least, most, mean = sums.min(axis=0), sums.max(axis=0), sums.mean(axis=0)
        squares = np.zeros(len(sums))
        best, lowest, window = None, math.inf, max(float((most - least).max()), 1e-9)
        for _ in range(16):
            low = np.clip(mean - window / 2, least, np.maximum(least, most - window))
            level = cls(size, columns, low, float(np.float32(window / 255)))
            _, terms = replace(level, size=1).encode(Points(sums, squares, {}))
            loss = float((terms[:, 0, TAIL] / 2 - terms[:, 0, OFFSET]).mean())
            if best and loss >= lowest:
                break
            best, lowest, window = level, loss, window / 1.5
        assert best
        return best

    @cached_property
    def edges(self) -> Array:
        """The bytes of the code at which stages start, and its end."""
        return np.array([*range(0, len(self.low), 8 * MOST_STEPS), len(self.low)])

    @property
    def families(self) -> list[int]:
        return [DIFFERENCES] * (len(self.edges) - 1)

    def encode(self, points: Points) -> tuple[Array, Array]:
        """The codes (n, bytes) and the terms (n, stages, 3)."""
        sums = _pooled(points.values, self.size, self.columns, points.pools)
        codes = np.empty(sums.shape, np.uint8)
        terms = np.empty((len(sums), len(self.edges) - 1, 3), np.float32)
        errors, overshoots = np.empty((2, len(sums)))
        _round(sums, self.low, np.float32(1 / self.step), codes, errors, overshoots)
        magnitude = np.sqrt(points.squares * points.values.shape[1])  # |x|_1 <= sqrt(d) |x|_2
        magnitude += self.step * (255 * len(self.low) + overshoots)
        rounding = (self.size + 2 * len(self.edges) + 16) * ROUNDING
        terms[:, :, SCALE] = self.step
        terms[:, :, OFFSET] = -(self.step * errors + rounding * magnitude)[:, None]
        terms[:, :, TAIL] = self.step * overshoots[:, None]
        return codes, terms


def _pooled(values: Array, size: int, columns: Array, known: dict[int, Array]) -> Array:
    if size == 1:
        return values
    if size not in known:
        finer = _pooled(values, size // 4, columns, known)
        members = columns if size == 4 else np.arange(finer.shape[1], dtype=np.int32)
        known[size] = np.zeros((len(values), padded(len(members) // 4)), np.float32)
        _add_fours(finer, members.view(np.uint32).reshape(-1, 4), known[size])
    return known[size]


@kernel
def _add_fours(values: Array, members: Array, sums: Array) -> None:
    for i in range(len(values)):
        row = values[i]
        for j in range(len(members)):
            first = row[members[j, 0]] + row[members[j, 1]]
            sums[i, j] = first + (row[members[j, 2]] + row[members[j, 3]])


@kernel(fastmath={"reassoc"})
def _round(
    sums: Array, low: Array, inverse: float, codes: Array, errors: Array, overshoots: Array
) -> None:
    for i in range(len(sums)):
        error = overshoot = 0.0
        for j in range(len(low)):
            steps = (sums[i, j] - low[j]) * inverse
            clipped = min(max(steps, np.float32(0)), np.float32(255))
            code = np.rint(clipped)
            codes[i, j] = np.int32(code)
            error += abs(clipped - code)
            overshoot += abs(steps - clipped)
        errors[i], overshoots[i] = error, overshoot
