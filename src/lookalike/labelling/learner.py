"""The ridge model of the labels so far, and the photos that it would learn most from."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lookalike.arrays import Array, take
from lookalike.classifiers.calibration import Calibration
from lookalike.classifiers.least_squares import Regression, fit_ridge
from lookalike.classifiers.solvers.solution import Solution
from lookalike.compute.workers import Workers

PENALTY = 1  # as a multiple of the vectors' variance
CALIBRATION_ROWS = 500
CLUSTERED = 2_000  # photos, among which the first questions are chosen
# A class is looked for while it has few examples, and few guesses beside those of an average class.
FEW_EXAMPLES, RARE = 12, 0.5
SEARCH_SHARE = 0.45  # of the chosen questions
TOO_ALIKE = 0.9  # the cosine of two photos that need not both be asked


@dataclass(eq=False)
class Learner:
    codes: Array  # of every photo
    rows: Array  # the labelled ones
    labels: Array  # theirs, as numbers from 0, of which each occurs
    workers: Workers

    @property
    def can_guess(self) -> bool:
        return self.labels.max(initial=0) > 0

    def held_out_scores(self, positions: Array) -> Array:
        """Of these among `rows`, each by a fit without it."""
        return self._fitted(positions)[1]

    def _fitted(self, held_out: Array) -> tuple[Solution, Array]:
        variance = np.square(self.codes[self.rows[:: 1 + len(self.rows) // 256]]).sum(axis=1).mean()
        problem = Regression(
            take(self.codes, self.rows), self.labels, self.labels.max() + 1, None, self.workers
        )
        return fit_ridge(problem, 1 / (2 * PENALTY * float(variance or 1)), held_out)

    @cached_property
    def _model(self) -> tuple[Solution, Calibration]:
        positions = np.arange(0, len(self.rows), 1 + len(self.rows) // CALIBRATION_ROWS)
        solution, scores = self._fitted(positions)
        is_fair = (np.bincount(self.labels) > 1)[self.labels[positions]]  # a lone one can't be told
        return solution, Calibration.fit(scores[is_fair], self.labels[positions][is_fair], False)

    def scores_of(self, codes: Array) -> Array:
        solution = self._model[0]
        return codes @ solution.weights.T.astype(np.float32) + solution.bias

    @cached_property
    def scores(self) -> Array:
        return self.scores_of(self.codes)

    def probabilities(self, scores: Array) -> Array:
        return self._model[1].probabilities(scores)

    @cached_property
    def held_out_probabilities(self) -> Array:
        return self.probabilities(self.held_out_scores(np.arange(len(self.rows))))

    @property
    def agreement(self) -> Array:
        """The probability that the other labels give to each one."""
        return self.held_out_probabilities[np.arange(len(self.rows)), self.labels]

    def choose(self, open_rows: Array, count: int) -> list[int]:
        """Those that it is least sure of, and likely members of classes with few examples."""
        chosen = self._sought(open_rows, round(SEARCH_SHARE * count))
        if not self.can_guess or not len(open_rows):
            return chosen + self._spread(
                open_rows[~np.isin(open_rows, chosen)], count - len(chosen)
            )
        scores = self.scores[open_rows]
        doubtful = open_rows[np.argsort(margins(scores))[: 10 * count]]
        units, repeats = _unit(self.codes[[*chosen, *doubtful]]), []
        taken = list(range(len(chosen)))
        for at, row in enumerate(doubtful.tolist(), len(chosen)):
            if (units[taken] @ units[at]).max(initial=0) > TOO_ALIKE:
                repeats.append(row)
            elif len(chosen) < count:
                chosen.append(row)
                taken.append(at)
        return list(dict.fromkeys(chosen + repeats))[:count]

    def _sought(self, open_rows: Array, count: int) -> list[int]:
        sizes = np.bincount(self.labels)
        if not self.can_guess:
            return self.nearest(self.rows[0], open_rows, count) if len(self.rows) in (1, 2) else []
        scores = self.scores[open_rows]
        guessed = np.bincount(scores.argmax(axis=1), minlength=len(sizes))
        scarce = np.flatnonzero((sizes < FEW_EXAMPLES) & (guessed < RARE * guessed.mean()))
        by_class = [np.argsort(-scores[:, c])[:count] for c in scarce[np.argsort(guessed[scarce])]]
        in_turn: Array = np.column_stack(by_class).ravel() if by_class else scarce
        return list(dict.fromkeys(open_rows[in_turn].tolist()))[:count]

    def nearest(self, row: int, among: Array, count: int) -> list[int]:
        """By cosine."""
        cosines = (self.codes @ self.codes[row])[among] / self._lengths[among]
        return among[np.argsort(-cosines, kind="stable")[:count]].tolist()

    @cached_property
    def _lengths(self) -> Array:
        return np.sqrt(np.einsum("ij,ij->i", self.codes, self.codes)) + 1e-20

    def _spread(self, open_rows: Array, count: int) -> list[int]:
        """The photos nearest to the centres of k-means."""
        from scipy.cluster.vq import kmeans2

        rows = open_rows[:CLUSTERED]
        if not 0 < count < len(rows):
            return rows[:count].tolist()
        units = _unit(self.codes[rows])
        with warnings.catch_warnings(action="ignore"):  # of empty clusters
            centres = kmeans2(units, units[:count], minit="matrix")[0]
        return list(
            dict.fromkeys([*rows[(centres @ units.T).argmax(axis=1)].tolist(), *rows.tolist()])
        )[:count]


def margins(scores: Array) -> Array:
    """Between each row's two best scores."""
    best = np.partition(scores, -2, axis=1)
    return best[:, -1] - best[:, -2]


def _unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-20)
