"""`Hog.extract` as ONNX operators, with the same tables of orientations and magnitudes."""

import numpy as np
from numpy import float32 as f32

from lookalike.arrays import Array
from lookalike.export.resize import pixels
from lookalike.features import hog_kernel
from lookalike.features.graph import FLOAT, INTEGER, Graph
from lookalike.features.hog import Hog
from lookalike.features.hog_kernel import BLOCK, CLIP, COLOURS, EPSILON, ORIENTATIONS
from lookalike.features.pixels import Pixels


def hog(g: Graph, image: str, features: Hog) -> str:
    side, channels, cell = features.size, features.channels, features.cell
    image = g("Reshape", pixels(g, image, Pixels(side, side, channels)), [side, side, channels])
    image = g("Cast", image, to=INTEGER)

    def slope(axis: int) -> str:
        """(pixels, channels). A border pixel is its own neighbour on both sides."""
        places = np.arange(side)
        step = (places > 0) & (places < side - 1)
        ends = (g("Gather", image, each, axis=axis) for each in (places + step, places - step))
        return g("Reshape", g("Sub", *ends), [side * side, channels])

    def looked_up(table: Array, row: str, column: str) -> str:
        place = g("Add", g("Mul", row, [table.shape[1]]), column)
        return g("Cast", g("Gather", table.ravel(), place), to=INTEGER)

    def counted(values: str, kinds: int) -> str:
        return g("Cast", g("Equal", values, np.arange(kinds)), to=FLOAT)

    down, across = slope(0), slope(1)
    rank_table, magnitudes = hog_kernel.magnitudes()
    ranks = looked_up(rank_table.astype(np.int32), g("Abs", down), g("Abs", across))
    steepest = g("ArgMax", g("Cast", ranks, to=FLOAT), axis=1)
    down, across, ranks = (g("GatherElements", x, steepest, axis=1) for x in (down, across, ranks))
    bins = looked_up(hog_kernel.orientation_bins(), g("Add", down, [255]), g("Add", across, [255]))
    votes = g("Mul", counted(bins, ORIENTATIONS), g("Gather", magnitudes, ranks))

    count = side // cell
    pooling = (np.arange(side) // cell == np.arange(count)[:, None]).astype(f32) / cell
    cells = g("MatMul", pooling, g("Reshape", votes, [side, side, ORIENTATIONS]))
    cells = g("MatMul", pooling, g("Reshape", cells, [side, -1]))
    corners = np.arange(count * count).reshape(count, count)[:-1, :-1].reshape(-1, 1)
    blocks = g(
        "Gather",
        g("Reshape", cells, [-1, ORIENTATIONS]),
        corners + np.array([0, 1, count, count + 1]),
    )
    blocks = g("Reshape", blocks, [-1, BLOCK])
    for limit in (CLIP, 1.0):
        norms = g("Sqrt", g("Add", g("ReduceSumSquare", blocks, [1]), f32(EPSILON**2)))
        blocks = g("Min", g("Div", blocks, norms), f32(limit))

    levels = g("Reshape", g("Div", image, [64]), [-1, channels])
    colours = g("ReduceSum", g("Mul", levels, 4 ** np.arange(channels)[::-1]), [1])
    shares = g("ReduceMean", counted(colours, COLOURS), [0], keepdims=0)
    return g("Concat", g("Reshape", blocks, [-1]), g("Sqrt", shares), axis=0)
