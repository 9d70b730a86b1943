"""Nearest neighbours as a scikit-learn classifier."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from lookalike.arrays import Array
from lookalike.classifiers.base import LabelledVectors
from lookalike.classifiers.knn import KNN, WEIGHTS
from lookalike.errors import LookalikeError, check_choice
from lookalike.estimators.inputs import query_data, training_data
from lookalike.neighbors import NeighborIndex


class KNNClassifier(ClassifierMixin, BaseEstimator):
    """Exact k nearest neighbours, on rows (n, d) or images (n, h, w, c).

    `metric` is "l1", "l2" or "cosine". `weights` is "uniform", "distance" (each neighbour counts
    1 / distance) or "softmax" (DINO's vote). A tie goes to the class with the nearest member.
    """

    classes_: Array
    rows_: Array
    labels_: Array  # positions in `classes_`
    index_: NeighborIndex

    def __init__(
        self,
        n_neighbors: int = 5,
        metric: str = "l2",
        weights: str = "uniform",
        *,
        threads: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.weights = weights
        self.threads = threads
        self.device = device

    def fit(self, X: Any, y: Any) -> Self:
        if not isinstance(self.n_neighbors, Integral) or self.n_neighbors < 1:
            raise LookalikeError(f"n_neighbors must be 1 or more, not {self.n_neighbors!r}.")
        check_choice("weights", self.weights, WEIGHTS)
        self.rows_, self.labels_ = training_data(self, X, y)
        self.index_ = NeighborIndex(
            self.rows_, self.metric, threads=self.threads, device=self.device
        )
        return self

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[Array, Array] | Array:
        """Distances and row numbers, nearest first. With no `X`: each training row's neighbours."""
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        if X is not None:
            distances, rows = self.index_.search(query_data(self, X), k)
        elif k < len(self.rows_):
            own = np.arange(len(self.rows_))
            distances, rows = self.index_.search(self.rows_, k, groups=own, query_groups=own)
        else:
            raise LookalikeError(f"Each row has only {len(self.rows_) - 1} neighbours, not {k}.")
        return (distances, rows) if return_distance else rows

    def predict_proba(self, X: Any) -> Array:
        """Each class's share of the vote. With no `X`: leave-one-out on the training rows."""
        distances, nearest = self.kneighbors(X)
        count, workers = len(self.classes_), self.index_.workers
        rows = LabelledVectors(self.rows_, self.labels_, count, False, workers)
        return KNN(self.n_neighbors, self.metric, self.weights).shares((distances, nearest), rows)

    def predict(self, X: Any) -> Array:
        winners = self.predict_proba(X).argmax(axis=1)
        return self.classes_[winners]
