"""The three published sizes of DINOv2, and the settings that suit a set of images."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from lookalike.data import Images
from lookalike.errors import LookalikeError
from lookalike.features.base import State
from lookalike.features.dinov2.weights import PATCH, TRAINED_SIZE, Weights, read_weights
from lookalike.features.framing import Framing
from lookalike.features.network import Network

if TYPE_CHECKING:
    import onnx

VARIANTS = {  # the pinned revision, and the length of a vector
    "dinov2-small": ("ed25f3a31f01632728cabb09d1542f84ab7b0056", 384),
    "dinov2-base": ("f9e44c814b77203eaa57a6bdbbd535f21ede1415", 768),
    "dinov2-large": ("47b73eefe95e8d44ec3623f8890bd894b6ea2d6c", 1024),
}
SMALL_SOURCE = 64
SIZE_FOR_SMALL_SOURCES = 154


@dataclass(frozen=True)
class Dinov2(Network):
    variant: str
    revision: str
    length: int
    size: int
    float32: bool

    @property
    def name(self) -> str:
        return self.variant

    @property
    def strength(self) -> int:
        return 2 + list(VARIANTS).index(self.variant)

    @property
    def operations(self) -> float:
        depth = 24 if self.variant == "dinov2-large" else 12
        return 24 * self.length**2 * depth * (self.size // PATCH) ** 2 / 1e9

    def fetch(self) -> Path:
        """The official weights. With the revision pinned, a second call needs no network."""
        from huggingface_hub import hf_hub_download

        repository = f"facebook/{self.variant}"
        try:
            return Path(hf_hub_download(repository, "model.safetensors", revision=self.revision))
        except Exception as error:  # the hub's, its HTTP client's or the disk's
            raise LookalikeError(
                f"Can't download the weights of {repository} from Hugging Face "
                f"({type(error).__name__}): connect to the internet once, "
                "or train without them, with --features pixels,hog."
            ) from error

    def weights(self) -> Weights:
        return read_weights(self.fetch(), self.size)

    def graph(self) -> "onnx.ModelProto":
        from lookalike.features.dinov2.graph import build_graph

        return build_graph(self.weights(), self.size, self.float32)

    def state(self) -> State:
        return {"kind": "dinov2", **vars(self)}, {}


def choose_dinov2(
    variant: str, images: Images, size: int | None, crop: bool, float32: bool
) -> tuple[Dinov2, Framing]:
    is_small = np.median(images.sizes.max(axis=1)) <= SMALL_SOURCE
    if size is None:
        size = SIZE_FOR_SMALL_SOURCES if is_small else TRAINED_SIZE
    size = PATCH * max(1, round(size / PATCH))
    network = Dinov2(variant, *VARIANTS[variant], size, float32)
    network.fetch()
    if crop:  # as published
        return network, Framing(size, size, margin=256 / 224, keep_aspect=True)
    # Lanczos keeps a much enlarged image sharper, which the network rewards.
    resample = Image.Resampling.LANCZOS if is_small else Image.Resampling.BICUBIC
    return network, Framing(size, size, resample.value)
