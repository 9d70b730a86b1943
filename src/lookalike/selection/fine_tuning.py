"""Fine-tuning as one more candidate: a network learns from all the folds but the first, and meets
the best frozen candidate on that one."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lookalike.arrays import concatenate
from lookalike.classifiers.ridge import Average
from lookalike.data import Images, Samples
from lookalike.features import Features
from lookalike.features.backbone import Backbone
from lookalike.features.networks.transformer import Transformer, choose_transformer
from lookalike.features.tuned.joined import Joined
from lookalike.features.tuned.schedule import epochs_for
from lookalike.selection.candidates import Grid
from lookalike.selection.splits import ALWAYS_TRAINS
from lookalike.selection.tuning import Trial, Validation, leaders, standardise

LARGEST_SIZE = 336  # attention keeps the square of the tokens for its backward pass


@dataclass(frozen=True)
class Networks:
    """The frozen one, and the one to tune. A smaller input buys that twice the epochs."""

    frozen: Backbone
    start: Backbone

    @classmethod
    def among(cls, recipes: list[Features], samples: Samples, size: int | None) -> Self | None:
        """From the strongest transformer, if there is one. `size` is the user's own."""
        if not isinstance(samples, Images):
            return None
        for features in sorted(recipes, key=lambda features: -features.strength):
            if isinstance(features, Backbone) and isinstance(features.network, Transformer):
                network, framing = features.network.layered, features.framing
                settings = size and min(size, LARGEST_SIZE), framing.crops, network.float32, "quick"
                start = Backbone(*choose_transformer(network.name, samples, *settings))
                return cls(Backbone(network, framing), start)
        return None


@dataclass(frozen=True)
class FineTuning:
    """How the contest went. The merits are on the rows held out."""

    tuned_on: int
    held_out: int
    epochs: int
    tuned_merit: float
    frozen_merit: float
    won: bool

    def describe(self, noun: str) -> str:
        return (
            f"Fine-tuned on {self.tuned_on:,} {noun}s for {self.epochs} epochs. On the other "
            f"{self.held_out:,} it scored {self.tuned_merit:.1%}, and the best frozen candidate "
            f"{self.frozen_merit:.1%}"
            + ("." if self.won else ", which stays, as fine-tuning did not plainly pay.")
        )


def challenge(
    networks: Networks, images: Samples, holder: Validation, winner: Trial, seed: int
) -> tuple[Validation, Trial | None, FineTuning]:
    """The tuned network's validation; its best trial, if that beats `winner`; and the score."""
    from lookalike.features.tuned.training import fine_tune

    assert isinstance(images, Images)
    rows, splitter, grid = holder.rows, holder.splitter, holder.grid
    workers, is_seen = rows.workers, holder.folds != 0
    seen = np.flatnonzero(is_seen)
    tuned = fine_tune(
        networks.start, images.take(seen), rows.labels[seen], rows.balanced, seed, workers
    )
    (frozen_part, left), (tuned_part, right) = (
        standardise(each, each.extract(images, workers), splitter, is_seen, workers)
        for each in (networks.frozen, tuned)
    )
    if not grid.is_named:
        grid = Grid((Average,), {n: x for n, x in grid.asked.items() if n == "C"}, grid.measure)
    validation = Validation(
        Joined(frozen_part, tuned_part, np.unique(images.hashes[seen])),
        replace(rows, vectors=concatenate([left, right], axis=1)),
        np.where(is_seen, ALWAYS_TRAINS, 0),
        splitter,
        grid,
    ).run()
    own = leaders(validation.contenders, validation.families)[0]
    rival = validation.trial(winner.setting, winner.scores[~is_seen[holder.scored]])
    won = leaders([(holder, rival), own], validation.families)[0] is own
    counts = len(seen), len(validation.scored), epochs_for(len(seen))
    return validation, own[1] if won else None, FineTuning(*counts, own[1].merit, rival.merit, won)
