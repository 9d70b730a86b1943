"""What is built once and kept, and the one rule for when it is stale."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import xxhash

from lookalike.disk import cache_folder, replacing

_PACKAGE = Path(__file__).parent.parent


def source_key(module: str) -> str:
    """Names the sources that a module's compiled code may depend on: its layer's, and these.

    A kernel takes in constants and intrinsics from the files around it, so an edit to any of them
    makes it stale.
    """
    return _layer_key(module.split(".")[1]) + _layer_key("compute")


@cache
def _layer_key(layer: str) -> str:
    paths = sorted((_PACKAGE / layer).rglob("*.py"))
    return xxhash.xxh32_hexdigest(b"".join(path.read_bytes() for path in paths))


def cache_name(settings: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr(settings).encode())


def built_once(settings: object, suffix: str, build: Callable[[], bytes]) -> bytes:
    """`build()`, kept in the cache if that has room. A damaged copy is built again."""
    if (content := kept(settings, suffix)) is None:
        keep(settings, suffix, content := build())
    return content


def kept(settings: object, suffix: str) -> bytes | None:
    with suppress(OSError), _path(settings, suffix).open("rb", buffering=0) as file:
        checksum, content = file.read(8), file.readall()
        if checksum == xxhash.xxh3_64_digest(content):
            return content
    return None


def keep(settings: object, suffix: str, content: bytes) -> None:
    with (
        suppress(OSError),
        replacing(_path(settings, suffix)) as partial,
        partial.open("wb") as file,
    ):
        file.writelines([xxhash.xxh3_64_digest(content), content])


def _path(settings: object, suffix: str) -> Path:
    return cache_folder("networks") / (cache_name(settings) + suffix)
