"""The Triton kernels: two screens that keep one bit of each pair, and the exact distance."""

import triton
import triton.language as tl

from lookalike.neighbors import distances as metrics

L1, L2, COSINE = (tl.constexpr(metric) for metric in (metrics.L1, metrics.L2, metrics.COSINE))
PARTIAL_SUMS = tl.constexpr(metrics.PARTIAL_SUMS)
WORD = tl.constexpr(32)  # queries whose bits share a word
_BAND = tl.constexpr(16)  # row tiles that run side by side, so that their codes stay in the cache


@triton.jit
def _tile(
    start: tl.tensor, stop: tl.tensor, words: tl.tensor, ROWS: tl.constexpr, QUERIES: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """This program's first row and first query. Tiles start at multiples of their size."""
    first, across = start // ROWS, words // (QUERIES // WORD)
    down, program = tl.cdiv(stop, ROWS) - first, tl.program_id(0)
    i, j = tl.swizzle2d(program // across, program % across, down, across, _BAND)
    return (first + i).to(tl.int64) * ROWS, j.to(tl.int64) * QUERIES


@triton.jit
def _mark(
    passes: tl.tensor,
    bits: tl.tensor,
    rows: tl.tensor,
    query: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    words: tl.tensor,
) -> None:
    """Pack a tile's verdicts into `bits` (stop - start, words)."""
    ROWS: tl.constexpr = passes.shape[0]
    WORDS: tl.constexpr = passes.shape[1] // WORD
    flags = tl.where(passes, 1 << (tl.arange(0, WORDS * WORD) % WORD)[None, :], 0)
    packed = tl.sum(tl.reshape(flags, (ROWS, WORDS, WORD)), 2)
    places = (rows - start)[:, None] * words + query // WORD + tl.arange(0, WORDS)[None, :]
    tl.store(bits + places, packed, ((start <= rows) & (rows < stop))[:, None])


@triton.jit(do_not_specialize=["start", "stop", "words"])
def screen_products(
    row_codes: tl.tensor,  # int8 or float16 (rows, width)
    row_offsets: tl.tensor,
    row_scales: tl.tensor,
    query_codes: tl.tensor,
    query_scales: tl.tensor,
    bars: tl.tensor,
    bits: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    words: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    QUERIES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    """A pair passes if offset_r - 2 scale_r scale_q (code_r . code_q) <= bar_q."""
    row, query = _tile(start, stop, words, ROWS, QUERIES)
    down, across, columns = tl.arange(0, ROWS), tl.arange(0, QUERIES), tl.arange(0, STEP)
    r = row_codes + row * width + (down[:, None] * width + columns[None, :])
    q = query_codes + query * width + (across[None, :] * width + columns[:, None])
    SUM: tl.constexpr = tl.int32 if row_codes.dtype.element_ty == tl.int8 else tl.float32
    sums = tl.zeros((ROWS, QUERIES), SUM)
    for column in range(0, width, STEP):
        sums = tl.dot(tl.load(r + column), tl.load(q + column), sums, out_dtype=SUM)
    rows, queries = row + down, query + across
    scaled = sums.to(tl.float32) * tl.load(query_scales + queries)[None, :]
    weights = -2 * tl.load(row_scales + rows)
    bounds = tl.load(row_offsets + rows)[:, None] + weights[:, None] * scaled
    _mark(bounds <= tl.load(bars + queries)[None, :], bits, rows, query, start, stop, words)


@triton.jit(do_not_specialize=["start", "stop", "words", "width"])
def screen_differences(
    row_codes: tl.tensor,  # int32 (width, rows): four bytes each
    row_offsets: tl.tensor,
    query_codes: tl.tensor,
    bars: tl.tensor,
    bits: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    words: tl.tensor,
    width: tl.tensor,
    row_count: tl.tensor,
    query_count: tl.tensor,
    ROWS: tl.constexpr,
    QUERIES: tl.constexpr,
) -> None:
    """A pair passes if offset_r + sum |code_r - code_q| <= bar_q."""
    row, query = _tile(start, stop, words, ROWS, QUERIES)
    rows, queries = row + tl.arange(0, ROWS), query + tl.arange(0, QUERIES)
    sums = tl.zeros((ROWS, QUERIES), tl.int32)
    for _ in range(width):
        r, q = tl.load(row_codes + rows[:, None]), tl.load(query_codes + queries[None, :])
        sums = tl.inline_asm_elementwise(
            "vabsdiff4.u32.u32.u32.add $0, $1, $2, $3;",
            "=r,r,r,r",
            [r, q, sums],
            tl.int32,
            is_pure=True,
            pack=1,
        )
        row_codes += row_count
        query_codes += query_count
    bounds = tl.load(row_offsets + rows)[:, None] + sums.to(tl.float32)
    _mark(bounds <= tl.load(bars + queries)[None, :], bits, rows, query, start, stop, words)


@triton.jit
def _total(sums: tl.tensor) -> tl.tensor:
    """(pairs, lanes) partial sums to float64 totals, in the order that `distances` lays down."""
    if sums.dtype == tl.float64:
        for fold in tl.static_range(1, 4):
            sums = tl.sum(tl.reshape(sums, (sums.shape[0], 2, PARTIAL_SUMS >> fold)), 1)
    return tl.sum(sums.to(tl.float64), 1)


@triton.jit(do_not_specialize=["count"])
def measure(
    rows: tl.tensor,
    queries: tl.tensor,
    row_of: tl.tensor,
    query_of: tl.tensor,
    distances: tl.tensor,
    count: tl.tensor,
    dims: tl.tensor,
    METRIC: tl.constexpr,
    PAIRS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """The exact distance of each pair. Launch it without FMA; more lanes than 16 are for bytes."""
    pairs = tl.program_id(0) * PAIRS + tl.arange(0, PAIRS)
    real, lanes = pairs < count, tl.arange(0, LANES)[None, :]
    rows += tl.load(row_of + pairs, real, 0).to(tl.int64)[:, None] * dims + lanes
    queries += tl.load(query_of + pairs, real, 0).to(tl.int64)[:, None] * dims + lanes
    SUM: tl.constexpr = tl.float64 if LANES == PARTIAL_SUMS else tl.int32
    sums = tl.zeros((PAIRS, LANES), SUM)
    row_squares, query_squares = sums, sums
    for column in tl.range(0, dims, LANES, loop_unroll_factor=4):
        x = tl.load(rows + column, column + lanes < dims, 0).to(SUM)
        q = tl.load(queries + column, column + lanes < dims, 0).to(SUM)
        if METRIC == L1:
            sums += tl.abs(x - q)
        elif METRIC == L2:
            sums += (x - q) * (x - q)
        else:
            sums += x * q
            row_squares += x * x
            query_squares += q * q
    distance = _total(sums)
    if METRIC == L2:
        distance = tl.sqrt(distance)
    if METRIC == COSINE:
        xx, qq = _total(row_squares), _total(query_squares)
        distance = tl.minimum(tl.maximum(1 - distance / tl.sqrt(xx * qq), 0), 2)
        distance = tl.where((xx == 0) | (qq == 0), (xx != qq).to(tl.float64), distance)
    tl.store(distances + pairs, distance, real)
