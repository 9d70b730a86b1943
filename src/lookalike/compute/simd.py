"""The one way to write vector code: a table of instruction sets, and an emitter of LLVM IR.

The table names the few steps that differ between CPUs. All else is plain vector IR, written once.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

from lookalike.compute.jit import cpu_has

Value: TypeAlias = Any  # an llvmlite.ir.Value

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

Vector: TypeAlias = ir.VectorType


# The portable step sums differences in 16 bits, and 128 * (255 + 255) < 2**16.
MOST_STEPS = 128


@dataclass(frozen=True)
class InstructionSet:
    width: int  # bytes in a vector
    height: int  # rows in a tile: enough sums to hide latency, few enough for the registers
    differences: str = ""  # LLVM's names for psadbw, pmaddwd and pmaddubsw; empty for portable IR
    products: str = ""
    byte_products: str = ""
    needs: tuple[str, ...] = ()  # the CPU's features
    vnni: bool = False  # whether it adds four byte products at once, into 32 bits
    byte_dots: str = ""  # LLVM's name for that, vpdpbusd; it finds vpdpwssd by itself


_AVX512, _AVX2 = "llvm.x86.avx512.{}.512".format, "llvm.x86.avx2.{}".format
AVX512 = InstructionSet(
    64, 6, _AVX512("psad.bw"), _AVX512("pmaddw.d"), _AVX512("pmaddubs.w"), ("avx512f", "avx512bw")
)
AVX2 = InstructionSet(
    32, 6, _AVX2("psad.bw"), _AVX2("pmadd.wd"), _AVX2("pmadd.ub.sw"), ("avx2", "fma")
)
AVX512_VNNI = replace(
    AVX512, needs=(*AVX512.needs, "avx512vnni"), vnni=True, byte_dots=_AVX512("vpdpbusd")
)
AVX_VNNI = replace(
    AVX2, needs=(*AVX2.needs, "avxvnni"), vnni=True, byte_dots="llvm.x86.avx512.vpdpbusd.256"
)
PORTABLE = InstructionSet(16, 4)


@cache
def instruction_set() -> InstructionSet:
    """The best that this CPU has."""
    best_first = AVX512_VNNI, AVX512, AVX_VNNI, AVX2, PORTABLE
    return next(isa for isa in best_first if cpu_has(*isa.needs))


class Emitter:
    """An IR builder that speaks in vectors. An address is a pointer or an integer."""

    def __init__(self, builder: Any, isa: InstructionSet) -> None:
        self.builder = builder
        self.isa = isa
        self.bytes = Vector(I8, isa.width)
        self.shorts = Vector(I16, isa.width // 2)
        self.ints = Vector(I32, isa.width // 4)
        self.floats = Vector(F32, isa.width // 4)
        self.difference_sums = Vector(I64, isa.width // 8) if isa.differences else self.shorts

    def add_differences(self, sums: Value, a: Value, b: Value) -> Value:
        """sums + |a - b| over unsigned bytes; each eight bytes keep sums of their own."""
        build = self.builder
        if self.isa.differences:
            return build.add(sums, self.call(self.isa.differences, sums.type, a, b))
        return build.add(sums, self.add_pairs(self.absolute_difference(a, b)))

    def add_products(self, sums: Value, a: Value, b: Value) -> Value:
        """sums + a * b over signed 16-bit numbers; each two of them keep a sum of their own."""
        build = self.builder
        a, b = build.bitcast(a, self.shorts), build.bitcast(b, self.shorts)
        if self.isa.products:
            return build.add(sums, self.call(self.isa.products, sums.type, a, b))
        wide = Vector(I32, self.shorts.count)
        products = build.mul(build.sext(a, wide), build.sext(b, wide))
        return build.add(sums, build.add(*self.evens_and_odds(products)))

    def add_byte_products(self, sums: Value, unsigned: Value, signed: Value) -> Value:
        """sums + a * b over bytes, modulo 2^16. Each two products must add up within 16 bits."""
        build = self.builder
        if self.isa.byte_products:
            return build.add(sums, self.call(self.isa.byte_products, sums.type, unsigned, signed))
        wide = Vector(I16, self.bytes.count)
        products = build.mul(build.zext(unsigned, wide), build.sext(signed, wide))
        return build.add(sums, build.add(*self.evens_and_odds(products)))

    def add_byte_dots(self, sums: Value, unsigned: Value, signed: Value) -> Value:
        """sums + a * b over bytes; each four of them keep a 32-bit sum of their own."""
        build = self.builder
        if self.isa.byte_dots:
            words = (build.bitcast(vector, self.ints) for vector in (unsigned, signed))
            return self.call(self.isa.byte_dots, self.ints, sums, *words)
        wide = Vector(I32, self.bytes.count)
        products = build.mul(build.zext(unsigned, wide), build.sext(signed, wide))
        return build.add(
            sums, build.add(*self.evens_and_odds(build.add(*self.evens_and_odds(products))))
        )

    def absolute_difference(self, a: Value, b: Value) -> Value:
        build = self.builder
        above = build.icmp_unsigned(">", a, b)
        return build.sub(build.select(above, a, b), build.select(above, b, a))

    def add_pairs(self, vector: Value) -> Value:
        """Neighbouring unsigned lanes added, in lanes twice as wide."""
        wide = Vector(ir.IntType(2 * vector.type.element.width), vector.type.count // 2)
        halves = (self.builder.zext(half, wide) for half in self.evens_and_odds(vector))
        return self.builder.add(*halves)

    def evens_and_odds(self, vector: Value) -> list[Value]:
        return [self.pick(vector, range(first, vector.type.count, 2)) for first in (0, 1)]

    def fold(self, vector: Value, add: Callable[[Value, Value], Value]) -> Value:
        return self.builder.extract_element(self.halve(vector, add, 1), I32(0))

    def halve(self, vector: Value, add: Callable[[Value, Value], Value], lanes: int) -> Value:
        """Add the upper half of the lanes to the lower, until so many are left."""
        while (half := vector.type.count // 2) >= lanes:
            vector = add(self.pick(vector, range(half)), self.pick(vector, range(half, 2 * half)))
        return vector

    def pick(self, vector: Value, lanes: Sequence[int], second: Value = None) -> Value:
        mask = Vector(I32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(vector, vector if second is None else second, mask)

    def spread(self, scalar: Value, count: int) -> Value:
        single = Vector(scalar.type, 1)(None)
        return self.pick(self.builder.insert_element(single, scalar, I32(0)), [0] * count)

    def broadcast(self, kind: Any, address: Value) -> Value:
        """Four bytes from memory, repeated across a register."""
        return self.builder.bitcast(self.spread(self.load(I32, address), self.ints.count), kind)

    def fma(self, a: Value, b: Value, c: Value) -> Value:
        """a * b + c, rounded once where the CPU can."""
        return self.each("fmuladd", a, b, c)

    def each(self, name: str, *vectors: Value) -> Value:
        """One of LLVM's lane-by-lane intrinsics, such as fabs or smax."""
        kind = vectors[0].type
        return self.call(f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}", kind, *vectors)

    def at(self, address: Value, index: Value, size: int | Value = 1) -> Value:
        """The address `index` items of `size` bytes further on."""
        index, size = (I64(n) if isinstance(n, int) else n for n in (index, size))
        return self.builder.gep(self._pointer(I8, address), [self.builder.mul(index, size)])

    def load(self, kind: Any, address: Value) -> Value:
        return self.builder.load(self._pointer(kind, address), align=1)

    def load_first(self, kind: Any, address: Value, count: Value) -> Value:
        """A vector's first `count` lanes, then zeros. Memory past those lanes isn't touched."""
        name = f"llvm.masked.load.v{kind.count}{kind.element.intrinsic_name}.p0"
        return self.call(
            name, kind, address, I32(1), self.first_lanes(kind.count, count), kind(None)
        )

    def first_lanes(self, lanes: int, count: Value) -> Value:
        places = Vector(I8, lanes)(list(range(lanes)))
        return self.builder.icmp_signed(
            "<", places, self.spread(self.builder.trunc(count, I8), lanes)
        )

    def bits(self, lanes: Value) -> Value:
        """A comparison's verdicts as the bits of an integer."""
        return self.builder.zext(self.builder.bitcast(lanes, ir.IntType(lanes.type.count)), I64)

    def store(self, value: Value, address: Value) -> None:
        self.builder.store(value, self._pointer(value.type, address), align=1)

    def prefetch(self, address: Value, level: int = 1) -> None:
        """Start loading a line into the first or the second level of the cache."""
        read, locality, data = I32(0), I32(4 - level), I32(1)
        self.call(
            "llvm.prefetch.p0", ir.VoidType(), self._pointer(I8, address), read, locality, data
        )

    def _pointer(self, kind: Any, address: Value) -> Value:
        cast = self.builder.inttoptr if address.type == I64 else self.builder.bitcast
        return cast(address, kind.as_pointer())

    def zeros(self) -> Value:
        """The address of two vectors of zeros."""
        module, name = self.builder.module, "lookalike.zeros"
        if name not in module.globals:
            cgutils.global_constant(module, name, ir.ArrayType(I8, 2 * self.isa.width)(None))
        return self.builder.bitcast(module.globals[name], I8.as_pointer())

    def variable(self, initial: Value) -> Value:
        slot = cgutils.alloca_once(self.builder, initial.type)
        self.builder.store(initial, slot)
        return slot

    def update(self, slot: Value, step: Callable[..., Value], *arguments: Value) -> None:
        self.builder.store(step(self.builder.load(slot), *arguments), slot)

    @contextmanager
    def loop(self, start: int | Value, stop: Value, step: int | Value = 1) -> Iterator[Value]:
        bounds = (I64(n) if isinstance(n, int) else n for n in (start, stop, step))
        with cgutils.for_range_slice(self.builder, *bounds) as (index, _):
            yield index

    def accumulate(
        self, first: list[Value], count: Value, step: Callable[[Value, list[Value]], list[Value]]
    ) -> list[Value]:
        """`values = step(index, values)` for each index below `count`, held in registers."""
        slots = [self.variable(value) for value in first]
        with self.loop(0, count) as index:
            values = step(index, [self.builder.load(slot) for slot in slots])
            for value, slot in zip(values, slots, strict=True):
                self.builder.store(value, slot)
        return [self.builder.load(slot) for slot in slots]

    @contextmanager
    def each_bit(self, mask: Value) -> Iterator[Value]:
        """Loop over the positions of the set bits, from the lowest."""
        build, rest = self.builder, self.variable(mask)
        with cgutils.for_range(build, build.ctpop(mask)):
            yield build.cttz(build.load(rest), cgutils.true_bit)
            self.update(rest, build.and_, build.sub(build.load(rest), I64(1)))

    def smaller(self, a: Value, b: Value) -> Value:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def larger(self, a: Value, b: Value) -> Value:
        """Of floats that aren't NaN."""
        return self.builder.select(self.builder.fcmp_ordered(">", a, b), a, b)

    def call(self, name: str, returns: Any, *arguments: Value, **options: Any) -> Value:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments, **options)


