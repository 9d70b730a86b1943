"""A vision transformer that lookalike builds itself, and the settings that suit a set of images."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image

from lookalike.arrays import Array
from lookalike.data import Images
from lookalike.features.base import State
from lookalike.features.framing import Framing
from lookalike.features.networks.base import Network
from lookalike.features.vit.checkpoints import CHECKPOINTS, fetch, read_ending, read_weights
from lookalike.features.vit.pooling import STATISTICS, SUFFIX, tapped_blocks
from lookalike.features.vit.spec import Linear, Recipe, Spec, Weights

if TYPE_CHECKING:
    import onnx

    from lookalike.features.vit.runtimes.pytorch import Forward

SMALL_SOURCE = 64
# By effort; the second is for small sources.
SIZES = {"quick": (154, 112), "normal": (224, 154), "best": (224, 154)}


@dataclass(frozen=True)
class Transformer(Network):
    variant: str
    revision: str
    length: int
    size: int
    float32: bool
    coarse: bool = False  # see `Recipe`

    runs_in_pytorch = True

    @property
    def name(self) -> str:
        return self.variant + (SUFFIX if self.recipe.taps else "")

    @property
    def spec(self) -> Spec:
        return CHECKPOINTS[self.variant][1]

    @property
    def recipe(self) -> Recipe:
        taps = tapped_blocks(self.spec.depth) if self.length > self.spec.width else ()
        return Recipe(taps, self.float32, self.coarse)

    @property
    def transformer(self) -> tuple[Spec, Recipe]:
        return self.spec, self.recipe

    @property
    def plain(self) -> Self:
        return replace(self, length=self.spec.width)

    @property
    def layered(self) -> Self:
        parts = 1 + STATISTICS * len(tapped_blocks(self.spec.depth))
        return replace(self, length=parts * self.spec.width)

    @property
    def dtype(self) -> type:
        """Layers are many, and half precision is far finer than the rounding in the network."""
        return np.float16 if self.recipe.taps and not self.float32 else np.float32

    @property
    def strength(self) -> int:
        return 2 + 2 * list(CHECKPOINTS).index(self.variant) + bool(self.recipe.taps)

    @property
    def operations(self) -> float:
        return self.spec.operations(self.size)

    def weights(self) -> Weights:
        return read_weights(fetch(self.variant, self.revision), self.spec, self.size)

    def ending(self) -> tuple[dict[str, Linear], Array]:
        """The last block, and the gain of the norm after it."""
        return read_ending(fetch(self.variant, self.revision), self.spec)

    def graph(self, round_inputs: bool = True) -> "onnx.ModelProto":
        from lookalike.features.vit.runtimes.onnx_graph import build_graph

        return build_graph(self.weights(), self.recipe, round_inputs)

    def exported(self) -> "onnx.ModelProto":
        """Each runtime rounds the activations in its own way. Not rounding is near to them all."""
        return self.graph(round_inputs=False)

    def forward(self, device: str) -> "Forward":
        from lookalike.features.vit.runtimes.pytorch import TorchTransformer

        return TorchTransformer(self.weights(), self.recipe, device)

    def state(self) -> State:
        return {"kind": "dinov2", **vars(self)}, {}


def choose_transformer(
    name: str, images: Images, size: int | None, crop: bool, float32: bool, effort: str
) -> tuple[Transformer, Framing]:
    variant = name.removesuffix(SUFFIX)
    revision, spec = CHECKPOINTS[variant]
    is_small = np.median(images.sizes.max(axis=1)) <= SMALL_SOURCE
    if size is None:
        size = SIZES[effort][int(is_small)]
    size = spec.patch * max(1, round(size / spec.patch))
    network = Transformer(variant, revision, spec.width, size, float32)
    network = network if name == variant else network.layered
    fetch(variant, revision)
    if crop:  # as published
        return network, Framing(size, size, margin=256 / 224, keep_aspect=True)
    # Lanczos keeps a much enlarged image sharper, which the network rewards.
    resample = Image.Resampling.LANCZOS if is_small else Image.Resampling.BICUBIC
    return network, Framing(size, size, resample.value)
