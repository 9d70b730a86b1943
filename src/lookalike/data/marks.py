"""The columns that `lookalike label` adds to a table, and finding its photos after a renaming."""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress

from xxhash import xxh3_64_hexdigest

from lookalike.data.files import MISSING, File, Packed, Tree, size_of

BY, ASKED, STATUS, FINGERPRINT = (
    "lookalike_by",
    "lookalike_asked",
    "lookalike_status",
    "lookalike_photo",
)
BEFORE = "lookalike_before"  # what someone's own table said, where that was changed
COLUMNS = BY, ASKED, STATUS, FINGERPRINT, BEFORE
PERSON, FOUND = "person", "folder or table"  # by whom
AT_RANDOM, WITH = "at random", "with "  # how a photo came to be asked; then a relative's name
SKIPPED, UNUSABLE, CHECKED = "skipped", "not usable", "checked"

_PIECE = 2**13
_CLOCK_STEP = 20  # milliseconds by which a file's time may lag


def is_marked(header: Sequence[str]) -> bool:
    return BY in header and FINGERPRINT in header


def fingerprint(file: File) -> str:
    """The size, and a hash of three pieces. No spreadsheet takes it for a number."""
    size = size_of(file)
    starts = 0, size // 2, max(0, size - _PIECE)
    with suppress(OSError, ValueError):
        if isinstance(file, Packed):
            data = file.read()
            pieces = [data[start : start + _PIECE] for start in starts]
        else:
            with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
                pieces = [
                    stream.read(_PIECE) for start in starts if stream.seek(start, os.SEEK_SET) >= 0
                ]
        return f"{size}x{xxh3_64_hexdigest(b''.join(pieces))}"
    return ""


def dated(fingerprint: str) -> str:
    """With the time of the label, in milliseconds."""
    return f"{fingerprint}@{time.time_ns() // 10**6 - _CLOCK_STEP}"


def follow_renamed(
    found: dict[int, tuple[str, File]], cells: Sequence[str], pictures: Callable[[], Tree]
) -> None:
    """Point each row at its photo. One that was edited, and not moved, stays with its name."""
    fingerprints = [cell.partition("@")[0] for cell in cells]
    marked = [row for row in found if fingerprints[row]]
    lost = [row for row in marked if fingerprint(found[row][1]) != fingerprints[row]]
    if not lost:
        return
    settled = {found[row][0] for row in set(marked) - set(lost)}
    sizes = {fingerprints[row].partition("x")[0] for row in lost}
    homes = defaultdict(list)
    for name, file in pictures().items():
        if name not in settled and str(size_of(file)) in sizes:
            homes[fingerprint(file)].append((name, file))
    moved = {row: homes[fingerprints[row]].pop() for row in lost if homes[fingerprints[row]]}
    taken = {name for name, _ in moved.values()}
    replaced = {r for r in lost if found[r][0] in settled or _is_older(found[r][1], cells[r])}
    found |= {
        row: (f"{name} (now another photo)", MISSING)
        for row, (name, file) in found.items()
        if name in taken or (row in replaced and file is not MISSING)
    } | moved


def _is_older(file: File, cell: str) -> bool:
    """Other content that is older than the label can't be an edit of the labelled photo."""
    with suppress(OSError, ValueError):
        return os.stat(str(file)).st_mtime_ns < int(cell.partition("@")[2]) * 10**6  # noqa: PTH116
    return False
