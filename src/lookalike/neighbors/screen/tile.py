"""The tile generator: one stage of the screen, for a list of queries against one panel of rows.

A panel is two vectors' worth of rows, packed across the lanes: a word (8 bytes for differences, 4
for products) of the first row, the same word of the second, and so on. A query's word is broadcast
to all lanes, so no horizontal sum remains, and one comparison holds the panel to the query's limit.

Each row brings three numbers to a stage, (scale, offset, tail), which its level defines:

    differences   total += q.scale * sum |q - r|             gap = |q.tail - r.tail|
    products      total -= 2 q.scale * r.scale * sum q r     gap = (q.tail - r.tail)^2

    bound = total + gap + q.offset + r.offset

Byte products are twice as fast, and may follow products in one level. One side must be unsigned,
so a query's codes come with BIAS added. Each word keeps two 16-bit sums, which may wrap around on
the way; they start from a header before the row's codes, which takes the bias off again.
"""

from typing import Any, NamedTuple

import numpy as np

from lookalike.compute.simd import F32, I32, I64, Emitter, Value, Vector, generated, instruction_set

DIFFERENCES, PRODUCTS, BYTE_PRODUCTS = range(3)
WORD_BYTES = (8, 4, 4)
BIAS, HEADER_BYTES = 90, 8  # two biased products are at most 2 * 180 * 90 < 2^15
SCALE, OFFSET, TAIL = range(3)


def panel_rows(family: int) -> int:
    return 2 * instruction_set().width // WORD_BYTES[family]


class Stage(NamedTuple):
    """What the generated code is given. It returns how many queries it put into `kept`."""

    panel: Value  # the rows' codes, `width` bytes of each
    row_terms: Value  # float32 (3, rows)
    width: Value  # a multiple of 8
    fresh: Value  # whether `totals` start again from zero
    codes: Value  # the queries' codes (queries, width)
    terms: Value  # float32 (queries, 3)
    limits: Value  # float32 (queries,)
    tallies: Value  # float32 (queries, 2, rows): the totals and the bounds
    live: Value  # int64 (count,): the queries to try
    count: Value
    kept: Value  # int64: the queries within whose limit some row is; may be `live` itself
    masks: Value  # int64: for each of those, a bit for every such row


