"""Labels and splits from folders.

The classes are the first level that branches, once wrappers, splits and storage folders such as
`part_1` are looked through. Where another level has as good a claim, the user is asked.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from lookalike.data.dataset import Options
from lookalike.data.files import excluding
from lookalike.data.labels import TRAIN, NoLabelsError, clean, split_named
from lookalike.errors import LookalikeError, Way, listed

_PICTURES = r"images?|imgs?|pictures|photos|data|dataset"
_STORAGE = re.compile(
    rf"(.*[ _-])?(fold|folder|part|batch|shard|chunk|disk|set|{_PICTURES})[ _-]?\d+"
    r"|1\d\d(apple|canon|nikon|msdcf|media|andro|gopro|olymp|_fuji|_pana)"  # a camera's
)
_WRAPPER = re.compile(rf"{_PICTURES}|all|raw")
_SERIAL = re.compile(
    r"(?!(c|cl|cls|class|label|cat|category|grade|type)[ _-]?\d)\D+\d+|(19|20)\d\d([ _.-]?\d\d)*"
)
_UNSORTED = re.compile(r"unlabell?ed|unsorted|to[ _-]?(sort|label)")


@dataclass(eq=False)
class _Folder:
    """A folder with pictures in it or below it."""

    name: str
    parts: tuple[str, ...]  # of its path, as they are spelled there
    own: int = 0  # pictures in it,
    total: int = 0  # and in or below it
    folders: dict[str, Self] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return "".join(f"{part}/" for part in self.parts)

    def below(self) -> list[Self]:
        found = list(self.folders.values())
        for folder in found:
            found += folder.folders.values()
        return found

    def is_like(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.fullmatch(self.name.lower()))


@dataclass(frozen=True)
class FolderReading:
    """By the path of a picture's folder, which ends in a slash unless it is the root's."""

    labels: dict[str, str]
    splits: dict[str, int]
    levels: set[int]  # the depths of the class folders

    @property
    def classes(self) -> set[str]:
        return set(self.labels.values())


def folder_of(name: str) -> str:
    return name[: name.rfind("/") + 1]


def is_storage(name: str) -> bool:
    return bool(_STORAGE.fullmatch(name.lower()))


def is_unsorted(folder: str) -> bool:
    """Whether a folder's path says that its pictures have no labels yet."""
    return any(map(_UNSORTED.fullmatch, folder.lower().split("/")))


def read_folders(
    names: Iterable[str], source: str, own_name: str, options: Options
) -> FolderReading:
    """`source` names the root in messages; `own_name` is the root folder's name."""
    counts = Counter(map(folder_of, names))
    root = _grow(counts, own_name)
    if options.class_level is None:
        classes = _Search(
            source, set(options.known_classes), bool(options.known_classes)
        ).from_root(root)
        _check_no_hidden_splits(classes, source)
    else:
        classes = [f for f in (root, *root.below()) if len(f.parts) == options.class_level]
    home = {tuple(map(clean, folder.parts)): folder for folder in classes}
    levels, shared = {len(parts) for parts in home}, shared_depth(counts)
    labels, splits, inner = {}, {}, {}
    for path in counts:
        parts = tuple(map(clean, path.split("/")[:-1]))
        depth = next((level for level in levels if parts[:level] in home), None)
        if (split := split_among(parts[shared : depth and depth - 1])) is not None:
            splits[path] = split
        if depth is not None:
            labels[path] = home[parts[:depth]].name
            if split is None:
                inner[path] = split_among(parts[depth:])
    if not splits and any(inner.values()):  # cats/test/; then cats/cover.png is in no split
        has_training = {labels[path] for path, split in inner.items() if split == TRAIN}
        for path, split in inner.items():
            if split is None and labels[path] in has_training:
                del labels[path]
            else:
                splits[path] = split or TRAIN
    return FolderReading(labels, splits, levels)


def shared_depth(folders: Iterable[str]) -> int:
    """How many folders wrap all of these."""
    levels = zip(*(folder.split("/") for folder in folders), strict=False)
    return next((depth for depth, names in enumerate(levels) if len(set(names)) > 1), 2**16)


def split_among(parts: Sequence[str]) -> int | None:
    """Of `training/val/` and `test/train/`, the one that is held out."""
    return max((split for split in map(split_named, parts) if split is not None), default=None)


