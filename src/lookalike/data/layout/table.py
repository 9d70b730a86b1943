"""Rows of cells, whatever file they came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from lookalike.data.labels import NoLabelsError


class NotATableError(NoLabelsError):
    """A file has no rows, or no column of images."""


@dataclass(frozen=True)
class Table:
    name: str
    header: list[str]  # numbers from 1, if the file has none
    column: Callable[[int], list[Any]]
    lines: Sequence[int]  # of each row, or its position
    unit: str = "line"
    embedded: list[int] = field(default_factory=list)  # columns that hold the images' own bytes
    delimiter: str = ""
    header_line: int = 0

    @property
    def has_header(self) -> bool:
        return self.header != [str(number + 1) for number in range(len(self.header))]

    def place(self, row: int) -> str:
        return f"{self.unit.capitalize()} {self.lines[row]} of {self.name}"
