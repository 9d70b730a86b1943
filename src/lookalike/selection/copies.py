"""Finding copies of an image, so that they can be kept on one side of every split.

Exact copies share a hash. Near copies (resized, recompressed, a little brighter) are judged on a
signature, a 16 x 16 grey thumbnail with 4 x 4 of colour, and must pass three tests:

1. The same pattern: the thumbnails, less their means and at unit length, are close.
2. No difference that copying does not explain: in exposure, in colour, in one spot, as a small
   defect would be, or in the fine detail, as two exposures of one scene would be.
3. They are far closer to each other than to their other neighbours. Among digits, or parts on a
   plain ground, everything is close to everything, and closeness is no sign of copying.
"""

import numpy as np

from lookalike.arrays import Array, spans
from lookalike.compute.workers import Workers
from lookalike.data import Images, Remembered, Samples
from lookalike.data.images.resize import resample
from lookalike.neighbors import NeighborIndex
from lookalike.selection.linkage import first_of_each, sharing

SIDE = 16
COLOUR_SIDE = 4
GREYS = SIDE * SIDE

LEAST_CONTRAST = 2.0  # grey levels of standard deviation; flatter images have no pattern to match
PATTERN_DISTANCE = 0.35  # between unit vectors: a correlation of 0.94
OUTLINE_DISTANCE = 0.22  # the same for the pattern at 8 x 8, which the index searches
GAIN = 1.4  # the most that contrast may change, as a factor
SHIFT = 48  # the most that the mean may change, in grey levels
TINT = 12  # the most that the colour of a region may change, in levels
SPOT = 4.5  # the most that one pixel's residual may be, in multiples of the typical one
DETAIL = 0.65  # the least correlation of the steps from pixel to pixel,
DETAIL_STEP = 2  # each cut to this many grey levels, so that shared edges can't outweigh the rest
CROWD = 12  # the neighbour that shows how close mere look-alikes come
CROWDED = 0.5  # with that neighbour nearer than this, a shifted pattern is another object
# A copy's distance, as a share of that neighbour's: the closer the crowd, the smaller.
STANDING_OUT = {0.3: 0.28, 0.6: 0.5}

SIGNATURE = GREYS + 3 * COLOUR_SIDE**2  # bytes
_CODE_SCALE = 256  # byte levels for a unit of distance
_SLAB = 2048


def find_duplicates(samples: Samples, workers: Workers, signed: Array | None = None) -> Array:
    """Pairs of rows (m, 2), enough to connect each set of exact or near copies."""
    _, first, which = np.unique(samples.hashes, return_index=True, return_inverse=True)
    later = np.flatnonzero(first[which] != np.arange(len(samples)))
    exact = np.column_stack([first[which[later]], later])
    if isinstance(samples, Remembered):
        signed = samples.signatures
    if not isinstance(samples, Images) and (signed is None or signed.shape[1] < GREYS):
        return exact
    signed = signatures(samples, workers) if signed is None else signed
    distinct = signed[first]  # in order of hash, whatever the files' names
    near = np.sort(first[_near_pairs(distinct, distinct, workers)], axis=1)
    return np.concatenate([exact, np.unique(near, axis=0)])


def signatures(samples: Samples, workers: Workers) -> Array:
    """What a model keeps of each sample to recognise copies of it, uint8 (n, d)."""
    if isinstance(samples, Remembered):
        return samples.signatures
    if not isinstance(samples, Images):  # their own hashes may be those of the source images
        return samples.value_hashes().astype("<u8").view(np.uint8).reshape(len(samples), 8)
    thumbnails = samples.resized(SIDE, SIDE, workers, grey=samples.grey)
    signed = np.empty((len(samples), SIGNATURE), np.uint8)

    def sign(block: slice) -> None:
        small = thumbnails[block]
        signed[block, :GREYS] = resample(small, SIDE, SIDE, 1).reshape(len(small), -1)
        signed[block, GREYS:] = resample(small, COLOUR_SIDE, COLOUR_SIDE, 3).reshape(len(small), -1)

    workers.run(sign, spans(len(samples), 512))
    signed[samples.sizes.max(axis=1, initial=0) < SIDE] = 0  # so few pixels agree by chance
    return signed


