"""The shapes that the kernels and their packing of weights agree on."""

ROWS, COLUMNS = 6, 16  # of a tile
BAND = 8 * ROWS  # rows that meet each panel of weights while it is in the first-level cache
HEAD = 64  # the one width of attention head that the kernels know
AS_IS, NORMALISED, GELU = range(3)  # what `linear` does to its input first
