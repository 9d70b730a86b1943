"""The multiclass SVM's solver: coordinate ascent on the dual, stopped by the duality gap.

Each row i and wrong class j has a variable alpha between 0 and C * weight_i, and

    W = sum(alpha * (e_yi - e_j) * x_i)        dual = sum(alpha) - |W|^2 / 2

is below the optimum whenever the alphas balance: sum(alpha * (e_yi - e_j)) = 0, which is what an
unpenalised bias asks. Most alphas are 0. So a round scores all rows once, on all threads, to find
the few terms that matter, and then sweeps over those alone.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from lookalike.arrays import Array, spans
from lookalike.classifiers.solvers.design import Problem, squared_weights
from lookalike.classifiers.solvers.solution import NOT_FINITE
from lookalike.classifiers.solvers.tiles import prefetch
from lookalike.compute.jit import kernel
from lookalike.errors import LookalikeError

# A margin missed by a hair costs C times the hair. Asking for 1 + EXCESS * tolerance avoids that,
# and raises the optimum by a factor of at most its square.
EXCESS = 1 / 8
BIAS_STIFFNESS = 0.03  # times the rows' variance
FARTHEST_REACH = 0.2  # how near its margin a term must be to come into play
FIRST_QUOTA = 8  # new terms a row; it doubles each round
FIRST_CHECKPOINT = 16  # rounds
BLOCK_SCORES = 2**16
SLICE_WORK = 2**28  # multiplications between pauses
EXACT_BELOW = 0.01  # a looser tolerance makes do with an estimate of the gap


@dataclass
class Support:
    """The terms in play, ordered by row: all whose alpha is not 0, and some that are near it."""

    C: float
    places: Array  # among the problem's rows
    classes: Array
    alphas: Array
    weights: Array  # the W that they add up to

    def moved_to(self, C: float, row_weights: Array) -> "Support":
        """A feasible guess for another C. Alphas at their limit follow it, the others don't."""
        limits = row_weights[self.places]
        limited = self.alphas[self.alphas >= self.C * limits].sum() / (self.alphas.sum() or 1)
        scale = float(min(C / self.C, (C / self.C) ** limited))
        alphas = np.minimum(scale * self.alphas, C * limits)
        return Support(C, self.places, self.classes, alphas, scale * self.weights)


