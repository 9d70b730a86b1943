"""From a name to settled features, and back from a model file."""

from typing import Any

from lookalike.arrays import Array
from lookalike.data import Samples, Vectors
from lookalike.errors import check_choice
from lookalike.features.base import Features, GivenVectors, require_images
from lookalike.features.hog import Hog
from lookalike.features.pixels import Pixels


def default_features(samples: Samples) -> list[str]:
    """The features worth comparing on this data, weakest first."""
    return ["vectors"] if isinstance(samples, Vectors) else ["pixels", "hog"]


def choose_features(
    name: str,
    samples: Samples,
    *,
    size: int | None = None,
    crop: bool = False,
    float32: bool = False,
) -> Features:
    """Settle the defaults from the data."""
    if name == "vectors" and isinstance(samples, Vectors):
        return GivenVectors(samples.array.shape[1])
    images = require_images(samples, name)
    check_choice("features", name, ("pixels", "hog"))
    return (Pixels if name == "pixels" else Hog).suited_to(images, size)


def restore_features(settings: dict[str, Any], arrays: dict[str, Array]) -> Features:
    """The inverse of `Features.state`."""
    fields = dict(settings)
    return {"vectors": GivenVectors, "pixels": Pixels, "hog": Hog}[fields.pop("kind")](**fields)
