"""A plan: the levels of bound that a search passes through before an exact distance."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from lookalike.arrays import Array, padded, spans
from lookalike.compute.workers import Workers
from lookalike.neighbors.screen.differences import Pooling
from lookalike.neighbors.screen.frame import Frame
from lookalike.neighbors.screen.products import Projection
from lookalike.neighbors.screen.tile import OFFSET, PRODUCTS, SCALE, panel_rows

Level: TypeAlias = Pooling | Projection

_BLOCK_VALUES = 3 * 2**18  # few enough to stay in the cache, and enough for BLAS


class Codes(NamedTuple):
    codes: Array  # uint8 (n, bytes)
    terms: Array  # float32 (n, stages, 3)
    squares: Array  # (n,): squared lengths in the frame

    def part(self, rows: slice | Array) -> "Codes":
        return Codes(self.codes[rows], self.terms[rows], self.squares[rows])


@dataclass(frozen=True)
class Plan:
    frame: Frame
    levels: tuple[Level, ...]  # the cheapest first
    arranged: bool = False  # whether rows are sorted into leaves, to be visited nearest first

    @property
    def family(self) -> int:
        return self.levels[0].families[0]

    @cached_property
    def families(self) -> Array:
        return np.concatenate([level.families for level in self.levels])

    @cached_property
    def edges(self) -> Array:
        widths = np.concatenate([np.diff(level.edges) for level in self.levels])
        return np.concatenate([[0], np.cumsum(widths)])

    @cached_property
    def fresh(self) -> Array:
        return np.concatenate([level.edges[:-1] == 0 for level in self.levels])

    @cached_property
    def row_bytes(self) -> int:
        return int(self.edges[-1]) + 12 * len(self.fresh) + 4

    def blocks(self, count: int) -> list[slice]:
        """Whole panels of rows, to be encoded at once."""
        rows = min(-(-_BLOCK_VALUES // len(self.frame.centre)), 2**14)
        return spans(count, padded(rows, panel_rows(self.family)))

    def encode(self, rows: Array, workers: Workers, step: str = "") -> Codes:
        coded = Codes(
            np.empty((len(rows), self.edges[-1]), np.uint8),
            np.empty((len(rows), len(self.fresh), 3), np.float32),
            np.empty(len(rows)),
        )

        def encode(span: slice) -> None:
            points = self.frame.place(rows[span])
            coded.squares[span] = points.squares
            first = 0
            for level in self.levels:
                last = first + len(level.edges) - 1
                codes, terms = level.encode(points)
                coded.codes[span, self.edges[first] : self.edges[last]] = codes
                coded.terms[span, first:last] = terms
                first = last

        workers.run(encode, self.blocks(len(rows)), step)
        return coded

    def sketch(self, coded: Codes) -> tuple[Array, Array]:
        """The points that the first stage's codes stand for, and their offsets."""
        codes = coded.codes[:, : self.edges[1]]
        numbers = codes.view(np.int16) if self.family == PRODUCTS else codes
        return numbers * coded.terms[:, :1, SCALE], coded.terms[:, 0, OFFSET]

    def allowance(self, queries: Codes) -> tuple[float, Array]:
        """(stretch, slack): at a distance t, no bound is above stretch * t + slack."""
        error = max(level.error for level in self.levels)
        underflow = 1e-9 + 1e-150 * self.frame.unit  # in float32 here, and in the exact float64
        return (1 + error) * self.frame.unit, 2 * error * np.sqrt(queries.squares) + underflow