class HingeSolver:
    """`start` chooses the first terms; `support`, from a solve at another C, is a warm start."""

    def __init__(
        self, problem: Problem, C: float, tolerance: float, start: Array, support: Support | None
    ) -> None:
        design = problem.design
        self.problem, self.C, self.tolerance = problem, C, tolerance
        self.limits = C * problem.weights
        self.parameters = start
        self.bias = start[:, -1].copy()
        if support is None:
            none, W = np.empty(0, np.intp), np.zeros_like(start[:, :-1], design.dtype)
            self.support = Support(C, none, none, np.empty(0), W)
        else:
            self.support = support.moved_to(C, problem.weights)
        self.stiffness = max(BIAS_STIFFNESS * design.variance, 1 / self.limits.sum())
        self.iterations = 0
        self.certificate = np.inf
        self.rng = np.random.default_rng(0)

    def steps(self, limit: int) -> Iterator[None]:
        """Solve in at most `limit` rounds, with short pauses. Gives up when doubling the rounds
        has not halved the gap."""
        worst = best = earlier = 1.0
        checkpoint = FIRST_CHECKPOINT
        while True:
            objective, slack, awake = self._score_all(min(FARTHEST_REACH, worst / 2))
            if self.iterations:
                self.certificate = self._gap(objective, slack)
            yield
            if self.certificate <= self.tolerance or self.iterations >= limit:
                return
            best = min(best, self.certificate)
            if self.iterations == checkpoint:
                if best > earlier / 2:
                    return
                checkpoint, earlier = 2 * checkpoint, best
            goal = max(slack / 20, 0.3 * self.tolerance * objective)
            worst = yield from self._sweeps(awake, min(goal, slack / 2), worst)
            self.parameters = np.column_stack([self.support.weights, self.bias - self.bias.mean()])
            self.iterations += 1

    def _score_all(self, reach: float) -> tuple[float, float, Array]:
        """Renew the support. Returns the objective, its excess over the dual's terms, and which
        terms may move."""
        problem, support, K = self.problem, self.support, self.problem.n_classes
        score = problem.design.scorer(self.parameters[:, :-1])
        bias = self.parameters[:, -1:]
        quota = FIRST_QUOTA << min(self.iterations, 20)

        def of_block(block: slice) -> tuple[Array, ...]:
            labels, limits = problem.labels[block], self.limits[block]
            every = np.arange(len(labels))
            margins = np.empty((K, len(labels)))
            score(problem.rows[block], margins)
            margins += bias
            margins -= margins[labels, every] - 1
            margins[labels, every] = -np.inf
            near = margins > -reach
            loss = np.maximum(margins, 0).sum(axis=0) @ limits
            if quota < K - 1 and len(crowded := np.flatnonzero(near.sum(axis=0) > quota)):
                near[:, crowded] = _highest(margins.T[crowded], labels[crowded], quota).T

            old = slice(*np.searchsorted(support.places, [block.start, block.stop]))
            held = old.start + np.flatnonzero(support.alphas[old])
            at = support.places[held] - block.start
            near[support.classes[held], at] = True
            keys = np.flatnonzero(near.T)
            alphas = np.zeros(len(keys))
            alphas[np.searchsorted(keys, at * K + support.classes[held])] = support.alphas[held]
            places, classes = np.divmod(keys, K)
            violations = margins[classes, places]
            awake = (alphas < limits[places]) | (violations < reach)
            totals = np.array([[loss, alphas @ violations, margins.max()]])
            return places + block.start, classes, alphas, awake, totals

        parts = zip(*problem.design.workers.map(of_block, self._blocks()), strict=True)
        support.places, support.classes, support.alphas, awake, totals = map(np.concatenate, parts)
        loss, claimed, violation = totals[:, 0].sum(), totals[:, 1].sum(), totals[:, 2].max()
        if not np.isfinite(loss):
            raise LookalikeError(NOT_FINITE)
        penalty = squared_weights(self.parameters) / 2
        objective = penalty + loss
        violation += EXCESS * self.tolerance / 2  # room for rounding
        if violation < 1 and penalty / (1 - violation) ** 2 < objective:
            # The classes are separated, and stretching the weights costs less than the last errors.
            self.parameters = self.parameters / (1 - violation)
            objective = penalty / (1 - violation) ** 2
        return objective, objective - penalty - claimed, awake

    def _blocks(self) -> list[slice]:
        return spans(len(self.problem.rows), max(500, BLOCK_SCORES // self.problem.n_classes))

    def _sweeps(self, awake: Array, goal: float, worst: float) -> Generator[None, None, float]:
        """Sweep until the slack is down to `goal`, or until it is time to score all rows again.

        Returns the worst margin's error.
        """
        problem, support, design = self.problem, self.support, self.problem.design
        n, K = len(problem.rows), problem.n_classes
        starts = np.concatenate([[0], np.bincount(support.places, minlength=n).cumsum()])
        order = np.flatnonzero(np.bincount(support.places[awake], minlength=n))
        imbalance = self._imbalance()
        data = design.X, design.centre, problem.rows, problem.labels, self.limits
        terms = starts, support.classes, support.alphas, awake
        state = support.weights, self.bias, imbalance, np.empty_like(design.centre), np.empty(K)
        step = max(1, SLICE_WORK // (4 * max(1, design.width) * int(np.diff(starts).max() + 1)))
        target = 1 + EXCESS * self.tolerance
        budget = 2 * (n * K + 2e6 / (design.width + 64))
        while budget > 0 and len(order):
            self.rng.shuffle(order)
            settings = self.stiffness, target, worst / 2
            slack, worst, remaining = 0.0, 0.0, []
            for part in spans(len(order), step):
                kept, done, its_slack, error = sweep(*data, order[part], *terms, *state, *settings)
                remaining.append(order[part][:kept])
                slack, worst, budget = slack + its_slack, max(worst, error), budget - done
                yield
            order = np.concatenate(remaining)
            # The method of multipliers: what the bias column still carries moves into the bias.
            self.bias += self.stiffness * imbalance / 2
            if slack <= goal:
                break
        return worst

    def _imbalance(self) -> Array:
        support, K = self.support, self.problem.n_classes
        own = self.problem.labels[support.places]
        pushed, pulled = (np.bincount(k, support.alphas, K) for k in (own, support.classes))
        return np.subtract(pushed, pulled, dtype=float)

    def _gap(self, objective: float, slack: float) -> float:
        estimate = (slack + np.abs(self._imbalance()).sum() / 10) / objective
        if estimate > self.tolerance or self.tolerance >= EXACT_BELOW:
            return estimate
        problem, support, K = self.problem, self.support, self.problem.n_classes
        own = problem.labels[support.places]
        flows = np.bincount(support.classes * K + own, support.alphas, K * K).reshape(K, K)
        alphas = support.alphas * balancing_scales(flows)[own]

        def of_block(block: slice) -> Array:
            terms = slice(*np.searchsorted(support.places, [block.start, block.stop]))
            used, at = np.unique(support.places[terms], return_inverse=True)
            factors = np.zeros((K, len(used)))
            factors[support.classes[terms], at] = -alphas[terms]
            factors[problem.labels[used], np.arange(len(used))] = -factors.sum(axis=0)
            return problem.design.weighted_sum([(problem.rows[used], factors)], K)

        W = sum(problem.design.workers.map(of_block, self._blocks()))
        return 1 - (alphas.sum() - np.vdot(W, W) / 2) / objective


def balancing_scales(flows: Array) -> Array:
    """Factors up to 1 for the alphas of each class's rows, with which they balance.

    flows[j, y] sums the alphas of class y's rows against class j. The factors are the steady state
    of that Markov chain, which one long implicit step reaches.
    """
    rates = (flows - np.diag(flows.sum(axis=0))) / (flows.sum() or 1)
    scales = np.linalg.solve(np.eye(len(flows)) - 1e10 * rates, np.ones(len(flows)))
    return scales / scales.max()


def _highest(margins: Array, labels: Array, count: int) -> Array:
    """A mask of each row's `count` highest margins. Ties go to the classes after the row's own."""
    K = margins.shape[1]
    ranked = margins - 1e-12 * ((np.arange(K) - labels[:, None]) % K)
    return ranked >= np.partition(ranked, K - count, axis=1)[:, K - count, None]


@kernel(fastmath={"contract", "reassoc", "nsz"})
def sweep(
    X: Array,
    centre: Array,
    rows: Array,
    labels: Array,
    limits: Array,
    order: Array,
    starts: Array,
    classes: Array,
    alphas: Array,
    awake: Array,
    W: Array,
    bias: Array,
    imbalance: Array,
    x: Array,
    wanted: Array,
    stiffness: float,
    goal: float,
    reach: float,
) -> tuple[int, int, float, float]:
    """Maximise the dual over each row's terms in turn, keeping W = sum(alpha * (e_y - e_j) * x).

    Row i's terms are starts[i]:starts[i + 1]. A term whose alpha is at a limit, and whose margin
    holds it there by more than `reach`, goes to sleep. Rows that still have a term awake move to
    the front of `order`. The bias acts as the weight of one more column, of sqrt(stiffness).

    Returns the rows still awake, the vector operations done, the sum of
    limit * max(0, m) - alpha * m, which is 0 at the optimum, and the worst margin's error.
    `x` and `wanted` are scratch space.
    """
    kept, operations, slack, worst = 0, 0, 0.0, 0.0
    real = W.dtype.type
    for position in range(len(order)):
        i = order[position]
        row, own, limit = rows[i], labels[i], limits[i]
        length, own_score = real(0), real(0)
        for c in range(len(x)):
            x[c] = real(X[row, c]) - centre[c]
            length += x[c] * x[c]
            own_score += W[own, c] * x[c]
        curvature = length + stiffness
        if position + 1 < len(order):  # rows come in random order, which the CPU cannot foresee
            for c in range(0, len(x), 64 // X.itemsize):
                prefetch(X, rows[order[position + 1]], len(x), c)

        held, error, count = 0.0, 0.0, 0
        for t in range(starts[i], starts[i + 1]):
            if awake[t]:
                k, score = classes[t], real(0)
                for c in range(len(x)):
                    score += W[k, c] * x[c]
                m = (score + bias[k]) - (own_score + bias[own]) + goal
                operations += 1
                wrong = -m if m < 0 and alphas[t] > 0 else m if alphas[t] < limit else -m
                awake[t] = wrong > -reach or 0 < alphas[t] < limit
                if awake[t]:
                    slack += (limit * m if m > 0 else 0.0) - alphas[t] * m
                    error = wrong if wrong > error else error
                    wanted[count] = alphas[t] + m / curvature
                    held += alphas[t]
                    count += 1
        operations += 2
        order[kept] = i
        kept += count > 0
        if error == 0:
            continue
        worst = error if error > worst else worst

        # The row's terms share its own class's score, so each new alpha is clip(wanted - added),
        # where `added` is their total change: a root of a piecewise linear function.
        added, low, high = 0.0, -held, limit * count - held
        for _ in range(50):
            surplus, slope = -held - added, 1
            for j in range(count):
                alpha = wanted[j] - added
                surplus += limit if alpha > limit else alpha if alpha > 0 else 0.0
                slope += 0 < alpha < limit
            if abs(surplus) <= 1e-6 * error / curvature + 1e-15 * held:
                break
            low, high = (added, high) if surplus > 0 else (low, added)
            added += surplus / slope
            if not low <= added <= high or _ > 8:
                added = (low + high) / 2

        total, j = 0.0, 0
        for t in range(starts[i], starts[i + 1]):
            if awake[t]:
                alpha = wanted[j] - added
                alpha = limit if alpha > limit else alpha if alpha > 0 else 0.0
                change, k = alpha - alphas[t], classes[t]
                j += 1
                if change != 0:
                    alphas[t], factor = alpha, real(change)
                    for c in range(len(x)):
                        W[k, c] -= factor * x[c]
                    bias[k] -= stiffness * change
                    imbalance[k] -= change
                    total += change
                    operations += 1
        factor = real(total)
        for c in range(len(x)):
            W[own, c] += factor * x[c]
        bias[own] += stiffness * total
        imbalance[own] += total
    return kept, operations, slack, worst
