"""Where a model's training images are, for pictures of its neighbours.

A run folder gets shared, so it holds no absolute path. This note stays in the user's own cache.
"""

import json
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import xxhash

from lookalike.disk import cache_folder, write_whole


def remember(model_path: Path, source: Any, reading: dict[str, Any], *, keep: bool = False) -> None:
    """Note how to load `source` again; with `keep`, beside the sources already noted."""
    if not isinstance(source, str | PathLike):
        return
    with suppress(OSError):  # the run is saved, and is no worse without this
        place = str(Path(source).resolve() if Path(source).exists() else source)
        noted = [*(recall(model_path) if keep else []), {"source": place, **reading}]
        write_whole(_note(model_path), json.dumps(noted, default=str))


def recall(model_path: Path) -> list[dict[str, Any]]:
    """The arguments of `load_dataset` for each source."""
    with suppress(OSError, ValueError):  # there is no note, or it is damaged
        return json.loads(_note(model_path).read_bytes())
    return []


def _note(model_path: Path) -> Path:
    return cache_folder("sources") / f"{xxhash.xxh3_64_hexdigest(bytes(model_path.resolve()))}.json"
