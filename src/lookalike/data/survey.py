"""The one pass over a data set's images: check each, hash it, and keep a small preview."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image
from xxhash import xxh3_64_intdigest

from lookalike.arrays import Array, allocate, blocks, spans
from lookalike.data.decode import Source, decode
from lookalike.data.files import Packed, content, size_of
from lookalike.data.pixels import Extent, Unreadable, check_scale, extent_of, has_colour, to_bytes
from lookalike.data.small_pngs import LARGEST_FILE, decode_small_pngs
from lookalike.workers import Workers

PREVIEW_SIDE = 64
STEP = "Reading images"


@dataclass
class Survey:
    hashes: Array  # (n,) uint64
    sizes: Array  # (n, 2): height and width
    coloured: Array  # (n,) bool
    previews: Array  # (n, h, w, 1 or 3) uint8; each fills the top left of its slot


class _Look(NamedTuple):
    hash: int
    size: tuple[int, ...]
    coloured: bool
    preview: Array
    extent: Extent | None = None


def survey_stack(stack: Array, workers: Workers) -> Survey:
    """Survey a uint8 (n, h, w, 1 or 3) array. Small images are their own previews."""
    count, height, width, channels = stack.shape
    is_small = max(height, width) <= PREVIEW_SIDE
    slot = min(height, PREVIEW_SIDE), min(width, PREVIEW_SIDE), channels
    survey = Survey(
        np.empty(count, np.uint64),
        np.tile([height, width], (count, 1)),
        np.empty(count, bool),
        stack if is_small else allocate((count, *slot), np.uint8),
    )

    def look(block: slice) -> None:
        survey.hashes[block], survey.coloured[block] = _identify(stack[block])
        if not is_small:
            survey.previews[block] = [_preview(picture_of(pixels)) for pixels in stack[block]]

    if is_small:  # all Python: threads would only contend for the GIL
        Workers().run(look, blocks(stack))
    else:
        workers.run(look, blocks(stack), STEP)
    return survey


def survey_sources(
    sources: Sequence[Source], white: float | None, workers: Workers
) -> tuple[Survey, dict[int, str], float | None]:
    """The survey of the readable sources, the others' reasons by position, and the scale."""
    count = len(sources)
    survey = Survey(
        np.empty(count, np.uint64),
        np.empty((count, 2), np.intp),
        np.empty(count, bool),
        np.empty((0, 1, 1, 1), np.uint8),
    )
    reasons: dict[int, str] = {}
    deep: list[tuple[int, Source, Extent]] = []
    kept = 0
    tasks = spans(count, _task_size(sources, workers))
    results = workers.map(lambda task: _look_at_all(sources[task], white), tasks, STEP)
    for task, looks in zip(tasks, results, strict=True):
        for position, look in enumerate(looks, task.start):
            if isinstance(look, str):
                reasons[position] = look
                continue
            if look.extent:
                deep.append((kept, sources[position], look.extent))
            _record(survey, kept, look, kept)
            kept += 1

    if deep and white is None:
        # Each was read on its own scale. Those for which the data set's differs are read again.
        white = Extent.union(extent for _, _, extent in deep).white()
        again = [(row, source) for row, source, extent in deep if extent.white() != white]
        fresh = workers.map(lambda entry: _look_at(entry[1], white), again, STEP if again else "")
        for (row, _), look in zip(again, fresh, strict=True):
            _record(survey, row, look, kept)
    return Survey(*(column[:kept] for column in vars(survey).values())), reasons, white


