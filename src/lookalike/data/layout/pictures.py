"""Which files are pictures, which are known clutter, and which may hold labels."""

import re

from lookalike.data.files import File, Tree, content, size_of, suffix_of
from lookalike.data.images.decode import RAW_SUFFIXES, looks_like_image
from lookalike.errors import LookalikeError

# Pictures that can't be decoded are here too, so that they are reported and not passed over.
_PICTURE_SUFFIXES = RAW_SUFFIXES | {
    ".apng", ".avif", ".bmp", ".gif", ".heic", ".heif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg",
    ".jpg", ".mpo", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".qoi", ".tif", ".tiff", ".webp",
    ".dcm", ".exr", ".hif", ".jxl", ".psd", ".svg", ".tga",
}  # fmt: skip
_COMMONEST = (".jpg", ".png", ".jpeg", ".JPG")
_OTHER_SUFFIXES = {
    ".aae", ".csv", ".gz", ".html", ".json", ".jsonl", ".md", ".mov", ".mp4", ".npy", ".npz",
    ".parquet", ".pdf", ".py", ".safetensors", ".tar", ".tsv", ".txt", ".xml", ".xmp", ".yaml",
    ".zip",
}  # fmt: skip
_CLUTTER = re.compile(
    r"(.*[._-])?(readme|licen[cs]es?|copying|citation|credits|attributions?|changelog|requirements"
    r"|dataset_infos?|checksums?|(md5|sha\d+)(sums?)?)([._-].*)?"
    r"|.*\.(aae|bib|html?|ipynb|log|md|pdf|py|rst|sfv|sh|url|xmp)",
    re.IGNORECASE,
)
_LARGEST_SNIFFED = 2**24
MODEL = "model.safetensors"


def pictures_in(tree: Tree) -> Tree:
    """The files that are pictures, by their extension or, failing one, by their first bytes."""
    return {
        name: file
        for name, file in tree.items()
        if name.endswith(_COMMONEST) or _is_picture(name, file)
    }


def has_picture_suffix(name: str) -> bool:
    return suffix_of(name) in _PICTURE_SUFFIXES


def base_of(name: str) -> str:
    return name[name.rfind("/") + 1 :]


def stem_of(name: str) -> str:
    base = base_of(name)
    return base.rpartition(".")[0] or base


def without_runs(tree: Tree) -> Tree:
    """What lookalike wrote among the data is no part of it."""
    runs = tuple(name.removesuffix(MODEL) for name in tree if name.endswith(f"/{MODEL}"))
    runs = tuple(run for run in runs if f"{run}result.json" in tree)
    return (
        {name: file for name, file in tree.items() if not name.startswith(runs)} if runs else tree
    )


def without_clutter(others: Tree) -> Tree:
    return {name: file for name, file in others.items() if not _CLUTTER.fullmatch(base_of(name))}


def _is_picture(name: str, file: File) -> bool:
    suffix = suffix_of(name)
    if suffix in _PICTURE_SUFFIXES or suffix in _OTHER_SUFFIXES:
        return suffix in _PICTURE_SUFFIXES
    try:
        return size_of(file) <= _LARGEST_SNIFFED and looks_like_image(content(file)[:64])
    except (OSError, LookalikeError):
        return False
