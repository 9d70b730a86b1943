"""The frozen network's features, and then the tuned one's.

Tuning draws each class's pictures together, and drops what its labels don't need. So only the
frozen half tells relatives and unknown pictures, and it keeps room for classes that come later.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lookalike.arrays import Array, concatenate
from lookalike.compute.workers import Workers
from lookalike.data import Samples
from lookalike.features.backbone import Backbone
from lookalike.features.base import Features, State
from lookalike.features.standardised import Standardised


@dataclass(frozen=True, eq=False)
class Joined(Features):
    frozen: Standardised
    tuned: Standardised  # as long as `frozen`
    hashes: Array  # of the images that it was tuned on

    @property
    def name(self) -> str:
        return self.tuned.name

    @property
    def strength(self) -> int:
        return self.frozen.strength

    @property
    def operations(self) -> float:
        return self.frozen.operations + self.tuned.operations

    @property
    def raw(self) -> Features:
        return self.frozen.raw

    @property
    def parts(self) -> tuple[Features, ...]:
        return self.frozen, self.tuned

    @property
    def tuned_on(self) -> Array:
        return self.hashes

    @property
    def for_likeness(self) -> Features:
        return self.frozen

    def leading(self, count: int) -> slice:
        return slice(*self.frozen.leading(count).indices(self.frozen.length))

    def gist(self, vectors: Array) -> Array:
        return self.frozen.gist(vectors)

    def describe(self) -> str:
        tuned = self.tuned.raw
        assert isinstance(tuned, Backbone)
        return f"{self.frozen.describe()}, and fine-tuned at {tuned.framing.height} px"

    def extract(self, samples: Samples, workers: Workers) -> Array:
        return concatenate([part.extract(samples, workers) for part in self.parts], axis=1)

    def extract_once(self, samples: Samples, workers: Workers) -> Array:
        return np.hstack([part.extract_once(samples, workers) for part in self.parts])

    def state(self) -> State:
        settings: dict[str, Any] = {"kind": "joined"}
        arrays = {"tuned_on": self.hashes}
        for name, part in (("frozen", self.frozen), ("tuned", self.tuned)):
            settings[name], own = part.state()
            arrays |= {f"{name}.{key}": array for key, array in own.items()}
        return settings, arrays
