"""A vision transformer that lookalike builds itself, and the settings that suit a set of images."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from lookalike.data import Images
from lookalike.features.base import State
from lookalike.features.framing import Framing
from lookalike.features.networks.base import Network
from lookalike.features.vit.checkpoints import CHECKPOINTS, fetch, read_weights
from lookalike.features.vit.spec import Spec, Weights

if TYPE_CHECKING:
    import onnx

    from lookalike.features.vit.runtimes.pytorch import Forward

SMALL_SOURCE = 64
SIZE_FOR_SMALL_SOURCES = 154


@dataclass(frozen=True)
class Transformer(Network):
    variant: str
    revision: str
    length: int
    size: int
    float32: bool

    runs_in_pytorch = True

    @property
    def name(self) -> str:
        return self.variant

    @property
    def spec(self) -> Spec:
        return CHECKPOINTS[self.variant][1]

    @property
    def int8_spec(self) -> Spec | None:
        return None if self.float32 else self.spec

    @property
    def strength(self) -> int:
        return 2 + list(CHECKPOINTS).index(self.variant)

    @property
    def operations(self) -> float:
        return self.spec.operations(self.size)

    def weights(self) -> Weights:
        return read_weights(fetch(self.variant, self.revision), self.spec, self.size)

    def graph(self, round_inputs: bool = True) -> "onnx.ModelProto":
        from lookalike.features.vit.runtimes.onnx_graph import build_graph

        return build_graph(self.weights(), self.float32, round_inputs)

    def exported(self) -> "onnx.ModelProto":
        """Each runtime rounds the activations in its own way. Not rounding is near to them all."""
        return self.graph(round_inputs=False)

    def forward(self, device: str) -> "Forward":
        from lookalike.features.vit.runtimes.pytorch import TorchTransformer

        return TorchTransformer(self.weights(), self.float32, device)

    def state(self) -> State:
        return {"kind": "dinov2", **vars(self)}, {}


def choose_transformer(
    variant: str, images: Images, size: int | None, crop: bool, float32: bool
) -> tuple[Transformer, Framing]:
    revision, spec = CHECKPOINTS[variant]
    is_small = np.median(images.sizes.max(axis=1)) <= SMALL_SOURCE
    if size is None:
        size = SIZE_FOR_SMALL_SOURCES if is_small else spec.trained_size
    size = spec.patch * max(1, round(size / spec.patch))
    network = Transformer(variant, revision, spec.width, size, float32)
    fetch(variant, revision)
    if crop:  # as published
        return network, Framing(size, size, margin=256 / 224, keep_aspect=True)
    # Lanczos keeps a much enlarged image sharper, which the network rewards.
    resample = Image.Resampling.LANCZOS if is_small else Image.Resampling.BICUBIC
    return network, Framing(size, size, resample.value)
