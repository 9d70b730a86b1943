"""Weights as signed bytes, small enough that every CPU multiplies them exactly.

Without VNNI, x86 multiplies bytes with `vpmaddubsw`, which adds each two neighbouring products
into 16 bits. Two bounds keep such sums in range:

- A pair of weights sums to at most 128 in size, so two products with unsigned bytes stay within
  255 * 128 and never saturate. That leaves more levels than 7-bit weights would have.
- `x86` goes on adding in 16 bits for a run of 64 inputs: inputs 0, 1, 4, 5, ... in one lane and
  2, 3, 6, 7, ... in the other. By Cauchy-Schwarz a lane's sum fits if its 32 weights and its 32
  inputs each have a norm of at most 181, since 181 * 181 < 2 ** 15.

Inputs get a scale for each run, which quarters the error of one for each token. The few products
that need more take 16 bits a number, and norms of SHORT_NORM keep their sums within 32.
"""

import numpy as np

from lookalike.arrays import Array

RUN = 64
LARGEST = 127
LANE_NORM = 178  # rounding 32 numbers adds at most sqrt(32) / 2 < 3
SHORT_NORM = 32_700


def quantise(matrix: Array) -> tuple[Array, Array]:
    """int8 codes and a scale for each column, whose product is close to `matrix`."""
    lanes = matrix.reshape(-1, RUN // 4, 2, 2, matrix.shape[1])
    scales = np.maximum.reduce(
        [
            np.abs(matrix).max(axis=0) / LARGEST,
            np.abs(matrix[::2] + matrix[1::2]).max(axis=0) / LARGEST,
            np.sqrt(np.square(lanes).sum(axis=(1, 3)).max(axis=(0, 1))) / LANE_NORM,
        ]
    ).clip(min=1e-20)
    return np.rint(matrix / scales).astype(np.int8, order="C"), scales
