"""The distances of `distances.py` as vector code, with the same bits on every CPU.

Sums follow its order, and a product is rounded before it is added (no FMA). Between bytes every
term and sum is a whole number below 2^53, so integers give the same bits in any order.
"""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from lookalike.compute.jit import kernel, subroutine
from lookalike.compute.simd import (
    F32,
    F64,
    I8,
    I64,
    MOST_STEPS,
    Emitter,
    Value,
    Vector,
    call_at,
    define,
    generated,
)
from lookalike.neighbors.distances import COSINE, L1, L2, PARTIAL_SUMS

_SUMS = Vector(F64, 4)
_LINE = 64  # bytes in a cache line
STORED = {1: I8, 4: F32, 8: F64}
# (bytes in a row's value, bytes in a query's value, whether two rows go at once)
_LAYOUTS = ((1, 1, False), (1, 8, False), (4, 4, False), (4, 4, True), (4, 8, False), (8, 8, False))


def _emit_float_sums(
    emit: Emitter,
    metric: int,
    sizes: tuple[int, int],
    both: bool,
    row: Value,
    query: Value,
    upcoming: Value,
    dims: Value,
) -> list[Value]:
    build, doubles = emit.builder, Vector(F64, PARTIAL_SUMS)
    sums = {
        x: [emit.variable(doubles(None)) for _ in range(2)] for x in (row, upcoming)[: 1 + both]
    }

    def add_terms(column: Value, load: Callable[[Any, Value], Value]) -> None:
        def widened(vector: Value, size: int) -> Value:
            values = load(Vector(STORED[size], PARTIAL_SUMS), emit.at(vector, column, size))
            return (build.uitofp if size == 1 else build.fpext)(values, doubles)

        q = widened(query, sizes[1])
        for vector, slots in sums.items():
            x = widened(vector, sizes[0])
            if metric == COSINE:
                terms = [build.fmul(x, q), build.fmul(x, x)]
            elif metric == L2:
                terms = [build.fmul(build.fsub(x, q), build.fsub(x, q))]
            else:
                terms = [emit.each("fabs", build.fsub(x, q))]
            for slot, term in zip(slots, terms, strict=False):
                emit.update(slot, build.fadd, term)

    whole = build.and_(dims, I64(-PARTIAL_SUMS))
    with emit.loop(0, whole, PARTIAL_SUMS) as column:
        for line in range(0, 0 if both else PARTIAL_SUMS * sizes[0], _LINE):
            emit.prefetch(emit.at(emit.at(upcoming, column, sizes[0]), line))
        add_terms(column, emit.load)
    with build.if_then(build.icmp_signed("<", whole, dims)):
        add_terms(whole, partial(emit.load_first, count=build.sub(dims, whole)))
    return [emit.fold(build.load(slot), build.fadd) for slots in sums.values() for slot in slots]


