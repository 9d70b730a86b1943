"""Finding the file that a table's cell means."""

import os
import posixpath
import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from lookalike.data.files import MISSING, Exclusions, File, Tree, walk
from lookalike.data.labels import clean, split_mentioned
from lookalike.data.readers.folders import has_picture_suffix, pictures_in
from lookalike.errors import LookalikeError

_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:/")
_NUMBER = re.compile(r"0*([0-9]+)(\.0+)?")


class Locator:
    """Looks in the table's folder: on disk, or as a prefix of an archive's names."""

    def __init__(self, table_name: str, table: File, tree: Tree) -> None:
        self._prefix = table_name[: table_name.rfind("/") + 1]
        self._folder = Path(table).parent if isinstance(table, str) else None
        self._own_name = (self._folder or Path(self._prefix)).name.casefold()
        self._tree = tree

    def find(self, cell: str, label: str, split: int | None, place: str) -> tuple[str, File]:
        """A relative name, and the file or MISSING. `place` says where the cell is."""
        path = posixpath.normpath(cell.replace("\\", "/"))
        is_absolute = bool(_ABSOLUTE.match(path))
        if self._folder is None:
            if file := self._tree.get(name := posixpath.normpath(self._prefix + path)):
                return name, file
        elif os.path.isfile(file := os.path.join(self._folder, os.path.expanduser(path))):  # noqa: PTH111, PTH113, PTH118
            return self._prefix + (self._shorten(file, self._folder) if is_absolute else path), file

        matches = self._similar(path, is_absolute)
        if len(matches) > 1:  # 7.jpg may be in every split's folder, or in every class's
            in_split = [n for n in matches if split_mentioned(posixpath.dirname(n)) == split]
            matches = in_split if in_split and split is not None else matches
            matches = [name for name in matches if label in name.split("/")[:-1]] or matches
        if len(matches) > 1:
            raise LookalikeError(
                f"{place} names {cell}, which could be {matches[0]} or {matches[1]}: "
                "write each image's path from the table's folder, with its extension."
            )
        if matches:
            return self._prefix + matches[0], self._pictures[matches[0]]
        return "/".join(path.split("/")[-2:]) if is_absolute else self._prefix + path, MISSING

    @staticmethod
    def _shorten(file: str, folder: Path) -> str:
        """An absolute path, from where it parts from the table's own."""
        path = Path(file)
        shared = next(
            (above for above in path.parents if folder.is_relative_to(above)), path.anchor
        )
        return path.relative_to(shared).as_posix()

    def _similar(self, path: str, is_absolute: bool) -> list[str]:
        """The pictures that differ only in letter case, leading zeros, extension or top folders."""
        *folders, base = clean(path).casefold().split("/")
        candidates = self._by_key.get(base) or self._by_key.get(_as_number(base), [])
        by_depth = defaultdict(list)
        for name in candidates:
            own = clean(name).casefold().split("/")[:-1]
            shared = min(len(own), len(folders))
            if own[len(own) - shared :] != folders[len(folders) - shared :]:
                continue
            above = folders[: len(folders) - shared]
            # A cell with more folders was written elsewhere, or from the folder above.
            if not above or is_absolute or above[-1] == self._own_name:
                by_depth[shared, len(own) == len(folders)].append(name)
        return by_depth[max(by_depth)] if by_depth else []

    @cached_property
    def _pictures(self) -> Tree:
        if self._folder is not None:
            return pictures_in(walk(self._folder, Exclusions()))
        inside = (name for name in self._tree if name.startswith(self._prefix))
        return pictures_in({name.removeprefix(self._prefix): self._tree[name] for name in inside})

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self._pictures:
            base = clean(name.rpartition("/")[2]).casefold()
            stem = base.rpartition(".")[0] if has_picture_suffix(base) else base
            for key in {base, stem, _as_number(stem)}:
                index[key].append(name)
        return dict(index)


def _as_number(text: str) -> str:
    """One key for 0007, 7 and 7.0, which is what spreadsheets make of each other."""
    match = _NUMBER.fullmatch(text) if len(text) < 100 else None
    return f"/{match[1]}" if match else text
