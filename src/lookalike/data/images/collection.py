"""A set of images: small previews in one array, and the originals read on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image
from xxhash import xxh3_64_intdigest

from lookalike import arrays
from lookalike.arrays import Array, from_tensor
from lookalike.compute.workers import Workers
from lookalike.data.files import Packed, content
from lookalike.data.images.channels import axes_of, channels_last, to_bytes
from lookalike.data.images.decode import Item, Source, decode, file_bytes
from lookalike.data.images.resize import resample
from lookalike.data.images.scale import Scale, is_deep, sketch
from lookalike.data.images.spec import InputSpec
from lookalike.data.images.survey import (
    PREVIEW_SIDE,
    Survey,
    identify,
    picture_of,
    scaled,
    survey_sources,
    survey_stack,
)
from lookalike.errors import LookalikeError, Unreadable


@dataclass(frozen=True, eq=False, repr=False)
class Images:
    """Given no scale to be read on, they settle one: by the rows of `is_training`, or by all."""

    _originals: Sequence[Source] | Array
    _survey: Survey
    _rows: Array  # into both of the above
    scale: Scale
    axes: str = ""  # of the arrays that they came as

    @classmethod
    def from_sources(
        cls,
        sources: Sequence[Source],
        scale: Scale | None,
        workers: Workers,
        is_training: Array | None = None,
    ) -> tuple[Self, dict[int, str]]:
        """The readable images, and for each of the others its position and the reason."""
        settling = _settling(len(sources), scale, is_training)
        survey, reasons, scale = survey_sources(sources, scale, settling, workers)
        rows = np.delete(np.arange(len(sources)), list(reasons))
        first = sources[rows[0]] if len(rows) else None
        first = first.fetch() if isinstance(first, Item) else first
        axes = axes_of(np.asarray(from_tensor(first))[None]) if hasattr(first, "__array__") else ""
        return cls(sources, survey, rows, scale, axes), reasons

    @classmethod
    def from_pictures(cls, pictures: Sequence[Image.Image], workers: Workers | None = None) -> Self:
        images, reasons = cls.from_sources(pictures, None, workers or Workers())
        for position, reason in reasons.items():
            raise LookalikeError(f"Can't read image {position} ({reason}): leave it out.")
        return images

    @classmethod
    def from_array(
        cls,
        array: Array,
        scale: Scale | None = None,
        workers: Workers | None = None,
        is_training: Array | None = None,
    ) -> Self:
        """Images of any numeric type, grey or with channels first or last. Bytes aren't copied."""
        workers, stack = workers or Workers(), channels_last(array)
        settling = _settling(len(stack), scale, is_training)
        converted, scale = _stack_to_bytes(stack, scale, settling, workers)
        survey = survey_stack(converted, workers)
        survey.deep[:] = is_deep(stack)
        return cls(stack, survey, np.arange(len(stack)), scale, axes_of(array))

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join sets on the first one's scale."""
        parts = [part.on_scale(parts[0].scale, Workers()) for part in parts]
        originals = [part._originals[row] for part in parts for row in part._rows]
        rows = np.split(np.arange(len(originals)), np.cumsum([len(part) for part in parts[:-1]]))
        surveys = [Survey(*(arrays.take(c, part._rows) for c in part._survey)) for part in parts]
        survey = Survey.merge(len(originals), list(zip(rows, surveys, strict=True)))
        return cls(originals, survey, np.arange(len(originals)), parts[0].scale, parts[0].axes)

    def on_scale(self, scale: Scale | None, workers: Workers) -> Self:
        """The same images, as a model of that scale must get them."""
        if scale is None or scale == self.scale:
            return self
        if scale.takes_bytes and not self._survey.deep[self._rows].any():
            return replace(self, scale=scale)
        if isinstance(self._originals, np.ndarray):
            again = self.from_array(arrays.take(self._originals, self._rows), scale, workers)
            return replace(again, axes=self.axes)
        again, reasons = self.from_sources(list(map(self._source, self._rows)), scale, workers)
        for position, reason in reasons.items():
            raise LookalikeError(f"{self._name(position)} {reason}.")
        return again

    @property
    def spec(self) -> InputSpec:
        sizes = self.sizes
        size = tuple(sizes[0].tolist()) if len(sizes) and (sizes == sizes[0]).all() else None
        return InputSpec(self.scale, self.grey, self.axes, size)

    def __len__(self) -> int:
        return len(self._rows)

    def __repr__(self) -> str:
        return f"<{len(self):,} images>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle these rows alone."""
        survey = self._survey.take(self._rows)
        are_whole = (survey.sizes.max(axis=1, initial=0) <= PREVIEW_SIDE) & ~survey.deep
        originals = [
            None if whole else self._originals[row]
            for row, whole in zip(self._rows, are_whole, strict=True)
        ]
        return type(self), (originals, survey, np.arange(len(self)), self.scale, self.axes)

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
        try:
            return self._read(self._rows[index], at_least).convert("RGB")
        except Unreadable as error:
            name = self._name(index)
            raise LookalikeError(f"{name} changed while in use ({error}): run again.") from error

    def _read(self, row: int, at_least: int | None) -> Image.Image:
        """What is computed from an image is cached under its hash, so it must still be that one."""
        survey, source = self._survey, self._originals[row]
        height, width = survey.sizes[row]
        if max(height, width) <= PREVIEW_SIDE:
            pixels = survey.previews[row, :height, :width]
        elif survey.digests[row]:
            data = file_bytes(source) if isinstance(source, str | Packed) else source
            if xxh3_64_intdigest(data) != survey.digests[row]:  # type: ignore[arg-type]
                raise Unreadable("it is another file now")
            image = decode(data, at_least).image
            return (
                image if isinstance(image, Image.Image) else picture_of(scaled(image, self.scale))
            )
        else:
            pixels = scaled(decode(source).pixels, self.scale)
        if identify(pixels[None])[0][0] != survey.hashes[row]:
            raise Unreadable("it has other pixels now")
        return picture_of(pixels)

    def file(self, index: int) -> bytes | None:
        """The image's file, if it came from one."""
        source = self._originals[self._rows[index]]
        return content(source) if isinstance(source, str | Packed) else None

    def _source(self, row: int) -> Source:
        """A small image of bytes is pickled as its preview alone."""
        height, width = self._survey.sizes[row]
        source = self._originals[row]
        return self._survey.previews[row, :height, :width] if source is None else source

    def _name(self, index: int) -> str:
        source = self._originals[self._rows[index]]
        return source if isinstance(source, str) else f"Image {index}"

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


