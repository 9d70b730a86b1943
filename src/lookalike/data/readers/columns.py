"""Which column of a table holds the images, the labels, the splits and the groups."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from lookalike.data.labels import SPLIT_NAMES, NoLabelsError, clean, split_named
from lookalike.errors import LookalikeError

MOST_LISTED = 30
MOST_OTHERS = 100  # columns that are kept as clues to families

# For each role, ranks of names: a column of an earlier rank wins, and two of one rank are a tie.
_RANKS = {
    "image": (
        "(image|img|file|photo|picture|rel|relative)?path",
        "image|img|photo|picture",
        "(image|img|photo)?(file|filename)|(image|img|photo)name|fname",
        "(image|img|file|photo)id|embedding|vector|features",
        "id|name",
    ),
    "label": (
        "(fine|class)?label(name)?|class(name)?|category",
        "(label|class|category)(id|index)|target|y",
    ),
    "split": ("split", "set|subset|partition|usage|dataset"),
    "group": ("group(id)?", "patient(id)?"),
}


class NotAManifestError(NoLabelsError):
    """A table has no column of images, or none of labels."""


def spelling(name: str) -> str:
    """`File Name` and `file_name` alike."""
    return re.sub(r"[\s_-]+", "", clean(name).casefold().lstrip("\ufeff#"))


def roles_named(cells: Sequence[str], asked: dict[str, str]) -> int:
    """How many roles a row names, if it is the header."""
    names = {spelling(cell) for cell in cells}
    return sum(
        spelling(asked[role]) in names
        if role in asked
        else any(re.fullmatch(rank, name) for rank in ranks for name in names)
        for role, ranks in _RANKS.items()
    )


def choose_columns(
    header: Sequence[str],
    values: Callable[[int], list[Any]],
    holding_images: Sequence[int],
    asked: dict[str, str],
    source: str,
    needs_labels: bool,
) -> dict[str, int]:
    """Column positions by role. `holding_images` are those whose values are plainly images."""
    named = [name for name in header if name]
    listed = ", ".join(named[:MOST_LISTED]) + (", ..." if len(named) > MOST_LISTED else "")
    chosen = {}
    for role, name in asked.items():
        matches = [i for i, found in enumerate(header) if found == name] or [
            i for i, found in enumerate(header) if spelling(found) == spelling(name)
        ]
        if len(matches) != 1:
            raise LookalikeError(
                f"{source} has {'more than one' if matches else 'no'} column {name!r}: "
                f"give --{role}-column one of {listed}."
            )
        chosen[role] = matches[0]

    for role, ranks in _RANKS.items():
        if role in chosen or (role != "image" and not needs_labels):
            continue
        free = [i for i in range(len(header)) if i not in chosen.values()]
        plain = [i for i in free if i in holding_images] if role == "image" else []
        ranked = [[i for i in plain or free if re.fullmatch(r, spelling(header[i]))] for r in ranks]
        if role == "split":  # these names also have other meanings
            ranked[1] = [i for i in ranked[1] if any(_is_split(cell) for cell in values(i))]
        matches = next(filter(None, ranked), plain)
        if any(values(other) != values(matches[0]) for other in matches[1:]):
            raise LookalikeError(
                f"In {source}, {header[matches[0]]} and {header[matches[-1]]} could each be the "
                f"{role}: choose with --{role}-column."
            )
        if matches:
            chosen[role] = matches[0]

    rest = [i for i, name in enumerate(header) if name and i not in chosen.values()]
    if "label" not in chosen and len(rest) == 1 and not roles_named([header[rest[0]]], {}):
        column = values(rest[0])
        if len(set(map(str, column))) < len(column):  # labels repeat; captions and sizes don't
            chosen["label"] = rest[0]
    for role in ("image", "label") if needs_labels else ("image",):
        if role not in chosen:
            vectors = " (Vectors go in an .npz file, as x and y.)" * (len(named) > MOST_LISTED)
            raise NotAManifestError(
                f"Can't tell which column of {source} holds the {role}s: "
                f"give --{role}-column one of {listed}.{vectors}"
            )
    return chosen


def other_columns(header: Sequence[str], chosen: dict[str, int]) -> dict[str, int]:
    others = [(name, i) for i, name in enumerate(header) if name and i not in chosen.values()]
    return dict(others[:MOST_OTHERS])


def split_in(cell: Any, place: str) -> int:
    """The split that a cell names; `place` says where the cell is."""
    split = split_named(str(cell))
    if split is None:
        raise LookalikeError(
            f"{place} has the split {cell!r}: write one of {', '.join(SPLIT_NAMES)}."
        )
    return split


def _is_split(cell: Any) -> bool:
    return split_named(str(cell)) is not None
