"""A transformer's steps for AVX2. Each works row by row, so a token never sees its batch.

Arrays are C-contiguous, and a tile may run past the last token: see `avx2.Scratch`.
"""

import math

import numpy as np
from numpy import float32 as f32

from lookalike.arrays import Array
from lookalike.features.dinov2.quantise import LANE_NORM, LARGEST
from lookalike.features.dinov2.tiles import (
    COLUMNS,
    ROWS,
    byte_tile,
    float_tile,
    largest_squares,
    scale_tile,
)
from lookalike.features.dinov2.weights import EPSILON, HEAD
from lookalike.jit import kernel

AS_IS, NORMALISED, GELU = range(3)  # what `linear` does to its input first
BAND = 8 * ROWS  # rows that meet each panel of weights while it is in the first-level cache


def _polynomial(function: object, low: float, high: float, degree: int) -> tuple[f32, ...]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].astype(f32))


# The normal distribution function is 1/2 + x * p(x^2) within 1e-4, out to where it is flat.
FLAT = 4.0
NORMAL = _polynomial(lambda s: math.erf((s / 2) ** 0.5) / 2 / s**0.5, 0, FLAT**2, 7)
POWER_OF_TWO = _polynomial(lambda x: 2**x, 0, 1, 3)  # within 2e-4


@kernel(fastmath=True)
def linear(
    x: Array,
    first: int,
    gain: Array,
    panels: Array,
    starts: Array,
    scales: Array,
    bias: Array,
    out: Array,
    add: bool,
) -> None:
    """out = first(x) @ weights + bias, or `out +=` that. Each row gets its own byte scale."""
    count, depth = x.shape
    row = np.empty(depth, f32)
    codes = np.empty((BAND, depth), np.uint8)
    by_row = np.empty(BAND, f32)
    space = np.empty(ROWS * COLUMNS + 16, np.int32)
    sums = space.ctypes.data + -np.int64(space.ctypes.data) % 64
    for top in range(0, count, BAND):
        height = min(BAND, count - top)
        for r in range(height):
            source = x[top + r]
            if first == NORMALISED:
                mean = squares = f32(0)
                for k in range(depth):
                    mean += source[k]
                mean /= f32(depth)
                for k in range(depth):
                    squares += (source[k] - mean) * (source[k] - mean)
                factor = f32(1 / math.sqrt(squares / depth + EPSILON))
                for k in range(depth):
                    row[k] = (source[k] - mean) * factor * gain[k]
                source = row
            elif first == GELU:
                for k in range(depth):
                    value = max(source[k], f32(-FLAT))
                    inside = min(value, f32(FLAT))
                    p = f32(0)
                    for coefficient in NORMAL:
                        p = p * (inside * inside) + coefficient
                    row[k] = value * (f32(0.5) + inside * p)
                source = row
            single, lane = largest_squares(source.ctypes.data, depth)
            by_row[r] = math.sqrt(max(single / LARGEST**2, lane / LANE_NORM**2, 1e-30))
            factor = f32(1) / by_row[r]
            target = codes[r]
            for k in range(depth):
                target[k] = np.int32(source[k] * factor + f32(128.5))
        for p in range(len(panels)):
            left = 4 * COLUMNS * p
            panel, start = panels[p].ctypes.data, starts[p].ctypes.data
            for r in range(0, height, ROWS):
                byte_tile(codes.ctypes.data + r * depth, depth, panels.shape[2], panel, start, sums)
                corner = out.ctypes.data + (top + r) * out.strides[0] + left
                column_scales, biases = scales.ctypes.data + left, bias.ctypes.data + left
                row_scales = by_row.ctypes.data + 4 * r
                scale_tile(sums, row_scales, column_scales, biases, corner, out.strides[0], add)


@kernel
def multiply(x: Array, panels: Array, out: Array) -> None:
    """out = x @ weights in float32, for panels of (depth, 16)."""
    for top in range(0, len(x), ROWS):
        for p in range(len(panels)):
            corner = out[top].ctypes.data + 4 * COLUMNS * p
            panel = panels[p].ctypes.data
            float_tile(x[top].ctypes.data, x.strides[0], panel, x.shape[1], corner, out.strides[0])


@kernel(fastmath=True)
def attend(qkv: Array, tokens: int, queries: int, keys: Array, values: Array, out: Array) -> None:
    """softmax(q k^T / 8) v for one image's first `queries` tokens, head by head."""
    width = out.shape[1]
    padded = len(keys) * COLUMNS
    scores = np.empty((ROWS, padded), f32)
    mixed = np.empty((ROWS, HEAD), f32)
    totals = np.empty(ROWS, f32)
    for left in range(0, width, HEAD):
        for t in range(padded):
            # Padding repeats the last key, which leaves each row's maximum as it is.
            token = qkv[min(t, tokens - 1)]
            key, value = token[width + left :], token[2 * width + left :]
            panel = keys[t // COLUMNS]
            for k in range(HEAD):
                panel[k, np.uint64(t % COLUMNS)] = key[k] * f32(math.log2(math.e) / math.sqrt(HEAD))
            for p in range(HEAD // COLUMNS):
                for k in range(COLUMNS):
                    values[p, t, k] = value[p * COLUMNS + k]
        for top in range(0, queries, ROWS):
            query = qkv[top].ctypes.data + 4 * left
            for p in range(len(keys)):
                corner = scores.ctypes.data + 4 * COLUMNS * p
                float_tile(query, qkv.strides[0], keys[p].ctypes.data, HEAD, corner, 4 * padded)
            height = min(ROWS, queries - top)
            for r in range(height):
                totals[r] = _exponentiate(scores[r], tokens)
            for p in range(HEAD // COLUMNS):
                corner = mixed.ctypes.data + 4 * COLUMNS * p
                panel_address = values[p].ctypes.data
                float_tile(scores.ctypes.data, 4 * padded, panel_address, tokens, corner, 4 * HEAD)
            for r in range(height):
                target = out[top + r, left:]
                for k in range(HEAD):
                    target[k] = mixed[r, k] / totals[r]


@kernel(fastmath=True)
def _exponentiate(scores: Array, tokens: int) -> f32:
    """Replace scores by 2 ** (score - largest), and sum the first `tokens` of them."""
    largest = scores[0]
    for t in range(len(scores)):
        largest = max(largest, scores[t])
    total = f32(0)
    for t in range(len(scores)):
        exponent = max(scores[t] - largest, f32(-60))  # far from the slow subnormal numbers
        whole = np.floor(exponent)
        p = f32(0)
        for coefficient in POWER_OF_TWO:
            p = p * (exponent - whole) + coefficient
        scores[t] = np.int32(f32(p).view(np.int32) + (np.int32(whole) << 23)).view(f32)
        total += scores[t]
    return total - f32(len(scores) - tokens) * scores[tokens - 1]
