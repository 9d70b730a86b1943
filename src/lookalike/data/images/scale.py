"""Pixel values of any type and layout, brought to bytes in (height, width, 1 or 3)."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from lookalike.arrays import Array
from lookalike.errors import LookalikeError


class Unreadable(Exception):
    """One image can't be used. The message is the reason, a phrase that follows its name."""


class Extent(NamedTuple):
    """The range of pixel values that are not plain bytes."""

    low: float
    high: float
    whole: bool  # every value is an integer

    @classmethod
    def of(cls, pixels: Array) -> Self:
        low, high = float(pixels.min()), float(pixels.max())
        if not np.isfinite([low, high]).all():
            raise Unreadable("holds NaN or infinity")
        if pixels.dtype.kind == "f":
            return cls(low, high, high > 1 and bool((pixels == np.rint(pixels)).all()))
        return cls(low, high, True)

    @classmethod
    def union(cls, extents: Iterable[Self]) -> Self:
        lows, highs, wholes = zip(*extents, strict=True)
        return cls(min(lows), max(highs), wholes[highs.index(max(highs))])

    def white(self) -> float:
        """The value that becomes 255. A negative one marks signed data, from it to its opposite."""
        if self.low < -self.high / 16:  # further below zero than ringing or noise reaches
            return -max(-self.low, self.high)
        if self.high <= 1:
            return self.high if 0 < self.high < 1 / 32 and not self.whole else 1.0
        if self.whole:
            return 2.0 ** max(8, int(self.high).bit_length()) - 1
        return 255.0 if 32 < self.high <= 255 else self.high


def channels_last(stack: Array) -> Array:
    """A view of a stack of images as (n, height, width, 1 to 4)."""
    if stack.dtype.kind in "buif" and 0 not in stack.shape[1:]:
        if stack.ndim == 3:
            return stack[..., None]
        if stack.ndim == 4 and stack.shape[3] in (1, 3, 4):
            return stack
        if stack.ndim == 4 and stack.shape[1] in (1, 3, 4):
            return stack.transpose(0, 2, 3, 1)
    raise LookalikeError(
        f"An array of {stack.dtype} with shape {stack.shape[1:]} is not an image: give numbers as "
        "(height, width), or with an axis of 1, 3 or 4 channels first or last."
    )


def split_alpha(pixels: Array) -> tuple[Array, Array | None]:
    """The colour channels, and the opacity if there is one."""
    if pixels.shape[-1] in (2, 4):
        return pixels[..., :-1], pixels[..., -1:]
    return pixels, None


def to_bytes(pixels: Array, white: float) -> Array:
    """uint8 grey or RGB, composited on white. Bytes keep their scale, whatever `white` is."""
    colour, alpha = split_alpha(pixels)
    if pixels.dtype == bool:
        colour = colour * np.uint8(255)
    elif pixels.dtype != np.uint8:
        colour = _rescale(colour, white)
    if alpha is None:
        return colour
    if alpha.dtype != np.uint8:
        alpha = _rescale(alpha, 65535 if alpha.dtype == np.uint16 else abs(white))
    darkness = (255 - colour).astype(np.uint16) * alpha
    return 255 - ((darkness + 127) // 255).astype(np.uint8)


def extent_of(pixels: Array) -> Extent | None:
    """The range of the colour values, or None where they need no scale."""
    return None if pixels.dtype in (np.uint8, bool) else Extent.of(split_alpha(pixels)[0])


def check_scale(pixels: Array, extent: Extent, white: float) -> None:
    """Refuse values on another scale than the data set's: they would come out blank."""
    is_fraction = extent.low >= 0 and 0 < extent.high <= 1 and not extent.whole
    if (is_fraction and white >= 255) or (
        extent.high > abs(white) and split_alpha(pixels)[0].mean(dtype=float) > 1.5 * abs(white)
    ):
        raise Unreadable(
            f"has values up to {extent.high:.5g}, where the data set's run to {abs(white):.5g}"
        )


def has_colour(stack: Array) -> Array:
    """For each image of a uint8 (n, height, width, 1 or 3) stack, whether its channels differ."""
    if stack.shape[3] == 1:
        return np.zeros(len(stack), bool)
    centre = stack[:, stack.shape[1] // 2, stack.shape[2] // 2]
    coloured = (centre[:, 0] != centre[:, 1]) | (centre[:, 0] != centre[:, 2])
    if not coloured.all():  # one pixel settles nearly every photo
        red, green, blue = np.moveaxis(stack[~coloured], 3, 0)
        coloured[~coloured] = ((red != green) | (red != blue)).any(axis=(1, 2))
    return coloured


def _rescale(values: Array, white: float) -> Array:
    black = min(white, 0.0)
    scaled = (values.astype(np.float64) - black) * (255 / (abs(white) - black))
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
