"""What a vision transformer is: its shape, and its weights as every runtime reads them."""

from dataclasses import dataclass

from lookalike.arrays import Array

EPSILON = 1e-6  # of the layer norms


@dataclass(frozen=True)
class Spec:
    width: int
    depth: int
    patch: int = 14  # pixels on a side
    head: int = 64  # columns of one attention head
    trained_size: int = 224
    # What rounding must allow for: fc2 meets a few tokens with huge values, and in these blocks
    # its terms nearly cancel.
    huge_tokens: bool = False
    exact_fc2: tuple[int, ...] = ()

    def operations(self, size: int) -> float:
        """Billions, for one image."""
        return 24 * self.width**2 * self.depth * (size // self.patch) ** 2 / 1e9


@dataclass(frozen=True)
class Linear:
    """`x @ matrix + bias`. With a gain, x is first standardised by row and multiplied by it."""

    matrix: Array
    bias: Array
    gain: Array | None = None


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
