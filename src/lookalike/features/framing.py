"""How a picture of any shape becomes a network's input."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from lookalike.arrays import Array
from lookalike.data import Images


@dataclass(frozen=True)
class Framing:
    """The whole frame squashed to height x width, or the centre of a larger resized frame."""

    height: int
    width: int
    resample: int = Image.Resampling.BICUBIC.value
    margin: float = 1.0  # the resized frame's sides over the input's
    keep_aspect: bool = False

    @property
    def crops(self) -> bool:
        return self.keep_aspect or self.margin > 1

    @property
    def outer(self) -> tuple[int, int]:
        """The height and width that the resized frame covers."""
        return round(self.height * self.margin), round(self.width * self.margin)

    def box(self, own_width: int, own_height: int) -> tuple[float, float, float, float]:
        """The left, top, right and bottom of what is kept of a picture of this size."""
        height, width = self.outer
        if self.keep_aspect:
            height, width = (
                max(height, width * own_height // own_width),
                max(width, height * own_width // own_height),
            )
        top, left = (height - self.height) // 2, (width - self.width) // 2
        across, down = own_width / width, own_height / height
        return left * across, top * down, (left + self.width) * across, (top + self.height) * down

    def frame(self, picture: Image.Image) -> Array:
        """uint8 (height, width, 3)."""
        # Resizing the box alone bounds the memory that a long, thin picture needs.
        inside = self.box(*picture.size) if self.crops else None
        return np.asarray(picture.resize((self.width, self.height), self.resample, inside))

    def stack(self, images: Images) -> Array:
        # A JPEG decoded at twice the size still resizes to nearly the same pixels.
        at_least = 2 * max(self.outer)
        return np.stack([self.frame(images.read(row, at_least)) for row in range(len(images))])
