"""The two matrix products of a linear fit, for few classes.

BLAS would copy the rows into its own layout, which costs more than multiplying them by ten
columns, and would need bytes converted first. These kernels read any subset of the rows where it
lies, centre it in registers, and keep a tile of 2 x GROUP float32 vectors of sums.

A row's last vector overlaps the one before it, so that no load passes the row's end. Weights and
gradients are stored without that overlap: see `spread_out` and `close_up`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lookalike.arrays import Array
from lookalike.jit import cpu_has, kernel

LANES = 16 if cpu_has("avx512f") else 8 if cpu_has("avx") else 4
STRIDE = 2 * LANES  # the columns that one backward tile covers, and the shortest row
GROUP = 5  # classes in a tile
ROWS = 16  # rows, and
COLUMNS = 768  # columns, that stay in the first-level cache while the groups take turns

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(64)


def padded(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def spread_out(weights: Array) -> Array:
    """(classes, d) weights as `forward` reads them, with zeros against the repeated columns."""
    classes, d = weights.shape
    whole, width = d - d % LANES, padded(d, LANES)
    spread = np.zeros((padded(classes, GROUP), width), np.float32)
    spread[:classes, :whole] = weights[:, :whole]
    spread[:classes, width - (d - whole) :] = weights[:, whole:]
    return spread


def close_up(sums: Array, classes: int, d: int) -> Array:
    """The (classes, d) part of what `backward` added up."""
    whole = d - d % STRIDE
    tail = sums[:classes, sums.shape[1] - (d - whole) :]
    return np.concatenate([sums[:classes, :whole], tail], axis=1, dtype=float)


@kernel
def forward(X: Array, rows: Array, centre: Array, weights: Array, out: Array) -> None:
    """out = weights @ (X[rows] - centre).T"""
    classes, count = out.shape
    width = weights.shape[1]
    sums = np.empty((2, GROUP), np.float32)
    for first in range(0, count, ROWS):
        for start in range(0, width, COLUMNS):
            stop = min(start + COLUMNS, width)
            for group in range(0, classes, GROUP):
                for i in range(first, min(first + ROWS, count), 2):
                    j = min(i + 1, count - 1)
                    ahead = rows[min(i + ROWS + group % 2, count - 1)]
                    _dot_tile(X, centre, weights, sums, rows[i], rows[j], ahead, group, start, stop)
                    for k in range(min(GROUP, classes - group)):
                        left, right = out[group + k, i], out[group + k, j]
                        out[group + k, i] = sums[0, k] + (left if start else 0.0)
                        out[group + k, j] = sums[1, k] + (right if start else 0.0)


@kernel
def backward(X: Array, rows: Array, centre: Array, factors: Array, out: Array) -> None:
    """out += factors @ (X[rows] - centre), skipping the rows whose factors are all zero."""
    classes, count = factors.shape
    used = np.empty(count + 2 * ROWS, np.intp)
    packed = np.empty((count + 1, len(out)), np.float32)
    kept = 0
    for i in range(count):
        size = 0.0
        for k in range(len(out)):
            factor = factors[k, i] if k < classes else 0.0
            packed[kept, k] = factor
            size += abs(factor)
        used[kept] = rows[i]
        kept += size > 0
    for i in range(kept, kept + 2 * ROWS):
        used[i] = 0
    for first in range(0, kept, ROWS):
        stop = min(first + ROWS, kept)
        for column in range(0, out.shape[1], STRIDE):
            for group in range(0, classes, GROUP):
                _sum_tile(X, centre, packed, out, used, first, stop, group, column)


class _Emitter:
    """LLVM vector instructions on the elements of C-ordered arrays."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def width(self, array: Any) -> Any:
        return self.builder.extract_value(array.shape, 1)

    def plus(self, value: Any, number: int) -> Any:
        return self.builder.add(value, _INDEX(number))

    def at(self, array: Any, column: Any, row: Any = None) -> Any:
        start = _INDEX(0) if row is None else self.builder.mul(row, self.width(array))
        return self.builder.gep(self.builder.gep(array.data, [start]), [column])

    def inside(self, X: Any, column: Any, length: int) -> Any:
        """`column`, moved back if `length` columns from there would pass the row's end."""
        last = self.plus(self.width(X), -length)
        return self.builder.select(self.builder.icmp_signed("<", column, last), column, last)

    def load(self, pointer: Any) -> Any:
        kind = ir.VectorType(pointer.type.pointee, LANES)
        vector = self.builder.load(self.builder.bitcast(pointer, kind.as_pointer()), align=1)
        return vector if kind == _VECTOR else self.builder.uitofp(vector, _VECTOR)

    def store(self, vector: Any, pointer: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(pointer, _VECTOR.as_pointer()), align=1)

    def broadcast(self, pointer: Any) -> Any:
        lane = ir.IntType(32)
        first = self.builder.insert_element(_VECTOR(None), self.builder.load(pointer), lane(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(lane, LANES)(None))

    def call(self, name: str, returns: Any, *arguments: Any, **options: Any) -> Any:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments, **options)

    def prefetch(self, pointer: Any) -> None:
        read, second_level, data = map(ir.IntType(32), (0, 2, 1))
        address = self.builder.bitcast(pointer, cgutils.voidptr_t)
        self.call("llvm.prefetch.p0", ir.VoidType(), address, read, second_level, data)

    def total(self, vector: Any) -> Any:
        name, zero = f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType()(-0.0)
        return self.call(name, ir.FloatType(), zero, vector, fastmath=("reassoc",))

    def tile(self, start: Any, stop: Any, step: int, operands: Callable[[Any], Any]) -> Any:
        """sums[r][k] = the sum over the loop of x[r] * w[k], where x, w = operands(index)."""
        builder = self.builder
        sums = [
            [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(GROUP)]
            for _ in range(2)
        ]
        with cgutils.for_range_slice(builder, start, stop, _INDEX(step)) as (index, _):
            xs, ws = operands(index)
            for k, w in enumerate(ws):
                for x, row in zip(xs, sums, strict=True):
                    name = f"llvm.fmuladd.v{LANES}f32"
                    builder.store(self.call(name, _VECTOR, x, w, builder.load(row[k])), row[k])
        return [[builder.load(slot) for slot in row] for row in sums]


