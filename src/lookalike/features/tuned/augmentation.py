"""Small random changes to pictures, that leave their labels alone.

None is mirrored. That turns a left arrow or a left hand into a right one, and validation on frozen
features can't tell when, since those were trained to see no difference.
"""

import math

import torch
from torch.nn import functional

from lookalike.arrays import Array

# The largest change of each kind. The last four are logarithms of factors.
TURN, SHIFT = math.radians(10), 0.12
ZOOM, STRETCH, CONTRAST, BRIGHTNESS = 0.12, 0.05, 0.2, 0.2
MEAN_ZOOM = 0.04  # so that less of the frame is its edge drawn out
AMOUNTS = 7


def augmented(images: torch.Tensor, amounts: Array) -> torch.Tensor:
    """uint8 (n, size, size, 3), each changed by its AMOUNTS numbers from -1 to 1."""
    turn, zoom, stretch, right, down, contrast, brightness = torch.tensor(
        amounts.T, dtype=torch.float32, device=images.device
    )
    cos, sin = (TURN * turn).cos(), (TURN * turn).sin()
    width, height = ((ZOOM * zoom + sign * STRETCH * stretch - MEAN_ZOOM).exp() for sign in (1, -1))
    entries = width * cos, -height * sin, SHIFT * right, width * sin, height * cos, SHIFT * down
    x = images.permute(0, 3, 1, 2).float()
    grid = functional.affine_grid(torch.stack(entries, 1).view(-1, 2, 3), x.shape, False)
    x = functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
    mean = x.mean((1, 2, 3), keepdim=True)
    x = mean + (x - mean) * (CONTRAST * contrast).exp().view(-1, 1, 1, 1)
    x = x * (BRIGHTNESS * brightness).exp().view(-1, 1, 1, 1)
    return x.clamp(0, 255).round().byte().permute(0, 2, 3, 1).contiguous()
