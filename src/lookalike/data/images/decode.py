"""The one decoding function: a file, a PIL image or an array, to upright pixels."""

import io
import math
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image, ImageFile

from lookalike.arrays import Array
from lookalike.data.files import File, Packed, content
from lookalike.data.images.scale import Unreadable, channels_last
from lookalike.errors import LookalikeError, import_extra

MAX_PIXELS = 250_000_000
LEAST_REDUCED_SIDE = 256  # a JPEG is never decoded smaller, so modest photos are read exactly

_COMMON_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM")
_RARER_FORMATS = ("TIFF", "WEBP", "AVIF", "JPEG2000", "QOI")
_HEIF_BRANDS = (b"heic", b"heix", b"hevc", b"hevx", b"heim", b"heis")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_users_objects = threading.RLock()  # they load lazily, and are not ours to share between threads


@dataclass(frozen=True)
class Item:
    """The image of one pair in a user's sequence, fetched again whenever it is needed."""

    pairs: Any
    index: int

    def fetch(self) -> Any:
        with _users_objects:
            return self.pairs[self.index][0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Item, ([(self.fetch(),)], 0)


Source: TypeAlias = File | bytes | Item | Image.Image | Array


class Decoded(NamedTuple):
    image: Image.Image | Array  # mode L or RGB; or (h, w, c) values that `to_bytes` must finish
    size: tuple[int, int]  # the upright height and width at full size
    scan: bytes = b""  # of a JPEG decoded reduced: its compressed data, which holds the rest
    time: float = math.nan  # of capture, in seconds

    @property
    def pixels(self) -> Array:
        return np.atleast_3d(np.asarray(self.image))


def decode(source: Source, at_least: int | None = None) -> Decoded:
    """Raises Unreadable. With `at_least`, a JPEG may come out reduced, to no less than that."""
    try:
        if isinstance(source, Item):
            source = source.fetch()
        if isinstance(source, str | Packed):
            source = content(source)
        if isinstance(source, bytes):
            return _decode_file(source, at_least)
        if isinstance(source, Image.Image):
            with _users_objects:
                source.load()
                orientation = _orientation(source)
            return _finish(source, orientation)
        pixels = channels_last(np.asarray(source)[None])[0]
        return Decoded(pixels, pixels.shape[:2])
    except Unreadable:
        raise
    except Exception as error:  # Pillow's readers raise every kind on damaged files
        raise Unreadable(reason_for(error)) from error


def reason_for(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "no such file"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if isinstance(error, LookalikeError):
        return str(error).rstrip(".")
    return f"damaged: {str(error) or type(error).__name__}"


def looks_like_image(head: bytes) -> bool:
    """Whether a file's first bytes are those of a format that lookalike reads."""
    return head[8:12] in _HEIF_BRANDS or _opener(head) is not None


def _opener(head: bytes) -> Any:
    # Image.open would apply Pillow's global limit on pixels, which some phones exceed.
    for load_plugins, formats in ((Image.preinit, _COMMON_FORMATS), (Image.init, _RARER_FORMATS)):
        load_plugins()
        for name in formats:
            opener, accepts = Image.OPEN.get(name, (None, None))
            if accepts and accepts(head) is True:
                return opener
    return None


@cache
def _heif_opener() -> Any:
    return import_extra("pillow_heif", "heic", "Reading HEIC").HeifImageFile


def _decode_file(data: bytes, at_least: int | None) -> Decoded:
    opener = _heif_opener() if data[8:12] in _HEIF_BRANDS else _opener(data[:16])
    if opener is None:
        raise Unreadable("not in an image format that lookalike reads" if data else "empty file")
    stream = io.BytesIO(data)
    image = opener(stream)
    width, height = image.size
    if width * height > MAX_PIXELS:
        raise Unreadable(f"{width} x {height} is past the limit of {MAX_PIXELS:,} pixels")
    # Other libraries tell Pillow, for the whole process, to fill in what a file lacks.
    is_jpeg, body = image.format in ("JPEG", "MPO"), stream.tell()
    ending = b"\xff\xd9" if is_jpeg else b"IEND" if image.format == "PNG" else b""
    if data.rfind(ending, body) < 0:
        raise Unreadable("truncated")
    if is_jpeg and at_least is not None:
        image.draft(None, (max(at_least, LEAST_REDUCED_SIDE),) * 2)
    reduced = image.size != (width, height)

    packing = _packing(image)
    if image.format in ("PNG", "TIFF") and packing[:-1] in ("RGB;16", "RGBA;16", "LA;16"):
        return _decode_16_bit_colour(image, opener(io.BytesIO(data)), packing)
    if packing in ("L;2", "L;4") and "transparency" in image.info:
        # Pillow stretches these greys to 0..255, but not the one that is transparent.
        levels = 2 ** int(packing[-1]) - 1
        image.info["transparency"] = (image.info["transparency"] & levels) * (255 // levels)
    image.decodermaxblock = 2**22
    image.load()
    is_bare = is_jpeg and not image.info.keys() & {"exif", "xmp"}
    orientation = 1 if is_bare else _orientation(image)
    decoded = _finish(image, orientation)
    if "exif" in image.info:
        decoded = decoded._replace(time=_capture_time(image))
    if not reduced:
        return decoded
    size = (width, height) if orientation >= 5 else (height, width)
    return decoded._replace(size=size, scan=data[body:])


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # sound pixels outlive broken EXIF
        if (orientation := image.getexif().get(ExifTags.Base.Orientation)) in _UPRIGHT:
            return int(orientation)
    return 1


def _capture_time(image: Image.Image) -> float:
    with suppress(Exception):
        text = image.getexif().get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
        return (datetime.strptime(text[:19], "%Y:%m:%d %H:%M:%S") - datetime.min).total_seconds()
    return math.nan


def _finish(image: Image.Image, orientation: int) -> Decoded:
    if 0 in image.size:
        raise Unreadable("has no pixels")
    if orientation in _UPRIGHT:
        image = image.transpose(_UPRIGHT[orientation])
    size = image.height, image.width
    if image.mode == "F" or image.mode.startswith("I"):
        return Decoded(_key_out(np.asarray(image)[..., None], image), size)
    if image.has_transparency_data:
        return Decoded(np.asarray(image.convert("RGBA")), size)
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return Decoded(image if image.mode == mode else image.convert(mode), size)


def _key_out(pixels: Array, image: Image.Image) -> Array:
    """Add an alpha channel to 16-bit pixels of which one colour is transparent."""
    if "transparency" not in image.info or pixels.dtype != np.uint16:
        return pixels
    opaque = (pixels != image.info["transparency"]).any(axis=2)
    return np.dstack([pixels, opaque * np.uint16(65535)])


def _packing(image: ImageFile.ImageFile) -> str:
    """How the file lays out a pixel: what Pillow calls the raw mode."""
    arguments = image.tile[0].args if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _decode_16_bit_colour(image: Any, again: Any, packing: str) -> Decoded:
    """Pillow keeps each value's high byte alone, which leaves 12-bit data 16 levels.

    Read in the opposite byte order, the file gives up its low bytes too.
    """
    order = sys.byteorder[0].upper() if packing[-1] == "N" else packing[-1]
    is_grey = packing.startswith("LA")
    opposite = "RGBA" if is_grey else packing[:-1] + {"B": "L", "L": "B"}[order]
    again.tile = [
        tile._replace(args=opposite if isinstance(tile.args, str) else (opposite, *tile.args[1:]))
        for tile in again.tile
    ]
    halves = []
    for half in (image, again):
        half.load()
        turn = _UPRIGHT.get(_orientation(half))
        halves.append(np.asarray(half if turn is None else half.transpose(turn)))
    high, low = (halves[1][..., ::2], halves[1][..., 1::2]) if is_grey else halves
    pixels = high.astype(np.uint16) << 8 | low
    return Decoded(_key_out(pixels, image), pixels.shape[:2])
