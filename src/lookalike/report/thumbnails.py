"""Pictures small enough to go inside a page."""

import base64
import io
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from lookalike.arrays import spans
from lookalike.compute.workers import Workers
from lookalike.data import Images, Samples
from lookalike.data.images.survey import PREVIEW_SIDE
from lookalike.errors import LookalikeError

SMALL_SIDE = PREVIEW_SIDE  # `Images.resized` goes this far without decoding a file again
MEDIUM_SIDE = 112
LARGE_SIDE = 192
MOST_SHARP = 400  # about 2.5 MB
MOST_DECODED_PIXELS = 60e6  # about 0.3 s
LARGEST_LOSSLESS = 28 * 28  # pixels; up to here a PNG is about as small as a JPEG


def data_uri(picture: Image.Image, side: int = LARGE_SIDE) -> str:
    """The RGB picture, within `side` pixels each way."""
    if max(picture.size) > side:
        picture = picture.copy()
        picture.thumbnail((side, side))
    pixels = np.asarray(picture)
    if (pixels == pixels[..., :1]).all():
        picture = picture.getchannel(0)
    file = io.BytesIO()
    kind = "png" if picture.width * picture.height <= LARGEST_LOSSLESS else "jpeg"
    if kind == "png":
        picture.save(file, kind)
    elif max(picture.size) <= SMALL_SIDE:  # the page enlarges it, and any flaw with it
        picture.save(file, kind, quality=85, subsampling="4:4:4", optimize=True)
    else:
        picture.save(file, kind, quality=78, optimize=True)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def thumbnails(
    samples: Samples, rows: Sequence[int], side: int, workers: Workers
) -> dict[int, str]:
    """A data URI for each row; none for vectors. Large thumbnails cost a decoding each."""
    if not isinstance(samples, Images) or not rows:
        return {}
    wanted = np.unique(rows)

    def encode(span: slice) -> list[str]:
        images = samples.take(wanted[span])
        if side > SMALL_SIDE:
            with suppress(LookalikeError):  # a file that has gone since must not cost a whole run
                return [data_uri(images.read(row, side), side) for row in range(len(images))]
        return [data_uri(picture, side) for picture in _small_pictures(images, workers)]

    batches = workers.map(encode, spans(len(wanted), 4 if side > SMALL_SIDE else 128))
    return dict(zip(wanted.tolist(), (uri for batch in batches for uri in batch), strict=True))


def affordable_side(samples: Samples, rows: Sequence[int]) -> int:
    """A side for many thumbnails: sharper than the previews, if that costs little time and room."""
    if not isinstance(samples, Images) or not 0 < len(rows) <= MOST_SHARP:
        return SMALL_SIDE
    sizes = samples.take(np.unique(rows)).sizes
    is_cheap = sizes.prod(axis=1).sum() <= MOST_DECODED_PIXELS
    return MEDIUM_SIDE if is_cheap and sizes.max() > SMALL_SIDE else SMALL_SIDE


def largest_side(samples: Samples) -> int:
    """In pixels; 0 for vectors. The page gives small images less room."""
    return int(samples.sizes.max()) if isinstance(samples, Images) else 0


def _small_pictures(images: Images, workers: Workers) -> list[Image.Image]:
    """Each image in its own proportions, and never enlarged."""
    sizes = images.sizes
    height, width = np.minimum(sizes.max(axis=0), SMALL_SIDE).tolist()
    squashed = images.resized(height, width, workers.quiet())
    fitted = np.ceil(sizes * np.minimum(1, SMALL_SIDE / sizes.max(axis=1, keepdims=True)))
    return [
        Image.fromarray(pixels).resize((int(width), int(height)))
        for pixels, (height, width) in zip(squashed, fitted, strict=True)
    ]
