"""The shapes that the kernels and their packing of weights agree on."""

ROWS = 6  # of a tile
BAND = 8 * ROWS  # rows that meet each panel of weights while it is in the cache
HEAD = 64  # the one width of attention head that the kernels know
TOKEN_STEP = 16  # attention pads the tokens to a multiple of this
AS_IS, NORMALISED, GELU = range(3)  # what `linear` does to its input first
BY_RUN, BY_ROW, SHORTS = range(3)  # how it rounds that: to bytes, a scale for each; or to 16 bits


def tile_columns(vector_bytes: int) -> int:
    """Two vectors of sums a row fill 12 of 16 registers, and four fill 24 of AVX-512's 32."""
    return vector_bytes // 4 * (4 if vector_bytes == 64 else 2)
