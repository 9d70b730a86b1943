"""Passes over a row that the compiler would not vectorise well by itself."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lookalike.features.dinov2.emitter import (
    BYTES,
    FLOAT,
    FLOATS,
    INDEX,
    INT,
    INTS,
    SHORTS,
    Emitter,
)
from lookalike.features.dinov2.quantise import RUN
from lookalike.features.dinov2.weights import HEAD


def polynomial(function: Callable[[float], float], end: float, degree: int) -> tuple[float, ...]:
    """Coefficients, highest first, of a close fit to `function` from 0 to `end`."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (0, end))
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist())


POWER_OF_TWO = polynomial(lambda x: 2 ** (x / 2**23), 2**23, 3)  # within 2e-4


@intrinsic
def largest_squares(context: Any, row: Any, length: Any) -> Any:
    """Of a float32 row, the largest square and the largest sum of squares in a lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row, length = arguments
        e = Emitter(builder)

        def step(run: Any, largest: list[Any]) -> list[Any]:
            values = [e.load(FLOATS, e.at(e.at(row, run, 4 * RUN), i, 32)) for i in range(RUN // 8)]
            squares = [builder.fmul(value, value) for value in values]
            lanes = reduce(builder.fadd, squares)
            for partner in (1, 4):
                lanes = builder.fadd(lanes, e.shuffle(lanes, [i ^ partner for i in range(8)]))
            return [e.larger(largest[0], reduce(e.larger, squares)), e.larger(largest[1], lanes)]

        largest = e.accumulate([FLOATS(None)] * 2, builder.udiv(length, INDEX(RUN)), step)
        pair = [e.across(e.larger, vector) for vector in largest]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(types.float32, 2)(types.int64, types.int64), generate


@intrinsic
def largest_in_head(context: Any, corner: Any, stride: Any, rows: Any) -> Any:
    """The largest magnitude in 64 columns of float32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        corner, stride, rows = arguments
        e = Emitter(builder)

        def step(row: Any, largest: list[Any]) -> list[Any]:
            values = (
                e.load(FLOATS, e.at(e.at(corner, row, stride), i, 32)) for i in range(HEAD // 8)
            )
            sizes = [e.call("fabs.v8f32", FLOATS, value) for value in values]
            return [reduce(e.larger, sizes + largest)]

        return e.across(e.larger, *e.accumulate([FLOATS(None)], rows, step))

    return types.float32(types.int64, types.int64, types.int64), generate


@intrinsic
def round_to_bytes(context: Any, source: Any, factor: Any, target: Any) -> Any:
    """target = round(source * factor) + 128, for one run."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, factor, target = arguments
        e = Emitter(builder)
        for half in range(2):
            floats = [e.load(FLOATS, e.at(source, 4 * half + i, 32)) for i in range(4)]
            shifted = [e.fma(value, e.repeat(factor), FLOATS([128] * 8)) for value in floats]
            ints = [e.call("x86.avx.cvt.ps2dq.256", INTS, value) for value in shifted]
            shorts = [e.call("x86.avx2.packssdw", SHORTS, *ints[i : i + 2]) for i in (0, 2)]
            packed = builder.bitcast(e.call("x86.avx2.packuswb", BYTES, *shorts), INTS)
            e.store(e.shuffle(packed, [0, 4, 1, 5, 2, 6, 3, 7]), e.at(target, half, 32))

    return types.void(types.int64, types.float32, types.int64), generate


@intrinsic
def round_to_shorts(context: Any, source: Any, length: Any, factor: Any, target: Any) -> Any:
    """target = round(source * factor), from float32 to int16; `length` is a multiple of 16."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source, length, factor, target = arguments
        e = Emitter(builder)
        with cgutils.for_range(builder, builder.udiv(length, INDEX(16))) as loop:
            floats = e.halves(FLOATS, e.at(source, loop.index, 64))
            scaled = [builder.fmul(value, e.repeat(factor)) for value in floats]
            ints = [e.call("x86.avx.cvt.ps2dq.256", INTS, value) for value in scaled]
            packed = builder.bitcast(e.call("x86.avx2.packssdw", SHORTS, *ints), INTS)
            e.store(e.shuffle(packed, [0, 1, 4, 5, 2, 3, 6, 7]), e.at(target, loop.index, 32))

    return types.void(types.int64, types.int64, types.float32, types.int64), generate


@intrinsic
def interleave(context: Any, upper: Any, lower: Any, target: Any) -> Any:
    """target = upper[0], lower[0], upper[1], lower[1], ..., for 16 int16 of each."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        upper, lower, target = arguments
        e = Emitter(builder)
        order = ir.VectorType(INT, 32)([i // 2 + 16 * (i % 2) for i in range(32)])
        e.store(builder.shuffle_vector(e.load(SHORTS, upper), e.load(SHORTS, lower), order), target)

    return types.void(*[types.int64] * 3), generate


@intrinsic
def exponentiate(context: Any, row: Any, length: Any, scale: Any) -> Any:
    """Replace int32 scores by float32 2 ** ((score - largest) * scale), and return their sum."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row, length, scale = arguments
        e = Emitter(builder)
        steps = builder.udiv(length, INDEX(16))

        def compare(index: Any, largest: list[Any]) -> list[Any]:
            scores = e.halves(INTS, e.at(row, index, 64))
            return [e.call("smax.v8i32", INTS, largest[0], e.call("smax.v8i32", INTS, *scores))]

        (largest,) = e.accumulate([e.load(INTS, row)], steps, compare)
        largest = e.repeat(e.call("vector.reduce.smax.v8i32", INT, largest))

        def power(address: Any) -> Any:
            # In fixed point, the whole part lands on a float's exponent bits.
            gap = builder.sitofp(builder.sub(e.load(INTS, address), largest), FLOATS)
            exponent = builder.fmul(gap, e.repeat(builder.fmul(scale, FLOAT(2**23))))
            fixed = e.call("x86.avx.cvt.ps2dq.256", INTS, exponent)
            fixed = e.call("smax.v8i32", INTS, fixed, INTS([-60 << 23] * 8))  # no subnormals
            fraction = builder.and_(fixed, INTS([2**23 - 1] * 8))
            x = builder.sitofp(fraction, FLOATS)
            value, *coefficients = (FLOATS([c] * 8) for c in POWER_OF_TWO)
            for coefficient in coefficients:
                value = e.fma(value, x, coefficient)
            bits = builder.add(builder.bitcast(value, INTS), builder.sub(fixed, fraction))
            e.store(bits, address)
            return builder.bitcast(bits, FLOATS)

        def step(index: Any, total: list[Any]) -> list[Any]:
            powers = (power(e.at(e.at(row, index, 64), half, 32)) for half in range(2))
            return [builder.fadd(total[0], builder.fadd(*powers))]

        (total,) = e.accumulate([FLOATS(None)], steps, step)
        return e.across(builder.fadd, total)

    return types.float32(types.int64, types.int64, types.float32), generate
