"""A bound on L2 or cosine for every pair, where rows or queries are too few to repay stored codes.

A run of columns at a time, vectors are rounded to 16 bits in the cache and multiplied there. With
u and v for two vectors' runs, u' and v' for their codes, and a and b for the lengths of their
rounding errors, for any c > 0,

    |u - v|^2  >=  (|u|^2 - c |u|^2 - (1 + 1 / c) a^2)  +  (the same of v and b)  -  2 u' . v'.

Each bracket is a vector's offset, which also gives up what float32 can lose. Under L2 vectors are
centred first; under cosine, offsets and products are divided by the lengths afterwards.
"""

import math
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from lookalike.arrays import Array, aligned, padded
from lookalike.compute.jit import kernel, subroutine
from lookalike.compute.simd import (
    F32,
    F64,
    I64,
    Emitter,
    Value,
    Vector,
    generated,
    instruction_set,
)
from lookalike.neighbors.distances import COSINE
from lookalike.neighbors.request import Neighbors, Request
from lookalike.neighbors.screen.exact import STORED
from lookalike.neighbors.screen.kernels import CACHED_ROWS, Pairs, measure_query, refine
from lookalike.neighbors.screen.products import CODE_LENGTH
from lookalike.neighbors.screen.tile import PRODUCTS
from lookalike.neighbors.screen.topk import sorted_heaps

MOST_ROWS = CACHED_ROWS  # in one search
GROUP = 256  # queries that share the coding of the rows

_ROWS = 4  # in a tile
QUERIES = 6 if instruction_set().width == 64 else 3  # AVX-512 has twice the registers
_STEP = instruction_set().width // 2  # codes in a vector
_RUN = 2048  # columns: a tile's queries stay in the first-level cache
_BAND = 64  # rows whose codes stay in the second-level cache
_SHARE, _ROUNDING = 2.0**-12, 2.0**-14  # c, and the most that float32 loses of a squared length
_FLOOR = 1e-30  # outweighs the squares that underflow
_STRETCH = 1 + 2.0**-22  # for the rounding of the exact distance


class Room(NamedTuple):
    """Working memory. A group's queries come first in `codes` and `terms`, and rows after them."""

    centres: tuple[Array, Array]  # as bytes, of the floats that rows and that queries are read as
    values: Array  # float32: one centred run
    codes: Array  # int16 (queries + band, run)
    terms: Array  # (3, queries + rows)
    products: Array  # (queries, rows)
    bounds: Array  # float32 (rows,)
    candidates: Array
    work: Array


