"""The loss of a set of rows, followed as the parameters move.

The margins are kept, so that a search along a line never reads X: one product gives how they
change, and a second one the gradient where the search ended. Blocks and tasks are cut by the
problem's shape alone and summed in order, so the result does not depend on the number of threads.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from lookalike.arrays import Array, allocate, spans
from lookalike.classifiers.solvers import margins as kernels
from lookalike.classifiers.solvers.design import Problem
from lookalike.compute.pca import add_up

Output = TypeVar("Output")

BLOCK_ELEMENTS = 2**14  # margins in a block: they stay in the second-level cache
LEAST_BLOCK_ROWS = 512
TASK_WORK = 2**24  # multiplications that repay handing a task to a thread
LONGEST_TASK_WORK = 2**31
USUAL_TASKS = 8


@dataclass
class Block:
    place: slice  # among the rows of its Terms
    rows: Array
    labels: Array
    weights: Array
    margins: Array  # (classes, rows)
    work: Array  # after `aim`, the margins' change; after `step`, the gradient by the scores
    scratch: Array  # (3, rows)
    multipliers: Array | None = None


class Terms:
    """The sum of weights[i] * loss(row i). Parameters are (classes, width + 1), the bias last."""

    def __init__(self, problem: Problem, smoothing: float) -> None:
        self.design, self.rows, self.labels, self.weights, self.n_classes = problem
        design, rows, labels, weights, n_classes = problem
        self.smoothing = smoothing
        n = len(rows)
        cost = n * n_classes * (design.width + 32)
        tasks = max(min(cost // TASK_WORK // 2 * 2, USUAL_TASKS), cost // LONGEST_TASK_WORK, 1)
        each = max(1, round(n / tasks / max(BLOCK_ELEMENTS // n_classes, LEAST_BLOCK_ROWS)))
        self.places = spans(n, max(1, -(-n // (tasks * each))))
        self.blocks = [
            Block(
                at, rows[at], labels[at], weights[at], margins, work, np.empty((3, len(rows[at])))
            )
            for at, margins, work in zip(self.places, self.storage(), self.storage(), strict=True)
        ]
        self.tasks = [self.blocks[task] for task in spans(len(self.blocks), each)]

    def storage(self) -> list[Array]:
        """A (classes, rows) array for each block."""
        K = self.n_classes
        flat = allocate((K * len(self.rows),), float)
        return [flat[K * at.start : K * at.stop].reshape(K, -1) for at in self.places]

    def over_tasks(
        self, task: Callable[[list[Block]], Output], light: bool = False
    ) -> Iterable[Output]:
        """`light` tasks don't read X, and are worth a thread only where there are many margins."""
        if len(self.tasks) == 1 or (light and len(self.rows) * self.n_classes < 2**18):
            return map(task, self.tasks)
        return self.design.workers.map(task, self.tasks)

    def sum(self, of_block: Callable[[Block], Any]) -> Any:
        """The sum of a light function over the blocks."""
        return sum(self.over_tasks(lambda blocks: sum(map(of_block, blocks)), light=True))

    def weighted_sum(self, factors: Callable[[Block], Array]) -> Array:
        """The sum over the blocks of factors(block) @ its centred rows."""

        def task(blocks: list[Block]) -> Array:
            return self.design.weighted_sum(((b.rows, factors(b)) for b in blocks), self.n_classes)

        return add_up(self.over_tasks(task))

    def reset(self, margin: float) -> None:
        """Give every wrong class this margin."""
        for block in self.blocks:
            block.margins.fill(margin)
            block.margins[block.labels, np.arange(len(block.rows))] = kernels.NEVER
            block.work.fill(0)

    def aim(self, direction: Array) -> None:
        """Find how the margins change along `direction`."""
        score = self.design.scorer(direction[:, :-1])
        bias = direction[:, -1].copy()

        def task(blocks: list[Block]) -> None:
            for block in blocks:
                score(block.rows, block.work)
                kernels.to_margins(block.work, bias, block.labels, block.scratch[0])

        list(self.over_tasks(task))

    def slope(self, t: float) -> float:
        """The loss's derivative at `t` times the direction aimed at."""
        smoothing = self.smoothing

        def of_block(b: Block) -> float:
            if smoothing:
                return kernels.hinge_slope(b.margins, b.work, b.weights, t, smoothing)
            return kernels.softmax_slope(b.margins, b.work, b.weights, t, b.scratch)

        return self.sum(of_block)

    def step(self, t: float) -> Array:
        """Move by `t` times the direction aimed at, and return the loss's gradient there."""

        def task(blocks: list[Block]) -> Array:
            bias = np.zeros(self.n_classes)

            def stepped(b: Block) -> tuple[Array, Array]:
                if self.smoothing:
                    kernels.hinge_step(b.margins, b.work, b.weights, t, self.smoothing)
                else:
                    kernels.softmax_step(b.margins, b.work, b.weights, t, b.scratch)
                kernels.to_gradient(b.work, b.labels, b.scratch[2], bias)
                return b.rows, b.work

            weights = self.design.weighted_sum(map(stepped, blocks), self.n_classes)
            return np.concatenate([weights, bias[:, None]], axis=1)

        return add_up(self.over_tasks(task))

    def subset(self, chosen: Array) -> Self:
        """The terms of the rows where `chosen` is true, at the same point."""
        places = np.flatnonzero(chosen)
        arguments = self.rows[places], self.labels[places], self.weights[places]
        subset = type(self)(Problem(self.design, *arguments, self.n_classes), self.smoothing)
        size = self.places[0].stop
        for block in subset.blocks:
            wanted = places[block.place]
            sources = self.blocks[wanted[0] // size : wanted[-1] // size + 1]
            cuts = np.searchsorted(wanted, [source.place.stop for source in sources[:-1]])
            parts = zip(sources, np.split(wanted % size, cuts), strict=True)
            np.concatenate([s.margins[:, at] for s, at in parts], axis=1, out=block.margins)
            block.work.fill(0)
        return subset
