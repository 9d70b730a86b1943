"""A picture of an image beside its neighbours, whose own pictures a model file doesn't hold."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from lookalike.data import Images, load_dataset
from lookalike.errors import LookalikeError
from lookalike.model import Model, Neighbor
from lookalike.report import save_neighbors_picture
from lookalike.storage import run_folder, sources
from lookalike.storage.outputs import prepare_output

SIDE = 256


def save_neighbors(
    run: Path, model: Model, image: Any, neighbors: list[Neighbor], path: Path, data: str | None
) -> None:
    """Find the neighbours by content in `data`, or else where this user trained the model."""
    query = model.load_inputs(image).strict()
    if not isinstance(query, Images):
        raise LookalikeError("Vectors have no pictures: leave out --save.")
    prepare_output(path, ".png", ".jpg", ".jpeg", ".webp")
    hashes = model.rows.hashes[[neighbor.row for neighbor in neighbors]]
    found = _pictures(model, hashes, {"source": data}) if data else {}
    for source in [] if data else sources.recall(run_folder.find_model(run)):
        with suppress(LookalikeError):  # it has moved
            found |= _pictures(model, hashes, source)
    if not found:
        raise LookalikeError("The training images were not found: give their place with --data.")
    pictures = [found.get(key) for key in hashes.tolist()]
    save_neighbors_picture(path, query.read(0, SIDE), neighbors, pictures)


def _pictures(model: Model, hashes: Any, source: dict[str, Any]) -> dict[int, Image.Image]:
    images = load_dataset(
        **source, scale=model.spec.scale, lenient=True, workers=model.workers
    ).samples
    if not isinstance(images, Images):
        return {}
    rows = np.flatnonzero(np.isin(images.hashes, hashes))
    return {int(images.hashes[row]): images.read(row, SIDE) for row in rows.tolist()}
