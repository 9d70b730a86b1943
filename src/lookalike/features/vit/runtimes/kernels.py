"""A transformer's steps for AVX2. Each works row by row, so a token never sees its batch.

They are C functions that allocate nothing (see `compute.native`). Arrays are contiguous, and have
room for a tile that runs past the last row.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

from numpy import float32 as f32

from lookalike.arrays import Array
from lookalike.compute.jit import callee, carray, exported
from lookalike.compute.simd import instruction_set
from lookalike.features.vit.quantise import LANE_NORM, LARGEST, RUN
from lookalike.features.vit.runtimes.geometry import BAND, COLUMNS, GELU, HEAD, NORMALISED, ROWS
from lookalike.features.vit.runtimes.rows import (
    exponentiate,
    interleave,
    largest_in_head,
    largest_squares,
    polynomial,
    round_to_bytes,
    round_to_shorts,
)
from lookalike.features.vit.runtimes.tiles import byte_tile, prefetch_tile, scale_tile, short_tile
from lookalike.features.vit.spec import EPSILON

inlined = callee(fastmath=True, error_model="numpy", forceinline=True)
# Pointers. An array that only the intrinsics touch arrives as an int, its address.
Floats: TypeAlias = Any
Bytes: TypeAlias = Any
Ints: TypeAlias = Any


def compile_entries() -> dict[str, Any]:
    """None where ONNX Runtime is faster."""
    isa = instruction_set()
    suits = isa.products and not isa.vnni
    return {f.__name__: exported(f) for f in (linear, multiply, attend) if suits}


# The normal distribution function is 1/2 + x * p(x^2) within 1e-4, out to where it is flat.
FLAT = 4.0
NORMAL = tuple(map(f32, polynomial(lambda s: math.erf((s / 2) ** 0.5) / 2 / s**0.5, FLAT**2, 7)))
# Of queries, keys and values: the gap between two scores, at most 2 * 64 * LEVELS**2, fits int32.
LEVELS = 4000


@inlined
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


@inlined
def _gelu(source: Array, row: Array) -> None:
    for k in range(len(row)):
        value = max(source[k], f32(-FLAT))
        inside = min(value, f32(FLAT))
        p = f32(0)
        for coefficient in NORMAL:
            p = p * (inside * inside) + coefficient
        row[k] = value * (f32(0.5) + inside * p)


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
    runs = depth // RUN
    x, codes = carray(inputs, (count, depth)), carray(spare_bytes, (BAND // ROWS, runs, ROWS, RUN))
    spare = carray(spare_floats, depth + BAND + ROWS * COLUMNS)
    row, by_row, sums = spare[:depth], spare[depth:], spare[depth + BAND :].ctypes.data
    for top in range(0, count, BAND):
        height = min(BAND, count - top)
        for r in range(height):
            source = x[top + r]
            if first == NORMALISED:
                _normalise(source, gain, row)
                source = row
            elif first == GELU:
                _gelu(source, row)
                source = row
            single, lane = largest_squares(source.ctypes.data, depth)
            by_row[r] = math.sqrt(max(single / LARGEST**2, lane / LANE_NORM**2, 1e-30))
            factor = f32(1) / by_row[r]
            for run in range(runs):
                target = codes[r // ROWS, run, r % ROWS].ctypes.data
                round_to_bytes(source.ctypes.data + 4 * RUN * run, factor, target)
        for left in range(0, width, COLUMNS):
            panel, start = panels + left * depth, starts + 4 * left * runs
            for r in range(0, height, ROWS):
                corner = out + 4 * ((top + r) * width + left)
                prefetch_tile(corner, 4 * width)
                ahead = panel + depth * (COLUMNS + 2 * (r // ROWS))  # a band fetches the next panel
                byte_tile(codes.ctypes.data + r * depth, runs, steps, panel, start, ahead, sums)
                row_scales, column_scales = by_row.ctypes.data + 4 * r, scales + 4 * left
                scale_tile(
                    sums, row_scales, column_scales, bias + 4 * left, corner, 4 * width, add != 0
                )


def multiply(x: int, count: int, depth: int, panels: int, out: int, width: int) -> None:
    """out = x @ weights, from int16 to int32."""
    for top in range(0, count, ROWS):
        for left in range(0, width, COLUMNS):
            panel, corner = panels + 2 * left * depth, out + 4 * (top * width + left)
            short_tile(x + 2 * top * depth, 2 * depth, panel, depth // 2, corner, 4 * width)


@inlined
def _round_head(qkv: Array, left: int, pairs: Array) -> f32:
    """One head's columns as int16, into `pairs`. Returns the value of one level."""
    corner, stride = qkv.ctypes.data + 4 * left, qkv.strides[0]
    largest = max(largest_in_head(corner, stride, len(qkv)), f32(1e-10))
    factor = f32(LEVELS) / largest
    for t in range(len(pairs)):  # padding repeats the last token, which changes no maximum
        round_to_shorts(corner + min(t, len(qkv) - 1) * stride, HEAD, factor, pairs[t].ctypes.data)
    return largest / f32(LEVELS)


