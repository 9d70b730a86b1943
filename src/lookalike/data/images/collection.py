"""A set of images: small previews in one array, and the originals read on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from lookalike import arrays
from lookalike.arrays import Array
from lookalike.compute.workers import Workers
from lookalike.data.images.decode import Source, decode
from lookalike.data.images.resize import resample
from lookalike.data.images.scale import (
    Extent,
    Unreadable,
    channels_last,
    check_scale,
    extent_of,
    to_bytes,
)
from lookalike.data.images.survey import (
    PREVIEW_SIDE,
    Survey,
    picture_of,
    survey_sources,
    survey_stack,
)
from lookalike.errors import LookalikeError


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    _originals: Sequence[Source] | Array
    _survey: Survey
    _rows: Array  # into both of the above
    white: float | None  # the one scale of values that are not bytes: see Extent.white

    @classmethod
    def from_sources(
        cls, sources: Sequence[Source], white: float | None, workers: Workers
    ) -> tuple[Self, dict[int, str]]:
        """The readable images, and for each of the others its position and the reason."""
        readable, survey, reasons, white = survey_sources(sources, white, workers)
        return cls(readable, survey, np.arange(len(readable)), _remembered(white)), reasons

    @classmethod
    def from_pictures(cls, pictures: Sequence[Image.Image], workers: Workers | None = None) -> Self:
        images, reasons = cls.from_sources(pictures, None, workers or Workers())
        for position, reason in reasons.items():
            raise LookalikeError(f"Can't read image {position} ({reason}): leave it out.")
        return images

    @classmethod
    def from_array(
        cls, array: Array, white: float | None = None, workers: Workers | None = None
    ) -> Self:
        """Images of any numeric type, grey or with channels first or last. Bytes aren't copied."""
        workers = workers or Workers()
        stack = channels_last(array)
        if stack.dtype != np.uint8 or stack.shape[3] == 4:
            stack, white = _stack_to_bytes(stack, white, workers)
        return cls(stack, survey_stack(stack, workers), np.arange(len(stack)), _remembered(white))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join sets that were read on one scale, without decoding anything again."""
        originals = [part._originals[row] for part in parts for row in part._rows]
        rows = np.split(np.arange(len(originals)), np.cumsum([len(part) for part in parts[:-1]]))
        surveys = [Survey(*(arrays.take(c, part._rows) for c in part._survey)) for part in parts]
        survey = Survey.merge(len(originals), list(zip(rows, surveys, strict=True)))
        white = next((part.white for part in parts if part.white), None)
        return cls(originals, survey, np.arange(len(originals)), white)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<{len(self):,} images>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle these rows alone."""
        survey = self._survey.take(self._rows)
        are_whole = survey.sizes.max(axis=1, initial=0) <= PREVIEW_SIDE
        originals = [
            b"" if whole else self._originals[row]
            for row, whole in zip(self._rows, are_whole, strict=True)
        ]
        return type(self), (originals, survey, np.arange(len(self)), self.white)

    def take(self, rows: ArrayLike | slice) -> Self:
        return replace(self, _rows=select(self._rows, rows))

    @property
    def hashes(self) -> Array:
        """(n,) uint64, of the decoded pixels; for a large JPEG, of its compressed ones."""
        return self._survey.hashes[self._rows]

    @property
    def sizes(self) -> Array:
        """(n, 2): the upright height and width."""
        return self._survey.sizes[self._rows]

    @property
    def times(self) -> Array:
        return self._survey.times[self._rows]

    @property
    def grey(self) -> bool:
        return not self._survey.coloured[self._rows].any()

    def read(self, index: int, at_least: int | None = None) -> Image.Image:
        """One upright RGB image. With `at_least`, a JPEG may be reduced, to no smaller sides."""
        row = self._rows[index]
        height, width = self._survey.sizes[row]
        if max(height, width) <= PREVIEW_SIDE:
            return picture_of(self._survey.previews[row, :height, :width]).convert("RGB")
        source = self._originals[row]
        try:
            image = decode(source, at_least).image
        except Unreadable as error:
            name = source if isinstance(source, str) else f"Image {index}"
            raise LookalikeError(f"{name} changed while in use ({error}): run again.") from error
        if not isinstance(image, Image.Image):
            image = picture_of(to_bytes(image, self.white or 255))
        return image if image.mode == "RGB" and image is not source else image.convert("RGB")

    def resized(self, height: int, width: int, workers: Workers, grey: bool = False) -> Array:
        """uint8 (n, height, width, 3 or 1): each whole frame, squashed. It may be a shared view.

        Made from the previews, so sides past 64 pixels gain no detail.
        """
        previews, shape = self._survey.previews, (height, width, 1 if grey else 3)
        sides = np.minimum(self.sizes, PREVIEW_SIDE)
        is_identity = previews.shape[1:] == shape and (sides == shape[:2]).all()
        if is_identity and previews.flags.c_contiguous:
            return arrays.take(previews, self._rows)
        resized = arrays.allocate((len(self), *shape), np.uint8)
        kinds = sides[:, 0] * (PREVIEW_SIDE + 1) + sides[:, 1]
        order = np.argsort(kinds, kind="stable")
        alike = np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)
        step = max(1, 2**20 // max(previews[:1].size, height * width * 3))

        def resize(task: Array) -> None:
            for block in arrays.spans(len(task), max(1, step // 4)):  # its floats fit the cache
                old_height, old_width = sides[task[0]]
                stack = previews[self._rows[task[block]], :old_height, :old_width]
                resized[task[block]] = resample(stack, *shape)

        workers.run(resize, [rows[s] for rows in alike for s in arrays.spans(len(rows), 8 * step)])
        return resized


def select(values: Array, rows: ArrayLike | slice) -> Array:
    """`values[rows]` for positions, a mask or a slice."""
    return values[rows] if isinstance(rows, slice) or np.size(rows) else values[:0]  # type: ignore[index]


def _remembered(white: float | None) -> float | None:
    """Values of 0 to 255 are bytes in all but type, and set no scale for later images."""
    return None if white == 255 else white


def _stack_to_bytes(
    stack: Array, white: float | None, workers: Workers
) -> tuple[Array, float | None]:
    blocks = arrays.blocks(stack, 2**20)

    def measure(block: slice) -> Extent | None:
        try:
            extent = extent_of(stack[block])
            if extent and white:
                check_scale(stack[block], extent, white)
        except Unreadable as error:
            row = block.start + np.isfinite(stack[block]).all(axis=(1, 2, 3)).argmin()
            raise LookalikeError(f"Row {row} {error}: mend it or leave it out.") from error
        return extent

    extents = [extent for extent in workers.map(measure, blocks) if extent]
    scale = white or (Extent.union(extents).white() if extents else None)
    converted = arrays.allocate((*stack.shape[:3], min(stack.shape[3], 3)), np.uint8)

    def convert(block: slice) -> None:
        converted[block] = to_bytes(stack[block], scale or 255)

    workers.run(convert, blocks)
    return converted, scale
