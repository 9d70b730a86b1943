"""The range of values that stands for black to white. It is settled once, by the training images.

An image that is not bytes is judged by its `sketch`: a grid of its values, then its least and its
largest. So the verdict on an image depends on that image and the scale alone.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lookalike.arrays import Array
from lookalike.data.images.channels import split_alpha
from lookalike.errors import LookalikeError

GRID = 8  # pixels on a side of a sketch
MOST_SKETCHES = 500  # whose grids a scale is settled by
USUAL_RANGES = ((0, 1), (-1, 1), (0, 255), (0, 1023), (0, 4095), (0, 16383), (0, 65535))
NORMALISED = (-2.2, 2.7)  # by ImageNet's mean and deviation
FULL = 0.85  # values that reach this far towards both ends of a range fill it
FEW = 0.05  # of an image's values, or of the training images
MANY_IMAGES = 8


def is_deep(pixels: Array) -> bool:
    """Whether these values need a scale."""
    return pixels.dtype not in (np.uint8, bool)


def sketch(stack: Array) -> Array:
    """(n, 3 * GRID**2 + 2) floats, for a stack of (n, height, width, channels)."""
    colour = split_alpha(stack)[0]
    rows, columns = (np.arange(1, 2 * GRID, 2) * side // (2 * GRID) for side in stack.shape[1:3])
    grid = np.broadcast_to(colour[:, rows[:, None], columns], (len(stack), GRID, GRID, 3))
    ends = [colour.min(axis=(1, 2, 3))[:, None], colour.max(axis=(1, 2, 3))[:, None]]
    return np.hstack([grid.reshape(len(stack), -1), *ends], dtype=np.float32, casting="unsafe")


@dataclass(frozen=True)
class Scale:
    """The default is that of a model which has only met bytes."""

    black: float = 0.0
    white: float = 255.0
    deep: bool = False  # whether training images had this range
    takes_bytes: bool = True  # whether it is a usual range, so that bytes of 0 to 255 match it
    # The usual ranges inside this one, each with the share of the training images that it holds.
    narrower: tuple[tuple[float, float, float], ...] = ()
    signed: bool = False  # whether a training image may have gone below zero

    @classmethod
    def settle(cls, sketches: Array, among_bytes: bool = False) -> Self:
        """From the training images that are not bytes. `among_bytes` says that others are."""
        sketches = _without_strays(sketches[np.isfinite(sketches[:, -2:]).all(axis=1)])
        if not len(sketches):
            return cls()
        grids = sketches[np.argsort(sketches.sum(axis=1))[:: 1 + len(sketches) // MOST_SKETCHES]]
        values = _tame(np.union1d(grids, sketches[:, -2:]))
        low, high = float(values[0]), float(values[-1])
        if low < -high / 16:  # further below zero than ringing or noise reaches
            white = 1.0 if FULL <= max(-low, high) <= 1 else max(-low, high)
            black = -white
        elif high <= 1:
            black, white = 0.0, high if 0 < high < 1 / 32 else 1.0
        elif (values == np.rint(values)).all():
            black, white = 0.0, 2.0 ** max(8, int(high).bit_length()) - 1
        else:
            black, white = 0.0, 255.0 if 32 < high <= 255 else high
        is_usual = any(
            _is_near(black, white, *usual)
            and (usual in ((0, 1), (0, 255)) or _fills(low, high, *usual))
            for usual in USUAL_RANGES
        )
        narrower = tuple(
            (start, end, float(_within(sketches, start, end).mean()))
            for start, end in (*USUAL_RANGES, NORMALISED)
            if end - start <= (white - black) / 2
        )
        return cls(black, white, True, is_usual or among_bytes, narrower, bool(sketches.min() < 0))

    def ranges(self, sketches: Array, dtype: np.dtype[np.generic]) -> Array:
        """(n, 2): each image's black and white, or NaN where it doesn't fit."""
        grid, low, high = sketches[:, :-2], sketches[:, -2], sketches[:, -1]
        black, white = np.full(len(grid), self.black), np.full(len(grid), self.white)
        misfit = ~np.isfinite(low + high)
        if self.deep:
            misfit |= self._come_from_bytes_another_way(grid, low, high)
            if self.white > 255:
                below = np.minimum(grid, 0)  # one value may stand for no data
                is_varied = (below < 0).sum(axis=1) > (below == low[:, None]).sum(axis=1) + GRID
                misfit |= is_varied & (not self.signed)
                misfit |= (low >= 0) & (high <= 1) & (grid != np.rint(grid)).any(axis=1)
        elif dtype.kind == "f":  # 0 to 1, or 0 to 255; between them lie normalised values
            white[high <= 1.25] = 1
            misfit |= (high > 1.25) & (high <= 4) & (high != np.rint(high))
        elif dtype.type == np.uint16:  # a dim image may have 10, 12 or 16 bits
            white[:] = 65535
            misfit |= (np.mean(grid >= 2**15, axis=1) < FEW) & (grid % 257).any(axis=1)
        slack = (white - black) * (1 - FULL if self.takes_bytes else 1)
        for row in np.flatnonzero((low < black - slack) | (high > white + slack)):
            least, most = black[row] - slack[row], white[row] + slack[row]
            beyond = grid[row, (grid[row] < least) | (grid[row] > most)]
            if len(beyond) > FEW * grid.shape[1]:  # one value may stand for no data
                misfit[row] |= len(beyond) == grid.shape[1] or np.ptp(beyond) > 0
        return np.where(misfit[:, None], np.nan, np.column_stack([black, white]))

    def _come_from_bytes_another_way(self, grid: Array, low: Array, high: Array) -> Array:
        """Images whose values are just the 256 levels of another range. That is no chance."""
        found = np.zeros(len(grid), bool)
        for start, end in ((0, 1), (-1, 1), (0, 65535)):
            is_possible = (low >= start) & (high <= end) & (low < 0 if start else high > end / 255)
            if not len(rows := np.flatnonzero(is_possible)) or _is_near(
                self.black, self.white, start, end
            ):
                continue
            rows = rows[_on_levels(grid[rows], start, end)]
            rows = rows[~_on_levels(grid[rows], self.black, self.white)]
            levels = np.sort(np.rint((grid[rows] - start) * (255 / (end - start))), axis=1)
            found[rows[np.count_nonzero(np.diff(levels), axis=1) >= GRID]] = True
        return found

    def check_together(self, sketches: Array) -> None:
        """One dim image is a dim image. Many that keep to a narrower range are on its scale."""
        for start, end, share in self.narrower:
            inside = sketches[_within(sketches, start, end)]
            if share >= FEW or 2 * len(inside) <= len(sketches):
                continue
            low, high = inside[:, -2].min(), inside[:, -1].max()
            if _fills(low, high, start, end) or (not share and len(inside) >= MANY_IMAGES):
                raise LookalikeError(f"The input {self.misfit(low, high)}.")

    def misfit(self, low: float, high: float) -> str:
        if not np.isfinite([low, high]).all():
            return "holds NaN or infinity"
        own = f"run from {self.black:.5g} to {self.white:.5g}" if self.deep else "are bytes"
        return (
            f"has values from {low:.5g} to {high:.5g}, where the training images {own}: "
            "bring it to their range"
        )


def _within(sketches: Array, start: float, end: float) -> Array:
    """A blank image lies in every range, and tells nothing."""
    low, high = sketches[:, -2], sketches[:, -1]
    return (low >= start) & (high <= end) & (low < high)


def _fills(low: float, high: float, start: float, end: float) -> bool:
    return high >= FULL * end and (not start or low <= FULL * start)


def _is_near(black: float, white: float, start: float, end: float) -> bool:
    return max(abs(black - start), abs(white - end)) <= (1 - FULL) * end


def _on_levels(grid: Array, black: float, white: float) -> Array:
    levels = (grid - black) * (255 / (white - black))
    return np.abs(levels - np.rint(levels)).max(axis=1) < 0.07  # the rounding of float16


def _without_strays(sketches: Array) -> Array:
    """If most images fill a usual range, a few that lie far beyond it are on another scale."""
    for start, end in USUAL_RANGES:
        inside = (sketches[:, -2] >= start) & (sketches[:, -1] <= end)
        if (
            len(inside) / 2 < inside.sum() < len(inside)
            and _fills(sketches[inside, -2].min(), sketches[inside, -1].max(), start, end)
            and (np.abs(sketches[~inside, -2:]).max(axis=1) > 3 * end).all()
            and (np.mean(np.abs(sketches[~inside]) > end, axis=1) > 0.5).all()
        ):
            return sketches[inside]
    return sketches


def _tame(values: Array) -> Array:
    """Sorted, distinct values, less the few at each end that a wide gap parts from the others."""
    few = max(2, int(FEW / 2 * len(values)))
    if len(values) < 4 * few:
        return values
    gaps = np.diff(values.astype(float))
    above = np.flatnonzero(gaps[-few:] > 2 * (values[-few - 1 : -1] - values[few]))
    below = np.flatnonzero(gaps[:few] > 2 * (values[-few - 1] - values[1 : few + 1]))
    return values[below.max(initial=-1) + 1 : len(values) - few + above.min(initial=few)]
