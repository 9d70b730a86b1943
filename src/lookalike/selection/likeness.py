"""How alike two pictures are, in ways that survive mirroring, turning, cropping and recolouring.

Each of those changes spoils some aspects of a picture, and spares at least two:

    rings     the grey pattern around the centre, less its bearing   spoilt by a crop
    edges     where the edges are, and which way they run            by a mirror or a turn
    palette   a histogram of the colours                             by a recolouring
    vectors   a backbone's, or the user's own, if there are any      dulled by each

An aspect is whitened, so that what many pictures share counts no more than what few do, and brought
to unit length. The likeness of two pictures is the mean of their aspects' cosines.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from lookalike.arrays import Array, allocate, spans, take
from lookalike.compute.pca import Spectrum, principal_axes
from lookalike.compute.workers import Workers
from lookalike.data import Images, Remembered, Samples
from lookalike.features.standardised import Standardiser
from lookalike.neighbors import NeighborIndex
from lookalike.selection.copies import GREYS, SIDE, signatures

NEIGHBORS = 16  # the last stands for the crowd of mere look-alikes
ROWS_AN_AXIS = 8  # whitening needs far fewer axes than there are objects
FEWEST_AXES, MOST_AXES, MOST_VECTOR_AXES = 24, 64, 192
SAMPLE = 3_000  # rows that the axes are estimated from
REPEAT = 0.97  # likeness without whitening
PALETTE = 128  # bytes

_PLACES = (np.arange(SIDE) + 0.5) / SIDE * 2 - 1
_RADIUS = np.hypot(_PLACES[:, None], _PLACES).ravel()


def palettes(samples: Samples, workers: Workers) -> Array:
    """Each picture's histogram of lightness and two chromas, folded into bytes; none for vectors.

    The corners are left out, since a turn fills them and a crop loses them.
    """
    if isinstance(samples, Remembered):
        return samples.palettes
    if not isinstance(samples, Images):
        return np.empty((len(samples), 0), np.uint8)
    inside = np.flatnonzero(_RADIUS < 1)
    weights = np.exp(-(_RADIUS[inside] ** 2) / (2 * 0.45**2))
    chroma = np.arange(-255, 256)
    level = (np.rint(np.sign(chroma) * np.sqrt(np.abs(chroma)) / 2).clip(-4, 4) + 4).astype(
        np.int16
    )
    folding = np.random.default_rng(0).choice(np.array([-60, 60], np.float32), (8 * 81, PALETTE))
    folded = np.empty((len(samples), PALETTE), np.uint8)

    def count(block: slice) -> None:
        pixels = samples.take(block).resized(SIDE, SIDE, Workers()).reshape(-1, GREYS, 3)
        red, green, blue = np.moveaxis(pixels[:, inside], 2, 0).astype(np.int16, order="C")
        cells = (red + green + blue) // 96 * 81 + level[red - green + 255] * 9
        cells = cells + level[(red + green) // 2 - blue + 255] + 648 * np.arange(len(red))[:, None]
        counts = np.bincount(
            cells.ravel(), np.tile(weights / weights.sum(), len(red)), 648 * len(red)
        )
        # Whole numbers, so that no sum depends on its order.
        roots = np.rint(np.sqrt(counts.reshape(-1, 648), dtype=np.float32) * 128)
        folded[block] = (roots @ folding / 256 + 128.5).clip(0, 255)

    workers.run(count, spans(len(samples), 256))
    return folded


@dataclass(frozen=True)
class Looks:
    """What likeness is measured on. A model keeps all of it for its training rows."""

    signatures: Array
    palettes: Array
    vectors: Array | None = None

    @classmethod
    def of(cls, samples: Samples, workers: Workers) -> Self:
        return cls(signatures(samples, workers), palettes(samples, workers))

    def __len__(self) -> int:
        return len(self.signatures)

    @property
    def has_pictures(self) -> bool:
        return self.signatures.shape[1] > GREYS

    def take(self, rows: Array | slice) -> Self:
        vectors = None if self.vectors is None else self.vectors[rows]
        return type(self)(self.signatures[rows], self.palettes[rows], vectors)


@cache
def _harmonics() -> list[Array]:
    """For each number of waves around a ring, the (pixels, rings) that can resolve so many."""
    angle, radii = np.arctan2(_PLACES[:, None], _PLACES).ravel(), (np.arange(6) + 0.7) / 6.6
    rings = np.maximum(0, 1 - 6.6 * np.abs(_RADIUS[:, None] - radii)) / np.sqrt(radii)
    return [
        (rings[:, m <= 2 + 10 * radii] * np.exp(1j * m * angle)[:, None]).astype(np.complex64, "C")
        for m in range(9)
    ]


def _rings(greys: Array) -> Array:
    """A turn shifts the phase of all rings' waves alike, and a mirror negates it. So the waves'
    sizes stay, and the cosines of their phases between rings."""
    inside = np.float32((_RADIUS < 1) / np.count_nonzero(_RADIUS < 1))
    greys = greys - (greys @ inside)[:, None]
    greys /= np.sqrt(np.square(greys) @ inside)[:, None] + 1
    level, *waves = ((greys @ basis.view(np.float32)).view(np.complex64) for basis in _harmonics())
    pairs = np.hstack([(w[:, gap:] * w[:, :-gap].conj()).real for w in waves for gap in (1, 2)])
    return np.hstack([level.real, *map(np.abs, waves), np.sign(pairs) * np.sqrt(np.abs(pairs))])


def _edges(greys: Array) -> Array:
    """The gradient, its size and its doubled angle, each blurred to 5 x 5."""
    slopes: Any = np.gradient(greys.reshape(-1, SIDE, SIDE), axis=(1, 2))
    down, across = slopes
    size = np.sqrt(down * down + across * across)
    weight = 1 / np.sqrt(size + 0.2 * size.mean(axis=(1, 2), keepdims=True) + 1e-3)
    down, across, size = down * weight, across * weight, size * weight
    inverse = 1 / (size + 1e-3)
    maps = (
        down,
        across,
        size,
        (down * down - across * across) * inverse,
        2 * down * across * inverse,
    )
    blur = np.float32(np.exp(-((_PLACES[:, None] - np.linspace(-0.7, 0.7, 5)) ** 2) / (2 * 0.2**2)))
    edges = np.hstack([each.reshape(-1, GREYS) @ np.kron(blur, blur) for each in maps])
    return edges / (np.linalg.norm(edges, axis=1, keepdims=True) + 1e-3)


class Likeness:
    """A measure fitted to some pictures, which finds the nearest among them."""

    def __init__(self, looks: Looks, rows: Array, workers: Workers) -> None:
        """The pictures are these `rows` of `looks`, which must be in a random order."""
        self.workers, sample = workers.quiet(), looks.take(rows[:SAMPLE])
        rank = max(min(FEWEST_AXES, len(rows) // 2), len(rows) // ROWS_AN_AXIS)
        self.standardiser = None
        if sample.vectors is not None:
            every = np.arange(len(sample))
            self.standardiser = Standardiser.fit(sample.vectors, every, None, self.workers)

        def whitening(aspect: Array, most: int) -> tuple[Array, Spectrum]:
            centre = aspect.mean(axis=0)
            aspect -= centre
            count = min(rank, most, *aspect.shape)
            found = principal_axes(aspect.__getitem__, aspect.shape, count, self.workers, 1)
            return centre, found.above(1e-5)

        limits = [MOST_VECTOR_AXES] * (sample.vectors is not None) + [MOST_AXES] * 3
        self.spectra = list(map(whitening, self._aspects(sample), limits))
        self.widths = [len(spectrum.axes) for _, spectrum in self.spectra]
        self.own = self.encode(looks, rows)

    def _aspects(self, looks: Looks) -> list[Array]:
        found = []
        if self.standardiser is not None and looks.vectors is not None:
            found.append(self.standardiser(looks.vectors, self.workers))
        if looks.palettes.shape[1]:
            found.append(looks.palettes.astype(np.float32))
        if looks.has_pictures:
            greys = looks.signatures[:, :GREYS].astype(np.float32)
            found += [_rings(greys), _edges(greys)]
        return found

    def encode(self, looks: Looks, rows: Array) -> "Whitened":
        codes = allocate((len(rows), sum(self.widths)), np.float32)
        gains = np.empty((len(rows), len(self.widths)), np.float32)

        def encode(block: slice) -> None:
            parts = []
            for i, aspect in enumerate(self._aspects(looks.take(rows[block]))):
                centre, spectrum = self.spectra[i]
                aspect -= centre
                along = aspect @ spectrum.axes.T / np.sqrt(spectrum.variances, dtype=np.float32)
                lengths = np.linalg.norm(along, axis=1) + 1e-20
                parts.append(along / lengths[:, None])
                gains[block, i] = lengths / (np.linalg.norm(aspect, axis=1) + 1e-20)
            codes[block] = np.hstack(parts) / math.sqrt(sum(map(bool, self.widths)))

        self.workers.run(encode, spans(len(rows), 512))
        return Whitened(codes, gains)

    @cached_property
    def _index(self) -> NeighborIndex:
        return NeighborIndex(self.own.codes, workers=self.workers)

    def nearest(self, rows: Array, others: "Whitened | None" = None) -> "Nearest":
        """For these rows of the `others`, or else of the fitted pictures themselves."""
        asked, count = others or self.own, len(self.own.codes)
        apart: dict[str, Any] = {} if others else {"groups": np.arange(count), "query_groups": rows}
        k = min(NEIGHBORS, count - (not others))
        distances, nearest = self._index.search(take(asked.codes, rows), k, **apart)
        variances = np.concatenate([spectrum.variances for _, spectrum in self.spectra])
        repeats = np.zeros(nearest.shape, bool)

        def unwhitened(of: Whitened, at: Array) -> Array:
            return of.codes[at] * np.repeat(of.gains[at], self.widths, axis=1)

        for block in spans(len(rows), 4096):
            open_ = np.arange(block.start, block.stop)
            for rank in range(k):  # as long as a row's neighbours repeat it
                a, b = unwhitened(asked, rows[open_]), unwhitened(self.own, nearest[open_, rank])
                open_ = open_[(a * b) @ variances >= REPEAT]
                repeats[open_, rank] = True
        squares = np.square(distances)
        gaps = (squares + 1e-6) / (squares[:, -1:] + 1e-6)
        return Nearest(nearest, 1 - squares / 2, gaps, repeats)


class Whitened(NamedTuple):
    codes: Array  # their dot product is the likeness
    gains: Array  # (n, aspects): with the axes' deviations, these undo the whitening


class Nearest(NamedTuple):
    """For each query, its nearest pictures, the nearest first."""

    rows: Array
    likeness: Array
    gaps: Array  # 1 - likeness, as a share of that of the last: small if it stands out of the crowd
    repeats: Array  # whether it is all but the same picture, as frames from a still camera are