def _check_no_hidden_splits(classes: list[_Folder], source: str) -> None:
    """`cat_train/` beside `cat_test/`, or `cat/train/` beside `cat/unseen/`."""
    told: dict[str, set[int | None]] = {}
    for folder in classes:
        words = re.split(r"[ _-]+", folder.name)
        rest = " ".join(word for word in words if split_named(word) is None)
        told.setdefault(rest, set()).add(split_among(words))
    if sum(len(splits) > 1 for splits in told.values()) > 1:
        raise LookalikeError(
            f"In {source}, {_names(classes)} look like the splits of classes: "
            "lay them out as train/CLASS/ and test/CLASS/.",
            _at_level(classes, "If each is a class"),
        )
    inner = [{f: split_named(f.name) for f in _children(folder)} for folder in classes]
    beside = [f for own in inner if TRAIN in own.values() for f in own if own[f] is None]
    if len(beside) > len({f.name for f in beside}) and not any(any(i.values()) for i in inner):
        raise LookalikeError(
            f"In {source}, {beside[0].path} lies beside a training split: "
            "call such folders test or val if they are held out.",
            _at_level(classes, "To train on them too"),
        )


def _grow(counts: dict[str, int], own_name: str) -> _Folder:
    root = _Folder(clean(own_name), (), total=sum(counts.values()))
    for path, count in counts.items():
        folder = root
        for part in path.split("/")[:-1]:
            child = _Folder(clean(part) or repr(part), (*folder.parts, part))
            folder = folder.folders.setdefault(child.name, child)
            folder.total += count
        folder.own += count
    return root


