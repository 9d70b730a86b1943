"""Matrix products in tiles of 6 rows by 16 columns, held in registers."""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lookalike.features.dinov2.emitter import (
    BYTES,
    FLOATS,
    INDEX,
    INTS,
    SHORTS,
    Emitter,
)
from lookalike.features.dinov2.native import COLUMNS, ROWS
from lookalike.features.dinov2.quantise import RUN

CELLS = [(row, half) for row in range(ROWS) for half in range(2)]


def _tile(
    e: Emitter, start: list[Any], steps: Any, a: Any, stride: Any, panel: Any, kind: Any, add: Any
) -> list[Any]:
    """Each step meets 4 bytes from each row of `a` with 64 bytes of the panel."""

    def step(index: Any, sums: list[Any]) -> list[Any]:
        columns = e.halves(kind, e.at(panel, index, 64))
        updated = []
        for row in range(ROWS):
            value = e.broadcast(kind, e.at(e.at(a, row, stride), index, 4))
            updated += [add(value, columns[half], sums[2 * row + half]) for half in range(2)]
        return updated

    return e.accumulate(start, steps, step)


@intrinsic
def short_tile(
    context: Any, a: Any, a_stride: Any, panel: Any, pairs: Any, out: Any, stride: Any
) -> Any:
    """out = a @ panel in int32, for int16 `a` and an int16 panel of (pairs, 16, 2)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, a_stride, panel, pairs, out, stride = arguments
        e = Emitter(builder)

        def add_products(inputs: Any, weights: Any, sums: Any) -> Any:
            return builder.add(sums, e.call("x86.avx2.pmadd.wd", INTS, inputs, weights))

        sums = _tile(e, [INTS(None)] * len(CELLS), pairs, a, a_stride, panel, SHORTS, add_products)
        for (row, half), total in zip(CELLS, sums, strict=True):
            e.store(total, e.at(e.at(out, row, stride), half, 32))

    return types.void(*[types.int64] * 6), generate


@intrinsic
def byte_tile(
    context: Any, a: Any, runs: Any, steps: Any, panel: Any, starts: Any, ahead: Any, out: Any
) -> Any:
    """out = (a - 128) @ panel in int32, for uint8 (runs, 6, 64) and int8 (runs, steps, 16, 4).

    The usual kernel widens every product to 32 bits with a second multiplication. This one widens
    once a run. A lane starts at -128 times the sum of its weights and may wrap on the way: its
    final value is in range (see `quantise`), so it is right. `steps` is not a constant, because
    LLVM would then unroll the run and spill registers. Each run fetches 128 bytes from `ahead`.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, runs, steps, panel, starts, ahead, out = arguments
        e = Emitter(builder)

        def add_products(inputs: Any, weights: Any, lanes: Any) -> Any:
            return builder.add(lanes, e.call("x86.avx2.pmadd.ub.sw", SHORTS, inputs, weights))

        for cell in range(len(CELLS)):
            e.store(INTS(None), e.at(out, cell, 32))
        builder.assume(builder.icmp_signed(">", steps, INDEX(0)))
        with cgutils.for_range(builder, runs) as run:
            for line in range(2):
                e.prefetch(e.at(e.at(ahead, run.index, 128), line, 64))
            start = e.halves(SHORTS, e.at(starts, run.index, 64)) * ROWS
            inputs, weights = e.at(a, run.index, RUN * ROWS), e.at(panel, run.index, RUN * COLUMNS)
            sums = _tile(e, start, steps, inputs, RUN, weights, BYTES, add_products)
            for cell, lanes in enumerate(sums):
                wide = e.call("x86.avx2.pmadd.wd", INTS, lanes, SHORTS([1] * 16))
                e.store(builder.add(e.load(INTS, e.at(out, cell, 32)), wide), e.at(out, cell, 32))

    return types.void(*[types.int64] * 7), generate


@intrinsic
def scale_tile(
    context: Any, sums: Any, by_row: Any, by_column: Any, bias: Any, out: Any, stride: Any, add: Any
) -> Any:
    """out = sums * by_row * by_column + bias, plus the old `out` if `add`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        sums, by_row, by_column, bias, out, stride, add = arguments
        e = Emitter(builder)
        scales, biases = e.halves(FLOATS, by_column), e.halves(FLOATS, bias)
        with builder.if_else(add) as branches:
            for adding, branch in zip((True, False), branches, strict=True):
                with branch:
                    for cell, (row, half) in enumerate(CELLS):
                        value = builder.sitofp(e.load(INTS, e.at(sums, cell, 32)), FLOATS)
                        value = builder.fmul(value, e.broadcast(FLOATS, e.at(by_row, row, 4)))
                        value = e.fma(value, scales[half], biases[half])
                        target = e.at(e.at(out, row, stride), half, 32)
                        e.store(
                            builder.fadd(value, e.load(FLOATS, target)) if adding else value, target
                        )

    return types.void(*[types.int64] * 6, types.boolean), generate


@intrinsic
def prefetch_tile(context: Any, out: Any, stride: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, stride = arguments
        e = Emitter(builder)
        for row in range(ROWS):
            e.prefetch(e.at(out, row, stride))

    return types.void(types.int64, types.int64), generate
