"""The one pass over a data set's images: check each, hash it, and keep a small preview."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image
from xxhash import xxh3_64_intdigest

from lookalike.arrays import Array, allocate, blocks, spans
from lookalike.compute.workers import Workers
from lookalike.data.files import Packed, size_of
from lookalike.data.images.channels import has_colour, to_bytes
from lookalike.data.images.decode import Source, decode, file_bytes
from lookalike.data.images.scale import Scale, is_deep, sketch
from lookalike.data.images.small_files import LARGEST_FILE, decode_small_jpeg, decode_small_pngs
from lookalike.errors import Unreadable

PREVIEW_SIDE = 64
STEP = "Reading images"


class Survey(NamedTuple):
    hashes: Array  # (n,) uint64
    sizes: Array  # (n, 2): height and width
    coloured: Array  # (n,) bool
    times: Array  # (n,): of capture, in seconds, or NaN
    deep: Array  # (n,) bool: whether the values needed a scale
    digests: Array  # (n,) uint64: of a large image's file, to tell if it changes
    previews: Array  # (n, h, w, 1 or 3) uint8; each fills the top left of its slot

    @classmethod
    def empty(cls, count: int, slot: Sequence[int]) -> Self:
        return cls(
            np.empty(count, np.uint64),
            np.empty((count, 2), np.intp),
            np.empty(count, bool),
            np.full(count, np.nan),
            np.zeros(count, bool),
            np.zeros(count, np.uint64),
            allocate((count, *slot), np.uint8),
        )

    @classmethod
    def merge(cls, count: int, parts: Sequence[tuple[Any, "Survey"]]) -> Self:
        """One survey from parts, each with the rows that it fills."""
        slots = [part.previews.shape[1:] for _, part in parts]
        merged = cls.empty(count, [max(sides) for sides in zip((1, 1, 1), *slots, strict=True)])
        for rows, part in parts:
            merged.put(rows, part)
        return merged

    def take(self, rows: Any) -> Self:
        return type(self)(*(column[rows] for column in self))

    def put(self, rows: Any, part: "Survey") -> None:
        for own, new in zip(self[:-1], part[:-1], strict=True):
            own[rows] = new
        self.previews[rows, : part.previews.shape[1], : part.previews.shape[2]] = part.previews


def survey_stack(stack: Array, workers: Workers) -> Survey:
    """Survey a uint8 (n, h, w, 1 or 3) array. Small images are their own previews."""
    count, height, width, channels = stack.shape
    if max(height, width) <= PREVIEW_SIDE:  # all Python: threads would only contend for the GIL
        survey = Survey.empty(count, (0, 0, 0))._replace(previews=stack)
        for block in blocks(stack):
            survey.hashes[block], survey.coloured[block] = identify(stack[block])
        survey.sizes[:] = height, width
        return survey
    survey = Survey.empty(count, (min(height, PREVIEW_SIDE), min(width, PREVIEW_SIDE), channels))
    workers.run(lambda block: survey.put(block, _survey_alike(stack[block])), blocks(stack), STEP)
    return survey


def survey_sources(
    sources: Sequence[Source], scale: Scale | None, is_training: Array, workers: Workers
) -> tuple[Survey, dict[int, str], Scale]:
    """The survey; why each unreadable source is so; and the scale, given or settled."""
    survey = Survey.empty(len(sources), (0, 0, 0))
    reasons: dict[int, str] = {}
    deep: dict[int, _Deep] = {}
    for task, found in _findings(sources, scale, workers):
        reasons |= {task.start + offset: reason for offset, reason in found.reasons.items()}
        deep |= {task.start + offset: each for offset, each in found.deep.items()}
        survey = _with_room(survey, task.start, found.survey.previews.shape[1:])
        survey.put(task, found.survey)
    plain = np.ones(len(sources), bool)
    plain[[*reasons, *deep]] = False
    if scale is None:
        own = [each.sketch for row, each in deep.items() if is_training[row]]
        scale = Scale.settle(np.array(own), bool(plain[is_training].any())) if own else Scale()
        # Each was read on a scale of its batch. Where the settled one differs, it is read again.
        again = []
        for dtype in {each.dtype for each in deep.values()}:
            rows = [row for row, each in deep.items() if each.dtype == dtype]
            ranges = scale.ranges(np.array([deep[row].sketch for row in rows]), dtype)
            again += np.compress(
                (ranges != [deep[row].range for row in rows]).any(axis=1), rows
            ).tolist()
        for task, found in _findings([sources[row] for row in again], scale, workers):
            reasons |= {again[task][offset]: reason for offset, reason in found.reasons.items()}
            survey.put(again[task], found.survey)
    if not scale.takes_bytes:
        reasons |= dict.fromkeys(np.flatnonzero(plain).tolist(), scale.misfit(0, 255))
    if others := [each.sketch for row, each in deep.items() if not is_training[row]]:
        scale.check_together(np.array(others))
    return survey, dict(sorted(reasons.items())), scale


def scaled(pixels: Array, scale: Scale | None) -> Array:
    """One image's bytes, by default on a scale of its own. Raises Unreadable."""
    found = _Findings()
    stack = _to_bytes({0: pixels}, scale, found)[1]
    for reason in found.reasons.values():
        raise Unreadable(reason)
    return stack[0]