def generated(*returns: type) -> Callable[[Callable[..., Value]], Any]:
    """Make `generate(emitter, *arguments)` the code of a function that kernels can call.

    Arrays reach it as pointers, float32 as it is, and the rest as 64-bit integers. It gives a
    value for each NumPy type in `returns`: several as a list.
    """
    kinds = [from_dtype(np.dtype(kind)) for kind in returns]
    output = types.Tuple(kinds) if len(kinds) > 1 else kinds[0] if kinds else types.void

    def wrap(generate: Callable[..., Value]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
            values = cgutils.unpack_tuple(builder, arguments[0])
            plain = [
                context.make_array(kind)(context, builder, x).data
                if isinstance(kind, types.Array)
                else context.cast(builder, x, kind, kind if kind == types.float32 else types.int64)
                for kind, x in zip(signature.args[0], values, strict=True)
            ]
            value = generate(Emitter(builder, instruction_set()), *plain)
            return context.make_tuple(builder, output, value) if len(kinds) > 1 else value

        def declare(typing: Any, *given: Any) -> Any:
            return output(types.StarArgTuple.from_types(given)), lower

        function = intrinsic(declare)
        function.generate = generate  # so that it can be compiled for other CPUs
        return function

    return wrap


def define(emit: Emitter, name: str, generate: Callable[..., Value], *kinds: Any) -> Value:
    """The address of a function of its own, whose types are its result's and its arguments'."""
    function = ir.Function(emit.builder.module, ir.FunctionType(kinds[0], kinds[1:]), name)
    function.linkage = "internal"
    body = Emitter(ir.IRBuilder(function.append_basic_block()), emit.isa)
    body.builder.ret(generate(body, *function.args))
    return emit.builder.ptrtoint(function, I64)


def call_at(emit: Emitter, address: Value, returns: Any, *arguments: Value) -> Value:
    """Call what `define` made."""
    kind = ir.FunctionType(returns, [argument.type for argument in arguments])
    return emit.builder.call(emit.builder.inttoptr(address, kind.as_pointer()), arguments)


@generated(np.uint64)
def lowest_bit(emit: Emitter, mask: Value) -> Value:
    return emit.builder.cttz(mask, cgutils.true_bit)
