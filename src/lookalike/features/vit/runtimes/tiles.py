"""Matrix products in tiles of 6 rows by 16 columns, held in registers."""

from typing import Any

from lookalike.compute.simd import AVX2, I64, Emitter, Value, generated
from lookalike.features.vit.quantise import RUN
from lookalike.features.vit.runtimes.geometry import COLUMNS, ROWS

CELLS = [(row, half) for row in range(ROWS) for half in range(2)]


def halves(e: Emitter, kind: Any, address: Value) -> list[Value]:
    return [e.load(kind, e.at(address, half, 32)) for half in range(2)]


def _tile(
    e: Emitter, start: list[Value], steps: Any, a: Any, stride: Any, panel: Any, kind: Any, add: Any
) -> list[Value]:
    """Each step meets 4 bytes from each row of `a` with 64 bytes of the panel."""

    def step(index: Any, sums: list[Value]) -> list[Value]:
        columns = halves(e, kind, e.at(panel, index, 64))
        updated = []
        for row in range(ROWS):
            value = e.broadcast(kind, e.at(e.at(a, row, stride), index, 4))
            updated += [add(sums[2 * row + half], value, columns[half]) for half in range(2)]
        return updated

    return e.accumulate(start, steps, step)


@generated(isa=AVX2)
def short_tile(
    e: Emitter, a: Value, a_stride: Value, panel: Value, pairs: Value, out: Value, stride: Value
) -> None:
    """out = a @ panel in int32, for int16 `a` and an int16 panel of (pairs, 16, 2)."""
    sums = _tile(
        e, [e.ints(None)] * len(CELLS), pairs, a, a_stride, panel, e.shorts, e.add_products
    )
    for (row, half), total in zip(CELLS, sums, strict=True):
        e.store(total, e.at(e.at(out, row, stride), half, 32))


@generated(isa=AVX2)
def byte_tile(e: Emitter, *arguments: Value) -> None:
    """out = (a - 128) @ panel in int32, for uint8 (runs, 6, 64) and int8 (runs, steps, 16, 4).

    The usual kernel widens every product to 32 bits with a second multiplication. This one widens
    once a run. A lane starts at -128 times the sum of its weights and may wrap on the way: its
    final value is in range (see `quantise`), so it is right. `steps` is not a constant, because
    LLVM would then unroll the run and spill registers. Each run fetches 128 bytes from `ahead`.
    """
    a, runs, steps, panel, starts, ahead, out = arguments
    builder = e.builder
    for cell in range(len(CELLS)):
        e.store(e.ints(None), e.at(out, cell, 32))
    builder.assume(builder.icmp_signed(">", steps, I64(0)))
    with e.loop(0, runs) as run:
        for line in range(2):
            e.prefetch(e.at(e.at(ahead, run, 128), line, 64))
        start = halves(e, e.shorts, e.at(starts, run, 64)) * ROWS
        inputs, weights = e.at(a, run, RUN * ROWS), e.at(panel, run, RUN * COLUMNS)
        sums = _tile(e, start, steps, inputs, RUN, weights, e.bytes, e.add_byte_products)
        for cell, lanes in enumerate(sums):
            total = e.at(out, cell, 32)
            e.store(e.add_products(e.load(e.ints, total), lanes, e.shorts([1] * 16)), total)


@generated(isa=AVX2)
def scale_tile(e: Emitter, *arguments: Value) -> None:
    """out = sums * by_row * by_column + bias, plus the old `out` if `add`."""
    sums, by_row, by_column, bias, out, stride, add = arguments
    builder = e.builder
    scales, biases = halves(e, e.floats, by_column), halves(e, e.floats, bias)
    with builder.if_else(builder.icmp_signed("!=", add, I64(0))) as branches:
        for adding, branch in zip((True, False), branches, strict=True):
            with branch:
                for cell, (row, half) in enumerate(CELLS):
                    value = builder.sitofp(e.load(e.ints, e.at(sums, cell, 32)), e.floats)
                    value = builder.fmul(value, e.broadcast(e.floats, e.at(by_row, row, 4)))
                    value = e.fma(value, scales[half], biases[half])
                    target = e.at(e.at(out, row, stride), half, 32)
                    e.store(
                        builder.fadd(value, e.load(e.floats, target)) if adding else value, target
                    )


@generated(isa=AVX2)
def prefetch_tile(e: Emitter, out: Value, stride: Value) -> None:
    for row in range(ROWS):
        e.prefetch(e.at(out, row, stride))