def picture_of(pixels: Array) -> Image.Image:
    """A PIL image of uint8 (h, w, 1 or 3) pixels."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


class _Deep(NamedTuple):
    """An image that is not bytes, and the range that it was read in."""

    sketch: Array
    dtype: np.dtype[np.generic]
    range: Array


@dataclass
class _Findings:
    """What one task learned, by position in the task."""

    reasons: dict[int, str] = field(default_factory=dict)
    deep: dict[int, _Deep] = field(default_factory=dict)
    survey: Survey = field(init=False)


def _findings(
    sources: Sequence[Source], scale: Scale | None, workers: Workers
) -> Iterator[tuple[slice, _Findings]]:
    # A task is hundreds of icons or a single photo, judged from a sample.
    sample = sources[:: 1 + len(sources) // 16]
    sizes = [size_of(s) if isinstance(s, str | Packed) else LARGEST_FILE + 1 for s in sample]
    largest = max([1, *sizes])
    step = max(1, min(256, len(sources) // (4 * workers.threads), 2**20 // largest))
    tasks = spans(len(sources), step)
    found = workers.map(lambda task: _examine(sources[task], scale), tasks, STEP if tasks else "")
    return zip(tasks, found, strict=True)


def _with_room(survey: Survey, filled: int, needed: tuple[int, ...]) -> Survey:
    """Slots start as the first images' shape, which most data sets never outgrow."""
    height, width, channels = survey.previews.shape[1:]
    if needed[0] > height or needed[1] > width:
        height, width = (PREVIEW_SIDE, PREVIEW_SIDE) if filled else needed[:2]
    slot = height, width, max(channels, needed[2])
    if slot == survey.previews.shape[1:]:
        return survey
    grown = Survey.empty(len(survey.hashes), slot)
    if filled:
        grown.put(slice(filled), survey.take(slice(filled)))
    return grown


