"""The three vector steps that every kernel is made of, for each instruction set.

`add_differences`, `add_products` and `add_byte_products` are all that differs between AVX-512, AVX2
and the portable path. Everything else is plain LLVM vector IR, written once.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from lookalike.jit import cpu_has

Value: TypeAlias = Any  # an llvmlite.ir.Value

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()

# Without Numba's reference counts, which threads would contend for, a kernel can't allocate. Each
# wrapper that is left out shortens the first run's compilation.
BARE = {"_nrt": False, "no_cfunc_wrapper": True}
subroutine = register_jitable(**BARE, error_model="numpy", forceinline=True)

# The portable step sums differences in 16 bits, and 128 * (255 + 255) < 2**16.
MOST_STEPS = 128


@dataclass(frozen=True)
class InstructionSet:
    width: int  # bytes in a vector
    height: int  # queries in a tile: enough sums to hide latency, few enough for the registers
    differences: str = ""  # LLVM's names for psadbw, pmaddwd and pmaddubsw; empty for portable IR
    products: str = ""
    byte_products: str = ""


# Where the CPU has VNNI, LLVM fuses pmaddwd and the addition after it into vpdpwssd.
AVX512 = InstructionSet(
    64, 6, *(f"llvm.x86.avx512.{name}.512" for name in ("psad.bw", "pmaddw.d", "pmaddubs.w"))
)
AVX2 = InstructionSet(
    32, 6, *(f"llvm.x86.avx2.{name}" for name in ("psad.bw", "pmadd.wd", "pmadd.ub.sw"))
)
PORTABLE = InstructionSet(16, 4)


@cache
def instruction_set() -> InstructionSet:
    if cpu_has("avx512f", "avx512bw"):
        return AVX512
    return AVX2 if cpu_has("avx2") else PORTABLE


class Emitter:
    """An IR builder that speaks in vectors."""

    def __init__(self, builder: Any, isa: InstructionSet) -> None:
        self.builder = builder
        self.isa = isa
        self.bytes = ir.VectorType(I8, isa.width)
        self.shorts = ir.VectorType(I16, isa.width // 2)
        self.product_sums = ir.VectorType(I32, isa.width // 4)
        self.difference_sums = (
            ir.VectorType(I64, isa.width // 8) if isa.differences else self.shorts
        )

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
        wide = ir.VectorType(I32, self.shorts.count)
        products = build.mul(build.sext(a, wide), build.sext(b, wide))
        return build.add(sums, build.add(*self.evens_and_odds(products)))

    def add_byte_products(self, sums: Value, unsigned: Value, signed: Value) -> Value:
        """sums + a * b over bytes, modulo 2^16. Each two products must add up within 16 bits."""
        build = self.builder
        if self.isa.byte_products:
            return build.add(sums, self.call(self.isa.byte_products, sums.type, unsigned, signed))
        wide = ir.VectorType(I16, self.bytes.count)
        products = build.mul(build.zext(unsigned, wide), build.sext(signed, wide))
        return build.add(sums, build.add(*self.evens_and_odds(products)))

    def absolute_difference(self, a: Value, b: Value) -> Value:
        build = self.builder
        above = build.icmp_unsigned(">", a, b)
        return build.sub(build.select(above, a, b), build.select(above, b, a))

    def add_pairs(self, vector: Value) -> Value:
        """Neighbouring unsigned lanes added, in lanes twice as wide."""
        wide = ir.VectorType(ir.IntType(2 * vector.type.element.width), vector.type.count // 2)
        halves = (self.builder.zext(half, wide) for half in self.evens_and_odds(vector))
        return self.builder.add(*halves)

    def evens_and_odds(self, vector: Value) -> list[Value]:
        return [self.pick(vector, range(first, vector.type.count, 2)) for first in (0, 1)]

    def fold(self, vector: Value, add: Callable[[Value, Value], Value]) -> Value:
        """Add the upper half of the lanes to the lower, until one lane is left."""
        while (half := vector.type.count // 2) > 0:
            vector = add(self.pick(vector, range(half)), self.pick(vector, range(half, 2 * half)))
        return self.builder.extract_element(vector, I32(0))

    def pick(self, vector: Value, lanes: Sequence[int], second: Value = None) -> Value:
        mask = ir.VectorType(I32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(vector, vector if second is None else second, mask)

    def spread(self, scalar: Value, count: int) -> Value:
        single = ir.VectorType(scalar.type, 1)(None)
        return self.pick(self.builder.insert_element(single, scalar, I32(0)), [0] * count)

    def at(self, address: Value, index: Value, size: int | Value = 1) -> Value:
        """The address `index` items of `size` bytes further on."""
        index, size = (I64(n) if isinstance(n, int) else n for n in (index, size))
        return self.builder.gep(address, [self.builder.mul(index, size)])

    def load(self, kind: Any, address: Value) -> Value:
        return self.builder.load(self.builder.bitcast(address, kind.as_pointer()), align=1)

    def load_first(self, kind: Any, address: Value, count: Value) -> Value:
        """A vector's first `count` lanes, then zeros. Memory past those lanes isn't touched."""
        name = f"llvm.masked.load.v{kind.count}{kind.element.intrinsic_name}.p0"
        return self.call(
            name, kind, address, I32(1), self.first_lanes(kind.count, count), kind(None)
        )

    def first_lanes(self, lanes: int, count: Value) -> Value:
        places = ir.VectorType(I8, lanes)(list(range(lanes)))
        return self.builder.icmp_signed(
            "<", places, self.spread(self.builder.trunc(count, I8), lanes)
        )

    def store(self, value: Value, address: Value) -> None:
        self.builder.store(value, self.builder.bitcast(address, value.type.as_pointer()), align=1)

    def prefetch(self, address: Value) -> None:
        self.call("llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(3), I32(1))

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
    def each_bit(self, mask: Value) -> Iterator[Value]:
        """Loop over the positions of the set bits, from the lowest."""
        build, rest = self.builder, self.variable(mask)
        with cgutils.for_range(build, build.ctpop(mask)):
            yield build.cttz(build.load(rest), cgutils.true_bit)
            self.update(rest, build.and_, build.sub(build.load(rest), I64(1)))

    def smaller(self, a: Value, b: Value) -> Value:
        return self.builder.select(self.builder.icmp_signed("<", a, b), a, b)

    def call(self, name: str, returns: Any, *arguments: Value) -> Value:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)


def generated(returns: Any, generate: Callable[..., Value]) -> Any:
    """A function for kernels to call, whose code is `generate(emitter, *arguments)`.

    Arrays reach it as their addresses, float32 as it is, and the rest as 64-bit integers.
    """

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Value:
        values = cgutils.unpack_tuple(builder, arguments[0])
        plain = [
            builder.bitcast(context.make_array(kind)(context, builder, value).data, I8.as_pointer())
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, kind if kind == types.float32 else types.int64)
            for kind, value in zip(signature.args[0], values, strict=True)
        ]
        return generate(Emitter(builder, instruction_set()), *plain)

    def declare(typing: Any, *kinds: Any) -> Any:
        return returns(types.StarArgTuple.from_types(kinds)), lower

    return intrinsic(declare)


lowest_bit = generated(types.uint64, lambda emit, mask: emit.builder.cttz(mask, cgutils.true_bit))
