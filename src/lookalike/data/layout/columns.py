"""Which column of a table holds the images, the labels, the splits and the groups."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from lookalike.data import marks
from lookalike.data.labels import (
    SPLIT_NAMES,
    TEST,
    TRAIN,
    VALIDATION,
    clean,
    natural_key,
    split_named,
)
from lookalike.data.layout.pictures import has_picture_suffix
from lookalike.data.layout.table import Table
from lookalike.errors import LookalikeError, Way

MOST_LISTED = 30
MOST_OTHERS = 100  # columns that are kept as clues to families
NO_COLUMN = "none"  # as the split column
SAMPLE = 20  # cells
BLANKS = {None, "", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "-", "?"}

# For each role, ranks of names: a column of an earlier rank wins, and two of one rank are a tie.
_RANKS = {
    "image": (
        "(image|img|photo|picture|rel|relative)?(file)?path",
        "image|img|photo|picture",
        "(image|img|photo)?(file|filename)|(image|img|photo)name|fname",
        "(image|img|file|photo)id|embedding|vector|features",
        "id|name",
    ),
    "label": (
        "(fine|class)?labels?(name)?|class(name)?|category",
        "(label|class|category)(id|index)|target|y",
    ),
    "split": ("split", "partition"),
    "group": ("group(id)?", "patient(id)?"),
}
_ABOUT_THE_FILE = re.compile(
    r"(image|img|file)?(width|height|size|bytes|format|mode|channels)|date|(date)?time|licen[cs]e"
    r"|author|photographer|[xy](min|max|[012])?"
)
_NUMBERED = {"0": TRAIN, "1": VALIDATION, "2": TEST}
_TRUTH = {"1": True, "1.0": True, "true": True, "yes": True}
_TRUTH |= {"0": False, "0.0": False, "false": False, "no": False}


@dataclass(frozen=True)
class Columns:
    roles: dict[str, int]
    one_hot: list[int]  # the classes' columns, in place of one of labels
    candidates: list[int]  # where there is neither: columns that could be the labels
    others: list[int]


def spelling(name: str) -> str:
    """`File Name` and `file_name` alike."""
    return re.sub(r"[\s_-]+", "", clean(name).casefold().lstrip("\ufeff#"))


def roles_named(cells: Sequence[str], asked: dict[str, str], *roles: str) -> int:
    """How many roles a row names, of all or of these, if it is the header."""
    names = {spelling(cell) for cell in cells}
    return sum(
        (role in asked and spelling(asked[role]) in names)
        or any(re.fullmatch(rank, name) for rank in ranks for name in names)
        for role, ranks in _RANKS.items()
        if role in (roles or _RANKS)
    )


def describe(table: Table) -> str:
    named = [name for name in table.header if name]
    return ", ".join(named[:MOST_LISTED]) + (", ..." if len(named) > MOST_LISTED else "")


def choose_columns(
    table: Table, asked: dict[str, str], knows: Callable[[str], bool], classes: Collection[str]
) -> Columns:
    """Values tell a column's role where they can, and its name where they can't.

    `knows` tells whether a cell names a picture, and `classes` are the labels met elsewhere.
    """
    header = table.header
    roles: dict[str, int] = {}
    for role, name in asked.items():
        matches = [i for i, found in enumerate(header) if found == name] or [
            i for i, found in enumerate(header) if spelling(found) == spelling(name)
        ]
        if len(matches) > 1:
            raise LookalikeError(f"{table.name} has more than one column {name!r}: rename one.")
        roles |= dict.fromkeys([role], *matches) if matches else {}

    def free() -> list[int]:
        return [
            i
            for i in range(len(header))
            if i not in (*roles.values(), *table.embedded) and header[i] not in marks.COLUMNS
        ]

    def settle(role: str, plain: list[int], among: list[int]) -> None:
        ranked = ([i for i in among if re.fullmatch(r, spelling(header[i]))] for r in _RANKS[role])
        matches = next(filter(None, ranked), plain)
        if role in roles or not matches:
            return
        if any(
            i in table.embedded or table.column(i) != table.column(matches[0]) for i in matches[1:]
        ):
            raise LookalikeError(
                f"In {table.name}, {header[matches[0]]} and {header[matches[-1]]} could each be "
                f"the {role}.",
                *(Way(f"For {header[i]}", (f"--{role}-column", header[i])) for i in matches[:4]),
            )
        roles[role] = matches[0]

    if "image" not in roles:
        holding = table.embedded or _naming_pictures(table, free(), knows)
        settle("image", holding, holding or free())
        if "image" in roles and not table.embedded:
            _check_not_row_numbers(table, roles["image"], free(), knows)
    if "label" not in asked:
        settle("label", [], [i for i in free() if spelling(header[i]) != "y" or "x" not in header])
    # Without a column of labels, one called `train` may be a class of a one-hot table.
    flags = [i for i in free() if "label" in roles or split_named(header[i]) is None]
    if asked.get("split") != NO_COLUMN:
        holding = [i for i in flags if _holds_splits(header[i], table.column(i), "label" in roles)]
        settle("split", holding, free())
    settle("group", [], free())
    rest = [i for i in free() if header[i]]
    if "label" in roles or "label" in asked:
        return Columns(roles, [], [], rest[:MOST_OTHERS])

    distinct = {i: {str(cell) for cell in table.column(i)} - BLANKS for i in rest}
    binary = [
        i for i in rest if all(cell.lower() in _TRUTH for cell in distinct[i]) and distinct[i]
    ]
    if len(binary) > 1 and table.has_header:
        ones = [sum(map(is_true, cells)) for cells in zip(*map(table.column, binary), strict=True)]
        if len(binary) == len(rest) or 2 * ones.count(1) > len(ones) >= ones.count(1) + ones.count(
            0
        ):
            return Columns(roles, binary, [], [i for i in rest if i not in binary][:MOST_OTHERS])
    agreeing = [i for i in rest if 2 * len(distinct[i].intersection(classes)) > len(distinct[i])]
    if agreeing or (len(header) == 2 and not table.has_header and len(rest) == 1 and rest[0]):
        roles["label"] = (agreeing or rest)[0]
        rest.remove(roles["label"])
        return Columns(roles, [], [], rest[:MOST_OTHERS])
    candidates = [  # labels repeat; captions and sizes don't
        i
        for i in rest
        if len(distinct[i]) < sum(str(cell) in distinct[i] for cell in table.column(i))
        and not _ABOUT_THE_FILE.fullmatch(spelling(header[i]))
    ]
    candidates.sort(key=lambda i: (len(distinct[i]) < 2, len(distinct[i])))
    return Columns(roles, [], candidates, rest[:MOST_OTHERS])


def is_true(cell: Any) -> bool:
    return _TRUTH.get(str(cell).lower(), False)


def splits_in(table: Table, column: int, by_number: bool) -> list[int | None]:
    """Each row's split, from names of splits or from a column such as `is_valid`."""
    cells = table.column(column)
    meanings = {cell: _split_meant(table.header[column], cell) for cell in set(map(str, cells))}
    if by_number and None in meanings.values():
        meanings |= {cell: split for cell, split in _NUMBERED.items() if cell in meanings}
    return [meanings[str(cell)] for cell in cells]


