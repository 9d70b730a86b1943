"""The float32 coordinates that all codes start from: centred, scaled, and of unit length first
under cosine.

Centring in float64 makes a huge common offset harmless. Coordinates are clipped, so that no square
overflows; clipping moves no two points apart, so a lower bound for clipped points is one for the
points. What remains is one float32 rounding, 2^-24 of each coordinate, which every level counts.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lookalike.arrays import Array, padded
from lookalike.compute.jit import callee, kernel
from lookalike.neighbors.request import frozen, kernel_dtype

ROUNDING = 2.0**-24
CLIP = 1e12


class Points(NamedTuple):
    values: Array  # float32 (n, padded(dims)), zero past `dims`
    squares: Array  # float64 (n,): squared lengths
    pools: dict[int, Array]  # sums over runs of columns, by their size, as levels ask for them


@dataclass(frozen=True)
class Frame:
    centre: Array
    unit: float  # a power of two
    normalise: bool

    @classmethod
    def fit(cls, sample: Array, normalise: bool) -> tuple[Self, Array]:
        """A frame in which a typical row has coordinates near 1, and the typical rows in it."""
        few = sample[:: max(1, len(sample) // 7)].astype(np.float64)
        if normalise:
            few /= np.maximum(np.linalg.norm(few, axis=1, keepdims=True), 1e-300)
        a, b, c = few[0], few[len(few) // 2], few[-1]
        median = np.clip(a, np.minimum(b, c), np.maximum(b, c))
        extents = np.abs(few - median).max(axis=1)
        extent = float(np.median(extents[extents > 0])) if extents.any() else 1.0
        unit = 2.0 ** -max(math.frexp(extent)[1], -400)

        values, squares, _ = cls(median, unit, normalise).place(sample)
        usual = squares <= 100 * np.quantile(squares, 0.75)  # an outlier would drag the mean along
        typical = values if usual.all() else values[usual]
        mean = typical.mean(axis=0)
        typical -= mean
        return cls(median + mean[: len(median)].astype(np.float64) / unit, unit, normalise), typical

    def place(self, rows: Array) -> Points:
        rows = np.asarray(rows, kernel_dtype(rows.dtype)).reshape(len(rows), -1)
        values = np.empty((len(rows), padded(len(self.centre))), np.float32)
        values[:, len(self.centre) :] = 0
        squares = np.empty(len(rows))
        _place(frozen(rows), frozen(self.centre), self.unit, self.normalise, values, squares)
        return Points(values, squares, {})


@callee(fastmath={"reassoc", "contract"})
def square(row: Array) -> float:
    total = 0.0
    for j in range(len(row)):
        total += np.float64(row[j]) * np.float64(row[j])
    return total


@kernel
def _place(
    rows: Array, centre: Array, unit: float, normalise: bool, values: Array, squares: Array
) -> None:
    for i in range(len(rows)):
        shrink = 1 / math.sqrt(max(square(rows[i]), 1e-300)) if normalise else 1.0
        for j in range(rows.shape[1]):
            value = np.float32((rows[i, j] * shrink - centre[j]) * unit)
            values[i, j] = min(max(value, np.float32(-CLIP)), np.float32(CLIP))
        squares[i] = square(values[i])
