"""Six of CS231n's seven difficulties, as changes to a picture that leave its label true.

Each keeps the picture's size, and keeps a grey picture grey. What it draws from `random` doesn't
depend on `amount`, so with one seed a larger amount is more of the same change.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from lookalike.arrays import Array

CAMERA_DISTANCE = 1.5  # in picture widths: a phone's field of view
MESH_CELLS = 6
GAMMA = 2.2
CLUTTER_SHAPES = 80


def change_viewpoint(picture: Image.Image, degrees: float, random: Generator) -> Image.Image:
    """Turn the picture like a card, about an axis that both tilts it and rolls it."""
    bearing = random.uniform(0, 2 * math.pi)
    axis = np.array([math.cos(bearing), math.sin(bearing), random.choice([-0.6, 0.6])])
    cross = np.cross(np.eye(3), axis / np.linalg.norm(axis))
    angle = math.radians(degrees)
    rotation = np.eye(3) + math.sin(angle) * cross + (1 - math.cos(angle)) * cross @ cross
    # The card's point (x, y) comes to rotation @ (x, y, 0) + (0, 0, distance) before the camera.
    distance = CAMERA_DISTANCE * max(picture.size)
    placed = np.column_stack([rotation[:, :2], [0, 0, distance]])
    return _projected(picture, np.diag([1, 1, 1 / distance]) @ placed)


def shrink(picture: Image.Image, share: float, random: Generator) -> Image.Image:
    """Show the picture smaller, in the middle of its frame."""
    width, height = (max(1, round(side * share)) for side in picture.size)
    smaller = picture.resize((width, height), Image.Resampling.BICUBIC)
    frame = Image.new("RGB", picture.size, _edge_colour(picture))
    frame.paste(smaller, ((picture.width - width) // 2, (picture.height - height) // 2))
    return frame


def deform(picture: Image.Image, share: float, random: Generator) -> Image.Image:
    """Bend rows and columns along a wave, by up to `share` of the picture's side."""
    width, height = picture.size
    phase_x, phase_y = random.uniform(0, 2 * math.pi, 2)

    def source(x: int, y: int) -> tuple[float, float]:
        return (
            x + share * width * math.sin(2 * math.pi * y / height + phase_x),
            y + share * height * math.sin(2 * math.pi * x / width + phase_y),
        )

    xs, ys = (
        sorted({round(side * step / MESH_CELLS) for step in range(MESH_CELLS + 1)})
        for side in picture.size
    )
    mesh = [
        ((x0, y0, x1, y1), (*source(x0, y0), *source(x0, y1), *source(x1, y1), *source(x1, y0)))
        for x0, x1 in pairwise(xs)
        for y0, y1 in pairwise(ys)
    ]
    return _transformed(picture, Image.Transform.MESH, mesh)


def occlude(picture: Image.Image, share: float, random: Generator) -> Image.Image:
    """Hide `share` of the area behind a grey box."""
    size = np.round(np.array(picture.size) * math.sqrt(share))
    corner = np.round((picture.size - size) * random.uniform(size=2))
    left, top, right, bottom = (int(edge) for edge in (*corner, *(corner + size)))
    hidden = picture.copy()
    hidden.paste((128, 128, 128), (left, top, right, bottom))
    return hidden


def relight(picture: Image.Image, factor: float, random: Generator) -> Image.Image:
    """Multiply or divide the light by `factor`. Pixel values go as light ** (1 / GAMMA)."""
    gain = factor ** (random.choice([-1, 1]) / GAMMA)
    return picture.point(np.minimum(np.round(np.arange(256) * gain), 255).astype(int).tolist() * 3)


def add_clutter(picture: Image.Image, share: float, random: Generator) -> Image.Image:
    """Bury the outer `share` of the area under blobs of the picture's own colours."""
    size = np.array(picture.size)
    pixels = np.asarray(picture).reshape(-1, 3)
    colours = random.choice(pixels, CLUTTER_SHAPES).tolist()
    centres = random.uniform(size=(CLUTTER_SHAPES, 2))
    radii = random.uniform(0.03, 0.14, (CLUTTER_SHAPES, 2))
    boxes = np.hstack([(centres - radii) * size, (centres + radii) * size]).tolist()
    cluttered = Image.new("RGB", picture.size, tuple(colours[0]))
    draw = ImageDraw.Draw(cluttered)
    for box, colour in zip(boxes, colours, strict=True):
        draw.ellipse(box, tuple(colour))
    # The superellipse x^4 + y^4 <= r^4 covers 0.927 r^2 of the square from -1 to 1.
    x, y = (((np.arange(side) + 0.5) / side * 2 - 1) ** 4 for side in picture.size)
    middle = x + y[:, None] <= ((1 - share) / 0.927) ** 2
    return Image.composite(picture, cluttered, Image.fromarray(middle))


@dataclass(frozen=True)
class Distortion:
    name: str
    description: str
    change: Callable[[Image.Image, float, Generator], Image.Image]
    amounts: tuple[float, float, float]  # mildest first
    wording: str  # formats an amount


DISTORTIONS = (
    Distortion(
        "viewpoint", "Seen from another angle", change_viewpoint, (15, 30, 50), "turned {:g}°"
    ),
    Distortion("scale", "Smaller in the frame", shrink, (0.8, 0.6, 0.4), "{:.0%} size"),
    Distortion("deformation", "Bent along a wave", deform, (0.03, 0.06, 0.12), "bent {:.0%}"),
    Distortion("occlusion", "Partly hidden by a box", occlude, (0.1, 0.25, 0.5), "{:.0%} hidden"),
    Distortion("illumination", "In more light, or less", relight, (2, 5, 20), "{:g}-fold"),
    Distortion(
        "clutter", "Amid a busy background", add_clutter, (0.25, 0.5, 0.7), "{:.0%} clutter"
    ),
)


def distort(picture: Image.Image, key: int) -> list[Image.Image]:
    """The RGB picture under each distortion in turn, at each of its amounts."""
    return [
        distortion.change(picture, amount, np.random.default_rng([key, number]))
        for number, distortion in enumerate(DISTORTIONS)
        for amount in distortion.amounts
    ]


def _projected(picture: Image.Image, homography: Array) -> Image.Image:
    """`homography` moves points that are measured from the picture's centre."""
    centre = np.eye(3)
    centre[:2, 2] = np.array(picture.size) / 2
    back = centre @ np.linalg.inv(centre @ homography)  # Pillow asks where each pixel came from
    return _transformed(picture, Image.Transform.PERSPECTIVE, (back / back[2, 2]).flat[:8].tolist())


def _transformed(picture: Image.Image, method: Image.Transform, data: list[Any]) -> Image.Image:
    return picture.transform(
        picture.size, method, data, Image.Resampling.BILINEAR, fillcolor=_edge_colour(picture)
    )


def _edge_colour(picture: Image.Image) -> tuple[int, ...]:
    """The best guess at what lies outside the frame: exact for a plain background."""
    pixels = np.asarray(picture)
    edge = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    return tuple(np.sort(edge, axis=0)[len(edge) // 2].tolist())
