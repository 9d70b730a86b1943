"""The one decoding function: a file, a PIL image or an array, to upright pixels."""

import io
import math
import threading
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from PIL import ExifTags, Image

from lookalike.arrays import Array, from_tensor
from lookalike.data.files import File, Packed, content, suffix_of
from lookalike.data.images.channels import channels_last
from lookalike.data.images.deep import RAW, check_size, is_tiff, read_deep_png, read_tiff
from lookalike.errors import LookalikeError, Unreadable, import_extra

LEAST_REDUCED_SIDE = 256  # a JPEG is never decoded smaller, so modest photos are read exactly
RAW_SUFFIXES = {".arw", ".cr2", ".cr3", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2"}

_COMMON_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM")
_RARER_FORMATS = ("TIFF", "WEBP", "AVIF", "JPEG2000", "QOI")
_PNG_DEPTH = 24  # the place of that byte
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_pillows_limit = threading.Lock()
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
            source = file_bytes(source)
        if isinstance(source, bytes):
            return _decode_file(source, at_least)
        if isinstance(source, Image.Image):
            with _users_objects:
                source.load()
                orientation = _orientation(source)
            return _finish(source, orientation)
        pixels = channels_last(np.asarray(from_tensor(source))[None])[0]
        return Decoded(pixels, pixels.shape[:2])
    except Unreadable:
        raise
    except Exception as error:  # Pillow's readers raise every kind on damaged files
        raise Unreadable(_reason_for(error)) from error


def file_bytes(file: File) -> bytes:
    """Raises Unreadable."""
    if suffix_of(file if isinstance(file, str) else file.name) in RAW_SUFFIXES:
        raise Unreadable(RAW)  # many are TIFFs, whose first page is only a thumbnail
    try:
        return content(file)
    except (OSError, ValueError) as error:
        raise Unreadable(_reason_for(error)) from error


def _reason_for(error: Exception) -> str:
    if isinstance(error, MemoryError) or "out of memory" in str(error).lower():
        raise MemoryError from error  # the machine's fault, and not the file's
    if isinstance(error, FileNotFoundError):
        return "no such file"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if isinstance(error, LookalikeError):
        return error.cause.rstrip(".")
    return f"damaged: {str(error) or type(error).__name__}"


def looks_like_image(head: bytes) -> bool:
    """Whether a file's first bytes are those of a format that lookalike reads."""
    return _is_heif(head) or _opener(head) is not None


def _is_heif(data: bytes) -> bool:
    """AVIF shares HEIF's container, and either may lead with a general brand."""
    brands = data[8 : min(int.from_bytes(data[:4]), 64)] if data[4:8] == b"ftyp" else b""
    return b"avi" not in brands and any(brand in brands for brand in (b"hei", b"hev", b"mif1"))


def _opener(head: bytes) -> Any:
    # Image.open would apply Pillow's global limit on pixels, which some phones exceed.
    for load_plugins, formats in ((Image.preinit, _COMMON_FORMATS), (Image.init, _RARER_FORMATS)):
        load_plugins()
        for name in formats:
            opener, accepts = Image.OPEN.get(name, (None, None))
            if accepts and accepts(head[:16]) is True:
                return opener
    return None


@cache
def _heif_opener() -> Any:
    return import_extra("pillow_heif", "heic", "Reading HEIC").HeifImageFile


def _open(opener: Any, stream: io.BytesIO) -> Any:
    """Read the header. Pillow 13 holds a JPEG's to its global limit too, where ours is to apply."""
    try:
        return opener(stream)
    except Image.DecompressionBombError:
        stream.seek(0)
    with _pillows_limit:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return opener(stream)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


def _decode_file(data: bytes, at_least: int | None) -> Decoded:
    if is_tiff(data) and (deep := read_tiff(data)):
        return _finish_array(*deep)
    opener = _heif_opener() if _is_heif(data) else _opener(data)
    if opener is None:
        raise Unreadable("not in an image format that lookalike reads" if data else "empty file")
    image = _open(opener, stream := io.BytesIO(data))
    width, height = image.size
    check_size(width, height)
    # Other libraries tell Pillow, for the whole process, to fill in what a file lacks.
    is_jpeg, body = image.format in ("JPEG", "MPO"), stream.tell()
    ending = b"\xff\xd9" if is_jpeg else b"IEND" if image.format == "PNG" else b""
    if data.rfind(ending, body) < 0:
        raise Unreadable("truncated")
    if is_jpeg and at_least is not None:
        image.draft(None, (max(at_least, LEAST_REDUCED_SIDE),) * 2)
    reduced = image.size != (width, height)
    # Pillow drops the low byte of 16-bit colour, and misses the transparent one of a few greys.
    if image.format == "PNG" and (
        data[_PNG_DEPTH] == 16 or (image.mode == "L" and "transparency" in image.info)
    ):
        return _finish_array(
            read_deep_png(data), _orientation(image) if "exif" in image.info else 1
        )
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
        return Decoded(np.asarray(image)[..., None], size)
    if image.has_transparency_data:
        return Decoded(np.asarray(image.convert("RGBA")), size)
    mode = "L" if image.mode in ("1", "L") else "RGB"
    return Decoded(image if image.mode == mode else image.convert(mode), size)


def _finish_array(pixels: Array, orientation: int) -> Decoded:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    pixels = pixels[:: -1 if orientation in (3, 4, 7, 8) else 1]
    pixels = pixels[:, :: -1 if orientation in (2, 3, 6, 7) else 1]
    return Decoded(pixels, pixels.shape[:2])
