"""Copies of photos in a folder for each class. No name leads outside, and no file is replaced."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

from lookalike.data import Label
from lookalike.disk import write_whole
from lookalike.storage.outputs import check_writable

REVIEW = "review"
LONGEST_NAME = 200  # bytes

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^[. ]|[. ]$')
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)  # of Windows


class SortedFolder:
    def __init__(self, root: Path, classes: Sequence[Label]) -> None:
        check_writable(root, "give --sort-into another place")
        self._folders: dict[str | None, Path] = {None: root / REVIEW}
        self._next: dict[tuple[Path, str], Iterator[str]] = {}  # many photos may share one name
        taken = {REVIEW}
        for label in sorted(map(str, classes), key=lambda label: safe_name(label) != label):
            name = next(n for n in numbered(safe_name(label)) if n.casefold() not in taken)
            self._folders[label] = root / name
            taken.add(name.casefold())

    def put(self, label: Label | None, path: str, content: bytes) -> None:
        """With no label, it is for review. A photo that is there already is not copied again."""
        folder, source = self._folders[None if label is None else str(label)], Path(base_name(path))
        folder.mkdir(parents=True, exist_ok=True)
        for stem in self._next.setdefault((folder, source.name), numbered(source.stem)):
            target = folder / (stem + source.suffix)
            if not os.path.lexists(target):
                return write_whole(target, content)
            if (
                target.is_file()
                and target.stat().st_size == len(content)
                and target.read_bytes() == content
            ):
                return None
        return None


def safe_name(text: str) -> str:
    """One part of a path, on any system."""
    name = _UNSAFE.sub("_", text.encode(errors="replace")[-LONGEST_NAME:].decode(errors="ignore"))
    return f"_{name}" if not name or _DEVICES.fullmatch(name) else name


def numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in count(2))


def base_name(path: str) -> str:
    return safe_name(re.split(r"[/\\]", path)[-1])
