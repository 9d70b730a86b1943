"""What every classifier can do, and what it is given to do it with."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self, TypeAlias

from lookalike.arrays import Array
from lookalike.classifiers.calibration import Calibration
from lookalike.compute.workers import Workers
from lookalike.metrics import balancing_weights
from lookalike.neighbors import NeighborIndex

Asked: TypeAlias = Mapping[str, tuple[Any, ...]]  # the values to try; the rest follow the data


@dataclass(frozen=True, eq=False)
class LabelledVectors:
    vectors: Array
    labels: Array
    n_classes: int
    balanced: bool  # whether each class weighs the same, however rare
    workers: Workers
    _indexes: dict[str, NeighborIndex] = field(default_factory=dict, init=False)

    @cached_property
    def weights(self) -> Array | None:
        return balancing_weights(self.labels) if self.balanced else None

    def index(self, metric: str) -> NeighborIndex:
        if metric not in self._indexes:
            self._indexes[metric] = NeighborIndex(self.vectors, metric, workers=self.workers)
        return self._indexes[metric]


class Contest(Protocol):
    """Where a classifier enters its settings. Fold f >= 0 is scored by a fit to all other rows."""

    rows: LabelledVectors
    folds: Array
    scored: Array  # the rows that are in a fold
    # Vectors, and the folds to score on them. The folds take the views of fitted features in turn.
    views: list[tuple[Array, Array]]
    rival: float  # the best merit that other features have reached

    @property
    def may_skip(self) -> bool:
        """Whether the user left the choice of classifiers to lookalike."""

    def joined(self, parts: Sequence[Array]) -> Array:
        """From an array for each view's scored rows, one for all the scored rows."""

    @property
    def least_training(self) -> int:
        """The fewest rows that any fold leaves."""

    def enter(self, setting: "Classifier", scores: Array) -> "Standing":
        """`scores` is (scored rows, classes)."""

    def plainly_losing(self) -> bool:
        """Whether these features deserve only a first look."""

    def is_outclassed(self, name: str) -> bool:
        """Whether that classifier was tried, and trails another here by more than chance."""


class Standing(Protocol):
    merit: float  # the measure that tuning aims at

    @property
    def log_loss(self) -> float: ...


@dataclass(eq=False)
class Classifier(ABC):
    """One setting of a kind of classifier and, once it is fitted, what it has learnt."""

    name: ClassVar[str]  # as --classifier spells it
    turn: ClassVar[int] = 3  # in tuning: a cheap one goes early, and may spare the others
    title: ClassVar[str]
    # The fields that make a setting, each with what reads and checks a word of its flag.
    options: ClassVar[dict[str, Callable[[str], Any]]]
    tensors: ClassVar[tuple[str, ...]] = ()  # the fields that a model file keeps as arrays
    plot: ClassVar[tuple[str, str, str]]  # a title, the option along the axis, and its caption
    votes: ClassVar[bool] = False  # whether its scores are shares of a vote among the rows

    calibration: Calibration = field(default_factory=Calibration, kw_only=True)

    @classmethod
    @abstractmethod
    def grid(cls, asked: Asked, rows: int = sys.maxsize) -> Sequence[Self]:
        """The settings to try on so many rows. The first serves where none can be validated."""

    @classmethod
    @abstractmethod
    def tune(cls, asked: Asked, contest: Contest) -> None:
        """Enter each setting that is worth trying."""

    @abstractmethod
    def fit(self, rows: LabelledVectors) -> Self: ...

    @abstractmethod
    def scores(self, vectors: Array, rows: LabelledVectors) -> Array:
        """(vectors, classes), given the rows that it was fitted on."""

    def scores_and_gaps(
        self, vectors: Array, rows: LabelledVectors, metric: str
    ) -> tuple[Array, Array]:
        """The scores, and each vector's distance from its nearest row."""
        return self.scores(vectors, rows), rows.index(metric).search(vectors, 1)[0][:, 0]

    def for_share(self, share: float) -> Self:
        """The setting that does for this share of the rows what this one does for all."""
        return self

    @property
    def params(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.options}

    @property
    def least_rows(self) -> int:
        return 1

    def describe(self) -> str:
        return ", ".join(f"{name}={value:g}" for name, value in self.params.items())

    @classmethod
    def curves(cls, ranked: Sequence[Self]) -> dict[str, list[Self]]:
        """The lines of its plot, from the settings that were tried, best first."""
        return {cls.title: list(ranked)}