def find_copies(signatures: Array, known_signatures: Array, workers: Workers) -> Array:
    """(m, 2): the signatures that are those of copies, each with its original among the known."""
    if signatures.shape[1] != known_signatures.shape[1]:
        return np.empty((0, 2), np.intp)
    if signatures.shape[1] == 8:
        return sharing(signatures.view("<u8")[:, 0], known_signatures.view("<u8")[:, 0])
    as_records = np.ascontiguousarray(known_signatures).view(f"V{signatures.shape[1]}")
    distinct = np.unique(as_records, return_index=True)[1]
    pairs = first_of_each(_near_pairs(signatures, known_signatures[distinct], workers))
    return np.column_stack([pairs[:, 0], distinct[pairs[:, 1]]])


def _near_pairs(queries: Array, known: Array, workers: Workers) -> Array:
    """(m, 2): rows of `queries` with their near copies in `known`, which may be the same array."""
    is_self = queries is known
    known_rows, known_codes = _outlines(known, workers)
    rows, codes = (known_rows, known_codes) if is_self else _outlines(queries, workers)
    others = len(known_rows) - is_self
    none = np.empty((0, 2), np.intp)
    if not len(rows) or others < 1:
        return none
    close = _close_outlines(codes, known_codes, workers)
    suspects = np.unique(close if is_self else close[:, 0])
    crowd = min(CROWD, max(4, others // 2))
    index = NeighborIndex(known_codes, workers=workers.quiet())
    nearest = index.search(codes[suspects], min(crowd, others) + is_self)[1]

    def confirm(block: slice) -> Array:
        own, neighbors = rows[suspects[block]], known_rows[nearest[block]]
        distances = np.linalg.norm(
            _patterns(queries[own, None])[0] - _patterns(known[neighbors])[0], axis=2
        )
        farthest = distances.max(axis=1) if others >= crowd else np.ones(len(own))
        share = np.interp(farthest, list(STANDING_OUT), list(STANDING_OUT.values()))
        reach = np.minimum(PATTERN_DISTANCE, share * farthest - 1 / _CODE_SCALE)
        if is_self:
            distances[neighbors == own[:, None]] = np.inf
        at, rank = np.nonzero(distances < reach[:, None])
        pairs = np.column_stack([own[at], neighbors[at, rank]])
        a, b = queries[pairs[:, 0]], known[pairs[:, 1]]
        is_another_object = (farthest[at] < CROWDED) & _movement_explains(a, b)
        return pairs[_copying_explains(a, b) & ~is_another_object]

    return np.concatenate([none, *workers.map(confirm, spans(len(suspects), 256))])


def _patterns(signed: Array) -> tuple[Array, Array]:
    """The grey thumbnails, less their means, at unit length; and their standard deviations."""
    greys = signed[..., :GREYS].astype(np.float32)
    greys -= greys.mean(axis=-1, keepdims=True)
    lengths = np.sqrt(np.einsum("...i,...i", greys, greys))
    greys /= np.maximum(lengths, 1)[..., None]
    return greys, lengths / SIDE


def _outlines(signed: Array, workers: Workers) -> tuple[Array, Array]:
    """The rows that have a pattern, and that pattern at 8 x 8, as bytes."""
    codes = np.empty((len(signed), GREYS // 4), np.uint8)
    contrast = np.empty(len(signed))

    def outline(block: slice) -> None:
        patterns, contrast[block] = _patterns(signed[block])
        lines = patterns.reshape(-1, 2, SIDE)
        lines = lines[:, 0] + lines[:, 1]
        halved = (lines[:, ::2] + lines[:, 1::2]) / 2  # a projection, so no distance grows
        codes[block] = (halved * _CODE_SCALE + 128.5).clip(0, 255).reshape(len(patterns), -1)

    workers.run(outline, spans(len(signed), 1024))
    rows = np.flatnonzero(contrast >= LEAST_CONTRAST)
    return rows, codes[rows]


def _close_outlines(codes: Array, known: Array, workers: Workers) -> Array:
    """(m, 2): rows of `codes` with their nearest in `known`, where that may be a copy.

    Rows within OUTLINE_DISTANCE are as close along any one axis. So both are sorted along the axis
    on which they spread most, and a slab of queries meets only the known rows beside it.
    """
    is_self, radius = codes is known, OUTLINE_DISTANCE * _CODE_SCALE
    sample = known[:: 1 + len(known) // 2000].astype(float)
    sample -= sample.mean(axis=0)
    axis = np.linalg.eigh(sample.T @ sample)[1][:, -1].astype(np.float32)
    keys, known_keys = codes @ axis, known @ axis
    order, known_order = np.argsort(keys), np.argsort(known_keys)
    known_keys = known_keys[known_order]

    def search(slab: slice) -> Array:
        rows = order[slab]
        ends = keys[rows[0]] - radius - 1, keys[rows[-1]] + radius + 1
        start, stop = np.searchsorted(known_keys, ends)
        # Within one set, a pair need only be met from its lower end.
        beside = np.sort(known_order[slab.start if is_self else start : stop])
        if not len(beside):
            return np.empty((0, 2), np.intp)
        itself = {"groups": beside, "query_groups": rows} if is_self else {}
        index = NeighborIndex(known[beside], workers=workers.quiet())
        k = min(CROWD, len(beside))
        distances, nearest = index.search(codes[rows], k, max_distance=radius, **itself)
        # A slab's k-th distance is at least the whole set's, so this test rejects no true copy.
        crowd = distances[:, -1] if k == CROWD else np.inf
        stands_out = distances[:, 0] < max(STANDING_OUT.values()) * crowd
        return np.column_stack([rows, beside[nearest[:, 0]]])[stands_out]

    return np.concatenate(list(workers.map(search, spans(len(codes), _SLAB), "Looking for copies")))


def _copying_explains(a: Array, b: Array) -> Array:
    """For pairs of signatures with one pattern, whether they differ only as copies do."""
    (pattern_a, contrast_a), (pattern_b, contrast_b) = _patterns(a), _patterns(b)
    change = a[:, :GREYS].astype(np.float32) - b[:, :GREYS]
    shift = np.abs(change.mean(axis=1))
    gain = contrast_a / contrast_b

    # In grey levels, once exposure is evened out. Brightening clips highlights, here and there.
    greys = np.array([pattern_a, pattern_b]) * (SIDE * np.minimum(contrast_a, contrast_b))[:, None]
    residuals = np.abs(greys[0] - greys[1])
    allowed = 1.5 + SPOT * np.sqrt(np.square(residuals).mean(axis=1)) + shift / 2

    colours = np.array([a[:, GREYS:], b[:, GREYS:]], np.float32).reshape(
        2, len(a), COLOUR_SIDE**2, 3
    )
    tints = colours - colours.mean(axis=3, keepdims=True)
    scale = np.sqrt(gain)[:, None, None]
    tint = np.abs(tints[0] / scale - tints[1] * scale).max(axis=(1, 2))
    return (
        (np.maximum(gain, 1 / gain) <= GAIN)
        & (shift <= SHIFT)
        & (residuals.max(axis=1) <= allowed)
        & (tint <= TINT + shift / 2)
        & _detail_agrees(greys.reshape(2, len(a), SIDE, SIDE))
    )


def _detail_agrees(pairs: Array) -> Array:
    """A copy repeats its original's grain and texture; a look-alike only its large shapes."""
    steps = np.concatenate([np.diff(pairs, axis=3), np.diff(pairs.swapaxes(2, 3), axis=3)], axis=3)
    a, b = steps.clip(-DETAIL_STEP, DETAIL_STEP)
    return 2 * (a * b).sum(axis=(1, 2)) >= DETAIL * (a * a + b * b).sum(axis=(1, 2))


def _movement_explains(a: Array, b: Array) -> Array:
    """Whether a small shift, turn or zoom accounts for much of the difference in pattern."""
    a, b = _patterns(a)[0], _patterns(b)[0]
    slopes = np.gradient((a + b).reshape(-1, SIDE, SIDE), axis=(1, 2))
    positions = np.indices((SIDE, SIDE)) / SIDE - 0.5
    motions = np.stack([slope * p for slope in slopes for p in (1, *positions)], axis=3)
    basis = np.linalg.qr(motions.reshape(len(a), GREYS, 6))[0]
    explained = np.square((a - b)[:, None] @ basis).sum(axis=(1, 2))
    return explained > np.square(a - b).sum(axis=1) * 0.4
