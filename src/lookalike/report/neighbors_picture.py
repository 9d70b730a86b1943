"""An image beside its nearest training images, as one picture."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from lookalike.errors import LookalikeError
from lookalike.model import Neighbor
from lookalike.storage.outputs import save_picture

SIDE = 192
GAP = 16
LINE = 20
COLUMNS = 5
MOST_NEIGHBORS = 200
FONT_SIZE = 14
INK, FAINT, TILE, ACCENT = "#1b1f27", "#5d6675", "#eef0f4", "#2563d9"
# Pillow's own font has little beyond ASCII. Linux, macOS and Windows each have some of these.
FONTS = (
    *("DejaVuSans.ttf", "Arial.ttf", "arial.ttf"),
    *("NotoSansCJK-Regular.ttc", "Arial Unicode.ttf", "msyh.ttc", "malgun.ttf"),
)


def save_neighbors_picture(
    path: Path,
    query: Image.Image,
    neighbors: Sequence[Neighbor],
    pictures: Sequence[Image.Image | None],
) -> None:
    """`pictures` holds each neighbour's image, or None where it could not be found."""
    if len(neighbors) > MOST_NEIGHBORS:
        raise LookalikeError(
            f"--save draws at most {MOST_NEIGHBORS} neighbours, not {len(neighbors):,}: "
            "ask for a smaller --k."
        )
    across, down = SIDE + GAP, SIDE + 3 * LINE + GAP + 6
    columns, rows = min(COLUMNS, len(neighbors)), -(-len(neighbors) // COLUMNS)
    sheet = Image.new("RGB", (2 * GAP + (1 + columns) * across, GAP + rows * down), "white")
    _draw_tile(sheet, GAP, GAP, query, ["Your image"])
    ImageDraw.Draw(sheet).line([(GAP + across, GAP), (GAP + across, sheet.height - GAP)], ACCENT, 2)
    for rank, (neighbor, picture) in enumerate(zip(neighbors, pictures, strict=True)):
        row, column = divmod(rank, COLUMNS)
        lines = [f"{rank + 1}. {neighbor.label}", f"distance {neighbor.distance:.5g}"]
        left = 2 * GAP + (1 + column) * across
        _draw_tile(sheet, left, GAP + row * down, picture, [*lines, neighbor.path])
    save_picture(sheet, path)


def _draw_tile(
    sheet: Image.Image, left: int, top: int, picture: Image.Image | None, lines: list[str]
) -> None:
    draw = ImageDraw.Draw(sheet)
    draw.rectangle((left, top, left + SIDE - 1, top + SIDE - 1), TILE)
    if picture is None:
        font, text = _legible("image not found")
        draw.text((left + SIDE / 2, top + SIDE / 2), text, FAINT, font, anchor="mm")
    else:
        method = Image.Resampling.NEAREST if max(picture.size) < 32 else Image.Resampling.BICUBIC
        scale = SIDE / max(picture.size)
        width, height = (max(1, round(side * scale)) for side in picture.size)
        fitted = picture.convert("RGB").resize((width, height), method)
        sheet.paste(fitted, (left + (SIDE - width) // 2, top + (SIDE - height) // 2))
    for number, line in enumerate(lines):
        font, text = _legible(" ".join(line.splitlines()))
        baseline = top + SIDE + (number + 1) * LINE
        colour = FAINT if number else INK
        draw.text((left, baseline), _shortened(text, font), colour, font, anchor="ls")


def _legible(text: str) -> tuple[Any, str]:
    """A font that has every character of the text; failing that, the text with escapes."""
    for font in _fonts():
        missing = bytes(font.getmask("\U0010fffd"))  # the box that stands for any absent glyph
        if all(each.isascii() or bytes(font.getmask(each)) != missing for each in text):
            return font, text
    return next(_fonts()), text.encode("ascii", "backslashreplace").decode()


def _fonts() -> Iterator[Any]:
    yield from filter(None, map(_installed, FONTS))
    yield ImageFont.load_default(FONT_SIZE)


@cache
def _installed(name: str) -> ImageFont.FreeTypeFont | None:
    try:
        return ImageFont.truetype(name, FONT_SIZE)
    except OSError:
        return None


def _shortened(text: str, font: Any) -> str:
    """Cut out the middle, as names tend to differ at their ends."""
    short, keep = text, min(len(text), SIDE // 4)
    while font.getlength(short) > SIDE:
        keep -= 1
        short = f"{text[: keep // 3]}...{text[len(text) - keep + keep // 3 :]}"
    return short