def attend(
    inputs: Floats,
    tokens: int,
    queries: int,
    outputs: Floats,
    width: int,
    head_space: Ints,
    key_space: Ints,
    value_space: Ints,
    mixed_space: Ints,
    score_space: Floats,
    unit_space: Floats,
    shares: int,
) -> None:
    """softmax(q k^T / 8) v for one image's first `queries` tokens, head by head, in int16."""
    padded = -(-tokens // COLUMNS) * COLUMNS
    qkv, out = carray(inputs, (tokens, 3 * width)), carray(outputs, (queries, width))
    # In the first three, an int32 holds a pair of int16.
    rounded = carray(head_space, (padded, HEAD // 2))
    keys = carray(key_space, (padded // COLUMNS, HEAD // 2, COLUMNS))
    values = carray(value_space, (HEAD // COLUMNS, padded // 2, COLUMNS))
    mixed = carray(mixed_space, (ROWS, HEAD))
    scores, units = carray(score_space, (ROWS, padded)), carray(unit_space, ROWS)
    for left in range(0, width, HEAD):
        value_unit = _round_head(qkv, 2 * width + left, rounded)
        for k in range(HEAD // 2):
            rounded[tokens, k] = 0  # an odd last token's partner
        for p in range(HEAD // COLUMNS):
            for t in range(padded // 2):
                upper, lower = rounded[2 * t, 8 * p :], rounded[2 * t + 1, 8 * p :]
                interleave(upper.ctypes.data, lower.ctypes.data, values[p, t].ctypes.data)
        scale = _round_head(qkv, width + left, rounded)
        for p in range(len(keys)):
            for k in range(HEAD // 2):
                for t in range(COLUMNS):
                    keys[p, k, t] = rounded[p * COLUMNS + t, k]
        scale *= _round_head(qkv, left, rounded) * f32(math.log2(math.e) / math.sqrt(HEAD))
        for top in range(0, queries, ROWS):
            for p in range(len(keys)):
                corner = scores.ctypes.data + 4 * COLUMNS * p
                short_tile(
                    rounded[top].ctypes.data,
                    2 * HEAD,
                    keys[p].ctypes.data,
                    HEAD // 2,
                    corner,
                    4 * padded,
                )
            height = min(ROWS, queries - top)
            for r in range(height):
                units[r] = exponentiate(scores[r].ctypes.data, padded, scale)
            for r in range(height):
                total = units[r] - f32(padded - tokens) * scores[r, tokens - 1]
                # Each share fits int16, and their sum with the values fits int32.
                factor = min(f32(32000), f32(2e9 / LEVELS) / total)
                round_to_shorts(scores[r].ctypes.data, padded, factor, shares + 2 * padded * r)
                units[r] = value_unit / (factor * total)
            for p in range(HEAD // COLUMNS):
                corner = mixed.ctypes.data + 4 * COLUMNS * p
                short_tile(
                    shares, 2 * padded, values[p].ctypes.data, (tokens + 1) // 2, corner, 4 * HEAD
                )
            for r in range(height):
                target = out[top + r, left:]
                for k in range(HEAD):
                    target[k] = f32(mixed[r, k]) * units[r]
