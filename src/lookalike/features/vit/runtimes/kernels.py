"""A transformer's steps. Each works row by row, so a token never sees its batch or its thread.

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
from lookalike.features.vit.quantise import RUN, SHORT_NORM
from lookalike.features.vit.runtimes.geometry import (
    BAND,
    BY_ROW,
    GELU,
    HEAD,
    NORMALISED,
    ROWS,
    SHORTS,
    TOKEN_STEP,
    tile_columns,
)
from lookalike.features.vit.runtimes.rows import (
    exponentiate,
    interleave,
    largest_in_head,
    polynomial,
    round_to_bytes,
    round_to_shorts,
    squared_scale,
)
from lookalike.features.vit.runtimes.tiles import (
    byte_tile,
    narrow_tile,
    prefetch_tile,
    scale_tile,
    short_tile,
)
from lookalike.features.vit.spec import EPSILON

inlined = callee(fastmath=True, error_model="numpy", forceinline=True)
# Pointers. An array that only the intrinsics touch arrives as an int, its address.
Floats: TypeAlias = Any
Bytes: TypeAlias = Any
Ints: TypeAlias = Any


ISA = instruction_set()
COLUMNS, VNNI = tile_columns(ISA.width), ISA.vnni


def compile_entries() -> dict[str, Any]:
    """None on a CPU without x86's integer products, where ONNX Runtime is faster."""
    entries = layout, linear, multiply, attend, normalise
    return {entry.__name__: exported(entry) for entry in entries if ISA.width >= 32}


def layout(out: Ints) -> None:
    """What the packing of the weights depends on."""
    out[0], out[1] = COLUMNS, VNNI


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


def normalise(inputs: Floats, count: int, width: int, gain: Floats, outputs: Floats) -> None:
    x, out = carray(inputs, (count, width)), carray(outputs, (count, width))
    for r in range(count):
        _normalise(x[r], gain, out[r])


@inlined
def _to_bytes(row: Array, by_row: bool, scales: Array, codes: int) -> None:
    """One row of a tile: a scale and 64 codes for each run."""
    largest = f32(1e-30)
    for run in range(len(scales)):
        scales[run] = squared_scale(row.ctypes.data + 4 * RUN * run)
        largest = max(largest, scales[run])
    for run in range(len(scales)):
        scales[run] = scale = math.sqrt(max(scales[run], largest if by_row else f32(1e-30)))
        round_to_bytes(row.ctypes.data + 4 * RUN * run, f32(1) / scale, codes + run * RUN * ROWS)


@inlined
def _to_shorts(row: Array, codes: int) -> f32:
    """Returns the row's scale, at which its norm is SHORT_NORM."""
    squares = f32(1e-30)
    for k in range(len(row)):
        squares += row[k] * row[k]
    scale = math.sqrt(squares) / f32(SHORT_NORM)
    round_to_shorts(row.ctypes.data, len(row), f32(1) / scale, codes)
    return scale


