"""Histograms of oriented gradients (Dalal and Triggs, 2005), beside a histogram of colours."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike.arrays import Array, allocate, blocks
from lookalike.compute.workers import Workers
from lookalike.data import Images, Samples
from lookalike.errors import LookalikeError
from lookalike.features.base import Features, State, require_images
from lookalike.features.pixels import squashed

SMALLEST_SIDE = 8


@dataclass(frozen=True)
class Hog(Features):
    size: int
    channels: int

    @classmethod
    def suited_to(cls, images: Images, size: int | None) -> Self:
        if size is None:
            side = int(np.median(images.sizes.max(axis=1)))
            size = 64 if side > 48 else min(32, max(16, side - side % 4))
        elif size < SMALLEST_SIDE:
            raise LookalikeError(f"HOG needs a --size of {SMALLEST_SIDE} or more, not {size}.")
        return cls(size, 1 if images.grey else 3)

    @property
    def name(self) -> str:
        return "hog"

    @property
    def strength(self) -> int:
        return 1

    @property
    def cell(self) -> int:
        """A cell's side in pixels: the paper's 8, unless fewer than four would fit across."""
        return min(8, self.size // 4)

    @property
    def places(self) -> Array:
        from lookalike.features.hog_kernel import COLOURS, ORIENTATIONS

        blocks = self.size // self.cell - 1
        y, x, down, across, _ = np.indices((blocks, blocks, 2, 2, ORIENTATIONS)).reshape(5, -1)
        cells = (np.column_stack([y + down, x + across]) + 0.5) * self.cell / self.size
        return np.vstack([cells, np.full((COLOURS, 2), np.nan)])

    def describe(self) -> str:
        return f"hog at {self.size} px"

    def extract(self, samples: Samples, workers: Workers) -> Array:
        from lookalike.features.hog_kernel import COLOURS, describe_images, gradient_length

        images = require_images(samples, self.name)
        pictures = squashed(images, (self.size, self.size, self.channels), workers)
        length = gradient_length(self.size // self.cell) + COLOURS
        vectors = allocate((len(pictures), length), np.float32)

        def fill(rows: slice) -> None:
            block = np.array(pictures[rows], order="C")  # one layout, so one compilation
            describe_images(block, self.cell, vectors[rows])

        workers.run(fill, blocks(pictures, 2**21), "Computing HOG")
        return vectors

    def state(self) -> State:
        return {"kind": "hog", **vars(self)}, {}
