"""Shorthand for writing AVX2 instructions. Addresses and strides are integers, in bytes."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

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
        return self.builder.bitcast(self.repeat(self.load(INT, address)), kind)

    def repeat(self, value: Any) -> Any:
        empty = ir.VectorType(value.type, 8)(None)
        return self.shuffle(self.builder.insert_element(empty, value, INT(0)), [0] * 8)

    def shuffle(self, vector: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(vector, vector, INTS(order))

    def call(self, name: str, kind: Any, *arguments: Any) -> Any:
        signature = ir.FunctionType(kind, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}")
        return self.builder.call(function, arguments)

    def fma(self, a: Any, b: Any, c: Any) -> Any:
        return self.call("fma.v8f32", FLOATS, a, b, c)

    def larger(self, a: Any, b: Any) -> Any:
        return self.call("x86.avx.max.ps.256", FLOATS, a, b)

    def across(self, combine: Any, vector: Any) -> Any:
        """Combine a register's eight numbers into one."""
        for partner in (4, 2, 1):
            vector = combine(vector, self.shuffle(vector, [i ^ partner for i in range(8)]))
        return self.builder.extract_element(vector, INT(0))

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

    def prefetch(self, address: Any) -> None:
        pointer = self.builder.inttoptr(address, cgutils.voidptr_t)
        self.call("prefetch.p0", ir.VoidType(), pointer, INT(0), INT(3), INT(1))
