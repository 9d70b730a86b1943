"""What every kind of features can do, and the kind that leaves vectors as they are."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from lookalike.arrays import Array
from lookalike.compute.workers import Workers
from lookalike.data import Images, Remembered, Samples, Vectors
from lookalike.errors import LookalikeError
from lookalike.features.vit.pooling import SUFFIX

State: TypeAlias = tuple[dict[str, Any], dict[str, Array]]


class Features(ABC):
    """A recipe that turns samples into vectors, with nothing left to settle."""

    @property
    @abstractmethod
    def name(self) -> str:
        """As `--features` spells it, without any folder."""

    @property
    def strength(self) -> int:
        """Of two candidates that tie, the one with the stronger features wins."""
        return 0

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """How a vector folds back into a picture, if it does."""
        return None

    @property
    def places(self) -> Array | None:
        """(columns, 2), if each describes one place: how far down and across, or NaN for none."""
        return None

    @property
    def operations(self) -> float:
        """Roughly, the billions of arithmetic operations that one image costs."""
        return 0

    @property
    def is_standardised(self) -> bool:
        """Whether classifiers should get its columns on one scale: see `Standardised`."""
        return False

    @property
    def for_likeness(self) -> "Features | None":
        """Features at no further cost that tell one object from another, if there are such."""
        return None

    @property
    def raw(self) -> "Features":
        """These features before anything that was fitted to the training rows."""
        return self

    @property
    def parts(self) -> "tuple[Features, ...]":
        """The features whose vectors, one after another, make these."""
        return (self,)

    @property
    def tuned_on(self) -> Array | None:
        """The hashes of the images whose labels a network has seen, if it was fine-tuned."""
        return None

    @abstractmethod
    def describe(self) -> str:
        """The name and the settings that matter, for people."""

    @abstractmethod
    def extract(self, samples: Samples, workers: Workers) -> Array:
        """One row for each sample, which depends on that sample alone."""

    def vectors(self, samples: Samples, workers: Workers) -> Array:
        """`extract`, unless the samples are themselves these features' vectors."""
        return samples.array if isinstance(samples, Remembered) else self.extract(samples, workers)

    def leading(self, count: int) -> slice:
        """The columns that tell one object from another, where so many principal axes will do."""
        return slice(None)

    def gist(self, vectors: Array) -> Array | None:
        """The part that tells best how far a picture is from others, if that is not the whole."""
        return None

    def cached(self, hashes: Array, device: str) -> Iterator[tuple[Array, Array]]:
        """Blocks of (positions, vectors), for those of the sorted, distinct hashes met before."""
        return iter(())

    def extract_once(self, samples: Samples, workers: Workers) -> Array:
        """`extract` for samples that won't be met again, so no cache is read or written."""
        return self.extract(samples, workers)

    @abstractmethod
    def state(self) -> State:
        """The JSON settings and the arrays from which `restore_features` rebuilds this."""


@dataclass(frozen=True)
class GivenVectors(Features):
    """The user's own vectors."""

    length: int
    made_by: str = ""  # see `Vectors`

    @property
    def name(self) -> str:
        return "vectors"

    @property
    def is_standardised(self) -> bool:
        return SUFFIX in self.made_by

    @property
    def for_likeness(self) -> Features:
        return self

    def describe(self) -> str:
        return f"vectors of {self.length} numbers"

    def extract(self, samples: Samples, workers: Workers) -> Array:
        if not isinstance(samples, Vectors):
            raise LookalikeError(
                f"The model was trained on {self.describe()}, so it can't read images: "
                "give it vectors made in the same way."
            )
        if samples.array.shape[1] != self.length:
            raise LookalikeError(
                f"The model was trained on {self.describe()}, and these have "
                f"{samples.array.shape[1]}: give it vectors made in the same way."
            )
        samples.check_made_by(self.made_by)
        return samples.array

    def state(self) -> State:
        return {"kind": "vectors", **vars(self)}, {}


def require_images(samples: Samples, name: str) -> Images:
    if isinstance(samples, Vectors):
        raise LookalikeError(
            f"The features {name!r} are computed from images, and this data holds vectors: "
            "give images, or train on the vectors without --features."
        )
    return samples
