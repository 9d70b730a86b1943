"""Unlabelled inputs, as `predict` and `embed` are given them."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import Image

from lookalike.arrays import Array
from lookalike.compute.workers import Workers
from lookalike.data.dataset import Dataset, Names, Options, Samples, concatenate_samples
from lookalike.data.files import Exclusions, printable, suffix_of
from lookalike.data.images.collection import Images
from lookalike.data.images.decode import Source, decode
from lookalike.data.images.spec import InputSpec
from lookalike.data.images.survey import scaled
from lookalike.data.labels import natural_key
from lookalike.data.layout.pictures import has_picture_suffix, pictures_in
from lookalike.data.readers.objects import as_array, as_list, is_open_file, is_path
from lookalike.data.vectors import Vectors, without_spare_axes
from lookalike.errors import LookalikeError, Unreadable


@dataclass(frozen=True, eq=False)
class Inputs:
    samples: Samples  # the readable ones, in order
    names: Sequence[str]  # of every input
    errors: dict[int, str]  # the reason, by position in `names`

    def strict(self) -> Samples:
        """The samples, if every input could be read."""
        for position, reason in self.errors.items():
            raise LookalikeError(
                f"Can't read {self.names[position]} ({reason}): mend it or leave it out."
            )
        return self.samples


def read_image(path: str | os.PathLike[str]) -> Array:
    """An image as uint8 (height, width, 3): upright, at full size, composited on white."""
    try:
        pixels = decode(str(Path(path).expanduser()) if is_path(path) else path).pixels  # type: ignore[arg-type]
        pixels = scaled(pixels, None)
    except Unreadable as error:
        raise LookalikeError(f"Can't read {path} ({error}): give a sound image file.") from error
    return np.array(np.broadcast_to(pixels, (*pixels.shape[:2], 3)), order="C")


def load_inputs(
    inputs: Any,
    *,
    exclude: str | Iterable[str] = (),
    expect: InputSpec | Literal["vectors"] | None = None,
    workers: Workers | None = None,
) -> Inputs:
    """Read one or many paths (images, folders, archives, data files), PIL images or arrays.

    `expect` says what a model was trained on. It fixes the images' scale, and how an array is read.
    """
    scale, workers = (
        expect.scale if isinstance(expect, InputSpec) else None,
        workers or Workers.create(),
    )
    if isinstance(inputs, Images | Vectors):
        inputs = Inputs(inputs, Names([("x", len(inputs))]), {})
    if isinstance(inputs, Inputs | Dataset):
        errors = inputs.errors if isinstance(inputs, Inputs) else {}
        return Inputs(inputs.samples.on_scale(scale, workers), inputs.names, errors)
    options = Options(workers, Exclusions(exclude), scale=scale, lenient=True, labelled=False)
    if is_path(inputs) or isinstance(inputs, Image.Image | bytes) or is_open_file(inputs):
        inputs = [inputs]
    if (array := as_array(inputs)) is not None:
        return _from_array(array, expect, options)

    # Runs of separate images are read together; a data file comes as a finished piece.
    pieces: list[Inputs | list[tuple[str, Source]]] = []
    for position, item in enumerate(as_list(inputs)):
        item = item.read() if is_open_file(item) else item
        piece = _expand(item, options) if is_path(item) else [(f"x[{position}]", item)]
        if isinstance(piece, list) and pieces and isinstance(pieces[-1], list):
            pieces[-1] += piece
        else:
            pieces.append(piece)
    return _join([p if isinstance(p, Inputs) else _read(p, options) for p in pieces or [[]]])


def _from_array(
    array: Array, expect: InputSpec | Literal["vectors"] | None, options: Options
) -> Inputs:
    if expect == "vectors":
        array = without_spare_axes(np.atleast_2d(array))
    elif expect or array.ndim > 2:
        array = (expect or InputSpec()).as_stack(array)
    array = np.atleast_2d(array)
    names = Names([("x", len(array))])
    if array.ndim == 2:
        return Inputs(Vectors.checked(array, names), names, {})
    return Inputs(Images.from_array(array, options.scale, options.workers), names, {})


def _expand(item: Any, options: Options) -> Inputs | list[tuple[str, Source]]:
    name = printable(os.fspath(item))
    path = Path(item).expanduser()
    one: list[tuple[str, Source]] = [(name, str(path.absolute()))] * (
        not options.exclusions.match(name)
    )
    if has_picture_suffix(name) and not os.path.isdir(path):  # noqa: PTH112
        return one
    from lookalike.data.archives import is_archive
    from lookalike.data.readers.idx import idx_files_in
    from lookalike.data.readers.named import dataset_named
    from lookalike.data.readers.recognise import DATA_FILE_SUFFIXES, read_path, read_tree, tree_of

    if os.path.isdir(path) or (is_archive(path) and os.path.isfile(path)):  # noqa: PTH112, PTH113
        tree = tree_of(path, options.exclusions)
        if pictures := pictures_in(tree):
            prefix = "" if name == "." else name.rstrip("/\\") + "/"
            return [
                (prefix + inner, pictures[inner]) for inner in sorted(pictures, key=natural_key)
            ]
        dataset = read_tree(tree, path, options)
    elif suffix_of(name) in DATA_FILE_SUFFIXES or idx_files_in({name: name}) or dataset_named(name):
        dataset = read_path(item, options)
    else:
        return one
    count = len(dataset)
    unread = [entry.path for entry in dataset.skipped]
    errors = {count + position: entry.reason for position, entry in enumerate(dataset.skipped)}
    return Inputs(dataset.samples, Names([(dataset.names, count), (unread, len(unread))]), errors)


def _read(entries: list[tuple[str, Source]], options: Options) -> Inputs:
    sources = [source for _, source in entries]
    images, errors = Images.from_sources(sources, options.scale, options.workers)
    return Inputs(images, [name for name, _ in entries], errors)


def _join(pieces: list[Inputs]) -> Inputs:
    if len(pieces) == 1:
        return pieces[0]
    errors: dict[int, str] = {}
    start = 0
    for piece in pieces:
        errors |= {start + position: reason for position, reason in piece.errors.items()}
        start += len(piece.names)
    readable = [piece.samples for piece in pieces if len(piece.samples)] or [pieces[0].samples]
    names = Names([(piece.names, len(piece.names)) for piece in pieces])
    return Inputs(concatenate_samples(readable), names, errors)
