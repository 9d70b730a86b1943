"""Pictures small enough to go inside a page."""

import base64
import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from lookalike.arrays import Array, spans
from lookalike.data import Images, Samples
from lookalike.workers import Workers

SMALL_SIDE = 64  # `Images.resized` goes this far without decoding a file again
LARGE_SIDE = 192
LARGEST_LOSSLESS = 28 * 28  # pixels; up to here a PNG is about as small as a JPEG


def data_uri(picture: Image.Image, side: int = LARGE_SIDE) -> str:
    """The picture, within `side` pixels each way."""
    picture = picture.copy()
    picture.thumbnail((side, side))
    pixels = np.asarray(picture)
    if pixels.ndim == 3 and (pixels == pixels[..., :1]).all():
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
    samples: Samples, rows: Iterable[int], side: int, workers: Workers
) -> dict[int, str]:
    """A data URI for each row; none for vectors. Large thumbnails cost a decoding each."""
    if not isinstance(samples, Images):
        return {}
    wanted = np.unique(np.fromiter(rows, np.intp))

    def encode(span: slice) -> list[str]:
        images = samples.take(wanted[span])
        if side > SMALL_SIDE:
            return [data_uri(images.read(row, at_least=side), side) for row in range(len(images))]
        return [data_uri(picture, side) for picture in _small_pictures(images, workers)]

    batches = workers.map(encode, spans(len(wanted), 4 if side > SMALL_SIDE else 128))
    return dict(zip(wanted.tolist(), (uri for batch in batches for uri in batch), strict=True))


def is_coarse(samples: Samples) -> bool:
    """Whether the images look better as sharp squares than smoothed."""
    return isinstance(samples, Images) and samples.sizes.prod(axis=1).max() <= LARGEST_LOSSLESS


def _small_pictures(images: Images, workers: Workers) -> list[Image.Image]:
    """Each image in its own proportions, and never enlarged."""
    sizes = images.sizes
    height, width = np.minimum(sizes.max(axis=0), SMALL_SIDE).tolist()
    squashed: Array = images.resized(height, width, workers.quiet())
    fitted = np.ceil(sizes * np.minimum(1, SMALL_SIDE / sizes.max(axis=1, keepdims=True)))
    return [
        Image.fromarray(pixels).resize((int(width), int(height)))
        for pixels, (height, width) in zip(squashed, fitted, strict=True)
    ]
