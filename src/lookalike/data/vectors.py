"""Ready-made vectors, such as embeddings from elsewhere."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_intdigest

from lookalike import arrays
from lookalike.arrays import Array
from lookalike.data.images.collection import select
from lookalike.errors import LookalikeError


class Vectors:
    """An (n, d) array, and the hashes of the images that it was made from, if they are known."""

    def __init__(self, array: Array, hashes: Array | None = None, made_by: str = "") -> None:
        self.array = array
        self.made_by = made_by  # the features and their settings, if `embed` saved these
        self._given_hashes = hashes

    @classmethod
    def checked(cls, array: Array, names: Sequence[str], hashes: Array | None = None) -> Self:
        """Vectors from a user's array, which must hold finite numbers."""
        if array.dtype.kind not in "buif" or not array.shape[1]:
            raise LookalikeError(
                f"An array of {array.dtype} with shape {array.shape} holds no vectors: "
                "give one row of numbers for each sample."
            )
        for block in arrays.blocks(array) if array.dtype.kind == "f" else ():
            finite = np.isfinite(array[block]).all(axis=1)
            if not finite.all():
                row = block.start + int(finite.argmin())
                raise LookalikeError(
                    f"NaN or infinity in row {row} ({names[row]}): mend it or leave it out."
                )
        if array.dtype == bool:
            array = array.view(np.uint8)
        return cls(array.astype(array.dtype.newbyteorder("="), copy=False), hashes)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        lengths = sorted({part.array.shape[1] for part in parts})
        if len(lengths) > 1:
            raise LookalikeError(
                f"Some vectors have {lengths[0]} values and others {lengths[-1]}: "
                "make them all with the same features."
            )
        made_by = next(filter(None, (part.made_by for part in parts)), "")
        for part in parts:
            part.check_made_by(made_by)
        hashes = np.concatenate([part.hashes for part in parts])
        return cls(arrays.concatenate([part.array for part in parts]), hashes, made_by)

    def check_made_by(self, made_by: str) -> None:
        if made_by and self.made_by not in ("", made_by):
            raise LookalikeError(
                f"Vectors of {self.made_by} can't be compared with those of {made_by}: "
                "embed all the images with the same settings."
            )

    def on_scale(self, scale: object, workers: object) -> Self:
        """Only images have a scale."""
        return self

    def __len__(self) -> int:
        return len(self.array)

    def __repr__(self) -> str:
        return f"<{len(self):,} vectors of {self.array.shape[1]:,} values>"

    def take(self, rows: ArrayLike | slice) -> Self:
        chosen = select(np.arange(len(self)), rows)
        hashes = vars(self).get("hashes", self._given_hashes)
        return type(self)(
            arrays.take(self.array, chosen),
            None if hashes is None else hashes[chosen],
            self.made_by,
        )

    @cached_property
    def hashes(self) -> Array:
        """(n,) uint64: of the source images if known, else of the values."""
        return self.value_hashes() if self._given_hashes is None else self._given_hashes

    @cached_property
    def times(self) -> Array:
        """(n,) when each photo was taken, in seconds; NaN if that is not known."""
        return np.broadcast_to(np.nan, len(self))

    def value_hashes(self) -> Array:
        """(n,) uint64, equal for equal rows whatever their types."""
        hashes = np.empty(len(self), np.uint64)
        for block in arrays.blocks(self.array, 2**19):
            values = np.add(self.array[block], 0.0, dtype=np.float64, order="C")  # -0.0 becomes 0.0
            hashes[block] = list(map(xxh3_64_intdigest, values))
        return hashes


class Remembered(Vectors):
    """The vectors of samples that are not at hand, with what tells their copies and relatives."""

    def __init__(
        self, array: Array, hashes: Array, signatures: Array, palettes: Array, times: Array
    ) -> None:
        super().__init__(array, hashes)
        self.signatures, self.palettes, self.times = signatures, palettes, times

    def take(self, rows: ArrayLike | slice) -> Self:
        chosen = select(np.arange(len(self)), rows)
        columns = self.array, self.hashes, self.signatures, self.palettes, self.times
        return type(self)(*(arrays.take(column, chosen) for column in columns))


def without_spare_axes(array: Array) -> Array:
    """(n, 1, d) and (n, d, 1, 1), as networks give them, are vectors and not thin images."""
    length = math.prod(array.shape[1:])
    is_one_line = array.ndim > 2 and length > 4 and length == max(array.shape[1:])
    return array.reshape(len(array), length) if is_one_line else array