def _emit_byte_sums(
    emit: Emitter, metric: int, row: Value, query: Value, upcoming: Value, dims: Value
) -> list[Value]:
    build, width = emit.builder, emit.isa.width
    kind = emit.difference_sums if metric == L1 else emit.ints
    totals = [emit.variable(I64(0)) for _ in range(2)]

    def as_shorts(vector: Value) -> list[Value]:
        pairs, count = build.bitcast(vector, emit.shorts), emit.shorts.count
        low = build.and_(pairs, emit.shorts([255] * count))
        return [low, build.lshr(pairs, emit.shorts([8] * count))]

    def add_terms(sums: list[Value], x: Value, q: Value) -> None:
        if metric == L1:
            emit.update(sums[0], emit.add_differences, x, q)
        elif metric == L2:
            for half in as_shorts(emit.absolute_difference(x, q)):
                emit.update(sums[0], emit.add_products, half, half)
        else:
            for x_half, q_half in zip(as_shorts(x), as_shorts(q), strict=True):
                emit.update(sums[0], emit.add_products, x_half, q_half)
                emit.update(sums[1], emit.add_products, x_half, x_half)

    def load_rest(vector: Value, column: Value) -> Value:
        """Up to a vector of what remains. One that ends with the row is far cheaper than a mask."""
        rest = emit.variable(emit.bytes(None))
        with build.if_else(build.icmp_signed(">=", dims, I64(width))) as (long, short):
            with long:
                start = emit.smaller(column, build.sub(dims, I64(width)))
                seen = emit.first_lanes(width, build.sub(column, start))
                last = emit.load(emit.bytes, emit.at(vector, start))
                build.store(build.select(seen, emit.bytes(None), last), rest)
            with short:
                build.store(emit.load_first(emit.bytes, vector, dims), rest)
        return build.load(rest)

    run = I64(MOST_STEPS * width)  # the narrow sums are emptied before they can overflow
    with emit.loop(0, dims, run) as start:
        sums = [emit.variable(kind(None)) for _ in totals]
        stop = emit.smaller(build.add(start, run), dims)
        whole = build.and_(stop, I64(-_LINE))
        with emit.loop(start, whole, _LINE) as line:
            emit.prefetch(emit.at(upcoming, line))
            for within in range(0, _LINE, width):
                column = build.add(line, I64(within))
                add_terms(sums, *(emit.load(emit.bytes, emit.at(v, column)) for v in (row, query)))
        with emit.loop(whole, stop, width) as column:
            add_terms(sums, *(load_rest(v, column) for v in (row, query)))
        for total, slot in zip(totals, sums, strict=True):
            wide = build.zext(build.load(slot), Vector(I64, kind.count))
            emit.update(total, build.add, emit.fold(wide, build.add))
    return [build.sitofp(build.load(total), F64) for total in totals]


def _emit_sums(
    emit: Emitter, metric: Value, row_size: Value, query_size: Value, both: Value, *pair: Value
) -> Value:
    """Every metric and layout is in one function, so that Numba compiles the search only once."""
    build = emit.builder
    sums = emit.variable(_SUMS(None))
    done, key = build.append_basic_block(), metric
    for digit in (row_size, query_size, both):
        key = build.add(build.shl(key, I64(4)), digit)
    switch = build.switch(key, done)
    for option, (rows, queries, two) in product((L1, L2, COSINE), _LAYOUTS):
        block = build.append_basic_block()
        switch.add_case(I64((option << 12) + (rows << 8) + (queries << 4) + two), block)
        build.position_at_end(block)
        if queries == 1:
            values = _emit_byte_sums(emit, option, *pair)
        else:
            values = _emit_float_sums(emit, option, (rows, queries), two, *pair)
        for lane, value in enumerate(values):
            emit.update(sums, build.insert_element, value, I64(lane))
        build.branch(done)
    build.position_at_end(done)
    return build.load(sums)


@generated(np.int64)
def _define_sums(emit: Emitter) -> Value:
    return define(
        emit, "lookalike.sums", _emit_sums, _SUMS, *[I64] * 4, *[I8.as_pointer()] * 3, I64
    )


@generated(*[np.float64] * 4)
def call_sums(emit: Emitter, address: Value, *arguments: Value) -> list[Value]:
    """(metric, row_size, query_size, both, row, query, upcoming, dims) to (S of the metric, S xx).

    The row `upcoming` is fetched into the cache meanwhile. With `both`, which is for float32 alone,
    its own two sums follow: widening the query once for two rows saves a quarter of the time.
    """
    sums = call_at(emit, address, _SUMS, *arguments)
    return [emit.builder.extract_element(sums, I64(lane)) for lane in range(4)]


@kernel
def sums_address() -> int:
    """What to give `call_sums` first. Numba would compile a direct callee anew in every caller."""
    return _define_sums()


@subroutine
def distance(metric: int, total: float, row_square: float, query_square: float) -> float:
    if metric == L1:
        return total
    if metric == L2:
        return math.sqrt(total)
    if row_square == 0 or query_square == 0:
        return 0.0 if row_square == query_square else 1.0
    return min(max(1 - total / math.sqrt(row_square * query_square), 0.0), 2.0)
