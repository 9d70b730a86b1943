"""How many of the remaining photos the model gets right, from those that were drawn at random.

A drawn photo stood for the photos that were unlabelled then. The doubtful ones among those have
mostly been asked since, so a plain share would be too low. Instead the remaining photos are cut
into strata by their margins, and each stratum is estimated by the drawn photos that fall in it.
"""

from dataclasses import dataclass

import numpy as np

from lookalike.arrays import Array
from lookalike.metrics import exact_interval

FEWEST = 10  # drawn photos
EDGES = (0.05, 0.25)  # quantiles of the remaining photos' margins; the first is the floor
FEWEST_IN_STRATUM = 4


@dataclass(frozen=True)
class Estimate:
    accuracy: float
    interval: tuple[float, float]  # 95%
    drawn: int
    remaining: int


def estimate(remaining: Array, drawn: Array, correct: Array) -> Estimate | None:
    """From the margins of both kinds of photos, and which of the drawn ones were told rightly."""
    if not len(remaining):
        return None
    floor, *edges = np.quantile(remaining, EDGES)
    count, (drawn, correct) = len(drawn), (each[drawn >= floor] for each in (drawn, correct))
    if len(drawn) < FEWEST:
        return None
    while (
        edges
        and (sizes := np.bincount(np.digitize(drawn, edges), minlength=len(edges) + 1)).min()
        < FEWEST_IN_STRATUM
    ):
        del edges[min(int(sizes.argmin()), len(edges) - 1)]
    strata = np.digitize(drawn, edges)
    shares = np.bincount(np.digitize(remaining, edges), minlength=len(edges) + 1) / len(remaining)
    weights = (shares / np.bincount(strata))[strata]
    accuracy, worth = float(min(weights @ correct, 1)), 1 / float(weights @ weights)  # Kish
    accuracy = 1.0 if correct.all() else accuracy
    return Estimate(accuracy, exact_interval(accuracy * worth, worth), count, len(remaining))