def no_split(table: Table, column: int, row: int) -> LookalikeError:
    cells, meaning = table.column(column), "If 0 is train, 1 validation and 2 test"
    return LookalikeError(
        f"{table.place(row)} has the split {cells[row]!r}: write one of {', '.join(SPLIT_NAMES)}.",
        *[Way(meaning, ("--split-column", table.header[column]))]
        * (set(map(str, cells)) <= _NUMBERED.keys()),
        Way("To do without that column", ("--split-column", NO_COLUMN)),
    )


def _split_meant(column_name: str, cell: str) -> int | None:
    if (split := split_named(cell)) is not None or cell.lower() not in _TRUTH:
        return split
    own = split_named(re.sub(r"^(is|in|for)", "", spelling(column_name)))
    if own is None:
        return None
    return own if is_true(cell) else TEST if own == TRAIN else TRAIN


def _holds_splits(column_name: str, cells: list[Any], has_labels: bool) -> bool:
    """Most of the cells name splits. Among labels, a train may be a vehicle."""
    splits = [_split_meant(column_name, str(cell)) for cell in cells[:: 1 + len(cells) // 200]]
    is_named_so = re.fullmatch("set|subset|partition|usage|dataset|is.*", spelling(column_name))
    is_mixed = (has_labels and len(set(splits)) > 1) or VALIDATION in splits or TEST in splits
    return 2 * splits.count(None) < len(splits) and bool(is_mixed or is_named_so)


def _check_not_row_numbers(
    table: Table, column: int, others: list[int], knows: Callable[[str], bool]
) -> None:
    """1, 2, 3 may only count the rows, where another column names each picture too."""
    own = list(map(str, table.column(column)[:SAMPLE]))
    if own not in ([str(n + start) for n in range(len(own))] for start in (0, 1)):
        return
    for other in others:
        cells = list(map(str, table.column(other)))
        is_other_order = sorted(cells[:SAMPLE], key=natural_key) != cells[:SAMPLE]
        if is_other_order and len(set(cells)) == len(cells) > 5 and all(map(knows, cells)):
            names = table.header[column], table.header[other]
            raise LookalikeError(
                f"In {table.name}, {' and '.join(names)} could each be the image.",
                *(Way(f"For {name}", ("--image-column", name)) for name in names),
            )


def _naming_pictures(table: Table, free: list[int], knows: Callable[[str], bool]) -> list[int]:
    step = 1 + len(table.lines) // SAMPLE
    samples = {i: list(map(str, table.column(i)[::step])) for i in free}
    if with_suffix := [i for i in free if any(map(has_picture_suffix, samples[i]))]:
        return with_suffix
    known = [i for i, cells in samples.items() if 2 * sum(map(knows, set(cells))) >= len(cells)]
    # Any number may be some picture's name, so numbers must all differ, and words come first.
    numbers = [i for i in known if all(cell.replace(".", "", 1).isdigit() for cell in samples[i])]
    distinct = [i for i in numbers if len(set(map(str, table.column(i)))) > 0.9 * len(table.lines)]
    named = [i for i in numbers if roles_named([table.header[i]], {}, "image")]
    return [i for i in known if i not in numbers or i in named] or distinct[:1]
