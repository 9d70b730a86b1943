"""Finding the files that a table's cells mean."""

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from lookalike.data.files import MISSING, Exclusions, File, Tree, relative_names, walk
from lookalike.data.labels import clean, split_mentioned
from lookalike.data.layout.folders import folder_of
from lookalike.data.layout.masks import find_companions
from lookalike.data.layout.pictures import base_of, has_picture_suffix, pictures_in
from lookalike.data.layout.table import Table
from lookalike.errors import LookalikeError

FEW_ROWS = 0.1

_ABSOLUTE = re.compile(r"/|~/|[A-Za-z]:/")
_NUMBER = re.compile(r"0*([0-9]+)(\.0+)?")
_NONE: list[str] = []

Names = list[str]


class Locator:
    """Looks among the pictures of a tree; for a table that was given alone, in its folder."""

    def __init__(self, root: Path | None, pictures: Tree | None, exclusions: Exclusions) -> None:
        """`root` is None for an archive."""
        self._root, self._given, self._exclusions = root, pictures, exclusions
        self._groups: dict[tuple[int, Any], tuple[Names, dict[Any, Names]]] = {}

    @cached_property
    def companions(self) -> dict[str, str]:
        hides = self._exclusions.match
        return find_companions({n: file for n, file in self.pictures.items() if not hides(n)})

    def knows(self, cell: str) -> bool:
        return bool(self._candidates(_as_path(cell), 0))

    def find(
        self, table: Table, cells: dict[int, str], labels: Sequence[Any], splits: Sequence[Any]
    ) -> dict[int, tuple[str, File]]:
        """By row: a relative name, and the file or MISSING."""
        prefix, found, vague = folder_of(table.name), {}, {}
        for row, cell in cells.items():
            path = _as_path(cell)
            if exact := self._exactly(prefix, path):
                found[row] = exact
            else:
                vague[row] = self._candidates(path, prefix.count("/"))
                is_absolute = _ABSOLUTE.match(path)
                found[row] = (
                    "/".join(path.split("/")[-2:]) if is_absolute else prefix + path,
                    MISSING,
                )
        # What holds for most rows holds for all, so that no other 7.png stands in for a lost one.
        hides = self._exclusions.match
        if any(len(names) > 1 for names in vague.values()):
            self._narrow(vague, "photo", lambda name: [name not in self.companions], _always)
        if prefix:
            self._narrow(vague, (prefix,), lambda n: [n.startswith(prefix)], _always, hides)
        self._narrow(
            vague, "split", lambda name: [split_mentioned(folder_of(name))], splits.__getitem__
        )
        if any(len(names) > 1 for names in vague.values()):
            self._narrow(
                vague, "label", lambda name: name.split("/")[:-1], lambda row: str(labels[row])
            )
        chosen = {
            row: self._one(names, table, row, cells[row]) for row, names in vague.items() if names
        }
        for row, name in (self._at_home(chosen) if any(labels) else chosen).items():
            found[row] = name, self.pictures[name]
        return found

    def _exactly(self, prefix: str, path: str) -> tuple[str, File] | None:
        name = posixpath.normpath(prefix + path) if prefix else path
        if self._given is not None and (file := self._given.get(name)):
            return name, file
        if self._root is None:
            return None
        file = os.path.join(self._root, prefix, os.path.expanduser(path))  # noqa: PTH111, PTH118
        if not os.path.isfile(file):  # noqa: PTH113
            return None
        if _ABSOLUTE.match(path):
            name = relative_names([Path(file), self._root / "_"])[0]
        return name, file

    def _candidates(self, path: str, table_depth: int) -> Names:
        """The pictures that differ only in letter case, leading zeros, extension or top folders."""
        *folders, base = clean(path).casefold().split("/")
        names, best = self._by_key.get(base) or self._by_key.get(_as_number(base), _NONE), _NONE
        own_name = self._root.name.casefold() if self._root else None
        for depth, folder in enumerate([*folders[::-1], None]):
            if folder is None and len(names) < 2:
                return names or best
            groups = self._grouped(names, depth, partial(_folder_above, steps=depth))
            # A cell with more folders was written elsewhere, or from the folder above.
            if folder in (None, own_name) or _ABSOLUTE.match(path):
                best = groups.get(None, best)
            if folder is None:
                return groups.get(None, names) if depth or not table_depth else names
            names = groups.get(folder, _NONE)
        return best

    def _grouped(
        self, names: Names, way: Any, keys: Callable[[str], list[Any]]
    ) -> dict[Any, Names]:
        """Each list is grouped once, which keeps 10,000 files of one name linear."""
        if (id(names), way) not in self._groups:
            groups = defaultdict(list)
            for name in names:
                for key in set(keys(name)):
                    groups[key].append(name)
            self._groups[id(names), way] = names, dict(groups)
        return self._groups[id(names), way][1]

    def _narrow(
        self,
        vague: dict[int, Names],
        way: Any,
        keys: Callable[[str], list[Any]],
        wanted: Callable[[int], Any],
        hides: Callable[[str], Any] = lambda name: False,
    ) -> None:
        """Keep the candidates that have a row's key, if most rows with that key have some."""
        rows = defaultdict(list)
        for row in vague:
            if vague[row] and wanted(row) is not None:
                rows[way == "label" or wanted(row)].append(row)
        for alike in rows.values():
            kept = {r: self._grouped(vague[r], way, keys).get(wanted(r), _NONE) for r in alike}
            if 2 * sum(not all(map(hides, names)) for names in kept.values()) >= len(kept):
                vague |= kept

    def _one(self, names: Names, table: Table, row: int, cell: str) -> str:
        if len(names) > 1:
            aside = [n for n in names if n in self.companions or self._exclusions.match(n)]
            names = [name for name in names if name not in aside] or names[:1]
        if len(names) > 1:
            raise LookalikeError(
                f"{table.place(row)} names {cell}, which could be {names[0]} or {names[1]}: "
                "write each image's path from the table's folder, with its extension."
            )
        return names[0]

    def _at_home(self, chosen: dict[int, str]) -> dict[int, str]:
        """Where a table covers a folder, a few matches in one that it hardly covers are chance."""
        named = Counter(map(folder_of, chosen.values()))
        if len(named) < 2:
            return chosen
        sizes = Counter(folder_of(name) for name in self.pictures if name not in self.companions)
        covered = {folder for folder in named if named[folder] >= (1 - FEW_ROWS) * sizes[folder]}
        strays = {folder for folder in named if 2 * named[folder] <= sizes[folder]}
        if covered | strays < named.keys() or not covered:
            return chosen
        if sum(map(named.__getitem__, strays)) > max(1, FEW_ROWS * len(chosen)):
            return chosen
        return {row: name for row, name in chosen.items() if folder_of(name) in covered}

    @cached_property
    def pictures(self) -> Tree:
        """Excluded ones too, so that their rows are left out and not missed."""
        if self._root is not None and (self._given is None or self._exclusions):
            with suppress(LookalikeError):  # an excluded folder may be closed to us
                return pictures_in(walk(self._root, Exclusions()))
        return self._given or {}

    @cached_property
    def _by_key(self) -> dict[str, Names]:
        index = defaultdict(list)
        for name in self.pictures:
            base = clean(base_of(name)).casefold()
            stem = base.rpartition(".")[0] if has_picture_suffix(base) else base
            for key in {base, stem, _as_number(stem)}:
                index[key].append(name)
        return dict(index)


def _always(row: int) -> bool:
    return True


def _as_path(cell: str) -> str:
    return posixpath.normpath(cell.replace("\\", "/"))


def _folder_above(name: str, steps: int) -> list[str | None]:
    parts = name.split("/")
    return [clean(parts[-2 - steps]).casefold() if steps + 1 < len(parts) else None]


def _as_number(text: str) -> str:
    """One key for 0007, 7 and 7.0, which is what spreadsheets make of each other."""
    match = _NUMBER.fullmatch(text) if len(text) < 100 else None
    return f"/{match[1]}" if match else text
