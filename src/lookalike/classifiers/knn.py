"""k nearest neighbours: the nearest training rows vote."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from lookalike.arrays import Array, spans, take
from lookalike.classifiers.base import Asked, Classifier, Contest, LabelledVectors
from lookalike.errors import LookalikeError, one_of, positive
from lookalike.neighbors import METRICS, NeighborIndex

DEFAULT_K = (1, 3, 5, 10, 20, 50, 100)
WEIGHTS = ("uniform", "distance", "softmax")
TEMPERATURE = 0.07  # DINO's
TIE_MARGIN = 1e-9
GRADERS = 10  # neighbours
GRADE = 0.9  # of the way to the winner, over k, for the rival that weighs most


@dataclass(eq=False)
class KNN(Classifier):
    k: int
    metric: str
    weights: str
    # The power in `graded`. Models before format 3 have none, and give the bare shares of the vote.
    grading: Array | None = field(default_factory=lambda: np.array([4.0]), kw_only=True)

    name, title, votes, tensors = "knn", "kNN", True, ("grading",)
    options = {"k": positive(int), "metric": one_of(METRICS), "weights": one_of(WEIGHTS)}
    plot = "Nearest neighbours", "k", "k, the neighbours that vote"

    @classmethod
    def grid(cls, asked: Asked, rows: int = sys.maxsize) -> list[Self]:
        if (most := max(asked.get("k", [0]))) > rows:
            raise LookalikeError(
                f"--k {most} is more than the {rows} images that there are to vote: "
                "ask for a smaller k."
            )
        return [
            cls(k, metric, weights)
            for metric in asked.get("metric", METRICS)
            for k in sorted(asked.get("k", DEFAULT_K))
            # One neighbour decides alone, however it is weighted.
            for weights in asked.get("weights", WEIGHTS)[: 1 if k == 1 else None]
            if k <= rows
        ]

    @classmethod
    def tune(cls, asked: Asked, contest: Contest) -> None:
        """For each metric, one search at the largest k scores every k and every weighting."""
        rows, grid = contest.rows, cls.grid(asked, contest.least_training)
        for metric in sorted(asked.get("metric", METRICS), key=lambda metric: metric != "l2"):
            settings = [setting for setting in grid if setting.metric == metric]
            parts = []
            for X, folds in contest.views:
                index, scored = (
                    NeighborIndex(X, metric, workers=rows.workers),
                    np.flatnonzero(folds >= 0),
                )
                apart: dict[str, Any] = {"groups": folds, "query_groups": folds[scored]}
                depth = settings[-1].depth(contest.least_training)
                parts.append(index.search(take(X, scored), depth, **apart))
            found = contest.joined([x for x, _ in parts]), contest.joined([x for _, x in parts])
            shares = rows.workers.map(partial(cls.graded, found=found, rows=rows), settings)
            for setting, scores in zip(settings, shares, strict=True):
                contest.enter(setting, scores)
            if contest.plainly_losing():
                break

    def fit(self, rows: LabelledVectors) -> Self:
        return self  # the rows are all there is

    def scores(self, vectors: Array, rows: LabelledVectors) -> Array:
        return self.scores_and_gaps(vectors, rows, self.metric)[0]

    def scores_and_gaps(
        self, vectors: Array, rows: LabelledVectors, metric: str
    ) -> tuple[Array, Array]:
        distances, nearest = rows.index(metric).search(vectors, self.depth(len(rows.labels)))
        scores = np.empty((len(vectors), rows.n_classes))

        def grade(block: slice) -> None:
            scores[block] = self.graded((distances[block], nearest[block]), rows)

        rows.workers.run(grade, spans(len(vectors), 1024))
        return scores, distances[:, 0]

    def depth(self, rows: int) -> int:
        """How many neighbours to look for."""
        return self.k if self.grading is None else max(self.k, min(GRADERS, rows))

    def graded(self, found: tuple[Array, Array], rows: LabelledVectors) -> Array:
        """The shares, each rival raised towards the winner by its weight among the nearest few.

        A unanimous vote, as that of one neighbour always is, then still has degrees of confidence.
        """
        shares = self.shares(found, rows)
        if self.grading is None:
            return shares
        distances, nearest = (array[:, :GRADERS] for array in found)
        closeness = neighbor_weights(distances, "distance", self.metric) ** self.power
        near = vote(closeness, rows.labels[nearest], rows.n_classes)
        near += closeness[:, -1:] / closeness.sum(axis=1, keepdims=True) / rows.n_classes
        near /= near.max(axis=1, keepdims=True)
        return shares + GRADE / self.k * near * (shares.max(axis=1, keepdims=True) - shares)

    @property
    def power(self) -> float:
        """A cosine distance is a squared one."""
        assert self.grading is not None
        return float(self.grading[0]) / (2 if self.metric == "cosine" else 1)

    def shares(self, found: tuple[Array, Array], rows: LabelledVectors) -> Array:
        """Each class's share of the vote, from a search for at least k neighbours."""
        distances, nearest = (array[:, : self.k] for array in found)
        weights = neighbor_weights(distances, self.weights, self.metric)
        if rows.weights is not None:
            weights *= rows.weights[nearest]
        return vote(weights, rows.labels[nearest], rows.n_classes)

    def for_share(self, share: float) -> Self:
        return replace(self, k=max(1, round(self.k * share**0.5)))

    @property
    def least_rows(self) -> int:
        return self.k

    def describe(self) -> str:
        return f"k={self.k}, {self.metric}, {self.weights}"

    @classmethod
    def curves(cls, ranked: Sequence[Self]) -> dict[str, list[Self]]:
        """A curve for each metric, under the weighting that served it best."""
        curves = {}
        for metric in sorted({each.metric for each in ranked}):
            own = [each for each in ranked if each.metric == metric]
            # One neighbour is tried under one weighting only, and belongs to every curve.
            best = next((each for each in own if each.k > 1), own[0]).weights
            curves[f"{metric}, {best}"] = [x for x in own if x.weights == best or x.k == 1]
        return curves


