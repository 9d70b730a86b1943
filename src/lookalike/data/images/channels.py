"""Pixel values of any type and layout, brought to bytes in (height, width, 1 or 3)."""

import numpy as np
from numpy.typing import ArrayLike

from lookalike.arrays import Array
from lookalike.errors import LookalikeError

CHANNELS = (1, 3, 4)


def axes_of(stack: Array) -> str:
    """The order of an image's axes in a stack of them: hw, hwc or chw."""
    if stack.dtype.kind in "buif" and 0 not in stack.shape[1:]:
        if stack.ndim == 3:
            return "hw"
        if stack.ndim == 4 and (stack.shape[3] in CHANNELS or stack.shape[1] in CHANNELS):
            return "hwc" if stack.shape[3] in CHANNELS else "chw"
    raise LookalikeError(
        f"An array of {stack.dtype} with shape {stack.shape[1:]} is not an image: give numbers as "
        "(height, width), or with an axis of 1, 3 or 4 channels first or last."
    )


def channels_last(stack: Array) -> Array:
    """A view of a stack of images as (n, height, width, 1 to 4)."""
    axes = axes_of(stack)
    return stack[..., None] if axes == "hw" else np.moveaxis(stack, axes.index("c") + 1, 3)


def split_alpha(pixels: Array) -> tuple[Array, Array | None]:
    """The colour channels, and the opacity if there is one."""
    if pixels.shape[-1] in (2, 4):
        return pixels[..., :-1], pixels[..., -1:]
    return pixels, None


def to_bytes(stack: Array, ranges: ArrayLike = (0, 255)) -> Array:
    """uint8 grey or RGB, composited on white. Values that aren't bytes have a black and a white."""
    colour, alpha = split_alpha(stack * np.uint8(255) if stack.dtype == bool else stack)
    if colour.dtype != np.uint8:
        colour = _rescale(colour, *np.reshape(ranges, (-1, 2)).T)
    if alpha is None:
        return colour
    if alpha.dtype != np.uint8:  # opacity has a range of its own: 1, or that of whole bits
        peaks = alpha.max(axis=(1, 2, 3)).clip(min=1).astype(float)
        opaque = np.where(peaks > 1, 2 ** np.ceil(np.log2(peaks + 1)).clip(min=8) - 1, 1)
        alpha = _rescale(alpha, np.zeros(1), opaque)
    darkness = (255 - colour).astype(np.uint16) * alpha
    return 255 - ((darkness + 127) // 255).astype(np.uint8)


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


def _rescale(stack: Array, black: Array, white: Array) -> Array:
    scaled, gains = stack.astype(float), 255 / (white - black)
    if black.any():
        scaled -= black[:, None, None, None]
    scaled *= (gains if (gains != gains[:1]).any() else gains[:1])[:, None, None, None]
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)