@dataclass
class _Search:
    """For the class folders. What one branch finds is `known` in the next."""

    source: str
    known: set[str]
    is_for_model: bool
    depth: int = 0  # of the last classes found

    def from_root(self, root: _Folder) -> list[_Folder]:
        if root.name not in self.known or self._holds_known(root):
            return self.classes_in(root)
        if split_named(root.name) is not None and not root.own and len(level := _level(root)) > 1:
            raise self._two_levels([root], level)
        return [root]

    def classes_in(self, top: _Folder) -> list[_Folder]:
        chain: list[_Folder] = []
        level = _children(top)
        while (
            len(level) == 1 and not self._is_class(level[0]) and level[0].own <= level[0].total / 2
        ):
            chain, level = [*chain, level[0]], _children(level[0])
        if len(level) < 2:
            return self._lone_class(chain + level)
        splits = {f: split_named(f.name) for f in level if not self._is_class(f)}
        named = [folder for folder, split in splits.items() if split is not None]
        if len(named) == len(level):
            return self._through(sorted(named, key=lambda folder: splits[folder] or 0))
        others = [folder for folder in level if folder not in named]
        held_out = [each for folder in named if splits[folder] for each in _children(folder)]
        if (
            len(held_out) > 1
            and all(map(splits.get, named))
            and {each.name for each in held_out} <= {folder.name for folder in others}
        ):
            return others + held_out
        for folder in named:  # `train` may be a locomotive, but `test` is hardly a class
            if splits[folder] != TRAIN or (not folder.own and len(_level(folder)) > 1):
                raise self._split_or_class(named, others)
        if any(map(self._is_class, level)):
            return level
        if all(map(self._holds_known, level)) or all(is_storage(f.name) for f in level):
            if not self.depth and not any(folder.folders for folder in level):
                raise NoLabelsError(
                    f"In {self.source}, {_names(level)} look like storage, and not like classes.",
                    _at_level(level, "If they are the classes"),
                )
            return self._through(sorted(level, key=lambda folder: -len(_level(folder))))
        if self.is_for_model and not self.depth and (home := self._new_class(top, chain, level)):
            return [home]
        self._check_no_rival(level)
        return level

    def _new_class(
        self, top: _Folder, chain: list[_Folder], level: list[_Folder]
    ) -> _Folder | None:
        """Folders that a model doesn't know may be the parts of one new class, the folder above."""
        home = (chain or [top])[-1]
        if home.is_like(_WRAPPER) or split_named(home.name) is not None:
            return None
        if all(folder.is_like(_SERIAL) for folder in level) and not any(
            map(_SERIAL.fullmatch, self.known)
        ):
            return home
        if (
            chain and home.name != Path(self.source).name.partition(".")[0]
        ):  # an archive's own folder
            raise self._two_levels([home], level)
        return None

    def _through(self, folders: list[_Folder]) -> list[_Folder]:
        found: list[_Folder] = []
        for folder in folders:
            classes = self.classes_in(folder)
            if len(classes) > 1:
                self.depth = len(classes[0].parts)
                self.known |= {each.name for each in classes}
            found += classes
        return found

    def _lone_class(self, chain: list[_Folder]) -> list[_Folder]:
        """Of folders that never branch: a known class, one beside others, or one with files."""
        if chain and self._is_class(chain[-1]):
            return chain[-1:]
        beside = [folder for folder in chain if len(folder.parts) == self.depth]
        return beside or [folder for folder in chain if folder.own][:1]

    def _is_class(self, folder: _Folder) -> bool:
        is_split = split_named(folder.name) is not None
        return folder.name in self.known and not (is_split and self._holds_known(folder))

    def _holds_known(self, folder: _Folder) -> bool:
        return bool(self.known) and any(each.name in self.known for each in folder.below())

    def _check_no_rival(self, level: list[_Folder]) -> None:
        """A rival is a deeper level whose names repeat, or that holds nearly all the pictures."""
        pictures = sum(folder.total for folder in level)
        are_serial = all(folder.is_like(_SERIAL) for folder in level)
        inner = [
            [each for each in _telling(folder) if are_serial or not each.is_like(_SERIAL)]
            for folder in level
        ]
        seen = Counter(name for folders in inner for name in {each.name for each in folders})
        repeated = [each for folders in inner for each in folders if seen[each.name] > 1]
        if (
            len({each.name for each in repeated}) > 1
            and 2 * sum(f.total for f in repeated) > pictures
        ):
            raise self._two_levels(level, repeated)
        main = max(level, key=lambda folder: folder.total)
        strays = [folder for folder in level if folder is not main]
        are_few = all(f.total <= 3 for f in strays) and main.total >= 0.8 * pictures
        if are_few and main.is_like(_WRAPPER) and len(_level(main)) < 2:
            raise NoLabelsError(
                f"In {self.source}, nearly all the pictures are in {main.path}, "
                "which is hardly a class.",
                _at_level(level),
            )
        if (are_few or main.is_like(_WRAPPER)) and not main.own and len(_level(main)) > 1:
            raise LookalikeError(
                f"In {self.source}, the classes may be {_names(level)}, "
                f"or the folders in {main.path}.",
                Way(f"For those in {main.path}", excluding(folder.path for folder in strays)),
                _at_level(level),
            )

    def _two_levels(self, outer: list[_Folder], inner: list[_Folder]) -> LookalikeError:
        return LookalikeError(
            f"In {self.source}, the classes may be {_names(outer)}, or {_names(inner)} below them.",
            _at_level(inner),
            _at_level(outer),
        )

    def _split_or_class(self, named: list[_Folder], others: list[_Folder]) -> LookalikeError:
        """Leave out the side that has no class folders, or call both sides classes."""
        has_classes = any(len(_level(folder)) > 1 for folder in named)
        strays = others if has_classes else [f for f in named if split_named(f.name)]
        return LookalikeError(
            f"In {self.source}, {named[-1].path} looks like a split but {others[0].path} does not.",
            Way(f"To leave out {_names(strays)}", excluding(folder.path for folder in strays)),
            _at_level(others, "If both are classes"),
        )


def _children(folder: _Folder) -> list[_Folder]:
    return [child for child in folder.folders.values() if not child.is_like(_UNSORTED)]


def _level(folder: _Folder) -> list[_Folder]:
    """The first folders below this one that have siblings, or else the last."""
    level = _children(folder)
    while len(level) == 1 and level[0].folders:
        level = list(level[0].folders.values())
    return level


def _telling(folder: _Folder) -> Iterator[_Folder]:
    """The next folders down whose names could be classes."""
    level = _level(folder)
    for each in level:
        is_split = split_named(each.name) is not None and (each.folders or len(level) < 4)
        if is_split or is_storage(each.name):
            yield from _telling(each)
        elif len(level) > 1 or not each.is_like(_WRAPPER):
            yield each


def _names(folders: list[_Folder]) -> str:
    return listed(list(dict.fromkeys(folder.name for folder in folders)))


def _at_level(folders: list[_Folder], meaning: str = "") -> Way:
    return Way(meaning or f"For {_names(folders)}", ("--class-level", str(len(folders[0].parts))))
