"""What may be tried, and how each try did."""

from dataclasses import dataclass, field
from typing import Any

from lookalike.classifiers import CLASSIFIERS, KINDS, Classifier
from lookalike.classifiers.base import Asked
from lookalike.errors import LookalikeError, check_choice

MEASURES = ("accuracy", "balanced")


@dataclass(frozen=True)
class Candidate:
    features: str
    classifier: str
    params: dict[str, Any]
    validation_accuracy: float | None = None  # None where there was nothing to choose
    validation_balanced_accuracy: float | None = None
    fold_accuracies: list[float] = field(default_factory=list)

    @property
    def kind(self) -> type[Classifier]:
        return KINDS[self.classifier]

    def describe(self) -> str:
        """The settings, such as "k=5, l2, uniform" or "C=0.03"."""
        return self.kind(**self.params).describe()

    def row(self) -> dict[str, Any]:
        names = {"features": self.features, "classifier": self.classifier}
        return names | {"setting": self.describe(), "validation": self.validation_accuracy}

    def measured(self, measure: str) -> float | None:
        if measure == "balanced":
            return self.validation_balanced_accuracy
        return self.validation_accuracy


@dataclass(frozen=True)
class Grid:
    """The settings to try on each kind of features."""

    kinds: tuple[type[Classifier], ...]
    asked: Asked = field(default_factory=dict)
    measure: str = "accuracy"
    is_named: bool = True  # whether the user chose the kinds

    def __post_init__(self) -> None:
        check_choice("--measure", self.measure, MEASURES)
        for option in self.asked:
            if not any(option in kind.options for kind in self.kinds):
                names = [name for name, kind in CLASSIFIERS.items() if option in kind.options]
                raise LookalikeError(
                    f"--{option} is for {' and '.join(names)}: add {names[-1]} to --classifier."
                )

    def to_json(self) -> dict[str, Any]:
        names = [kind.name for kind in self.kinds]
        return {"classifiers": names, "asked": dict(self.asked), "named": self.is_named}

    @classmethod
    def from_json(cls, fields: dict[str, Any], measure: str) -> "Grid":
        kinds = tuple(KINDS[name] for name in fields["classifiers"])
        asked = {option: tuple(values) for option, values in fields["asked"].items()}
        return cls(kinds, asked, measure, fields["named"])

    def has_one_setting(self) -> bool:
        return sum(len(kind.grid(self.asked)) for kind in self.kinds) == 1

    def only(self, candidate: Candidate) -> "Grid":
        """The grid that holds just this candidate's setting."""
        asked = {option: (value,) for option, value in candidate.params.items()}
        return Grid((candidate.kind,), asked, self.measure)