def _settling(count: int, scale: Scale | None, is_training: Array | None) -> Array:
    return np.full(count, scale is None) if scale or is_training is None else is_training


def _stack_to_bytes(
    stack: Array, scale: Scale | None, is_training: Array, workers: Workers
) -> tuple[Array, Scale]:
    blocks = arrays.blocks(stack, 2**19)
    ranges = np.broadcast_to([0, 255], (len(stack), 2))
    if is_deep(stack) and len(stack):
        larger = arrays.blocks(stack, 2**22)
        sketches = np.concatenate(list(workers.map(lambda rows: sketch(stack[rows]), larger)))
        scale = scale or Scale.settle(sketches[is_training])
        ranges = scale.ranges(sketches, stack.dtype)
        for row in np.flatnonzero(np.isnan(ranges[:, 0]))[:1]:
            raise LookalikeError(f"Row {row} {scale.misfit(*sketches[row, -2:])}.")
        scale.check_together(sketches[~is_training])
    elif not (scale := scale or Scale()).takes_bytes:
        raise LookalikeError(f"The array {scale.misfit(0, 255)}.")
    if stack.dtype == np.uint8 and stack.shape[3] != 4:
        return stack, scale
    converted = arrays.allocate((*stack.shape[:3], min(stack.shape[3], 3)), np.uint8)

    def convert(block: slice) -> None:
        part = to_bytes(stack[block], ranges[block])
        for channel in range(part.shape[3]):  # far quicker than all at once, from planes
            converted[block, ..., channel] = part[..., channel]

    workers.run(convert, blocks)
    return converted, scale
