"""HOG as scikit-image defines it: 9 unsigned orientations, blocks of 2x2 cells, L2-Hys."""

import math
from functools import cache

import numpy as np

from lookalike.arrays import Array
from lookalike.compute.jit import kernel

ORIENTATIONS = 9
BLOCK = 4 * ORIENTATIONS
COLOURS = 64  # four levels of each of red, green and blue
CLIP = 0.2
EPSILON = 1e-5


def gradient_length(cells: int) -> int:
    """The length of the HOG of a square of `cells` x `cells`."""
    return (cells - 1) ** 2 * BLOCK


def describe_images(images: Array, cell: int, vectors: Array) -> None:
    """Fill each row of `vectors` with a square uint8 image's HOG, then its colour histogram."""
    count, side = images.shape[:2]
    cells = np.zeros((count, side // cell, side // cell, ORIENTATIONS), np.float32)
    vectors[:, -COLOURS:] = 0
    _vote(images, np.arange(side) // cell, orientation_bins(), *magnitudes(), cells, vectors)
    cells /= cell * cell
    _normalise_blocks(cells, vectors)
    # The root gives the colours unit length, like one block, and tames a flat background.
    np.sqrt(vectors[:, -COLOURS:] / (side * side), out=vectors[:, -COLOURS:])


@cache
def orientation_bins() -> Array:
    """The bin of every gradient that bytes can have, at [down + 255, across + 255]."""
    down, across = np.ogrid[-255:256, -255:256]
    return (np.rad2deg(np.arctan2(down, across)) % 180 * (ORIENTATIONS / 180)).astype(np.uint8)


@cache
def magnitudes() -> tuple[Array, Array]:
    """Each gradient's rank at [|down|, |across|], and the magnitude of each rank.

    `hypot` can round two equal magnitudes apart, and scikit-image picks its channel by `hypot`.
    """
    sizes, ranks = np.unique(np.hypot(*np.ogrid[0.0:256, 0.0:256]), return_inverse=True)
    return ranks.reshape(256, 256).astype(np.uint16), sizes.astype(np.float32)


@kernel
def _vote(
    images: Array,
    cell_of: Array,
    bins: Array,
    ranks: Array,
    magnitudes: Array,
    cells: Array,
    vectors: Array,
) -> None:
    count, side, _, channels = images.shape
    first_colour = vectors.shape[1] - COLOURS
    for i in range(count):
        image = images[i]
        for y in range(side):
            # A border pixel is its own neighbour on both sides, so its gradient is 0.
            dy = 1 if 0 < y < side - 1 else 0
            for x in range(side):
                dx = 1 if 0 < x < side - 1 else 0
                steepest = colour = np.int64(0)
                for c in range(channels):
                    down = np.int64(image[y + dy, x, c]) - np.int64(image[y - dy, x, c])
                    across = np.int64(image[y, x + dx, c]) - np.int64(image[y, x - dx, c])
                    # Packed so that one max, with no branch, finds the first steepest channel.
                    key = np.int64(ranks[abs(down), abs(across)]) << 20 | (3 - c) << 18
                    steepest = max(steepest, key | (down + 255) << 9 | (across + 255))
                    colour = colour << 2 | image[y, x, c] >> 6
                vectors[i, first_colour + colour] += 1
                if max(cell_of[y], cell_of[x]) < cells.shape[1]:
                    orientation = bins[steepest >> 9 & 511, steepest & 511]
                    cells[i, cell_of[y], cell_of[x], orientation] += magnitudes[steepest >> 20]


@kernel
def _normalise_blocks(cells: Array, vectors: Array) -> None:
    across = cells.shape[1] - 1
    for i in range(len(cells)):
        for position in range(across * across):
            y, x = position // across, position % across
            block = vectors[i, position * BLOCK : (position + 1) * BLOCK]
            for corner in range(4):
                for o in range(ORIENTATIONS):
                    block[corner * ORIENTATIONS + o] = cells[i, y + corner // 2, x + corner % 2, o]
            for limit in (CLIP, 1.0):
                squares = EPSILON**2
                for j in range(BLOCK):
                    squares += block[j] * block[j]
                scale = 1 / math.sqrt(squares)
                for j in range(BLOCK):
                    block[j] = min(block[j] * scale, limit)
