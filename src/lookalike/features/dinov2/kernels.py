"""A transformer's steps for AVX2. Each works row by row, so a token never sees its batch.

They are C functions that allocate nothing (see `native`). Arrays are contiguous, and have room for
a tile that runs past the last row. Importing this module compiles them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numba import carray, cfunc, njit, types
from numpy import float32 as f32

from lookalike.arrays import Array
from lookalike.features.dinov2.native import BAND, COLUMNS, GELU, NORMALISED, ROWS
from lookalike.features.dinov2.quantise import LANE_NORM, LARGEST, RUN
from lookalike.features.dinov2.tiles import byte_tile, float_tile, largest_squares, scale_tile
from lookalike.features.dinov2.weights import EPSILON, HEAD

OPTIONS = {"fastmath": True, "error_model": "numpy"}
Floats: TypeAlias = Any  # a pointer, as is Bytes; an array that only tiles read arrives as an int
Bytes: TypeAlias = Any
TYPES = {"Floats": types.CPointer(types.float32), "Bytes": types.CPointer(types.uint8)}


def exported(function: Callable[..., None]) -> Any:
    parameters = [kind for name, kind in function.__annotations__.items() if name != "return"]
    return cfunc(types.void(*(TYPES.get(kind, types.int64) for kind in parameters)), **OPTIONS)(
        function
    )


def _polynomial(
    function: Callable[[float], float], low: float, high: float, degree: int
) -> tuple[f32, ...]:
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (low, high))
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].astype(f32))


# The normal distribution function is 1/2 + x * p(x^2) within 1e-4, out to where it is flat.
FLAT = 4.0
NORMAL = _polynomial(lambda s: math.erf((s / 2) ** 0.5) / 2 / s**0.5, 0, FLAT**2, 7)
POWER_OF_TWO = _polynomial(lambda x: 2**x, 0, 1, 3)  # within 2e-4


@njit(forceinline=True, **OPTIONS)
def _normalise(source: Array, gain: Floats, row: Array) -> None:
    mean = squares = f32(0)
    for k in range(len(row)):
        mean += source[k]
    mean /= f32(len(row))
    for k in range(len(row)):
        squares += (source[k] - mean) * (source[k] - mean)
    factor = f32(1 / math.sqrt(squares / len(row) + EPSILON))
    for k in range(len(row)):
        row[k] = (source[k] - mean) * factor * gain[k]


@njit(forceinline=True, **OPTIONS)
def _gelu(source: Array, row: Array) -> None:
    for k in range(len(row)):
        value = max(source[k], f32(-FLAT))
        inside = min(value, f32(FLAT))
        p = f32(0)
        for coefficient in NORMAL:
            p = p * (inside * inside) + coefficient
        row[k] = value * (f32(0.5) + inside * p)


@njit(forceinline=True, **OPTIONS)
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


@exported
def linear(
    inputs: Floats,
    count: int,
    depth: int,
    first: int,
    gain: Floats,
    panels: int,
    starts: int,
    scales: int,
    bias: int,
    steps: int,
    out: int,
    width: int,
    add: int,
    spare_bytes: Bytes,
    spare_floats: Floats,
) -> None:
    """out = first(inputs) @ weights + bias, or `out +=` that. Each row gets its own byte scale."""
    x, codes = carray(inputs, (count, depth)), carray(spare_bytes, (BAND, depth))
    spare = carray(spare_floats, depth + BAND + ROWS * COLUMNS)
    row, by_row, sums = spare[:depth], spare[depth:], spare[depth + BAND :].ctypes.data
    for top in range(0, count, BAND):
        height = min(BAND, count - top)
        for r in range(height):
            source, target = x[top + r], codes[r]
            if first == NORMALISED:
                _normalise(source, gain, row)
                source = row
            elif first == GELU:
                _gelu(source, row)
                source = row
            single, lane = largest_squares(source.ctypes.data, depth)
            by_row[r] = math.sqrt(max(single / LARGEST**2, lane / LANE_NORM**2, 1e-30))
            factor = f32(1) / by_row[r]
            for k in range(depth):
                target[k] = np.int32(source[k] * factor + f32(128.5))
        for left in range(0, width, COLUMNS):
            panel, start = panels + left * depth, starts + 4 * left * (depth // RUN)
            for r in range(0, height, ROWS):
                byte_tile(codes.ctypes.data + r * depth, depth, steps, panel, start, sums)
                corner = out + 4 * ((top + r) * width + left)
                row_scales, column_scales = by_row.ctypes.data + 4 * r, scales + 4 * left
                scale_tile(
                    sums, row_scales, column_scales, bias + 4 * left, corner, 4 * width, add != 0
                )


@exported
def multiply(x: int, count: int, depth: int, panels: int, out: int, width: int) -> None:
    """out = x @ weights in float32."""
    for top in range(0, count, ROWS):
        for left in range(0, width, COLUMNS):
            panel, corner = panels + 4 * left * depth, out + 4 * (top * width + left)
            float_tile(x + 4 * top * depth, 4 * depth, panel, depth, corner, 4 * width)


@exported
def attend(
    inputs: Floats,
    tokens: int,
    queries: int,
    outputs: Floats,
    width: int,
    key_space: Floats,
    value_space: Floats,
    score_space: Floats,
    spare_floats: Floats,
) -> None:
    """softmax(q k^T / 8) v for one image's first `queries` tokens, head by head."""
    padded = -(-tokens // COLUMNS) * COLUMNS
    qkv, out = carray(inputs, (tokens, 3 * width)), carray(outputs, (queries, width))
    keys = carray(key_space, (padded // COLUMNS, HEAD, COLUMNS))
    values = carray(value_space, (HEAD // COLUMNS, padded, COLUMNS))
    scores, mixed = carray(score_space, (ROWS, padded)), carray(spare_floats, (ROWS + 1, HEAD))
    totals = mixed[ROWS]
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
