"""An image's own bytes as its vector."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from PIL import Image

from lookalike.arrays import Array, allocate, spans
from lookalike.compute.workers import Workers
from lookalike.data import Images, Samples
from lookalike.data.images.resize import resample
from lookalike.data.images.survey import PREVIEW_SIDE
from lookalike.features.base import Features, State, require_images
from lookalike.features.framing import Framing

USUAL_SIDE = 32


@dataclass(frozen=True)
class Pixels(Features):
    height: int
    width: int
    channels: int

    @classmethod
    def suited_to(cls, images: Images, size: int | None) -> Self:
        """Images that share one small size keep it."""
        height = width = size or USUAL_SIDE
        sizes = images.sizes
        if size is None and sizes.max() <= PREVIEW_SIDE and (sizes == sizes[0]).all():
            height, width = sizes[0].tolist()
        return cls(height, width, 1 if images.grey else 3)

    @property
    def name(self) -> str:
        return "pixels"

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def places(self) -> Array:
        return (np.indices(self.image_shape)[:2].reshape(2, -1).T + 0.5) / self.image_shape[:2]

    def describe(self) -> str:
        return f"pixels at {self.width}x{self.height}"

    def extract(self, samples: Samples, workers: Workers) -> Array:
        pictures = squashed(require_images(samples, self.name), self.image_shape, workers)
        return pictures.reshape(len(pictures), math.prod(self.image_shape))

    def state(self) -> State:
        return {"kind": "pixels", **vars(self)}, {}


def squashed(images: Images, shape: tuple[int, int, int], workers: Workers) -> Array:
    """Each whole frame at one size: uint8 (n, height, width, channels)."""
    height, width, channels = shape
    if max(height, width) <= PREVIEW_SIDE:
        return images.resized(height, width, workers, grey=channels == 1)
    pictures = allocate((len(images), *shape), np.uint8)
    framing = Framing(height, width, Image.Resampling.BILINEAR)

    def fill(rows: slice) -> None:
        pictures[rows] = resample(framing.stack(images.take(rows)), *shape)

    workers.run(fill, spans(len(images), 16), "Resizing images")
    return pictures
