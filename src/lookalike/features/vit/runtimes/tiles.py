"""Matrix products in tiles of 6 rows by a few vectors, held in registers.

A panel holds a tile's columns of the weights: for each step, four bytes of every column.
"""

from collections.abc import Callable
from functools import partial

from lookalike.compute.simd import I64, Emitter, Value, generated
from lookalike.features.vit.quantise import RUN
from lookalike.features.vit.runtimes.geometry import BAND, ROWS, TOKEN_STEP, tile_columns

_LINE = 64


def _vectors(emit: Emitter, address: Value, columns: int) -> list[Value]:
    """The addresses of the vectors in a row of 4-byte columns."""
    return [emit.at(address, byte) for byte in range(0, 4 * columns, emit.isa.width)]


def _tile(
    emit: Emitter,
    first: list[Value],
    add: Callable[[Value, Value, Value], Value],
    steps: Value,
    a: Value,
    stride: Value | int,
    panel: Value,
) -> list[list[Value]]:
    """Each row's vectors of sums, from `first`. A step meets 4 bytes of each row of `a`."""
    count, columns = len(first), tile_columns(emit.isa.width)

    def step(index: Value, sums: list[Value]) -> list[Value]:
        places = _vectors(emit, emit.at(panel, index, 4 * columns), columns)[:count]
        weights, updated = [emit.load(emit.bytes, place) for place in places], []
        for row in range(ROWS):
            x = emit.broadcast(emit.bytes, emit.at(emit.at(a, row, stride), index, 4))
            updated += [add(sums[row * count + i], x, w) for i, w in enumerate(weights)]
        return updated

    emit.builder.assume(emit.builder.icmp_signed(">", steps, I64(0)))
    sums = emit.accumulate(first * ROWS, steps, step)
    return [sums[row * count : (row + 1) * count] for row in range(ROWS)]


def _short_tile(emit: Emitter, *arguments: Value, columns: int = 0) -> None:
    """out = a @ panel in int32, for int16 `a` and an int16 panel of (pairs, columns, 2)."""
    a, a_stride, panel, pairs, out, stride = arguments
    columns = columns or tile_columns(emit.isa.width)
    zeros = [emit.ints(None)] * (columns // emit.ints.count)
    for row, sums in enumerate(_tile(emit, zeros, emit.add_products, pairs, a, a_stride, panel)):
        for total, place in zip(
            sums, _vectors(emit, emit.at(out, row, stride), columns), strict=True
        ):
            emit.store(total, place)


short_tile = generated()(_short_tile)
narrow_tile = generated()(partial(_short_tile, columns=TOKEN_STEP))  # part of a panel


@generated()
def byte_tile(emit: Emitter, *arguments: Value) -> None:
    """out = the sum over the runs of scales[run] * ((a[run] - 128) @ panel[run]), in float32.

    `a` is uint8 (runs, 6, 64) and `scales` (runs, 6). Sums begin at `starts`, which is -128 times
    the sum of their weights. Without VNNI they have 16 bits, and may wrap on the way: their final
    value is in range (see `quantise`), so it is right. `steps` is not a constant, because LLVM
    would then unroll the run and spill registers; nor is the stride of `out`, or it would try to
    keep that in registers too. A band's tiles fetch the panel at `ahead`.
    """
    a, scales, runs, steps, panel, starts, ahead, out = arguments
    columns, vnni = tile_columns(emit.isa.width), emit.isa.vnni
    add, kind = (emit.add_byte_dots, emit.ints) if vnni else (emit.add_byte_products, emit.shorts)
    stride = emit.builder.mul(steps, I64(4 * columns * 4 // RUN))
    totals = [_vectors(emit, emit.at(out, row, stride), columns) for row in range(ROWS)]
    for place in (place for row in totals for place in row):
        emit.store(emit.floats(None), place)
    share = RUN * columns * ROWS // BAND
    with emit.loop(0, runs) as run:
        for line in range(0, share, _LINE):
            emit.prefetch(emit.at(emit.at(ahead, run, share), line), level=1 + (columns > 16))
        first = [
            emit.load(kind, x) for x in _vectors(emit, emit.at(starts, run, 4 * columns), columns)
        ]
        inputs, weights = emit.at(a, run, RUN * ROWS), emit.at(panel, run, RUN * columns)
        for row, sums in enumerate(_tile(emit, first, add, steps, inputs, RUN, weights)):
            scale = emit.broadcast(emit.floats, emit.at(emit.at(scales, run, 4 * ROWS), row, 4))
            for total, place in zip(sums, totals[row], strict=True):
                if not vnni:
                    total = emit.add_products(emit.ints(None), total, kind([1] * kind.count))
                total = emit.builder.sitofp(total, emit.floats)
                emit.store(emit.fma(total, scale, emit.load(emit.floats, place)), place)


@generated()
def scale_tile(emit: Emitter, *arguments: Value) -> None:
    """out = sums * by_column + bias, plus the old `out` if `add`."""
    sums, by_column, bias, out, stride, add = arguments
    build, columns = emit.builder, tile_columns(emit.isa.width)

    def load(address: Value) -> list[Value]:
        return [emit.load(emit.floats, place) for place in _vectors(emit, address, columns)]

    scales, biases = load(by_column), load(bias)
    with build.if_else(build.icmp_signed("!=", add, I64(0))) as branches:
        for adding, branch in zip((True, False), branches, strict=True):
            with branch:
                for row in range(ROWS):
                    target = emit.at(out, row, stride)
                    values = map(emit.fma, load(emit.at(sums, row, 4 * columns)), scales, biases)
                    values = map(build.fadd, values, load(target)) if adding else values
                    for value, place in zip(values, _vectors(emit, target, columns), strict=True):
                        emit.store(value, place)


@generated()
def prefetch_tile(emit: Emitter, out: Value, stride: Value) -> None:
    for row in range(ROWS):
        for line in range(0, 4 * tile_columns(emit.isa.width), _LINE):
            emit.prefetch(emit.at(emit.at(out, row, stride), line))
