"""What a vision transformer is: its shape, and its weights as every runtime reads them."""

from dataclasses import dataclass

import numpy as np

from lookalike.arrays import Array

EPSILON = 1e-6  # of the layer norms


@dataclass(frozen=True)
class Spec:
    width: int
    depth: int
    patch: int = 14  # pixels on a side
    head: int = 64  # columns of one attention head
    trained_size: int = 224
    huge_tokens: bool = False  # whether fc2 meets a few tokens with huge values
    cancels: bool = False  # whether the terms of the first block's fc2 nearly cancel

    def operations(self, size: int) -> float:
        """Billions, for one image."""
        return 24 * self.width**2 * self.depth * (size // self.patch) ** 2 / 1e9


@dataclass(frozen=True)
class Recipe:
    """How a network is run, and what is read from it."""

    taps: tuple[int, ...] = ()  # see `pooling`
    float32: bool = False
    # As models of format 1 were trained: 8 bits in every product, and one scale for a token.
    coarse: bool = False
    pooled: bool = True  # or else the taps' tokens follow the class token, as they are

    def is_exact(self, block: int, layer: str) -> bool:
        """Whether a product needs more than 8 bits. A few inputs of the first MLP are 20 times
        the size of the others, and on plain backgrounds they cause nine tenths of all the error."""
        return self.float32 or (not self.coarse and block == 0 and layer in ("fc1", "fc2"))


@dataclass(frozen=True)
class Linear:
    """`x @ matrix + bias`. With a gain, x is first standardised by row and multiplied by it."""

    matrix: Array
    bias: Array
    gain: Array | None = None

    @classmethod
    def after_norm(cls, whole: Array, bias: Array) -> "Linear":
        """The gain is free to choose. This one makes the matrix's rows equally large, so that
        rounding spends its levels on the inputs that matter and not on those that are big."""
        gain = np.linalg.norm(whole / (np.linalg.norm(whole, axis=0) + 1e-12), axis=1) + 1e-12
        return cls(whole / gain[:, None], bias, gain)

    @property
    def whole(self) -> Array:
        """The matrix with the gain in it."""
        return self.matrix if self.gain is None else self.matrix * self.gain[:, None]

    def plus(self, change: Array) -> "Linear":
        whole = (self.whole + change).astype(np.float32)
        return Linear(whole, self.bias) if self.gain is None else self.after_norm(whole, self.bias)


@dataclass(frozen=True)
class Weights:
    """A network for one size of image. A block is four matrix products and little else."""

    spec: Spec
    size: int
    patches: Array  # (patch * patch * 3, width), for a patch's raw bytes in reading order
    positions: Array  # (1 + patches, width), added to them; the first row is the class token
    blocks: list[dict[str, Linear]]  # each with "qkv", "proj", "fc1" and "fc2"
    gain: Array  # of the last layer norm
    bias: Array
