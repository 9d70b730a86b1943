"""Where lookalike keeps files, and how it writes them so that a kill damages none."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(part: str) -> Path:
    """One part of the cache, under $LOOKALIKE_CACHE or the platform's cache folder."""
    folder = Path(os.environ.get("LOOKALIKE_CACHE") or user_cache_path("lookalike")) / part
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, whose content replaces `path` whole if the block ends well."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
    try:
        partial.touch()
        mode = partial.stat().st_mode  # the user's usual one, which some writers don't keep
        yield partial
        partial.chmod(mode)
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: str | bytes) -> None:
    """Text becomes UTF-8; the stray bytes of a file name that is not Unicode become escapes."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    with replacing(path) as partial:
        partial.write_bytes(data)