@intrinsic
def prefetch(_, X, row, column):  # type: ignore[no-untyped-def]
    """Start loading the cache line that holds X[row, column]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Emitter(context, builder, signature, arguments)
        X, row, column = emit.arguments
        emit.prefetch(emit.at(X, column, row))

    return types.void(X, types.int64, types.int64), generate


@intrinsic
def _dot_tile(_, X, centre, weights, out, upper, lower, ahead, group, start, stop):  # type: ignore[no-untyped-def]
    """out[r, k] = (X[row r] - centre) . weights[group + k], over the columns start:stop."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Emitter(context, builder, signature, arguments)
        X, centre, weights, out, upper, lower, ahead, group, start, stop = emit.arguments

        def operands(place: Any) -> Any:
            column = emit.inside(X, place, LANES)
            emit.prefetch(emit.at(X, column, ahead))
            mean = emit.load(emit.at(centre, column))
            xs = [builder.fsub(emit.load(emit.at(X, column, r)), mean) for r in (upper, lower)]
            return xs, (
                emit.load(emit.at(weights, place, emit.plus(group, k))) for k in range(GROUP)
            )

        for r, sums in enumerate(emit.tile(start, stop, LANES, operands)):
            for k, vector in enumerate(sums):
                builder.store(emit.total(vector), emit.at(out, _INDEX(r * GROUP + k)))

    return types.void(X, centre, weights, out, *[types.int64] * 6), generate


@intrinsic
def _sum_tile(_, X, centre, factors, out, rows, first, stop, group, place):  # type: ignore[no-untyped-def]
    """out[group + k] += factors[i, group + k] * (X[rows[i]] - centre), over STRIDE columns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit = _Emitter(context, builder, signature, arguments)
        X, centre, factors, out, rows, first, stop, group, place = emit.arguments
        columns = [emit.plus(emit.inside(X, place, STRIDE), offset) for offset in (0, LANES)]
        means = [emit.load(emit.at(centre, column)) for column in columns]

        def operands(i: Any) -> Any:
            row, ahead = (builder.load(emit.at(rows, emit.plus(i, gap))) for gap in (0, ROWS))
            emit.prefetch(emit.at(X, columns[0], ahead))
            xs = [
                builder.fsub(emit.load(emit.at(X, column, row)), mean)
                for column, mean in zip(columns, means, strict=True)
            ]
            return xs, (
                emit.broadcast(emit.at(factors, emit.plus(group, k), i)) for k in range(GROUP)
            )

        for r, sums in enumerate(emit.tile(first, stop, 1, operands)):
            for k, vector in enumerate(sums):
                target = emit.at(out, emit.plus(place, r * LANES), emit.plus(group, k))
                emit.store(builder.fadd(emit.load(target), vector), target)

    return types.void(X, centre, factors, out, rows, *[types.int64] * 4), generate
