"""Where lookalike keeps files, and how it writes them so that a kill damages none."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

_LEFT = re.compile(r"((?:\..+)?\.[0-9a-f]{8}\.partial)(?:\.lock)?")


def cache_folder(part: str) -> Path:
    """One part of the cache, under $LOOKALIKE_CACHE or the platform's cache folder."""
    folder = Path(os.environ.get("LOOKALIKE_CACHE") or user_cache_path("lookalike")) / part
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose content replaces `path` whole if the block ends well."""
    with unfinished(path.parent) as partial:
        partial.touch()
        mode = partial.stat().st_mode  # the user's usual one, which some writers don't keep
        yield partial
        partial.chmod(mode)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)


@contextmanager
def unfinished(folder: Path) -> Iterator[Path]:
    """A new name in `folder`, for a file or a folder that is removed when the block ends.

    A lock beside it says that its process lives, so what a kill left there can be cleared first.
    """
    _clear(folder.absolute())
    partial = folder / f".{secrets.token_hex(4)}.partial"
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # where nobody can lock, nobody clears
            folder.stat()  # or the lock would make the folder
            stack.enter_context(_owning(partial))
        stack.callback(_remove, partial)
        yield partial


@cache
def _clear(folder: Path) -> None:
    """Once in a process, since a folder of photos is slow to list."""
    with suppress(OSError):
        for name in {found[1] for name in os.listdir(folder) if (found := _LEFT.fullmatch(name))}:  # noqa: PTH208
            with suppress(OSError, NotImplementedError), _owning(folder / name):
                _remove(folder / name)


@contextmanager
def _owning(partial: Path) -> Iterator[None]:
    """Raises TimeoutError if another has it."""
    from filelock import FileLock

    lock = partial.with_name(f"{partial.name}.lock")
    held = FileLock(lock).acquire(blocking=False)
    try:
        with held:
            yield
    finally:
        with suppress(OSError):
            lock.unlink()


def _remove(partial: Path) -> None:
    shutil.rmtree(partial, ignore_errors=True)
    with suppress(OSError):
        partial.unlink()


def write_whole(path: Path, content: str | bytes) -> None:
    """Text becomes UTF-8; the stray bytes of a file name that is not Unicode become escapes."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with replacing(path) as partial:
        partial.write_bytes(data)
