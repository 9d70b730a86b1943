"""Files that may hold more than Pillow keeps: TIFF, and PNG with 16 bits a colour."""

import io
import logging
from itertools import islice

import numpy as np

from lookalike.arrays import Array
from lookalike.errors import Unreadable

MAX_PIXELS = 250_000_000
RAW = "camera RAW, which must be exported as JPEG or TIFF first"

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_GREY, _RGB = 1, 2  # TIFF's photometric interpretations
_ORIENTATION = 274


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise Unreadable(f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels")


def is_tiff(data: bytes) -> bool:
    return data.startswith(_TIFF_STARTS)


def read_tiff(data: bytes) -> tuple[Array, int] | None:
    """(h, w, c) values and their orientation; None for plain bytes, which Pillow reads well."""
    import tifffile

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # it remarks on every odd tag
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        if page.is_dng or (page.is_reduced and page.subifds) or data[8:10] == b"CR":
            raise Unreadable(RAW)
        first_few = (each.aspage() for each in islice(file.pages, 20))  # damage may make a ring
        frames = {each.offset for each in first_few if not (each.is_reduced or each.is_mask)}
        if len(frames) > 1 or page.imagedepth > 1:
            raise Unreadable("a TIFF of several pages, where one picture is wanted")
        check_size(page.imagewidth, page.imagelength)
        alphas = sum(kind != 0 for kind in page.extrasamples)
        bands = page.samplesperpixel - alphas
        if page.photometric in (0, _GREY, _RGB) and (bands not in (1, 3) or alphas > 1):
            raise Unreadable(f"a TIFF of {page.samplesperpixel} bands, where grey or RGB is wanted")
        is_plain = page.bitspersample <= 8 and (bands == 1 or page.photometric == _RGB)
        if page.photometric not in (0, _GREY, _RGB) or (is_plain and page.sampleformat == 1):
            return None
        pixels = np.moveaxis(page.asarray(squeeze=False)[:, 0], 0, -1)
        pixels = pixels.reshape(page.imagelength, page.imagewidth, -1)
        if page.photometric == 0 and pixels.dtype.kind == "u":  # zero is white
            pixels[..., 0] = 2**page.bitspersample - 1 - pixels[..., 0]
        return pixels, page.tags.valueof(_ORIENTATION, 1)


def read_deep_png(data: bytes) -> Array:
    from imagecodecs import png_decode

    return np.atleast_3d(png_decode(data))
