"""Files, on disk or inside an archive, by their relative names."""

import fnmatch
import glob
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import IO, Any, TypeAlias

from lookalike.disk import cache_folder
from lookalike.errors import LookalikeError

_LITTER = re.compile(
    r"/(\.|(__MACOSX|__pycache__|@eaDir|\$RECYCLE\.BIN|lost\+found|Thumbs\.db|desktop\.ini)/)",
    re.IGNORECASE,
)


class Packed:
    """A file inside an archive or a table. It pickles as its own bytes."""

    __slots__ = ("name", "read", "size")

    def __init__(self, read: Callable[[], bytes], size: int, name: str = "") -> None:
        self.name = name
        self.read = read
        self.size = size

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return Packed, (partial(bytes, self.read()), self.size, self.name)
        except (OSError, LookalikeError) as error:
            return Packed, (partial(_fail, error), 0)


def _fail(error: Exception | type[Exception]) -> bytes:
    raise error


MISSING = Packed(partial(_fail, FileNotFoundError), 0)  # what a table or a link names in vain


File: TypeAlias = str | Packed  # a path, or a member
Tree: TypeAlias = dict[str, File]  # by relative name, with "/" between the parts


def content(file: File) -> bytes:
    if isinstance(file, Packed):
        return file.read()
    with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (a Path costs as much as the read)
        return stream.readall()


def size_of(file: File) -> int:
    if isinstance(file, Packed):
        return file.size
    with suppress(OSError, ValueError):
        return Path(file).stat().st_size
    return 0


def suffix_of(name: str) -> str:
    """The lower-case extension, with its dot."""
    dot = name.rfind(".")
    return name[dot:].lower() if dot > name.rfind("/") else ""


def printable(name: str) -> str:
    """A file name with the bytes that are not UTF-8 spelled out, so that it can be saved."""
    if name.isascii():
        return name
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


class Spool:
    """Members laid end to end in one file, by default a nameless one in the cache."""

    def __init__(self, file: IO[bytes] | None = None) -> None:
        self.file = file or tempfile.TemporaryFile(dir=cache_folder("scratch"))  # noqa: SIM115
        self._lock = threading.Lock()
        self._end = self.file.seek(0, os.SEEK_END)
        self.file.seek(0)
        weakref.finalize(self, self.file.close)

    def add(self, stream: IO[bytes]) -> Packed:
        """Append a member. All are added before any is read."""
        start = self._end
        shutil.copyfileobj(stream, self.file)
        self.file.flush()
        self._end = self.file.tell()
        return self.member(start, self._end - start)

    def member(self, start: int, size: int) -> Packed:
        return Packed(partial(self.read, start, size), size)

    def read(self, start: int, size: int) -> bytes:
        size = max(0, min(size, self._end - start))
        with self._lock:
            self.file.seek(start)
            return self.file.read(size)


class Exclusions:
    """The user's --exclude patterns. Each may match a file, a folder, or a run of folders.

    A pattern matches at any depth, unless it starts with "./".
    """

    def __init__(self, patterns: str | Iterable[str] = (), roots: Iterable[str] = ()) -> None:
        globs = set()
        for pattern in [patterns] if isinstance(patterns, str | os.PathLike) else patterns:
            text = os.fspath(pattern).replace("\\", "/").replace("**/", "")
            above, text = ("", text[2:]) if text.startswith("./") else ("*", text)
            globs |= {(above, text.removeprefix(f"{root}/").strip("/")) for root in ("", *roots)}
        self._patterns = [re.compile(fnmatch.translate(f"{a}/{text}/*")) for a, text in globs]

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def match(self, name: str) -> bool:
        return bool(self._patterns) and any(p.match(f"/{name}/") for p in self._patterns)

    def hide(self, name: str) -> bool:
        """Whether a name is excluded, hidden, or an operating system's litter."""
        return bool(_LITTER.search(f"/{name}/")) or self.match(name)


def excluding(names: Iterable[str]) -> tuple[str, ...]:
    """The flags that leave out just these files or folders."""
    return tuple(word for name in names for word in ("--exclude", f"./{glob.escape(name)}"))


def relative_names(paths: Sequence[PurePath]) -> list[str]:
    """Absolute paths, cut down to what tells them apart. They may lie on several drives."""
    folders = {path.parts[:-1] for path in paths}
    shared = len(os.path.commonprefix(list(folders)))  # noqa: RUF071 (of parts, not of letters)
    return [printable("/".join(path.parts[shared:]).replace(":\\", "")) for path in paths]


def walk(root: Path, exclusions: Exclusions) -> Tree:
    """Every visible file under a folder, in order of name."""
    tree: Tree = {}
    links_followed = set()
    pending = [("", str(root.absolute()), [root.resolve()])]
    while pending:
        prefix, folder, route = pending.pop()  # route: the real folders that led here
        try:
            entries = list(os.scandir(folder))
        except OSError as error:
            raise LookalikeError(
                f"Can't open the folder {root / prefix} ({error.strerror}): "
                "mend its permissions, or leave it out with --exclude."
            ) from error
        for entry in entries:
            name = prefix + printable(entry.name)
            if _LITTER.match(f"/{entry.name}/") or (exclusions and exclusions.match(name)):
                continue
            if entry.is_file(follow_symlinks=False):
                tree[name] = entry.path
            elif os.path.isdir(entry):  # noqa: PTH112
                place = route[-1] / entry.name
                target = place.resolve()
                if entry.is_symlink():
                    if place in links_followed or any(r.is_relative_to(target) for r in route):
                        continue
                    links_followed.add(place)
                pending.append((f"{name}/", entry.path, [*route, target]))
            elif os.path.isfile(entry) or not os.path.exists(entry):  # noqa: PTH110, PTH113
                tree[name] = entry.path  # a dead link is reported when it is read; a pipe, never
    return dict(sorted(tree.items()))