def search(rows: Array, request: Request) -> Neighbors:
    pairs, (count, dims) = Pairs.create(rows, request), rows.shape
    centre = np.zeros(dims, np.result_type(rows, np.float32))
    if request.metric != COSINE:
        with np.errstate(over="ignore"):
            rows[:: -(-count // 4)].mean(axis=0, dtype=centre.dtype, out=centre)
    groups, runs = -(-len(pairs.queries) // GROUP), -(-dims // _RUN)
    group, run = padded(-(-len(pairs.queries) // groups), QUERIES), padded(-(-dims // runs), _STEP)
    room = Room(
        (
            centre.view(np.uint8),
            centre.astype(np.result_type(request.dtype, centre)).view(np.uint8),
        ),
        aligned((run,), np.float32),
        aligned((group + _BAND, run), np.int16),
        np.zeros((3, group + padded(count, _ROWS))),
        np.empty((group, padded(count, _ROWS))),
        np.empty(count, np.float32),
        np.empty(count, np.int32),
        np.zeros(2, np.int64),
    )
    screen(pairs, room)
    return sorted_heaps(pairs.distances, pairs.indices)


@kernel
def screen(pairs: Pairs, room: Room) -> None:
    group, run, rows = len(room.products), len(room.values), len(pairs.rows)
    scales, squares, offsets = room.terms[0], room.terms[1], room.terms[2]
    for first in range(0, len(pairs.queries), group):
        queries = pairs.queries[first : first + group]
        for start in range(0, pairs.dims, run):
            for band in range(0, rows, _BAND):
                part = pairs.rows[band : band + _BAND]
                _code(room, part, pairs.row_size, room.centres[0], start, group, group + band)
                for query in range(0, len(queries), QUERIES):
                    if not band:
                        tile = queries[query : query + QUERIES]
                        _code(room, tile, pairs.query_size, room.centres[1], start, query, query)
                    for row in range(0, len(part), _ROWS):
                        _add_tile(
                            room.codes[query],
                            room.codes[group + row],
                            2 * run,
                            min(run, pairs.dims - start),
                            scales[query:],
                            scales[group + band + row :],
                            room.products[query, band + row :],
                            room.products.strides[0],
                            start,
                        )
        for i in range(len(scales)):
            scales[i] = 1 / math.sqrt(squares[i]) if pairs.metric == COSINE else 1.0
            offsets[i] *= scales[i] * scales[i]
        for query in range(len(queries)):
            _settle(pairs, room, first, query)


@subroutine
def _code(
    room: Room, vectors: Array, size: int, centre: Array, start: int, slot: int, term: int
) -> None:
    scales, squares, offsets = room.terms[0], room.terms[1], room.terms[2]
    length = min(len(room.values), vectors.shape[1] // size - start)
    for i in range(len(vectors)):
        upcoming = vectors[i + (i + 1 < len(vectors))]
        scale, square = _encode(
            size, vectors[i], upcoming, centre, start, length, room.values, room.codes[slot + i]
        )
        error = length * (0.51 * scale) * (0.51 * scale)  # a^2
        loss = (_SHARE + _ROUNDING) * square + (1 + 1 / _SHARE) * error
        scales[term + i] = scale
        squares[term + i] = square + (squares[term + i] if start else 0.0)
        offsets[term + i] = square - loss + (offsets[term + i] if start else 0.0)


@subroutine
def _settle(pairs: Pairs, room: Room, first: int, query: int) -> None:
    bounds, candidates, products = room.bounds, room.candidates, room.products[query]
    scales, offsets = room.terms[0, len(room.products) :], room.terms[2, len(room.products) :]
    scale, offset, count = 2 * room.terms[0, query], room.terms[2, query], len(bounds)
    for row in range(count):
        bound = offset + offsets[row] - scale * scales[row] * products[row]
        bounds[row] = bound if bound < math.inf else 0.0  # a sum that overflowed says nothing
        candidates[row] = row
    if len(pairs.groups):
        count = 0
        for row in range(len(bounds)):
            bounds[count], candidates[count] = bounds[row], row
            count += pairs.groups[row] != pairs.query_groups[first + query]
    measure_query(pairs, first + query)
    refine(pairs, first + query, bounds[:count], candidates, PRODUCTS, _STRETCH, 0.0, room.work)


def _emit_centring(emit: Emitter, size: int, *arguments: Value) -> Value:
    """Store a run less the centre in `values`, padded with zeros. Returns each lane's squares."""
    vector, upcoming, centre, start, length, values = arguments
    build, lanes = emit.builder, emit.floats.count
    exact, exact_size = (Vector(F64, lanes), 8) if size == 8 else (emit.floats, 4)
    sums = [emit.variable(emit.floats(None)) for _ in range(2)]

    def add_step(first: Value, whole: bool) -> None:
        for half, slot in enumerate(sums):
            place = build.add(first, I64(half * lanes))
            column = build.add(start, place)
            load = emit.load if whole else partial(emit.load_first, count=build.sub(length, place))
            emit.prefetch(emit.at(upcoming, column, size), level=2)
            x = load(Vector(STORED[size], lanes), emit.at(vector, column, size))
            x = build.uitofp(x, exact) if size == 1 else x
            x = build.fsub(x, load(exact, emit.at(centre, column, exact_size)))
            x = build.fptrunc(x, emit.floats)
            emit.store(x, emit.at(values, place, 4))
            build.store(emit.fma(x, x, build.load(slot)), slot)

    end = build.and_(length, I64(-_STEP))
    with emit.loop(0, end, _STEP) as first:
        add_step(first, True)
    with build.if_then(build.icmp_signed("<", end, length)):
        add_step(end, False)
    return build.fadd(*(build.load(slot) for slot in sums))


@generated(np.float64, np.float64)
def _encode(emit: Emitter, size: Value, *arguments: Value) -> list[Value]:
    """Code a run, so that no lane's int32 sum overflows. Returns its scale and squared length."""
    build, floats = emit.builder, emit.floats
    *_, length, values, code = arguments
    squares = emit.variable(floats(None))
    for option in STORED:
        with build.if_then(build.icmp_signed("==", size, I64(option))):
            build.store(_emit_centring(emit, option, *arguments[:-1]), squares)
    longest = build.fadd(emit.fold(build.load(squares), emit.larger), F32(_FLOOR))
    scale = build.fdiv(emit.call("llvm.sqrt.f32", F32, longest), F32(CODE_LENGTH))
    inverse = emit.spread(build.fdiv(F32(1), scale), floats.count)

    def rounded(place: Value) -> Value:  # in the low bits
        shifted = emit.fma(emit.load(floats, place), inverse, floats([1.5 * 2**23] * floats.count))
        return build.bitcast(shifted, emit.ints)

    with emit.loop(0, length, _STEP) as first:
        low, high = (rounded(emit.at(emit.at(values, first, 4), i, emit.isa.width)) for i in (0, 1))
        low = build.and_(low, emit.ints([0xFFFF] * floats.count))
        high = build.shl(high, emit.ints([16] * floats.count))
        emit.store(build.or_(low, high), emit.at(code, first, 2))
    return [build.fpext(x, F64) for x in (scale, emit.fold(build.load(squares), build.fadd))]


@generated()
def _add_tile(emit: Emitter, *arguments: Value) -> None:
    """out = the scaled products of some queries' and rows' codes, plus the old `out` if `add`."""
    queries, rows, stride, length, query_scales, row_scales, out, out_stride, add = arguments
    build, doubles = emit.builder, Vector(F64, _ROWS)

    def step(index: Value, sums: list[Value]) -> list[Value]:
        def load(codes: Value, i: int) -> Value:
            return emit.load(emit.shorts, emit.at(emit.at(codes, i, stride), index, 2 * _STEP))

        own, updated = [load(queries, i) for i in range(QUERIES)], list(sums)
        for i in range(_ROWS):
            updated[i::_ROWS] = map(emit.add_products, sums[i::_ROWS], own, repeat(load(rows, i)))
        return updated

    steps = build.udiv(build.add(length, I64(_STEP - 1)), I64(_STEP))
    build.assume(build.icmp_signed(">", steps, I64(0)))
    sums = emit.accumulate([emit.ints(None)] * (_ROWS * QUERIES), steps, step)
    for query in range(QUERIES):
        lanes = [build.sitofp(x, emit.floats) for x in sums[query * _ROWS : (query + 1) * _ROWS]]
        scale = emit.spread(emit.load(F64, emit.at(query_scales, query, 8)), _ROWS)
        scales = build.fmul(scale, emit.load(doubles, row_scales))
        place = emit.at(out, query, out_stride)
        earlier = build.select(build.icmp_signed("!=", add, I64(0)), place, emit.zeros())
        totals = build.fpext(_sum_each(emit, *lanes), doubles)
        emit.store(emit.fma(totals, scales, emit.load(doubles, earlier)), place)


def _sum_each(emit: Emitter, a: Value, b: Value, c: Value, d: Value) -> Value:
    """The sum of each vector's lanes, as a vector of four. Most shuffles stay within 16 bytes."""
    lanes, add = a.type.count, emit.builder.fadd

    def merged(x: Value, y: Value, *picks: tuple[int, ...]) -> Value:
        orders = ([i + four for four in range(0, lanes, 4) for i in pick] for pick in picks)
        return add(*(emit.pick(x, order, y) for order in orders))

    woven = (0, lanes, 1, lanes + 1), (2, lanes + 2, 3, lanes + 3)
    joined = (0, 1, lanes, lanes + 1), (2, 3, lanes + 2, lanes + 3)
    return emit.halve(merged(merged(a, b, *woven), merged(c, d, *woven), *joined), add, 4)
