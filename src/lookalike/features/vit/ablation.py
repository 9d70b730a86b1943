"""A transformer's vector as it would be without one patch, for every patch, from one pass.

The patch is taken out of all that the vector reads directly: the class token's last attention,
and the pooled layers.
"""

import math

import numpy as np
from scipy.special import ndtr, softmax

from lookalike.arrays import Array
from lookalike.features.vit.pooling import regions
from lookalike.features.vit.spec import EPSILON, Linear


def class_token_changes(tokens: Array, block: dict[str, Linear], gain: Array, head: int) -> Array:
    """(patches, width), from the (tokens, width) that enter the last block."""
    q, k, v = _linear(tokens, block["qkv"]).reshape(len(tokens), 3, -1, head).swapaxes(0, 1)
    shares = softmax((q[0] * k).sum(axis=2) / math.sqrt(head), axis=0)[..., None]
    mixed = (shares * v).sum(axis=0)
    without = (mixed - shares * v) / np.maximum(1 - shares, 1e-6)
    without[0] = mixed  # the first row is the class token as it is
    x = tokens[0] + _linear(without.reshape(len(tokens), -1), block["proj"])
    hidden = _linear(x, block["fc1"])
    x = _normalised(x + _linear(hidden * ndtr(hidden), block["fc2"])) * gain
    return x[1:] - x[0]


def pooled_changes(tokens: Array, gain: Array) -> Array:
    """(patches, 4 * width), to first order. Each weighs as an average one does, even at an edge."""
    patches, side = _normalised(tokens[1:]) * gain, math.isqrt(len(tokens) - 1)
    weights = regions(side, side, 0)
    offsets = patches[:, None] - weights @ patches  # (patches, regions, width)
    variances = np.einsum("rp,prw->rw", weights, offsets**2) + 1e-12
    spreads = (offsets**2 - variances) / (2 * np.sqrt(variances))
    return -np.stack([offsets, spreads], axis=1).reshape(len(patches), -1) / len(patches)


def _linear(x: Array, layer: Linear) -> Array:
    return (x if layer.gain is None else _normalised(x) * layer.gain) @ layer.matrix + layer.bias


def _normalised(x: Array) -> Array:
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + EPSILON)
