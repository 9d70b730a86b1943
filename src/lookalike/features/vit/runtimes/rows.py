"""Passes over a row that the compiler would not vectorise well by itself."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from lookalike.compute.simd import F32, I8, I16, I32, I64, Emitter, Value, Vector, generated
from lookalike.features.vit.quantise import LANE_NORM, LARGEST, RUN
from lookalike.features.vit.runtimes.geometry import HEAD, TOKEN_STEP

_ROUNDER = 1.5 * 2**23  # after adding this, a float's low bits are the nearest integer's


def polynomial(function: Callable[[float], float], end: float, degree: int) -> tuple[float, ...]:
    """Coefficients, highest first, of a close fit to `function` from 0 to `end`."""
    series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, (0, end))
    return tuple(series.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist())


POWER_OF_TWO = polynomial(lambda x: 2 ** (x / 2**23), 2**23, 3)  # within 2e-4


def _floats(emit: Emitter, address: Value, count: int) -> list[Value]:
    places = range(0, 4 * count, emit.isa.width)
    return [emit.load(emit.floats, emit.at(address, byte)) for byte in places]


def _rounded(emit: Emitter, source: Value, factor: Value, kind: Vector, offset: int = 0) -> Value:
    """round(source * factor) + offset, as a vector of integers that can hold it."""
    floats, build = Vector(F32, kind.count), emit.builder
    rounder = floats([_ROUNDER + offset] * kind.count)
    sums = emit.fma(emit.load(floats, source), emit.spread(factor, kind.count), rounder)
    return build.trunc(build.bitcast(sums, Vector(I32, kind.count)), kind)


@generated(np.float32)
def squared_scale(emit: Emitter, run: Value) -> Value:
    """The square of the least scale at which a run keeps both bounds of `quantise`."""
    build, lanes = emit.builder, emit.floats.count
    squares = [build.fmul(value, value) for value in _floats(emit, run, RUN)]
    norms = reduce(build.fadd, squares)
    for partner in (partner for partner in (1, 4, 8) if partner < lanes):
        norms = build.fadd(norms, emit.pick(norms, [i ^ partner for i in range(lanes)]))
    by_peak = build.fmul(reduce(emit.larger, squares), emit.floats([LARGEST**-2] * lanes))
    by_norm = build.fmul(norms, emit.floats([LANE_NORM**-2] * lanes))
    return emit.fold(emit.larger(by_peak, by_norm), emit.larger)


@generated(np.float32)
def largest_in_head(emit: Emitter, corner: Value, stride: Value, rows: Value) -> Value:
    """The largest magnitude in 64 columns of float32."""

    def step(row: Value, largest: list[Value]) -> list[Value]:
        sizes = [emit.each("fabs", x) for x in _floats(emit, emit.at(corner, row, stride), HEAD)]
        return [reduce(emit.larger, sizes + largest)]

    return emit.fold(emit.accumulate([emit.floats(None)], rows, step)[0], emit.larger)


@generated()
def round_to_bytes(emit: Emitter, source: Value, factor: Value, target: Value) -> None:
    """target = round(source * factor) + 128, for one run."""
    emit.store(_rounded(emit, source, factor, Vector(I8, RUN), 128), target)


@generated()
def round_to_shorts(
    emit: Emitter, source: Value, length: Value, factor: Value, target: Value
) -> None:
    """target = round(source * factor), from float32 to int16; `length` is a multiple of 16."""
    with emit.loop(0, length, TOKEN_STEP) as i:
        shorts = _rounded(emit, emit.at(source, i, 4), factor, Vector(I16, TOKEN_STEP))
        emit.store(shorts, emit.at(target, i, 2))


@generated()
def interleave(emit: Emitter, upper: Value, lower: Value, target: Value) -> None:
    """target = upper[0], lower[0], upper[1], lower[1], ..., for 16 int16 of each."""
    a, b = (emit.load(Vector(I16, 16), row) for row in (upper, lower))
    emit.store(emit.pick(a, [i // 2 + 16 * (i % 2) for i in range(32)], b), target)


@generated(np.float32)
def exponentiate(emit: Emitter, row: Value, length: Value, scale: Value) -> Value:
    """Replace int32 scores by float32 2 ** ((score - largest) * scale), and return their sum."""
    build, lanes = emit.builder, TOKEN_STEP
    ints, floats = Vector(I32, lanes), Vector(F32, lanes)
    steps = build.udiv(length, I64(lanes))

    def compare(index: Value, largest: list[Value]) -> list[Value]:
        return [emit.each("smax", *largest, emit.load(ints, emit.at(row, index, 4 * lanes)))]

    (largest,) = emit.accumulate([emit.load(ints, row)], steps, compare)
    largest = emit.spread(emit.call(f"llvm.vector.reduce.smax.v{lanes}i32", I32, largest), lanes)
    factor = emit.spread(build.fmul(scale, F32(2**23)), lanes)

    def step(index: Value, total: list[Value]) -> list[Value]:
        # In fixed point, the whole part lands on a float's exponent bits.
        place = emit.at(row, index, 4 * lanes)
        gap = build.sitofp(build.sub(emit.load(ints, place), largest), floats)
        exponent = emit.larger(
            build.fmul(gap, factor), floats([-60 << 23] * lanes)
        )  # no subnormals
        fixed = build.fptosi(exponent, ints)
        fraction = build.and_(fixed, ints([2**23 - 1] * lanes))
        x = build.sitofp(fraction, floats)
        value, *coefficients = (floats([c] * lanes) for c in POWER_OF_TWO)
        for coefficient in coefficients:
            value = emit.fma(value, x, coefficient)
        bits = build.add(build.bitcast(value, ints), build.sub(fixed, fraction))
        emit.store(bits, place)
        return [build.fadd(*total, build.bitcast(bits, floats))]

    return emit.fold(emit.accumulate([floats(None)], steps, step)[0], build.fadd)