def linear(
    inputs: Floats,
    count: int,
    depth: int,
    first: int,
    gain: Floats,
    panels: int,
    starts: int,
    by_column: int,
    bias: int,
    rounding: int,
    steps: int,
    out: int,
    width: int,
    add: int,
    codes: int,
    spare: Floats,
    tile: Floats,
    int_tile: Ints,
) -> None:
    """out = first(inputs) @ weights + bias, or `out +=` that."""
    runs, x = depth // RUN, carray(inputs, (count, depth))
    floats = carray(spare, depth + BAND * runs)
    row, scales = floats[:depth], floats[depth:]  # (tiles, runs, ROWS); for shorts, (rows,)
    sums = carray(tile, 1).ctypes.data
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
            if rounding == SHORTS:
                scales[r] = _to_shorts(source, codes + 2 * r * depth)
            else:
                place = (r - r % ROWS) * runs + r % ROWS
                own = scales[place : place + runs * ROWS : ROWS]
                _to_bytes(source, rounding == BY_ROW, own, codes + place * RUN)
        for left in range(0, width, COLUMNS):
            for r in range(0, height, ROWS):
                corner = out + 4 * ((top + r) * width + left)
                prefetch_tile(corner, 4 * width)
                if rounding == SHORTS:
                    a, panel = codes + 2 * r * depth, panels + 2 * left * depth
                    short_tile(a, 2 * depth, panel, depth // 2, carray(int_tile, 1), 4 * COLUMNS)
                    for i in range(ROWS):
                        for j in range(i * COLUMNS, (i + 1) * COLUMNS):
                            tile[j] = f32(int_tile[j]) * scales[r + i]
                else:
                    a, panel = codes + r * depth, panels + left * depth
                    ahead = panel + depth * COLUMNS * (BAND + r) // BAND  # in the next panel
                    start = starts + 4 * left * runs
                    byte_tile(a, scales[r * runs :], runs, steps, panel, start, ahead, sums)
                scale_tile(sums, by_column + 4 * left, bias + 4 * left, corner, 4 * width, add)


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
    first: int,
    last: int,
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
    """softmax(q k^T / 8) v for one image's tokens first:last, head by head, in int16."""
    padded = -(-tokens // TOKEN_STEP) * TOKEN_STEP
    qkv, out = carray(inputs, (tokens, 3 * width)), carray(outputs, (last, width))
    # In the first three, an int32 holds a pair of int16.
    rounded = carray(head_space, (padded, HEAD // 2))
    keys = carray(key_space, (-(-padded // COLUMNS), HEAD // 2, COLUMNS))
    values = carray(value_space, (HEAD // COLUMNS, padded // 2, COLUMNS))
    mixed = carray(mixed_space, (ROWS, HEAD))
    scores, units = carray(score_space, (ROWS, padded)), carray(unit_space, ROWS)
    for left in range(0, width, HEAD):
        value_unit = _round_head(qkv, 2 * width + left, rounded)
        for k in range(HEAD // 2):
            rounded[tokens, k] = 0  # an odd last token's partner
        for k in range(0, HEAD, 16):
            for t in range(padded // 2):
                upper, lower = rounded[2 * t, k // 2 :], rounded[2 * t + 1, k // 2 :]
                interleave(upper, lower, values[k // COLUMNS, t, k % COLUMNS :])
        scale = _round_head(qkv, width + left, rounded)
        for t in range(0, padded, TOKEN_STEP):
            for k in range(HEAD // 2):
                target = keys[t // COLUMNS, k, t % COLUMNS :]
                for i in range(TOKEN_STEP):
                    target[i] = rounded[t + i, k]
        scale *= _round_head(qkv, left, rounded) * f32(math.log2(math.e) / math.sqrt(HEAD))
        whole = padded // COLUMNS * COLUMNS
        for top in range(first, last, ROWS):
            queries = rounded[top]
            for t in range(0, whole, COLUMNS):
                panel = keys[t // COLUMNS]
                short_tile(queries, 2 * HEAD, panel, HEAD // 2, scores[0, t:], 4 * padded)
            for t in range(whole, padded, TOKEN_STEP):
                part = keys[t // COLUMNS, 0, t % COLUMNS :]
                narrow_tile(queries, 2 * HEAD, part, HEAD // 2, scores[0, t:], 4 * padded)
            height = min(ROWS, last - top)
            for r in range(height):
                units[r] = exponentiate(scores[r], padded, scale)
            for r in range(height):
                total = units[r] - f32(padded - tokens) * scores[r, tokens - 1]
                # Each share fits int16, and their sum with the values fits int32.
                factor = min(f32(32000), f32(2e9 / LEVELS) / total)
                round_to_shorts(scores[r], padded, factor, shares + 2 * padded * r)
                units[r] = value_unit / (factor * total)
            for k in range(0, HEAD, COLUMNS):
                panel = values[k // COLUMNS]
                short_tile(shares, 2 * padded, panel, (tokens + 1) // 2, mixed[0, k:], 4 * HEAD)
            for r in range(height):
                result = out[top + r, left:]
                for k in range(HEAD):
                    result[k] = f32(mixed[r, k]) * units[r]
