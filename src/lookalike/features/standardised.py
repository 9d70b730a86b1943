"""Features whose columns are put on one scale and, for a large set, cut to their principal axes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lookalike.arrays import Array, allocate, spans
from lookalike.compute.pca import principal_axes
from lookalike.compute.workers import Workers
from lookalike.data import Samples
from lookalike.features.base import Features, State
from lookalike.features.vit.pooling import class_token_width

MOST_UNREDUCED_ROWS = 1_500  # up to here, the rows span little more than the axes would
AXES, MANY_ROWS = 768, 20_000  # more rows get half as many axes, as a model stores them all
SAMPLE = 6_000  # rows that the scales and axes are estimated from
CLASS_TOKEN_WEIGHT = 2  # beside the axes, whose variance would drown it


@dataclass(frozen=True, eq=False)
class Standardiser:
    """((x - mean) * scale) @ axes.T, in float32. The axes leave the class token whole."""

    mean: Array
    scale: Array
    axes: Array | None = None

    @classmethod
    def fit(cls, vectors: Array, rows: Array, rank: int | None, workers: Workers) -> Self:
        """To some of the `rows` of `vectors`, which must come in a random order."""
        sample = vectors[rows[:SAMPLE]].astype(np.float32, copy=False)
        mean = sample.mean(axis=0, dtype=float).astype(np.float32)
        sample -= mean
        deviation = np.sqrt(np.einsum("ij,ij->j", sample, sample) / len(sample))
        # A column that hardly varies in these rows must not magnify its noise in others.
        scale = 1 / np.maximum(deviation, 0.01 * np.median(deviation) or deviation.max() or 1)
        whole = class_token_width(len(scale))
        if rank is None or whole + rank >= len(scale):
            return cls(mean, scale)
        rest = sample[:, whole:] * scale[whole:]
        del sample
        found = principal_axes(rest.__getitem__, rest.shape, rank, workers, iterations=1).axes
        axes = np.zeros((whole + len(found), len(scale)), np.float32)
        axes[whole:, whole:] = found
        np.fill_diagonal(axes[:whole], 1)
        scale[:whole] *= CLASS_TOKEN_WEIGHT
        return cls(mean, scale, axes)

    @property
    def length(self) -> int:
        """Of the vectors that it gives."""
        return len(self.mean if self.axes is None else self.axes)

    def class_tokens(self, standardised: Array) -> Array:
        """As the network gave them."""
        whole = slice(class_token_width(len(self.scale)))
        return standardised[:, whole] / self.scale[whole] + self.mean[whole]

    def leading(self, count: int) -> slice:
        """The columns of that many principal axes; without axes, all."""
        start = class_token_width(len(self.scale))
        return slice(None) if self.axes is None else slice(start, start + count)

    @cached_property
    def _wide_axes(self) -> Array:
        assert self.axes is not None
        whole = class_token_width(len(self.mean))
        return self.axes[whole:, whole:].T.astype(float)

    def __call__(self, vectors: Array, workers: Workers, dtype: type = np.float32) -> Array:
        """BLAS rounds by a row's place in its batch, which products in float64 hide."""
        whole = len(self.mean) if self.axes is None else class_token_width(len(self.mean))
        out = allocate((len(vectors), self.length), np.float32)

        def fill(rows: slice) -> None:
            block = np.subtract(vectors[rows], self.mean, dtype=np.float32)
            block *= self.scale
            out[rows, :whole] = block[:, :whole]
            if self.axes is not None:
                axes = self._wide_axes if dtype is float else self.axes[whole:, whole:].T
                out[rows, whole:] = block[:, whole:] @ axes

        workers.run(fill, spans(len(vectors), 256))
        return out


def standardiser_for(vectors: Array, rows: Array, workers: Workers) -> Standardiser:
    """As classifiers get them. The rank follows all the vectors, so that folds are alike."""
    rank = AXES if len(vectors) <= MANY_ROWS else AXES // 2
    is_few = len(vectors) <= MOST_UNREDUCED_ROWS
    return Standardiser.fit(vectors, rows, None if is_few else rank, workers)


@dataclass(frozen=True)
class Standardised(Features):
    base: Features
    standardiser: Standardiser

    @property
    def name(self) -> str:
        return self.base.name

    @property
    def strength(self) -> int:
        return self.base.strength

    @property
    def operations(self) -> float:
        return self.base.operations

    @property
    def raw(self) -> Features:
        return self.base

    @property
    def for_likeness(self) -> Features | None:
        return self.base.for_likeness

    @property
    def length(self) -> int:
        return self.standardiser.length

    def vectors(self, samples: Samples, workers: Workers) -> Array:
        return super().vectors(samples, workers)[:, : self.length]  # another part's may follow

    def leading(self, count: int) -> slice:
        return self.standardiser.leading(count)

    def gist(self, vectors: Array) -> Array:
        return self.standardiser.class_tokens(vectors)

    def describe(self) -> str:
        return self.base.describe()

    def extract(self, samples: Samples, workers: Workers) -> Array:
        return self.standardiser(self.base.extract(samples, workers), workers, float)

    def extract_once(self, samples: Samples, workers: Workers) -> Array:
        return self.standardiser(self.base.extract_once(samples, workers), workers, float)

    def state(self) -> State:
        settings, arrays = self.base.state()
        own = {name: x for name, x in vars(self.standardiser).items() if x is not None}
        return {"kind": "standardised", "base": settings}, arrays | own
