"""The two matrix products of a linear fit, for few classes.

BLAS would copy the rows into its own layout, which costs more than multiplying them by ten
columns, and would need bytes converted first. These kernels read any subset of the rows where it
lies, centre it in registers, and keep a tile of 2 x GROUP float32 vectors of sums.

A row's last vector overlaps the one before it, so that no load passes the row's end. Weights and
gradients are stored without that overlap: see `spread_out` and `close_up`.
"""

from collections.abc import Callable, Iterable

import numpy as np

from lookalike.arrays import Array, padded
from lookalike.compute.jit import kernel
from lookalike.compute.simd import F32, I64, Emitter, Value, Vector, generated, instruction_set

LANES = instruction_set().width // 4
STRIDE = 2 * LANES  # the columns that one backward tile covers, and the shortest row
GROUP = 5  # classes in a tile
ROWS = 16  # rows, and
COLUMNS = 768  # columns, that stay in the first-level cache while the groups take turns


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


@kernel(allocates=True)
def forward(X: Array, rows: Array, centre: Array, weights: Array, out: Array) -> None:
    """out = weights @ (X[rows] - centre).T"""
    classes, count = out.shape
    d, width = X.shape[1], weights.shape[1]
    sums = np.empty((2, GROUP), np.float32)
    for first in range(0, count, ROWS):
        for start in range(0, width, COLUMNS):
            stop = min(start + COLUMNS, width)
            for group in range(0, classes, GROUP):
                for i in range(first, min(first + ROWS, count), 2):
                    j = min(i + 1, count - 1)
                    ahead = rows[min(i + ROWS + group % 2, count - 1)]
                    a, b = rows[i], rows[j]
                    _dot_tile(X, centre, d, a, b, ahead, weights, width, group, start, stop, sums)
                    for k in range(min(GROUP, classes - group)):
                        left, right = out[group + k, i], out[group + k, j]
                        out[group + k, i] = sums[0, k] + (left if start else 0.0)
                        out[group + k, j] = sums[1, k] + (right if start else 0.0)


@kernel(allocates=True)
def backward(X: Array, rows: Array, centre: Array, factors: Array, out: Array) -> None:
    """out += factors @ (X[rows] - centre), skipping the rows whose factors are all zero."""
    (classes, count), d, (K, width) = factors.shape, X.shape[1], out.shape
    used = np.empty(count + 2 * ROWS, np.intp)
    packed = np.empty((count + 1, K), np.float32)
    kept = 0
    for i in range(count):
        size = 0.0
        for k in range(K):
            factor = factors[k, i] if k < classes else 0.0
            packed[kept, k] = factor
            size += abs(factor)
        used[kept] = rows[i]
        kept += size > 0
    for i in range(kept, kept + 2 * ROWS):
        used[i] = 0
    for first in range(0, kept, ROWS):
        stop = min(first + ROWS, kept)
        for column in range(0, width, STRIDE):
            for group in range(0, classes, GROUP):
                _sum_tile(X, centre, d, used, first, stop, packed, K, group, out, width, column)


def _cell(emit: Emitter, array: Value, row: Value, width: Value, column: Value) -> Value:
    build = emit.builder
    return build.gep(build.gep(array, [build.mul(row, width)]), [column])


def _floats(emit: Emitter, pointer: Value) -> Value:
    """A vector of bytes or of float32, as float32."""
    vector = emit.load(Vector(pointer.type.pointee, LANES), pointer)
    return vector if vector.type == emit.floats else emit.builder.uitofp(vector, emit.floats)


def _tile(
    emit: Emitter,
    start: Value,
    stop: Value,
    step: int,
    operands: Callable[[Value], tuple[list[Value], Iterable[Value]]],
) -> list[list[Value]]:
    """sums[r][k] = the sum over the loop of x[r] * w[k], where x, w = operands(index)."""
    build = emit.builder
    sums = [[emit.variable(emit.floats(None)) for _ in range(GROUP)] for _ in range(2)]
    with emit.loop(start, stop, step) as index:
        xs, ws = operands(index)
        for k, w in enumerate(ws):
            for x, row in zip(xs, sums, strict=True):
                build.store(emit.fma(x, w, build.load(row[k])), row[k])
    return [[build.load(slot) for slot in row] for row in sums]


@generated()
def prefetch(emit: Emitter, X: Value, row: Value, d: Value, column: Value) -> None:
    """Start loading the cache line that holds X[row, column]."""
    emit.prefetch(_cell(emit, X, row, d, column), level=2)


@generated()
def _dot_tile(emit: Emitter, *arguments: Value) -> None:
    """out[r, k] = (X[row r] - centre) . weights[group + k], over the columns start:stop."""
    X, centre, d, upper, lower, ahead, weights, width, group, start, stop, out = arguments
    build = emit.builder

    def operands(place: Value) -> tuple[list[Value], Iterable[Value]]:
        column = emit.smaller(place, build.sub(d, I64(LANES)))
        emit.prefetch(_cell(emit, X, ahead, d, column), level=2)
        mean = _floats(emit, build.gep(centre, [column]))
        xs = [build.fsub(_floats(emit, _cell(emit, X, r, d, column)), mean) for r in (upper, lower)]
        classes = (build.add(group, I64(k)) for k in range(GROUP))
        return xs, (_floats(emit, _cell(emit, weights, k, width, place)) for k in classes)

    reduce = f"llvm.vector.reduce.fadd.v{LANES}f32"
    for r, sums in enumerate(_tile(emit, start, stop, LANES, operands)):
        for k, vector in enumerate(sums):
            total = emit.call(reduce, F32, F32(-0.0), vector, fastmath=("reassoc",))
            emit.store(total, emit.at(out, r * GROUP + k, 4))


@generated()
def _sum_tile(emit: Emitter, *arguments: Value) -> None:
    """out[group + k] += factors[i, group + k] * (X[rows[i]] - centre), over STRIDE columns."""
    X, centre, d, rows, first, stop, factors, K, group, out, width, place = arguments
    build = emit.builder
    left = emit.smaller(place, build.sub(d, I64(STRIDE)))
    columns = [left, build.add(left, I64(LANES))]
    means = [_floats(emit, build.gep(centre, [column])) for column in columns]
    classes = [build.add(group, I64(k)) for k in range(GROUP)]

    def operands(i: Value) -> tuple[list[Value], Iterable[Value]]:
        row, ahead = (emit.load(I64, emit.at(emit.at(rows, i, 8), gap, 8)) for gap in (0, ROWS))
        emit.prefetch(_cell(emit, X, ahead, d, left), level=2)
        xs = [_floats(emit, _cell(emit, X, row, d, column)) for column in columns]
        ws = (emit.broadcast(emit.floats, _cell(emit, factors, i, K, k)) for k in classes)
        return list(map(build.fsub, xs, means)), ws

    for r, sums in enumerate(_tile(emit, first, stop, 1, operands)):
        for k, vector in zip(classes, sums, strict=True):
            target = _cell(emit, out, k, width, build.add(place, I64(r * LANES)))
            emit.store(build.fadd(_floats(emit, target), vector), target)
