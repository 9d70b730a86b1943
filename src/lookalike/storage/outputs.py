"""Single files that commands write. They replace only what lookalike itself wrote."""

import os
from pathlib import Path

from PIL import ExifTags, Image

from lookalike.disk import replacing
from lookalike.errors import LookalikeError

_PICTURE_MARK = "made by lookalike"  # in EXIF
_MARKS = {".html": b"<footer>lookalike ", ".onnx": b"\x12\x09lookalike"}  # ONNX's producer_name
_ENDS = 4096  # bytes in which a mark lies


def prepare_output(path: Path, *suffixes: str) -> None:
    """Make way for a file, before the work."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise LookalikeError(f"{path} must be a file whose name ends in {' or '.join(suffixes)}.")
    check_writable(path.parent)
    if not is_replaceable(path):
        raise LookalikeError(
            f"{path} exists, and this command did not write it: give another name, or delete it."
        )
    path.parent.mkdir(parents=True, exist_ok=True)


def save_picture(picture: Image.Image, path: Path) -> None:
    exif = Image.Exif()
    exif[ExifTags.Base.Software] = _PICTURE_MARK
    with replacing(path) as partial:
        picture.save(
            partial, Image.registered_extensions()[path.suffix.lower()], quality=90, exif=exif
        )


def check_writable(folder: Path, cure: str = "give -o another place") -> None:
    existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise LookalikeError(f"{existing} is no folder that you can write in: {cure}.")


def is_replaceable(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return not path.is_dir()
    if path.suffix.lower() == ".npz":
        from lookalike.data.readers.numpy_files import are_saved_vectors

        return are_saved_vectors({path.name: str(path)})
    if path.suffix.lower() == ".safetensors":  # a model can't be made again from nothing
        return False
    with path.open("rb") as file:
        head = file.read(_ENDS)
        file.seek(max(0, path.stat().st_size - _ENDS))
        return _MARKS.get(path.suffix.lower(), _PICTURE_MARK.encode()) in head + file.read()
