"""From a name to settled features, and back from a model file."""

from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from lookalike.arrays import Array, under
from lookalike.data import Samples, Vectors
from lookalike.errors import LookalikeError, check_choice
from lookalike.features.backbone import Backbone
from lookalike.features.base import Features, GivenVectors, require_images
from lookalike.features.framing import Framing
from lookalike.features.hog import Hog
from lookalike.features.networks.base import Network
from lookalike.features.networks.hub_model import HubLayers, HubModel, choose_hub_model
from lookalike.features.networks.own_encoder import choose_own_encoder, own_encoder
from lookalike.features.networks.transformer import Transformer, choose_transformer
from lookalike.features.pixels import Pixels
from lookalike.features.standardised import Standardised, Standardiser
from lookalike.features.tuned.joined import Joined
from lookalike.features.tuned.network import Tuned
from lookalike.features.vit.checkpoints import CHECKPOINTS
from lookalike.features.vit.pooling import SUFFIX

TRANSFORMERS = [name + suffix for name in CHECKPOINTS for suffix in ("", SUFFIX)]
NAMES = ("pixels", "hog", *TRANSFORMERS, "hf:OWNER/MODEL", "FILE.onnx")
SMALLEST_FOR_BACKBONE = 32
LARGEST_SIZE = 1036


def default_features(samples: Samples, effort: str = "normal") -> list[str]:
    """The features worth comparing on this data, weakest first."""
    if isinstance(samples, Vectors):
        return ["vectors"]
    if effort != "best" and np.median(samples.sizes.max(axis=1)) < SMALLEST_FOR_BACKBONE:
        return ["pixels", "hog"]
    backbones = ["dinov2-small", f"dinov2-small{SUFFIX}"]
    return backbones if effort == "quick" else ["pixels", "hog", *backbones]


def choose_features(
    name: str,
    samples: Samples,
    *,
    size: int | None = None,
    crop: bool = False,
    float32: bool = False,
    effort: str = "normal",
) -> Features:
    """Settle the defaults from the data, and fetch any weights, so that a failure comes early."""
    if name == "vectors" and isinstance(samples, Vectors):
        return GivenVectors(samples.array.shape[1], samples.made_by)
    images = require_images(samples, name)
    if not len(images):
        raise LookalikeError(f"There are no images to compute {name} from: give at least one.")
    if size is not None:
        if not isinstance(size, Integral) or not 1 <= size <= LARGEST_SIZE:
            raise LookalikeError(f"--size must be from 1 to {LARGEST_SIZE} pixels, not {size!r}.")
        size = int(size)
    crop, float32 = bool(crop), bool(float32)
    if name.startswith("hf:"):
        return Backbone(*choose_hub_model(name.removeprefix("hf:"), size, crop))
    if name.lower().endswith(".onnx"):
        return Backbone(*choose_own_encoder(Path(name).expanduser(), size, crop))
    check_choice("features", name, NAMES)
    if name in TRANSFORMERS:
        return Backbone(*choose_transformer(name, images, size, crop, float32, effort))
    return (Pixels if name == "pixels" else Hog).suited_to(images, size)


def restore_features(settings: dict[str, Any], arrays: dict[str, Array]) -> Features:
    """The inverse of `Features.state`. It reads no weights."""
    fields = dict(settings)
    kind = fields.pop("kind")
    if kind == "standardised":
        fitted = Standardiser(arrays["mean"], arrays["scale"], arrays.get("axes"))
        return Standardised(restore_features(fields["base"], arrays), fitted)
    if kind == "joined":
        parts: Any = (
            restore_features(fields[n], under(f"{n}.", arrays)) for n in ("frozen", "tuned")
        )
        return Joined(next(parts), next(parts), arrays["tuned_on"])
    if "framing" not in fields:
        plain: dict[str, type[Features]] = {"vectors": GivenVectors, "pixels": Pixels, "hog": Hog}
        return plain[kind](**fields)
    framing = Framing(**fields.pop("framing"))
    if kind == "onnx":
        return Backbone(own_encoder(arrays["encoder"].tobytes(), **fields), framing)
    if kind == "dinov2+tuned":
        return Backbone(Tuned.of(under("updates.", arrays), **fields), framing)
    networks: dict[str, type[Network]] = {
        "dinov2": Transformer,
        "hf": HubModel,
        "hf+layers": HubLayers,
    }
    return Backbone(networks[kind](**fields), framing)
