"""Keeping the k best: a heap for each query, and selection by key."""

import numpy as np

from lookalike.arrays import Array
from lookalike.compute.jit import kernel, subroutine
from lookalike.compute.simd import F32, I32, I64, Emitter, Value, Vector, generated
from lookalike.neighbors.request import Neighbors

LONGEST_CHAIN = 32


@subroutine
def replace_worst(distances: Array, indices: Array, size: int, distance: float, index: int) -> None:
    """Put a row in the place of the root of a max-heap that is ordered by (distance, index).

    A small heap is a chain, with one child to a node: that is quicker, and already sorted.
    """
    parent, child = np.uint64(0), np.uint64(1)
    one, branching = np.uint64(1), len(distances) > LONGEST_CHAIN
    while child < np.uint64(size):
        if branching and child + one < np.uint64(size):
            left, right = distances[child], distances[child + one]
            later = indices[child + one] > indices[child]
            child += np.uint64((right > left) | ((right == left) & later))
        if distances[child] <= distance and (distances[child] < distance or indices[child] < index):
            break
        distances[parent], indices[parent] = distances[child], indices[child]
        parent, child = child, (child + child if branching else child) + one
    distances[parent], indices[parent] = distance, index


def sorted_heaps(distances: Array, indices: Array) -> Neighbors:
    if distances.shape[1] <= LONGEST_CHAIN:
        return Neighbors(distances[:, ::-1], indices[:, ::-1])
    _heapsort(distances, indices)
    return Neighbors(distances, indices)


@kernel
def _heapsort(distances: Array, indices: Array) -> None:
    for query in range(len(distances)):
        keys, rows = distances[query], indices[query]
        for size in range(len(keys) - 1, 0, -1):
            distance, index = keys[size], rows[size]
            keys[size], rows[size] = keys[0], rows[0]
            replace_worst(keys, rows, size, distance, index)


def _emit_partition(
    emit: Emitter, keys: Value, items: Value, start: Value, stop: Value, pivot: Value, ties: Value
) -> Value:
    build, floats = emit.builder, Vector(F32, 32)
    low, pivots = emit.variable(start), emit.spread(pivot, floats.count)
    with emit.loop(start, stop, floats.count) as first:
        count = emit.smaller(build.sub(stop, first), I64(floats.count))
        run = emit.load_first(floats, emit.at(keys, first, 4), count)
        below, within = (build.fcmp_ordered(order, run, pivots) for order in ("<", "<="))
        chosen = build.select(build.icmp_signed("!=", ties, I64(0)), within, below)
        chosen = build.and_(chosen, emit.first_lanes(floats.count, count))
        with emit.each_bit(emit.bits(chosen)) as bit:
            for array in (keys, items):
                a, b = emit.at(array, build.load(low), 4), emit.at(array, build.add(first, bit), 4)
                for value, address in [(emit.load(I32, a), b), (emit.load(I32, b), a)]:
                    emit.store(value, address)
            emit.update(low, build.add, I64(1))
    return build.load(low)


# partition(float32 keys, int32 items, start, stop, pivot, ties) moves the keys that are below the
# pivot (or equal to it, with `ties`) to the front, and returns where the others begin.
partition = generated(np.int64)(_emit_partition)


@subroutine
def select(keys: Array, items: Array, start: int, stop: int, cut: int) -> None:
    """Reorder keys[start:stop], and their items, so that none before `cut` exceeds one after it."""
    pivot, least = np.float32(0), False
    while start < cut < stop:
        if not least:
            a, b, c = keys[start], keys[(start + stop) >> 1], keys[stop - 1]
            pivot = a if (b < a) != (c < a) else b if (a < b) != (c < b) else c
            for i in range(2 * cut, stop, 2 * cut):  # where few are wanted, aim at twice as many
                pivot = keys[i] if keys[i] < pivot else pivot
        split = partition(keys, items, start, stop, pivot, least)
        if cut < split and not least:
            stop = split
        else:  # where the pivot is the least key, a second pass sets aside all that equal it
            start, least = split, split == start and not least
