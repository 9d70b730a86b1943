"""Class folders, with or without split folders."""

from dataclasses import dataclass, field
from typing import Self

from lookalike.data.dataset import Options, Skipped
from lookalike.data.files import File, Tree, content, size_of, suffix_of
from lookalike.data.images.decode import looks_like_image
from lookalike.data.labels import TRAIN, NoLabelsError, clean, split_named
from lookalike.data.readers.assemble import Listing
from lookalike.errors import LookalikeError

# Pictures that can't be decoded are here too, so that they are reported and not passed over.
_PICTURE_SUFFIXES = {
    ".apng", ".avif", ".bmp", ".gif", ".heic", ".heif", ".j2k", ".jfif", ".jp2", ".jpe", ".jpeg",
    ".jpg", ".mpo", ".pbm", ".pgm", ".png", ".pnm", ".ppm", ".qoi", ".tif", ".tiff", ".webp",
    ".arw", ".cr2", ".cr3", ".dcm", ".dng", ".exr", ".jxl", ".nef", ".psd", ".raf", ".svg", ".tga",
}  # fmt: skip
_OTHER_SUFFIXES = {
    ".aae", ".csv", ".gz", ".html", ".json", ".md", ".mov", ".mp4", ".npy", ".npz", ".parquet",
    ".pdf", ".py", ".safetensors", ".tar", ".tsv", ".txt", ".xml", ".xmp", ".yaml", ".zip",
}  # fmt: skip
_LARGEST_SNIFFED = 2**24


def pictures_in(tree: Tree) -> Tree:
    """The files that are pictures, by their extension or, failing one, by their first bytes."""
    return {name: file for name, file in tree.items() if _is_picture(name, file)}


def has_picture_suffix(name: str) -> bool:
    return suffix_of(name) in _PICTURE_SUFFIXES


def _is_picture(name: str, file: File) -> bool:
    suffix = suffix_of(name)
    if suffix in _PICTURE_SUFFIXES or suffix in _OTHER_SUFFIXES:
        return suffix in _PICTURE_SUFFIXES
    try:
        return size_of(file) <= _LARGEST_SNIFFED and looks_like_image(content(file)[:16])
    except (OSError, LookalikeError):
        return False


@dataclass(eq=False)
class _Folder:
    """A folder with pictures in it or below it."""

    name: str
    path: str
    files: list[str] = field(default_factory=list)
    folders: dict[str, Self] = field(default_factory=dict)

    def descendants(self) -> list[Self]:
        found = [self]
        for folder in found:
            found += folder.folders.values()
        return found


_Placement = list[tuple[_Folder, int]]  # class folders, each with its split


def list_class_folders(pictures: Tree, source: str, own_name: str, options: Options) -> Listing:
    """`source` names the root in messages; `own_name` is the root folder's name."""
    root = _grow(pictures, own_name)
    if options.class_level is None:
        placement = _infer(root, source, options.known_classes)
    else:
        placement = _at_level(root, options.class_level)
    is_unsplit = all(split == TRAIN for _, split in placement)
    places = {
        name: (folder.name, split)
        for folder, outer_split in placement
        for split, names in _files_by_split(folder, None if is_unsplit else outer_split)
        for name in names
    }
    if 2 * len(places) < len(pictures):
        raise NoLabelsError(
            f"The images in {source} are not in class folders: give a folder that holds "
            "one folder for each class, or a CSV with a column of labels."
        )
    is_split = len({split for _, split in places.values()}) > 1
    listing = Listing("class folders, with split folders" if is_split else "class folders")
    for name, file in pictures.items():
        if name in places:
            listing.add(file, name, *places[name])
        else:
            listing.skipped.append(Skipped(name, "not in a class folder"))
    return listing


def _grow(pictures: Tree, own_name: str) -> _Folder:
    root = _Folder(clean(own_name), "")
    by_path = {"": root}
    for name in pictures:
        path = name.rpartition("/")[0]
        if path not in by_path:
            folder = root
            for part in path.split("/"):
                child = _Folder(clean(part) or repr(part), f"{folder.path}{part}/")
                folder = folder.folders.setdefault(child.name, child)
            by_path[path] = folder
        by_path[path].files.append(name)
    return root


def _infer(root: _Folder, source: str, known: frozenset[str]) -> _Placement:
    if root.name in known and not any(folder.name in known for folder in root.descendants()[1:]):
        return [(root, TRAIN)]
    level = _first_branches(root, known)
    splits = {folder: split_named(folder.name) for folder in level if folder.name not in known}
    named = {folder: split for folder, split in splits.items() if split is not None}
    others = [folder for folder in level if folder not in named]
    if len(set(named.values())) < 2:
        for folder in named if others else ():
            if not folder.files and len(_first_branches(folder, known)) > 1:
                raise _ambiguous(source, folder, others[0])  # a locomotive, or a split?
        if others or len(named) < 2:
            return [(folder, TRAIN) for folder in level]
    if others:
        raise _ambiguous(source, next(iter(named)), others[0])

    placement: _Placement = []
    flat = [folder for folder in named if not _first_branches(folder, known)]
    if flat and len(flat) < len(named):
        raise NoLabelsError(
            f"{flat[0].path} in {source} has no class folders, so its images have no labels: "
            f"sort them into folders, or leave them out with --exclude '{flat[0].path}'."
        )
    for folder, split in sorted(named.items(), key=lambda entry: entry[1]):
        classes = _first_branches(folder, known)
        known |= {class_folder.name for class_folder in classes}
        placement += [(class_folder, split) for class_folder in classes]
    return placement


def _first_branches(folder: _Folder, known: frozenset[str]) -> list[_Folder]:
    """The first level with several folders, or else the one class that the wrappers hold."""
    chain = []
    while len(folder.folders) == 1:
        (folder,) = folder.folders.values()
        if folder.name in known:
            return [folder]
        chain.append(folder)
    return list(folder.folders.values()) or [link for link in chain if link.files][:1]


def _at_level(root: _Folder, level: int) -> _Placement:
    placement = [(root, TRAIN)]
    for depth in range(level):
        placement = [
            (child, split if not depth or (own := split_named(folder.name)) is None else own)
            for folder, split in placement
            for child in folder.folders.values()
        ]
    return placement


def _files_by_split(class_folder: _Folder, split: int | None) -> list[tuple[int, list[str]]]:
    """A class's files. With no split above it, there may be some inside: cats/test/."""
    found = [(split or TRAIN, class_folder.files)]
    for child in class_folder.folders.values():
        own = split_named(child.name) if split is None and not class_folder.files else split
        found += [(own or TRAIN, folder.files) for folder in child.descendants()]
    return found


def _ambiguous(source: str, split: _Folder, other: _Folder) -> LookalikeError:
    return LookalikeError(
        f"In {source}, {split.path} looks like a split but {other.path} does not: leave that out "
        f"with --exclude '{other.path}', or, if both are classes, "
        f"say --class-level {other.path.count('/')}."
    )