def neighbor_weights(distances: Array, weights: str, metric: str) -> Array:
    """How much each neighbour counts, (queries, k). The nearest always counts 1."""
    if weights == "uniform":
        return np.ones_like(distances)
    nearest = distances[:, :1]
    if weights == "softmax" and metric == "cosine":
        return np.exp((nearest - distances) / TEMPERATURE)  # exp(similarity / T), rescaled
    # L1 and L2 have no natural unit, so the nearest distance serves as one. Where that is 0,
    # the exact matches share the whole vote.
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        ratio = np.where(distances == nearest, 1.0, distances / nearest)
    return 1 / ratio if weights == "distance" else np.exp((1 - ratio) / TEMPERATURE)


def vote(weights: Array, labels: Array, n_classes: int) -> Array:
    """Shares (queries, n_classes), from the neighbours' weights and labels (queries, k).

    A tie goes to the tied class with the nearest member. That class gets a share larger by one
    part in 1e9, so that `argmax` finds the winner without knowing of the rule.
    """
    queries = np.arange(len(labels))
    cells = labels + n_classes * queries[:, None]
    totals: Array = np.bincount(cells.ravel(), weights.ravel(), len(labels) * n_classes)
    support = totals[cells]  # of each neighbour's class
    best = support.max(axis=1)
    leading = support >= best[:, None] * (1 - TIE_MARGIN / 10)
    winner = cells[queries, leading.argmax(axis=1)]
    tied = (leading & (cells != winner[:, None])).any(axis=1)
    totals[winner[tied]] = best[tied] * (1 + TIE_MARGIN)
    shares = totals.reshape(-1, n_classes)
    return shares / shares.sum(axis=1, keepdims=True)