def emit_stage(emit: Emitter, family: int, stage: Stage) -> Value:
    build, height = emit.builder, emit.isa.height
    floats = Vector(F32, 2 * emit.isa.width // WORD_BYTES[family])
    row = [emit.load(floats, emit.at(stage.row_terms, term, 4 * floats.count)) for term in range(3)]
    row[SCALE] = build.fmul(row[SCALE], floats([-2.0] * floats.count))
    kept, run = emit.variable(I64(0)), I64(64 // height * height)
    with emit.loop(0, stage.count, run) as start:
        # Survivors are noted in a register and moved afterwards, because a store whose address
        # waits for a comparison can hold up every load behind it.
        survivors = emit.variable(I64(0))
        stop = emit.smaller(build.add(start, run), stage.count)
        whole = build.sub(stop, build.urem(build.sub(stop, start), I64(height)))
        for begin, end, step in ((start, whole, height), (whole, stop, 1)):
            with emit.loop(begin, end, step) as first:
                places = [build.add(first, I64(i)) for i in range(step)]
                queries = [emit.load(I64, emit.at(stage.live, place, 8)) for place in places]
                sums = _emit_sums(emit, family, stage, queries)
                for place, query, query_sums in zip(places, queries, sums, strict=True):
                    mask = _emit_test(emit, family, stage, row, query, query_sums)
                    emit.store(mask, emit.at(stage.masks, place, 8))
                    survives = build.zext(build.icmp_signed("!=", mask, I64(0)), I64)
                    emit.update(survivors, build.or_, build.shl(survives, build.sub(place, start)))
        with emit.each_bit(build.load(survivors)) as bit:
            for source, target in ((stage.live, stage.kept), (stage.masks, stage.masks)):
                moved = emit.load(I64, emit.at(source, build.add(start, bit), 8))
                emit.store(moved, emit.at(target, build.load(kept), 8))
            emit.update(kept, build.add, I64(1))
    return build.load(kept)


def _emit_sums(emit: Emitter, family: int, stage: Stage, queries: list[Value]) -> list[Value]:
    """The register tile. For each query, a vector of its int32 sums with the panel's rows."""
    build, word = emit.builder, WORD_BYTES[family]
    lanes = emit.isa.width // word
    step, kind = {
        DIFFERENCES: (emit.add_differences, emit.difference_sums),
        PRODUCTS: (emit.add_products, emit.ints),
        BYTE_PRODUCTS: (emit.add_byte_products, emit.shorts),
    }[family]

    def load_rows(kind: Any, byte: Value) -> list[Value]:
        words = emit.at(stage.panel, byte, 2 * lanes)
        return [emit.load(kind, emit.at(words, half, emit.isa.width)) for half in (0, 1)]

    header = HEADER_BYTES if family == BYTE_PRODUCTS else 0
    initial = load_rows(kind, I64(0)) if header else [kind(None)] * 2
    codes = [emit.at(stage.codes, query, stage.width) for query in queries]
    sums = [[emit.variable(vector) for vector in initial] for _ in queries]
    with emit.loop(header, stage.width, 8) as start:
        for within in range(0, 8, word):
            byte = build.add(start, I64(within))
            rows = load_rows(emit.bytes, byte)
            for code, slots in zip(codes, sums, strict=True):
                query = emit.spread(
                    emit.load(I64 if word == 8 else I32, emit.at(code, byte)), lanes
                )
                for slot, row in zip(slots, rows, strict=True):
                    emit.update(slot, step, build.bitcast(query, emit.bytes), row)

    def by_row(slot: Value) -> Value:
        vector = build.load(slot)
        if family == BYTE_PRODUCTS:
            return emit.add_products(emit.ints(None), vector, kind([1] * kind.count))
        while vector.type.count > lanes:
            vector = emit.add_pairs(vector)
        return build.trunc(vector, Vector(I32, lanes))

    return [emit.pick(by_row(low), range(2 * lanes), by_row(high)) for low, high in sums]


def _emit_test(
    emit: Emitter, family: int, stage: Stage, row: list[Value], query: Value, sums: Value
) -> Value:
    """Update one query's totals and bounds. Returns a bit for each row within its limit."""
    build, rows = emit.builder, sums.type.count
    floats, fused = Vector(F32, rows), ("contract",)
    terms = emit.at(stage.terms, query, 12)
    own = [emit.spread(emit.load(F32, emit.at(terms, term, 4)), rows) for term in range(3)]

    gap, scaled = build.fsub(own[TAIL], row[TAIL]), build.sitofp(sums, floats)
    if family == DIFFERENCES:
        gap = emit.each("fabs", gap)
    else:
        gap, scaled = build.fmul(gap, gap, flags=fused), build.fmul(scaled, row[SCALE])

    tallies = emit.at(stage.tallies, query, 8 * rows)
    earlier = build.select(build.icmp_signed("==", stage.fresh, I64(0)), tallies, emit.zeros())
    total = build.fmul(scaled, own[SCALE], flags=fused)
    total = build.fadd(total, emit.load(floats, earlier), flags=fused)
    bound = build.fadd(total, build.fadd(gap, build.fadd(own[OFFSET], row[OFFSET]), flags=fused))
    emit.store(total, tallies)
    emit.store(bound, emit.at(tallies, rows, 4))

    limit = emit.spread(emit.load(F32, emit.at(stage.limits, query, 4)), rows)
    within = build.fcmp_ordered("<=", bound, limit)  # false for the NaN of a panel's empty lanes
    return emit.bits(within)


def _emit_sift(emit: Emitter, family: Value, *stage: Value) -> Value:
    kept = emit.variable(I64(0))
    for option in (DIFFERENCES, PRODUCTS, BYTE_PRODUCTS):
        with emit.builder.if_then(emit.builder.icmp_signed("==", family, I64(option))):
            emit.builder.store(emit_stage(emit, option, Stage(*stage)), kept)
    return emit.builder.load(kept)


sift = generated(np.int64)(_emit_sift)
