"""What `predict` can write beside its answers: sorted copies of the photos, and heat maps."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from lookalike.data import Images, Inputs
from lookalike.errors import LookalikeError
from lookalike.model import Model, Prediction
from lookalike.storage.outputs import check_writable, is_replaceable, save_picture
from lookalike.storage.sorting import SortedFolder, base_name, numbered


def sorting(
    model: Model, inputs: Inputs, answers: Iterable[Prediction], root: Path
) -> Iterator[Prediction]:
    """Pass the answers on, each once its photo is copied. What is not accepted goes to review."""
    folder, images = SortedFolder(root, model.classes), _images(inputs, "--sort-into")
    if len(images) and images.file(0) is None:
        raise LookalikeError(
            "These images are not files, so they can't be copied: leave out --sort-into."
        )
    rows = iter(range(len(images)))
    for each in answers:
        if not each.error:
            if (content := images.file(next(rows))) is not None:
                folder.put(each.label if each.is_settled else None, each.path, content)
        elif os.path.isfile(each.path) and os.access(each.path, os.R_OK):  # noqa: PTH113
            folder.put(None, each.path, Path(each.path).read_bytes())
        yield each


def explaining(
    model: Model, inputs: Inputs, answers: Iterable[Prediction], root: Path
) -> Iterator[Prediction]:
    """Pass the answers on, each once its heat map is saved."""
    from lookalike.report.heat_maps import heat_map

    check_writable(root, "give --explain another place")
    images, names = _images(inputs, "--explain"), dict[str, Iterator[str]]()
    root.mkdir(parents=True, exist_ok=True)
    rows = iter(range(len(images)))
    for each in answers:
        if each.label is not None:
            stem = Path(base_name(each.path)).stem
            paths = (
                root / f"{name}.heat.jpg"
                for name in names.setdefault(stem.casefold(), numbered(stem))
            )
            save_picture(
                heat_map(model, images.take([next(rows)]), each.label),
                next(filter(is_replaceable, paths)),
            )
        yield each


def _images(inputs: Inputs, flag: str) -> Images:
    if not isinstance(inputs.samples, Images):
        raise LookalikeError(f"Vectors have no pictures: leave out {flag}.")
    return inputs.samples
