"""The exact distance: the same bits on every CPU, and on any device that follows this order.

All values are taken as float64. Column j's term is added to partial sum j mod 16, from left to
right, and a product is rounded before it is added (no FMA). Then the upper half of the partial sums
is added to the lower half, four times over. With S for such a sum:

    l1       S |x - q|
    l2       sqrt(S (x - q)^2)
    cosine   1 - S xq / sqrt(S xx * S qq), held to [0, 2]
             a zero vector is at 0 from a zero vector, and at 1 from any other

Between bytes every term and sum is a whole number below 2^53, so integers give the same bits in
any order.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import register_jitable

from lookalike.neighbors.simd import F32, F64, I8, I64, MOST_STEPS, Emitter, Value, generated

METRICS = ("l1", "l2", "cosine")
L1, L2, COSINE = range(3)
PARTIAL_SUMS = 16

_STORED = {1: I8, 4: F32, 8: F64}
# (bytes in a row's value, bytes in a query's value)
_LAYOUTS = ((1, 1), (1, 8), (4, 4), (4, 8), (8, 8))


def _emit_float_sums(
    emit: Emitter,
    metric: int,
    sizes: tuple[int, int],
    row: Value,
    query: Value,
    upcoming: Value,
    dims: Value,
) -> list[Value]:
    build, doubles = emit.builder, ir.VectorType(F64, PARTIAL_SUMS)
    sums = [emit.variable(doubles(None)) for _ in range(2)]

    def add_terms(column: Value, load: Callable[[Any, Value], Value]) -> None:
        x, q = (
            (build.uitofp if size == 1 else build.fpext)(
                load(ir.VectorType(_STORED[size], PARTIAL_SUMS), emit.at(vector, column, size)),
                doubles,
            )
            for vector, size in zip((row, query), sizes, strict=True)
        )
        if metric == COSINE:
            terms = [build.fmul(x, q), build.fmul(x, x)]
        elif metric == L2:
            terms = [build.fmul(build.fsub(x, q), build.fsub(x, q))]
        else:
            terms = [emit.call(f"llvm.fabs.v{PARTIAL_SUMS}f64", doubles, build.fsub(x, q))]
        for slot, term in zip(sums, terms, strict=False):
            emit.update(slot, build.fadd, term)

    whole = build.and_(dims, I64(-PARTIAL_SUMS))
    with cgutils.for_range_slice(build, I64(0), whole, I64(PARTIAL_SUMS)) as (column, _):
        for line in range(0, PARTIAL_SUMS * sizes[0], 64):
            emit.prefetch(emit.at(emit.at(upcoming, column, sizes[0]), line))
        add_terms(column, emit.load)
    with build.if_then(build.icmp_signed("<", whole, dims)):
        add_terms(whole, partial(emit.load_first, count=build.sub(dims, whole)))
    return [emit.fold(build.load(slot), build.fadd) for slot in sums]


def _emit_byte_sums(
    emit: Emitter, metric: int, row: Value, query: Value, upcoming: Value, dims: Value
) -> list[Value]:
    build, width = emit.builder, emit.isa.width
    kind = emit.difference_sums if metric == L1 else emit.product_sums
    totals = [emit.variable(I64(0)) for _ in range(2)]

    def as_shorts(vector: Value) -> list[Value]:
        pairs, count = build.bitcast(vector, emit.shorts), emit.shorts.count
        low = build.and_(pairs, emit.shorts([255] * count))
        return [low, build.lshr(pairs, emit.shorts([8] * count))]

    def add_terms(sums: list[Value], column: Value, load: Callable[[Any, Value], Value]) -> None:
        x, q = (load(emit.bytes, emit.at(vector, column)) for vector in (row, query))
        if metric == L1:
            emit.update(sums[0], emit.add_differences, x, q)
        elif metric == L2:
            for half in as_shorts(emit.absolute_difference(x, q)):
                emit.update(sums[0], emit.add_products, half, half)
        else:
            for x_half, q_half in zip(as_shorts(x), as_shorts(q), strict=True):
                emit.update(sums[0], emit.add_products, x_half, q_half)
                emit.update(sums[1], emit.add_products, x_half, x_half)

    run = I64(MOST_STEPS * width)  # the narrow sums are emptied before they can overflow
    with cgutils.for_range_slice(build, I64(0), dims, run) as (start, _):
        sums = [emit.variable(kind(None)) for _ in totals]
        stop = emit.smaller(build.add(start, run), dims)
        whole = build.and_(stop, I64(-width))
        with cgutils.for_range_slice(build, start, whole, I64(width)) as (column, _):
            emit.prefetch(emit.at(upcoming, column))
            add_terms(sums, column, emit.load)
        with build.if_then(build.icmp_signed("<", whole, stop)):
            add_terms(sums, whole, partial(emit.load_first, count=build.sub(stop, whole)))
        for total, slot in zip(totals, sums, strict=True):
            wide = build.zext(build.load(slot), ir.VectorType(I64, kind.count))
            emit.update(total, build.add, emit.fold(wide, build.add))
    return [build.sitofp(build.load(total), F64) for total in totals]


def _emit_sums(
    emit: Emitter, metric: Value, row_size: Value, query_size: Value, *pair: Value
) -> Value:
    """Every metric and layout is in one function, so that Numba compiles the search only once."""
    build = emit.builder
    sums = emit.variable(ir.ArrayType(F64, 2)(None))
    cases = [(option, *layout) for option in (L1, L2, COSINE) for layout in _LAYOUTS]
    done = build.append_basic_block()
    key = build.add(build.add(build.shl(metric, I64(8)), build.shl(row_size, I64(4))), query_size)
    switch = build.switch(key, done)
    for option, rows, queries in cases:
        block = build.append_basic_block()
        switch.add_case(I64((option << 8) + (rows << 4) + queries), block)
        build.position_at_end(block)
        if queries == 1:
            values = _emit_byte_sums(emit, option, *pair)
        else:
            values = _emit_float_sums(emit, option, (rows, queries), *pair)
        build.store(cgutils.pack_array(build, values), sums)
        build.branch(done)
    build.position_at_end(done)
    return build.load(sums)


def _emit_call(emit: Emitter, *arguments: Value) -> Value:
    module, name = emit.builder.module, "lookalike.pair_sums"
    if name not in module.globals:
        kind = ir.FunctionType(ir.ArrayType(F64, 2), [value.type for value in arguments])
        function = ir.Function(module, kind, name)
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        body = Emitter(ir.IRBuilder(function.append_basic_block()), emit.isa)
        body.builder.ret(_emit_sums(body, *function.args))
    return emit.builder.call(module.globals[name], arguments)


# pair_sums(metric, row_size, query_size, row, query, upcoming, dims) -> (S of the metric, S xx).
# The row `upcoming` is fetched into the cache meanwhile.
pair_sums = generated(types.UniTuple(types.float64, 2), _emit_call)


@register_jitable(_nrt=False, error_model="numpy", forceinline=True)
def distance(metric: int, total: float, row_square: float, query_square: float) -> float:
    if metric == L1:
        return total
    if metric == L2:
        return math.sqrt(total)
    if row_square == 0 or query_square == 0:
        return 0.0 if row_square == query_square else 1.0
    return min(max(1 - total / math.sqrt(row_square * query_square), 0.0), 2.0)
