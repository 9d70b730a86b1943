"""What may be tried, and how each try did."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from lookalike.classifiers.votes import WEIGHTS
from lookalike.errors import LookalikeError, check_choice
from lookalike.neighbors import METRICS

LOSS_OF = {"softmax": "softmax", "svm": "hinge"}
CLASSIFIERS = ("knn", "svm", "softmax")
MEASURES = ("accuracy", "balanced")
DEFAULT_K = (1, 3, 5, 10, 20, 50, 100)


@dataclass(frozen=True)
class Candidate:
    features: str
    classifier: str
    params: dict[str, Any]  # k, metric and weights, or C
    validation_accuracy: float | None = None  # None where there was nothing to choose
    validation_balanced_accuracy: float | None = None
    fold_accuracies: list[float] = field(default_factory=list)

    def describe(self) -> str:
        """The settings, such as "k=5, l2, uniform" or "C=0.03"."""
        if self.classifier == "knn":
            return "k={k}, {metric}, {weights}".format(**self.params)
        return f"C={self.params['C']:g}"

    def measured(self, measure: str) -> float | None:
        if measure == "balanced":
            return self.validation_balanced_accuracy
        return self.validation_accuracy


@dataclass(frozen=True)
class Grid:
    """The settings to try on each kind of features. `None` leaves the range to the data."""

    classifiers: tuple[str, ...] = CLASSIFIERS
    k: tuple[int, ...] | None = None
    metrics: tuple[str, ...] = METRICS
    weights: tuple[str, ...] = WEIGHTS
    C: tuple[float, ...] | None = None
    measure: str = "accuracy"

    def __post_init__(self) -> None:
        for flag, values, choices in (
            ("--classifier", self.classifiers, CLASSIFIERS),
            ("--metric", self.metrics, METRICS),
            ("--weights", self.weights, WEIGHTS),
            ("--measure", (self.measure,), MEASURES),
        ):
            for value in values:
                check_choice(flag, value, choices)
        if not all(isinstance(k, Integral) and k >= 1 for k in self.k or ()):
            raise LookalikeError(f"--k takes whole numbers from 1 up, not {_listed(self.k)}.")
        if not all(isinstance(C, Real) and 0 < C < math.inf for C in self.C or ()):
            raise LookalikeError(f"--C takes numbers above 0, not {_listed(self.C)}.")

    def votes(self, rows: int) -> list[tuple[int, str]]:
        """Each (k, weights) to try where a query has `rows` possible neighbours."""
        if self.k and max(self.k) > rows:
            raise LookalikeError(
                f"--k {max(self.k)} is more than the {rows} images that there are to vote: "
                "ask for a smaller k."
            )
        ks = sorted(int(k) for k in self.k or DEFAULT_K if k <= rows)
        # One neighbour decides alone, however it is weighted.
        return [(k, weights) for k in ks for weights in self.weights[: 1 if k == 1 else None]]

    def has_one_setting(self) -> bool:
        if self.classifiers == ("knn",):
            return len(self.metrics) == 1 and len(self.votes(max(self.k or DEFAULT_K))) == 1
        return len(self.classifiers) == 1 and len(self.C or ()) == 1

    def first(self, features: str, rows: int) -> Candidate:
        """The candidate to take when none can be validated."""
        classifier = self.classifiers[0]
        if classifier != "knn":
            return Candidate(features, classifier, {"C": float(self.C[0]) if self.C else 1.0})
        k, weights = self.votes(rows)[0]
        return Candidate(features, "knn", {"k": k, "metric": self.metrics[0], "weights": weights})

    def only(self, candidate: Candidate) -> "Grid":
        """The grid that holds just this candidate's setting."""
        params, kind = candidate.params, (candidate.classifier,)
        if candidate.classifier != "knn":
            return Grid(kind, C=(params["C"],), measure=self.measure)
        knn = (params["k"],), (params["metric"],), (params["weights"],)
        return Grid(kind, *knn, measure=self.measure)


def _listed(values: Iterable[object] | None) -> str:
    return ",".join(map(str, values or ()))
