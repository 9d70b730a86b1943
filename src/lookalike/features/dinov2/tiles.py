"""The vector instructions behind `kernels`: tiles of 6 rows by 16 columns, held in registers.

Every argument is an address or a stride in bytes.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from lookalike.features.dinov2.native import COLUMNS, ROWS
from lookalike.features.dinov2.quantise import RUN

CELLS = [(row, half) for row in range(ROWS) for half in range(2)]

INDEX, INT, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
BYTES, SHORTS = ir.VectorType(ir.IntType(8), 32), ir.VectorType(ir.IntType(16), 16)
INTS, FLOATS = ir.VectorType(INT, 8), ir.VectorType(FLOAT, 8)


class Emitter:
    """LLVM's builder, with memory addressed as `base + index * stride`."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def at(self, base: Any, index: Any, stride: Any) -> Any:
        index, stride = (INDEX(n) if isinstance(n, int) else n for n in (index, stride))
        return self.builder.add(base, self.builder.mul(index, stride))

    def load(self, kind: Any, address: Any) -> Any:
        return self.builder.load(self.builder.inttoptr(address, kind.as_pointer()), align=1)

    def store(self, value: Any, address: Any) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=1)

    def halves(self, kind: Any, address: Any) -> list[Any]:
        return [self.load(kind, self.at(address, half, 32)) for half in range(2)]

    def broadcast(self, kind: Any, address: Any) -> Any:
        """Four bytes from memory, repeated across a register."""
        first = self.builder.insert_element(INTS(None), self.load(INT, address), INT(0))
        return self.builder.bitcast(self.shuffle(first, [0] * 8), kind)

    def shuffle(self, vector: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(vector, vector, INTS(order))

    def call(self, name: str, kind: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(kind, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.call("fma.v8f32", FLOATS, a, b, c)

    def accumulate(
        self, start: list[Any], steps: Any, step: Callable[[Any, list[Any]], list[Any]]
    ) -> list[Any]:
        """`values = step(index, values)` for each index below `steps`."""
        slots = [cgutils.alloca_once_value(self.builder, value) for value in start]
        with cgutils.for_range(self.builder, steps) as loop:
            values = step(loop.index, [self.builder.load(slot) for slot in slots])
            for value, slot in zip(values, slots, strict=True):
                self.builder.store(value, slot)
        return [self.builder.load(slot) for slot in slots]

    def tile(
        self, start: list[Any], steps: Any, a: Any, stride: Any, panel: Any, kind: Any, add: Any
    ) -> list[Any]:
        """Each step meets 4 bytes from each row of `a` with 64 bytes of the panel."""

        def step(index: Any, sums: list[Any]) -> list[Any]:
            columns = self.halves(kind, self.at(panel, index, 64))
            updated = []
            for row in range(ROWS):
                value = self.broadcast(kind, self.at(self.at(a, row, stride), index, 4))
                updated += [add(value, columns[half], sums[2 * row + half]) for half in range(2)]
            return updated

        return self.accumulate(start, steps, step)


@intrinsic
def float_tile(
    context: Any, a: Any, a_stride: Any, panel: Any, depth: Any, out: Any, stride: Any
) -> Any:
    """out = a @ panel, for a float32 panel of (depth, 16)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, a_stride, panel, depth, out, stride = arguments
        e = Emitter(builder)
        sums = e.tile([FLOATS(None)] * len(CELLS), depth, a, a_stride, panel, FLOATS, e.fma)
        for (row, half), total in zip(CELLS, sums, strict=True):
            e.store(total, e.at(e.at(out, row, stride), half, 32))

    return types.void(*[types.int64] * 6), generate


@intrinsic
def byte_tile(
    context: Any, a: Any, depth: Any, steps: Any, panel: Any, starts: Any, out: Any
) -> Any:
    """out = (a - 128) @ panel, as 6 x 16 int32, for an int8 panel of (runs, steps, 16, 4).

    The usual kernel widens every product to 32 bits with a second multiplication. This one widens
    once a run. A lane starts at -128 times the sum of its weights and may wrap on the way: its
    final value is in range (see `quantise`), so it is right. `steps` is not a constant, because
    LLVM would then unroll the run and spill registers.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, depth, steps, panel, starts, out = arguments
        e = Emitter(builder)

        def add_products(inputs: Any, weights: Any, lanes: Any) -> Any:
            return builder.add(lanes, e.call("x86.avx2.pmadd.ub.sw", SHORTS, inputs, weights))

        for cell in range(len(CELLS)):
            e.store(INTS(None), e.at(out, cell, 32))
        with cgutils.for_range(builder, builder.udiv(depth, INDEX(RUN))) as run:
            start = e.halves(SHORTS, e.at(starts, run.index, 64)) * ROWS
            inputs, weights = e.at(a, run.index, RUN), e.at(panel, run.index, RUN * COLUMNS)
            sums = e.tile(start, steps, inputs, depth, weights, BYTES, add_products)
            for cell, lanes in enumerate(sums):
                wide = e.call("x86.avx2.pmadd.wd", INTS, lanes, SHORTS([1] * 16))
                e.store(builder.add(e.load(INTS, e.at(out, cell, 32)), wide), e.at(out, cell, 32))

    return types.void(*[types.int64] * 6), generate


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
def largest_squares(context: Any, row: Any, length: Any) -> Any:
    """Of a float32 row, the largest square and the largest sum of squares in a lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row, length = arguments
        e = Emitter(builder)

        def larger(a: Any, b: Any) -> Any:
            return e.call("x86.avx.max.ps.256", FLOATS, a, b)

        def step(run: Any, largest: list[Any]) -> list[Any]:
            values = [e.load(FLOATS, e.at(e.at(row, run, 4 * RUN), i, 32)) for i in range(RUN // 8)]
            squares = [builder.fmul(value, value) for value in values]
            lanes = reduce(builder.fadd, squares)
            for partner in (1, 4):
                lanes = builder.fadd(lanes, e.shuffle(lanes, [i ^ partner for i in range(8)]))
            return [larger(largest[0], reduce(larger, squares)), larger(largest[1], lanes)]

        largest = e.accumulate([FLOATS(None)] * 2, builder.udiv(length, INDEX(RUN)), step)
        pair = [e.call("vector.reduce.fmax.v8f32", FLOAT, vector) for vector in largest]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(types.float32, 2)(types.int64, types.int64), generate
