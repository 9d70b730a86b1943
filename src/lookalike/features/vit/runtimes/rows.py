"""Passes over a row that the compiler would not vectorise well by itself."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from lookalike.compute.simd import AVX2, F32, I32, I64, Emitter, Value, Vector, generated
from lookalike.features.vit.quantise import RUN
from lookalike.features.vit.runtimes.geometry import HEAD
from lookalike.features.vit.runtimes.tiles import halves


def polynomial(function: Callable[[float], float], end: float, degree: int) -> tuple[float, ...]:
    """Coefficients, highest first, of a close fit to `function` from 0 to `end`."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (0, end))
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist())


POWER_OF_TWO = polynomial(lambda x: 2 ** (x / 2**23), 2**23, 3)  # within 2e-4


@generated(np.float32, np.float32, isa=AVX2)
def largest_squares(e: Emitter, row: Value, length: Value) -> list[Value]:
    """Of a float32 row, the largest square and the largest sum of squares in a lane."""
    builder, larger = e.builder, e.larger

    def step(run: Any, largest: list[Value]) -> list[Value]:
        values = [e.load(e.floats, e.at(e.at(row, run, 4 * RUN), i, 32)) for i in range(RUN // 8)]
        squares = [builder.fmul(value, value) for value in values]
        lanes = reduce(builder.fadd, squares)
        for partner in (1, 4):
            lanes = builder.fadd(lanes, e.pick(lanes, [i ^ partner for i in range(8)]))
        return [larger(largest[0], reduce(larger, squares)), larger(largest[1], lanes)]

    largest = e.accumulate([e.floats(None)] * 2, builder.udiv(length, I64(RUN)), step)
    return [e.fold(vector, larger) for vector in largest]


@generated(np.float32, isa=AVX2)
def largest_in_head(e: Emitter, corner: Value, stride: Value, rows: Value) -> Value:
    """The largest magnitude in 64 columns of float32."""
    larger = e.larger

    def step(row: Any, largest: list[Value]) -> list[Value]:
        values = (
            e.load(e.floats, e.at(e.at(corner, row, stride), i, 32)) for i in range(HEAD // 8)
        )
        sizes = [e.each("fabs", value) for value in values]
        return [reduce(larger, sizes + largest)]

    return e.fold(e.accumulate([e.floats(None)], rows, step)[0], larger)


@generated(isa=AVX2)
def round_to_bytes(e: Emitter, source: Value, factor: Value, target: Value) -> None:
    """target = round(source * factor) + 128, for one run."""
    builder = e.builder
    for half in range(2):
        floats = [e.load(e.floats, e.at(source, 4 * half + i, 32)) for i in range(4)]
        shifted = [e.fma(value, e.spread(factor, 8), e.floats([128] * 8)) for value in floats]
        ints = [e.call("llvm.x86.avx.cvt.ps2dq.256", e.ints, value) for value in shifted]
        shorts = [e.call("llvm.x86.avx2.packssdw", e.shorts, *ints[i : i + 2]) for i in (0, 2)]
        packed = builder.bitcast(e.call("llvm.x86.avx2.packuswb", e.bytes, *shorts), e.ints)
        e.store(e.pick(packed, [0, 4, 1, 5, 2, 6, 3, 7]), e.at(target, half, 32))


@generated(isa=AVX2)
def round_to_shorts(e: Emitter, source: Value, length: Value, factor: Value, target: Value) -> None:
    """target = round(source * factor), from float32 to int16; `length` is a multiple of 16."""
    builder = e.builder
    with e.loop(0, builder.udiv(length, I64(16))) as loop:
        floats = halves(e, e.floats, e.at(source, loop, 64))
        scaled = [builder.fmul(value, e.spread(factor, 8)) for value in floats]
        ints = [e.call("llvm.x86.avx.cvt.ps2dq.256", e.ints, value) for value in scaled]
        packed = builder.bitcast(e.call("llvm.x86.avx2.packssdw", e.shorts, *ints), e.ints)
        e.store(e.pick(packed, [0, 1, 4, 5, 2, 3, 6, 7]), e.at(target, loop, 32))


@generated(isa=AVX2)
def interleave(e: Emitter, upper: Value, lower: Value, target: Value) -> None:
    """target = upper[0], lower[0], upper[1], lower[1], ..., for 16 int16 of each."""
    builder = e.builder
    order = Vector(I32, 32)([i // 2 + 16 * (i % 2) for i in range(32)])
    e.store(builder.shuffle_vector(e.load(e.shorts, upper), e.load(e.shorts, lower), order), target)


@generated(np.float32, isa=AVX2)
def exponentiate(e: Emitter, row: Value, length: Value, scale: Value) -> Value:
    """Replace int32 scores by float32 2 ** ((score - largest) * scale), and return their sum."""
    builder = e.builder
    steps = builder.udiv(length, I64(16))

    def compare(index: Any, largest: list[Value]) -> list[Value]:
        scores = halves(e, e.ints, e.at(row, index, 64))
        return [e.each("smax", largest[0], e.each("smax", *scores))]

    (largest,) = e.accumulate([e.load(e.ints, row)], steps, compare)
    largest = e.spread(e.call("llvm.vector.reduce.smax.v8i32", I32, largest), 8)

    def power(address: Any) -> Any:
        # In fixed point, the whole part lands on a float's exponent bits.
        gap = builder.sitofp(builder.sub(e.load(e.ints, address), largest), e.floats)
        exponent = builder.fmul(gap, e.spread(builder.fmul(scale, F32(2**23)), 8))
        fixed = e.call("llvm.x86.avx.cvt.ps2dq.256", e.ints, exponent)
        fixed = e.each("smax", fixed, e.ints([-60 << 23] * 8))  # no subnormals
        fraction = builder.and_(fixed, e.ints([2**23 - 1] * 8))
        x = builder.sitofp(fraction, e.floats)
        value, *coefficients = (e.floats([c] * 8) for c in POWER_OF_TWO)
        for coefficient in coefficients:
            value = e.fma(value, x, coefficient)
        bits = builder.add(builder.bitcast(value, e.ints), builder.sub(fixed, fraction))
        e.store(bits, address)
        return builder.bitcast(bits, e.floats)

    def step(index: Any, total: list[Value]) -> list[Value]:
        powers = (power(e.at(e.at(row, index, 64), half, 32)) for half in range(2))
        return [builder.fadd(total[0], builder.fadd(*powers))]

    (total,) = e.accumulate([e.floats(None)], steps, step)
    return e.fold(total, builder.fadd)
