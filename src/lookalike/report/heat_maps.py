"""Where a model looked, drawn beside the picture."""

import numpy as np
from PIL import Image

from lookalike.data import Images, Label
from lookalike.model import Model

SIDE = 448
GAP = 8
# From what speaks a little for the label to what speaks most: violet, red, yellow.
_STOPS = (0, 0.55, 1), ((90, 20, 160), (235, 50, 50), (255, 235, 70))


def heat_map(model: Model, image: Images, label: Label, side: int = SIDE) -> Image.Image:
    """The picture, and to its right a grey copy under the heat. Each is `side` pixels long."""
    picture = image.read(0, side)
    width, height = (max(1, round(each * side / max(picture.size))) for each in picture.size)
    picture = picture.resize((width, height), Image.Resampling.BICUBIC)
    heat = np.asarray(
        Image.fromarray(model.explain(image, label)).resize(
            (width, height), Image.Resampling.BICUBIC
        )
    )
    heat = (heat / max(heat.max(), 1e-30)).clip(0, 1)
    colours = np.dstack(
        [np.interp(heat, _STOPS[0], channel) for channel in zip(*_STOPS[1], strict=True)]
    )
    opacity = Image.fromarray((heat**0.8 * 170).astype(np.uint8))
    overlay = Image.composite(
        Image.fromarray(colours.astype(np.uint8)), picture.convert("L").convert("RGB"), opacity
    )
    pair = Image.new("RGB", (2 * width + GAP, height), "white")
    pair.paste(picture)
    pair.paste(overlay, (width + GAP, 0))
    return pair
