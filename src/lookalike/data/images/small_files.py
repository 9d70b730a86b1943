"""Small, plain PNG and JPEG files, handed straight to Pillow's decoders.

Pillow spends longer in Python around a 32 x 32 file than in decoding it. A file with anything
that bears on its pixels, such as EXIF, a palette or damage, is left to `decode`.
"""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from PIL import Image

from lookalike.arrays import Array

LARGEST_FILE = 2**15  # also bounds what a false header can make zlib produce

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_HEADER_END = 33
_MODES = {0: "L", 2: "RGB", 4: "LA", 6: "RGBA"}
_NO_BEARING_ON_PIXELS = {b"bKGD", b"cHRM", b"gAMA", b"iCCP", b"pHYs", b"sBIT", b"sRGB", b"tIME"}
_JPEG_FRAMES = (0xFFC0, 0xFFC2)  # baseline and progressive
_JPEG_TABLES = (0xFFE0, 0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE)  # JFIF, Huffman, steps, restarts, comment
_JPEG_SCAN = 0xFFDA
_segment_head = struct.Struct(">HH").unpack_from
_chunk_head = struct.Struct(">I4s").unpack_from


def decode_small_pngs(files: dict[int, bytes], side: int) -> Iterator[tuple[list[int], Array]]:
    """Yield keys and their uint8 (n, h, w, c) stack.

    Each file is only inflated. The scanlines of all files of one shape then form one tall image,
    whose filters Pillow undoes in a single call.
    """
    by_header = defaultdict(list)
    for key, data in files.items():
        by_header[data[:_HEADER_END]].append(key)
    for header, keys in by_header.items():
        if len(header) < _HEADER_END or not header.startswith(_START):
            continue
        width, height, depth, colour, *methods, checksum = struct.unpack(">IIBBBBBI", header[16:])
        plain = depth == 8 and colour in _MODES and not any(methods)
        if not (plain and 0 < width <= side and 0 < height <= side):
            continue
        mode = _MODES[colour]
        line = 1 + width * len(mode)
        inflated = {key: _scanlines(files[key], height * line) for key in keys}
        sound = {key: lines for key, lines in inflated.items() if len(lines) == height * line}
        if not sound or checksum != zlib.crc32(header[12:29]):
            continue
        # A file's first line is filtered against zeros, so a line of zeros goes above each.
        tall = zlib.compress(bytes(line).join([b"", *sound.values()]), level=0)
        try:
            image = Image.frombytes(mode, (width, len(sound) * (height + 1)), tall, "zip", mode)
        except ValueError:  # one of them names a filter that doesn't exist
            continue
        yield list(sound), np.asarray(image).reshape(len(sound), height + 1, width, -1)[:, 1:]


def _scanlines(data: bytes, expected: int) -> bytes:
    """The filtered scanlines, or nothing if the file is damaged or has more to it than pixels."""
    position, compressed = _HEADER_END, b""
    with suppress(struct.error, zlib.error):
        while True:
            size, kind = _chunk_head(data, position)
            body = data[position + 8 : position + 8 + size]
            position += size + 12
            if kind == b"IDAT":
                compressed += body
            elif kind == b"IEND":
                return zlib.decompress(compressed, bufsize=expected + 1)
            elif kind == b"tEXt":
                if body.startswith((b"Raw profile", b"exif", b"XML")):  # may hold an orientation
                    break
            elif kind not in _NO_BEARING_ON_PIXELS:
                break
    return b""


def decode_small_jpeg(data: bytes, side: int) -> Array | None:
    """uint8 (h, w, 1 or 3), or None for any other file."""
    if not (data.startswith(b"\xff\xd8") and data.endswith(b"\xff\xd9")):
        return None
    position, frames = 2, []
    with suppress(struct.error, ValueError):
        marker, size = _segment_head(data, position)
        while marker in _JPEG_TABLES or marker in _JPEG_FRAMES:
            if marker in _JPEG_FRAMES:
                frames.append(struct.unpack_from(">BHHB", data, position + 4))
            position += size + 2
            marker, size = _segment_head(data, position)
        ((depth, height, width, channels),) = frames
        is_plain = marker == _JPEG_SCAN and depth == 8 and channels in (1, 3)
        if is_plain and 0 < height <= side and 0 < width <= side:
            mode = "L" if channels == 1 else "RGB"
            image = Image.frombytes(mode, (width, height), data, "jpeg", mode, "")
            return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, channels)
    return None
