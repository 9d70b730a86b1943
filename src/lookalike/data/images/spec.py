"""What a model's input is: fixed by its training images, and used on every later route."""

import math
from dataclasses import dataclass
from typing import Any, Self

from lookalike.arrays import Array
from lookalike.data.images.channels import CHANNELS
from lookalike.data.images.scale import Scale
from lookalike.errors import LookalikeError

LONGEST_ASPECT = 8  # of a 2-D array that is one image, and not rows


@dataclass(frozen=True)
class InputSpec:
    scale: Scale = Scale()  # noqa: RUF009 (frozen)
    grey: bool = False
    axes: str = ""  # hw, hwc or chw, if the images were arrays
    size: tuple[int, int] | None = None  # height and width, if all had the same

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        scale = fields["scale"] | {"narrower": tuple(map(tuple, fields["scale"]["narrower"]))}
        return cls(
            Scale(**scale), fields["grey"], fields["axes"], fields["size"] and tuple(fields["size"])
        )

    def as_stack(self, array: Array) -> Array:
        """One image or a batch, as a batch."""
        shape = array.shape
        if array.ndim > 3 or (
            array.ndim == 3 and shape[1:] == self.size and shape[0] not in CHANNELS
        ):
            return array
        if array.ndim < 3:
            self._check_not_rows(shape)
            return array[None]
        if shape[2] in CHANNELS and shape[1:] != self.size:
            return array[None]
        if self.axes == "chw" and shape[0] in CHANNELS and not self.grey:
            return array[None]
        if shape[0] == 3 and (not self.grey or (array == array[0]).all()):
            raise LookalikeError(
                f"An array of shape {shape} may be one image or three grey ones: "
                "pass array[None] for one, or array[..., None] for three."
            )
        return array

    def _check_not_rows(self, shape: tuple[int, ...]) -> None:
        if shape == self.size:
            return
        flat = [math.prod(self.size) * channels for channels in CHANNELS] if self.size else []
        if len(shape) < 2 or shape[1] in flat or max(shape) > LONGEST_ASPECT * min(shape):
            raise LookalikeError(
                f"The model takes images, and an array of shape {shape} looks like flattened ones "
                "or vectors: reshape it to (images, height, width, channels)."
            )