def picture_of(pixels: Array) -> Image.Image:
    """A PIL image of uint8 (h, w, 1 or 3) pixels."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _task_size(sources: Sequence[Source], workers: Workers) -> int:
    """Hundreds of icons or a single photo, judged from a sample."""
    if len(sources) <= 4 * workers.threads:
        return 1
    sample = sources[:: 1 + len(sources) // 16]
    sizes = [size_of(s) if isinstance(s, str | Packed) else 2**15 for s in sample]
    return max(1, min(256, len(sources) // (4 * workers.threads), 2**20 // max(1, *sizes)))


def _record(survey: Survey, row: int, look: _Look, filled: int) -> None:
    survey.hashes[row], survey.sizes[row], survey.coloured[row] = look[:3]
    height, width, channels = look.preview.shape
    _, slot_height, slot_width, slot_channels = survey.previews.shape
    if not filled:
        survey.previews = allocate((len(survey.hashes), height, width, channels), np.uint8)
    elif height > slot_height or width > slot_width or channels > slot_channels:
        # The slots start as the first image's shape, which most data sets never outgrow.
        fits = height <= slot_height and width <= slot_width
        sides = (slot_height, slot_width) if fits else (PREVIEW_SIDE, PREVIEW_SIDE)
        grown = allocate((len(survey.hashes), *sides, max(channels, slot_channels)), np.uint8)
        grown[:filled, :slot_height, :slot_width] = survey.previews[:filled]
        survey.previews = grown
    survey.previews[row, :height, :width] = look.preview


def _look_at_all(sources: Sequence[Source], white: float | None) -> list[_Look | str]:
    looks: dict[int, _Look | str] = {}
    small: dict[int, bytes] = {}

    def look_alone(position: int, source: Source) -> None:
        try:
            looks[position] = _look_at(source, white)
        except Unreadable as error:
            looks[position] = str(error)

    for position, source in enumerate(sources):
        if isinstance(source, str | Packed):
            with suppress(Exception):  # decoding meets the same fault, and names it
                source = content(source)
        if isinstance(source, bytes) and len(source) <= LARGEST_FILE:
            small[position] = source
        else:
            look_alone(position, source)
    for positions, stack in decode_small_pngs(small, PREVIEW_SIDE):
        stack = to_bytes(stack, 255)
        size = stack.shape[1:3]
        for position, pixels, hash_, coloured in zip(
            positions, stack, *_identify(stack), strict=True
        ):
            looks[position] = _Look(hash_, size, coloured, pixels)
    for position in small.keys() - looks.keys():
        look_alone(position, small[position])
    return [looks[position] for position in range(len(sources))]


def _look_at(source: Source, white: float | None) -> _Look:
    decoded = decode(source, at_least=PREVIEW_SIDE)
    pixels = decoded.pixels
    extent = extent_of(pixels)
    if extent and white:
        check_scale(pixels, white)
    pixels = to_bytes(pixels, white or (extent.white() if extent else 255))
    (hash_,), (coloured,) = _identify(pixels[None])
    if decoded.scan:  # two JPEGs may differ only in the detail that was not decoded
        hash_ = xxh3_64_intdigest(decoded.scan, hash_)
    if max(decoded.size) > PREVIEW_SIDE:
        is_picture = isinstance(decoded.image, Image.Image)
        pixels = _preview(decoded.image if is_picture else picture_of(pixels))  # type: ignore[arg-type]
    return _Look(hash_, decoded.size, coloured, pixels, extent)


def _identify(stack: Array) -> tuple[list[int], list[bool]]:
    """Each image's hash, and whether it has colour. Grey hashes alike in one channel or three."""
    coloured = has_colour(stack).tolist()
    seed = stack.shape[1] << 32 | stack.shape[2]
    hashes = [
        xxh3_64_intdigest((pixels if colour else pixels[..., 0]).tobytes(), seed)
        for pixels, colour in zip(stack, coloured, strict=True)
    ]
    return hashes, coloured


def _preview(picture: Image.Image) -> Array:
    size = min(picture.width, PREVIEW_SIDE), min(picture.height, PREVIEW_SIDE)
    small = picture.resize(size, Image.Resampling.BILINEAR, reducing_gap=3)
    return np.atleast_3d(np.asarray(small))