def _examine(sources: Sequence[Source], scale: Scale | None) -> _Findings:
    found = _Findings()
    parts: list[tuple[list[int], Survey]] = []
    times = np.full(len(sources), np.nan)
    small_files: dict[int, bytes] = {}
    small_pixels: dict[Any, dict[int, Array]] = {}  # by shape and type, to be surveyed together

    def examine_alone(position: int, source: Source) -> None:
        try:
            decoded = decode(source, at_least=PREVIEW_SIDE)
        except Unreadable as error:
            found.reasons[position] = str(error)
            return
        times[position], pixels = decoded.time, decoded.pixels
        if max(decoded.size) <= PREVIEW_SIDE:
            small_pixels.setdefault((pixels.shape, pixels.dtype), {})[position] = pixels
            return
        positions, stack = _to_bytes({position: pixels}, scale, found)
        if not positions:
            return
        part = _survey_alike(
            stack, [decoded.image] if isinstance(decoded.image, Image.Image) else ()
        )
        if decoded.scan:  # two JPEGs may differ only in the detail that was not decoded
            part.hashes[0] = xxh3_64_intdigest(decoded.scan, int(part.hashes[0]))
            part.sizes[0] = decoded.size
        if isinstance(source, bytes):
            part.digests[0] = xxh3_64_intdigest(source)
        parts.append((positions, part))

    for position, source in enumerate(sources):
        if isinstance(source, str | Packed):
            try:
                source = file_bytes(source)
            except Unreadable as error:
                found.reasons[position] = str(error)
                continue
        if isinstance(source, bytes) and len(source) <= LARGEST_FILE:
            small_files[position] = source
        else:
            examine_alone(position, source)
    for positions, stack in decode_small_pngs(small_files, PREVIEW_SIDE):
        parts.append((positions, _survey_alike(to_bytes(stack))))
    for position in small_files.keys() - {p for positions, _ in parts for p in positions}:
        if (pixels := decode_small_jpeg(small_files[position], PREVIEW_SIDE)) is None:
            examine_alone(position, small_files[position])
        else:
            small_pixels.setdefault((pixels.shape, pixels.dtype), {})[position] = pixels
    for alike in small_pixels.values():
        positions, stack = _to_bytes(alike, scale, found)
        parts += [(positions, _survey_alike(stack))] if positions else []
    found.survey = Survey.merge(len(sources), parts)._replace(times=times)
    found.survey.deep[list(found.deep)] = True
    return found


def _to_bytes(
    alike: dict[int, Array], scale: Scale | None, found: _Findings
) -> tuple[list[int], Array]:
    """The positions and the bytes of those that fit the scale or, with none yet, are finite."""
    positions, pictures = list(alike), list(alike.values())
    stack = np.array(pictures) if len(pictures) > 1 else pictures[0][None]
    if not is_deep(stack):
        return positions, to_bytes(stack)
    sketches = sketch(stack)
    if scale:
        ranges = scale.ranges(sketches, stack.dtype)
    else:
        own = Scale.settle(sketches)
        ranges = np.where(np.isfinite(sketches[:, -2:]), (own.black, own.white), np.nan)
    fits = np.isfinite(ranges.sum(axis=1))
    for position, each, fitted, is_fit in zip(positions, sketches, ranges, fits, strict=True):
        if is_fit:
            found.deep[position] = _Deep(each, stack.dtype, fitted)
        else:
            found.reasons[position] = (scale or Scale()).misfit(*each[-2:])
    return np.compress(fits, positions).tolist(), to_bytes(
        stack if fits.all() else stack[fits], ranges[fits]
    )


def _survey_alike(stack: Array, pictures: Sequence[Image.Image] = ()) -> Survey:
    """Survey a stack. `pictures` are its images, if Pillow has them already."""
    hashes, coloured = identify(stack)
    sizes = np.full((len(stack), 2), stack.shape[1:3])
    if max(stack.shape[1:3]) > PREVIEW_SIDE:
        stack = np.array([_preview(picture) for picture in pictures or map(picture_of, stack)])
    survey = Survey.empty(len(stack), (0, 0, 0))
    return survey._replace(
        hashes=np.array(hashes, np.uint64), sizes=sizes, coloured=coloured, previews=stack
    )


def identify(stack: Array) -> tuple[list[int], Array]:
    """Each image's hash, and whether it has colour. Grey hashes alike in one channel or three."""
    coloured = has_colour(stack)
    seed = stack.shape[1] << 32 | stack.shape[2]
    hashes = [
        xxh3_64_intdigest(np.ascontiguousarray(pixels if colour else pixels[..., 0]).data, seed)
        for pixels, colour in zip(stack, coloured.tolist(), strict=True)
    ]
    return hashes, coloured


def _preview(picture: Image.Image) -> Array:
    size = min(picture.width, PREVIEW_SIDE), min(picture.height, PREVIEW_SIDE)
    small = picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)
    return np.atleast_3d(np.asarray(small))
