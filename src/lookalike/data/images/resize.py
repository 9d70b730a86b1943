"""Resizing whole stacks of small images, as two matrix products."""

from functools import lru_cache

import numpy as np

from lookalike.arrays import Array

# Weights are integers that sum to this, so every partial sum is an integer below
# 255 * 256 * 256 < 2**24. float32 holds those exactly: no batch size or BLAS changes a byte.
UNIT = 256
LUMA = np.array([77, 150, 29], np.float32) / UNIT


def resample(stack: Array, height: int, width: int, channels: int) -> Array:
    """A uint8 (n, h, w, 1 or 3) stack, bilinear with antialiasing, as grey or RGB."""
    count, old_height, old_width, old_channels = stack.shape
    if (old_height, old_width) != (height, width):
        values: Array = stack.astype(np.float32).reshape(count, old_height, -1)
        values = (resize_weights(height, old_height) @ values).reshape(count * height, -1)
        values = values @ _row_weights(width, old_width, old_channels)
        values *= 1 / UNIT**2
        stack = np.rint(values, out=values).astype(np.uint8).reshape(count, height, width, -1)
    if channels < old_channels:
        luma = stack.reshape(-1, 3).astype(np.float32) @ LUMA
        return np.rint(luma).astype(np.uint8).reshape(count, height, width, 1)
    return np.broadcast_to(stack, (count, height, width, channels))


@lru_cache(maxsize=256)
def resize_weights(new: int, old: int) -> Array:
    """(new, old): a triangle around each new pixel's centre, as wide as the scale demands."""
    centres = (np.arange(new) + 0.5) * old / new
    distances = np.abs(np.arange(old) + 0.5 - centres[:, None]) / max(1, old / new)
    running = np.maximum(0, 1 - distances).cumsum(axis=1)
    running = np.rint(running / running[:, -1:] * UNIT)
    return np.diff(running, prepend=0).astype(np.float32)


@lru_cache(maxsize=256)
def _row_weights(new: int, old: int, channels: int) -> Array:
    """(old * channels, new * channels): the same weights for a row of interleaved channels."""
    return np.kron(resize_weights(new, old).T, np.eye(channels, dtype=np.float32))
