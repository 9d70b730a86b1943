"""GpuCodes from which a kernel bounds distances from below. Without a frame, codes are the bytes.

Products, for L2 and cosine. A framed point's code is its direction in float16, so a dot product
errs by at most e |q| |r|, where e = 2^-10 + (d + 32) 2^-22 also covers float32 sums of d terms
that truncate, as tensor cores' do. As 2 |q| |r| <= |q|^2 + |r|^2,

    |q - r|^2  >=  (1 - e) |q|^2 + (1 - e) |r|^2 - 2 (coded q . r).

Between points of unit length, |q - r|^2 is twice the cosine distance.

Differences, for L1. A framed point is clipped to a window of 255 steps, which moves no two points
apart, and rounded to bytes c. With E for a row's total rounding, and all lengths in steps,

    |q - r|_1  >=  sum |c_q - c_r|  -  E_q - E_r.

In both, a row's own term is its offset, and a query's limit less its offset is its bar.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from lookalike.arrays import Array, padded, spans
from lookalike.neighbors.distances import COSINE, L1, L2
from lookalike.neighbors.gpu import kernels
from lookalike.neighbors.screen.frame import CLIP, Frame

WORD = kernels.WORD.value

_ROUNDING = 2.0**-20  # all that a few float32 operations can lose
_UNDERFLOW = 1e-30
_CODE_LENGTH = 1024  # keeps float16 codes clear of both ends of their range
_LONGEST_INT8_SUM = 2**17 - 1
_STEP_BYTES = 128  # of a code, in one step of the tensor cores' loop
_SAMPLE_VALUES = 2**17
_BLOCK_VALUES = 2**25


class GpuCodes(NamedTuple):
    """Each part has a row for each vector, and then rows of zeros that fill the last tile."""

    values: torch.Tensor
    offsets: torch.Tensor
    scales: torch.Tensor


@dataclass(frozen=True)
class Screen(ABC):
    metric: int
    dims: int
    frame: Frame | None

    @property
    @abstractmethod
    def tile(self) -> tuple[int, int]:
        """The rows and the queries of one program."""

    @abstractmethod
    def _code(self, vectors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """The parts of `GpuCodes` for a block of vectors."""

    @abstractmethod
    def _reach(self, limits: torch.Tensor) -> torch.Tensor:
        """Distances, in the units of the bound."""

    @abstractmethod
    def _launch(
        self, tiles: int, rows: GpuCodes, queries: GpuCodes, *verdicts: torch.Tensor | int
    ) -> None: ...

    def encode(self, vectors: torch.Tensor, order: torch.Tensor) -> GpuCodes:
        """The codes of `vectors[order]`."""
        count, codes = padded(len(order), max(self.tile)), None
        for span in spans(len(order), max(1, _BLOCK_VALUES // self.dims)):
            values, offsets, scales = self._code(vectors[order[span]])
            if codes is None:
                width = padded(self.dims, _STEP_BYTES // values.element_size())
                terms = offsets.new_zeros((2, count), dtype=torch.float32)
                codes = GpuCodes(values.new_zeros((count, width)), *terms)
            codes.values[span, : self.dims] = values
            codes.offsets[span], codes.scales[span] = offsets, scales
        assert codes
        return codes

    def sift(
        self, rows: GpuCodes, span: slice, queries: GpuCodes, limits: torch.Tensor
    ) -> torch.Tensor:
        """(rows in the span, words): a bit for each query, set unless the row is past its limit."""
        count, (down, across) = len(limits), self.tile
        bars = limits.new_full((padded(count, across),), -torch.inf, dtype=torch.float32)
        bars[:count] = self._reach(limits) * (1 + _ROUNDING) + _UNDERFLOW - queries.offsets[:count]
        words = len(bars) // WORD
        bits = limits.new_empty((span.stop - span.start, words), dtype=torch.int32)
        tiles = (padded(span.stop, down) // down - span.start // down) * (len(bars) // across)
        self._launch(tiles, rows, queries, bars, bits, span.start, span.stop, words)
        return bits

    def _place(self, vectors: torch.Tensor) -> torch.Tensor:
        """`Frame.place`, on the GPU."""
        assert self.frame
        points = vectors.to(torch.float64, copy=True)
        if self.frame.normalise:
            points /= torch.linalg.vector_norm(points, dim=1, keepdim=True).clamp(min=1e-150)
        points -= points.new_tensor(self.frame.centre)
        return points.mul_(self.frame.unit).float().clamp_(-CLIP, CLIP)

    @property
    def _unit(self) -> float:
        return self.frame.unit if self.frame else 1.0


class Products(Screen):
    tile = (128, 128)

    def _code(self, vectors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        if self.frame is None:  # the sums of int8 codes are exact
            codes = (vectors ^ 128).view(torch.int8)
            squares = codes.int().square_().sum(1, dtype=torch.int32)
            return codes, squares * (1 - _ROUNDING), torch.ones_like(squares)
        points = self._place(vectors)
        squares = points.square().sum(1)
        scales = squares.clamp(min=_UNDERFLOW).sqrt() / _CODE_LENGTH
        error = 2.0**-10 + (self.dims + 32) * 2.0**-22
        return (points / scales[:, None]).half(), squares * (1 - error), scales

    def _reach(self, limits: torch.Tensor) -> torch.Tensor:
        if self.metric == COSINE:  # whose float64 error is absolute, not relative
            return (limits + (self.dims + 32) * 2.0**-50) * (2 * self._unit**2)
        return (limits * self._unit).square()

    def _launch(
        self, tiles: int, rows: GpuCodes, queries: GpuCodes, *verdicts: torch.Tensor | int
    ) -> None:
        width, step = rows.values.shape[1], _STEP_BYTES // rows.values.element_size()
        kernels.screen_products[(tiles,)](
            *rows, queries.values, queries.scales, *verdicts, width, *self.tile, step
        )


@dataclass(frozen=True)
class Differences(Screen):
    step: float = 1.0
    tile = (512, 32)

    def encode(self, vectors: torch.Tensor, order: torch.Tensor) -> GpuCodes:
        """Four bytes to a word, and word by word, so that a warp reads its rows in one load."""
        codes = super().encode(vectors, order)
        words = codes.values.view(torch.int32)[:, : padded(self.dims, 4) // 4]
        return codes._replace(values=words.T.contiguous())

    def _code(self, vectors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        ones = vectors.new_ones(len(vectors), dtype=torch.float32)
        if self.frame is None:
            return vectors, 0 * ones, ones
        steps = (self._place(vectors) / self.step).clamp_(-128, 127)
        whole = steps.round()
        rounding = (steps - whole).abs_().sum(1, dtype=torch.float64) + 255 * self.dims * _ROUNDING
        return (whole + 128).byte(), -rounding, ones

    def _reach(self, limits: torch.Tensor) -> torch.Tensor:
        return limits * (self._unit / self.step)

    def _launch(
        self, tiles: int, rows: GpuCodes, queries: GpuCodes, *verdicts: torch.Tensor | int
    ) -> None:
        sizes = *rows.values.shape, queries.values.shape[1]
        kernels.screen_differences[(tiles,)](
            rows.values, rows.offsets, queries.values, *verdicts, *sizes, *self.tile
        )


def choose_screen(rows: Array, metric: int, all_bytes: bool) -> Screen:
    """The screen for these rows. `all_bytes` says that they and the queries are bytes."""
    dims = rows.shape[1]
    if all_bytes and metric == L1:
        return Differences(metric, dims, None)
    if all_bytes and metric == L2 and dims <= _LONGEST_INT8_SUM:
        return Products(metric, dims, None)
    sample = rows[:: max(1, len(rows) // max(32, min(1024, _SAMPLE_VALUES // dims)))]
    frame, typical = Frame.fit(sample, metric == COSINE)
    if metric != L1:
        return Products(metric, dims, frame)
    edge = float(np.quantile(np.abs(typical[:, :dims]), 0.999))
    return Differences(metric, dims, frame, (edge if edge > 1e-9 else 1) / 127)
