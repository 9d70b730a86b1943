"""Everything that an experiment found. The report, the terminal and result.json only show it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from lookalike.arrays import Array
from lookalike.classifiers import KINDS
from lookalike.data import Dataset, Label
from lookalike.metrics import Score, score
from lookalike.model import Model
from lookalike.rules import Outcome
from lookalike.selection.candidates import Candidate
from lookalike.selection.families import Families
from lookalike.selection.plan import SplitPlan
from lookalike.training_rows import TrainingRows

if TYPE_CHECKING:  # a prediction need not load the tuning
    from lookalike.selection.fine_tuning import FineTuning

FORMAT_VERSION = 1
NEGLECT = 0.05  # by which the balanced accuracy trails the plain one
ANSWER_COLUMNS = "path", "label", "predicted", "probability", "correct"


@dataclass(frozen=True, repr=False)
class Evaluation:
    """A model's answers for labelled rows that it was not fitted on."""

    rows: Array  # of the data set
    labels: Array  # positions in `classes`
    classes: list[Label]  # the model's, then those that it doesn't know
    probabilities: Array  # (rows, the model's classes)
    leaked: Array  # which rows have a copy or a relative among the training images
    left_out: int = 0  # images not scored, because the model was fitted on them
    families: Array | None = None  # of each row
    leaks: list[tuple[str, str]] = field(default_factory=list)  # by name: test, then training
    paths: Sequence[str] = ()  # of the rows
    under_rule: Outcome | None = None

    @cached_property
    def score(self) -> Score:
        names = [str(label) for label in self.classes]
        return score(self.probabilities, self.labels, names, self.families)

    @cached_property
    def without_leaks(self) -> Score | None:
        """None where nothing leaks, or everything does."""
        if self.leaked.all() or not self.leaked.any():
            return None
        clean = ~self.leaked
        names, families = (
            list(self.score.per_class),
            None if self.families is None else self.families[clean],
        )
        return score(self.probabilities[clean], self.labels[clean], names, families)

    @property
    def accuracy(self) -> float:
        return self.score.accuracy

    @property
    def interval(self) -> tuple[float, float]:
        return self.score.interval

    @property
    def count(self) -> int:
        return self.score.count

    @property
    def family_count(self) -> int:
        return self.count if self.families is None else len(np.unique(self.families))

    @property
    def unseen_classes(self) -> list[Label]:
        """Classes that the model has no example of. Their images count as wrong."""
        return self.classes[self.probabilities.shape[1] :]

    @property
    def neglected_classes(self) -> list[str]:
        """Where the accuracy hides rare classes that do badly: those, the worst first."""
        if self.score.balanced_accuracy >= self.accuracy - NEGLECT:
            return []
        recalls = {
            name: x.recall for name, x in self.score.per_class.items() if x.recall is not None
        }
        weak = [name for name, recall in recalls.items() if recall < self.accuracy - NEGLECT]
        return sorted(weak, key=recalls.__getitem__)

    def answers(self) -> Iterator[tuple[str, Label, Label, float, bool]]:
        """A row of ANSWER_COLUMNS for each image."""
        best = self.probabilities.argmax(axis=1).tolist(), self.probabilities.max(axis=1).tolist()
        for path, label, predicted, p in zip(self.paths, self.labels.tolist(), *best, strict=True):
            yield (
                path,
                self.classes[label],
                self.classes[predicted],
                round(p, 6),
                label == predicted,
            )

    def to_json(self) -> dict[str, Any]:
        clean = self.without_leaks
        return {
            **self.score.to_json(),
            "left_out": self.left_out,
            "unseen_classes": [str(label) for label in self.unseen_classes],
            "leaked": int(self.leaked.sum()),
            "leaks": [{"test": test, "train": train} for test, train in self.leaks],
            "families": self.family_count,
            "without_leaks": clean
            and {"accuracy": clean.accuracy, "interval": clean.interval, "count": clean.count},
        } | ({"under_rule": asdict(self.under_rule)} if self.under_rule else {})

    def __repr__(self) -> str:
        low, high = self.interval
        leaks = f", of which {self.leaked.sum():,} leaked" if self.leaked.any() else ""
        return (
            f"<Evaluation: {self.accuracy:.2%} of {self.count:,} ({low:.1%} to {high:.1%}){leaks}>"
        )


@dataclass(frozen=True)
class Suspect:
    """A training image that the other training images would label differently."""

    row: int  # of the data set
    path: str
    label: str
    suggested: str
    probability: float  # of its own label: the lower, the likelier that the label is wrong


@dataclass(frozen=True)
class Examples:
    """A few test images, right and wrong, beside their nearest training images."""

    positions: Array  # (m,), in the test's `Evaluation`
    neighbors: Array  # (m, up to 10), rows of the data set
    distances: Array


@dataclass(frozen=True)
class LearningCurve:
    """Validation accuracy by the number of training rows. Each has about twice the one before."""

    sizes: list[int]
    accuracies: list[float]
    intervals: list[tuple[float, float]]
    last_gain: tuple[float, float]  # the 95% interval of what the last doubling brought

    def describe(self, noun: str) -> str:
        (*_, before, after), (low, high) = self.accuracies, self.last_gain
        step = (
            f"going from {self.sizes[-2]:,} to {self.sizes[-1]:,} took the validation accuracy "
            f"from {before:.1%} to {after:.1%}"
        )
        if low > 0 and after - before >= 0.01:
            return f"More {noun}s would probably help: {step}."
        if high < 0.02 or low > 0:
            return f"More {noun}s like these would help little: {step}."
        return f"Whether more {noun}s would help is not plain: {step}, which may be chance."


@dataclass(frozen=True, repr=False)
class Result:
    dataset: Dataset
    plan: SplitPlan
    model: Model
    measure: str  # what tuning aimed at: accuracy or balanced
    seed: int
    candidates: list[Candidate]
    chosen: Candidate
    suspects: list[Suspect]  # likeliest first
    checked_labels: int  # how many training images had an out-of-fold prediction
    test: Evaluation | None = None  # None if the test set was left unused, or is empty
    test_rows: TrainingRows | None = None  # labelled as in `dataset`; kept, for `add` to test again
    learning_curve: LearningCurve | None = None
    fine_tuning: "FineTuning | None" = None  # under `--effort best`
    examples: Examples | None = None
    final: bool = False  # whether the model was refitted on the test rows after the test
    notes: list[str] = field(default_factory=list)  # what the user should know, in sentences
    earlier_tests: int = 0  # runs beside this one that scored the same test set
    folder: Path | None = None  # where the run was saved

    @property
    def classes(self) -> list[Label]:
        return self.model.classes

    @property
    def training_set(self) -> Dataset:
        """The rows that were not the test, as a data set with no splits."""
        rows = self.dataset.take(np.sort(self.plan.training))
        return replace(rows, splits=np.zeros_like(rows.splits))

    @property
    def test_set(self) -> Dataset:
        return self.dataset.take(np.sort(self.plan.test))

    @property
    def families(self) -> Families:
        return self.plan.kinship.families

    def describe_families(self) -> str | None:
        """What was found, where that matters."""
        if not self.families.evidence:
            return None
        found = self.families.describe(self.dataset.noun)
        sentences = [f"{found}. Each stays on one side of every split that lookalike makes."]
        random, honest = self.families.random_accuracy, self.chosen.validation_accuracy
        if random is not None and honest is not None:
            sentences.append(
                f"A random split would have claimed {random:.1%} for the validation accuracy, "
                f"not {honest:.1%}."
            )
        return " ".join(sentences)

    @property
    def ladder(self) -> list[Candidate]:
        """The best candidate of each classifier on each kind of features."""
        rungs: dict[str, dict[str, Candidate]] = {}
        for candidate in self.candidates:
            rung = rungs.setdefault(candidate.features, {})
            rival = rung.get(candidate.classifier, candidate)
            rung[candidate.classifier] = max(rival, candidate, key=self.standing)
        return [rung[name] for rung in rungs.values() for name in KINDS if name in rung]

    @property
    def test_fingerprint(self) -> str:
        """The same for any run that tests on these images, whatever their names and order."""
        return xxhash.xxh3_64_hexdigest(np.sort(self.dataset.samples.hashes[self.plan.test]).data)

    def describe_validation(self) -> str:
        folds = self.plan.folds
        scored = np.count_nonzero(folds >= 0)
        if self.chosen.validation_accuracy is None:
            return "no validation"
        if folds.max() == 0:
            return f"a validation split of {scored:,}"
        return f"{folds.max() + 1}-fold cross-validation on {scored:,}"

    def to_json(self) -> dict[str, Any]:
        names = self.dataset.names
        test = self.test and {
            **self.test.to_json(),
            "fingerprint": self.test_fingerprint,
            "earlier_runs": self.earlier_tests,
        }
        return {
            "format": FORMAT_VERSION,
            "data": self.dataset.name,
            "classes": [str(label) for label in self.classes],
            "skipped": [asdict(skipped) for skipped in self.dataset.skipped],
            "counts": {"train": len(self.plan.training), "test": len(self.plan.test)},
            "seed": self.seed,
            "measure": self.measure,
            "validation": self.describe_validation(),
            "candidates": [asdict(candidate) for candidate in self.candidates],
            "chosen": asdict(self.chosen),
            "features": self.model.features.describe(),
            "test": test,
            "final": self.final,
            "duplicates": [[names[row] for row in rows] for rows in self.plan.duplicates],
            "leaks": [{"test": names[a], "train": names[b]} for a, b in self.plan.leaks.tolist()],
            "families": self.families.to_json(self.dataset),
            "checked_labels": self.checked_labels,
            "suspects": [
                {key: value for key, value in asdict(suspect).items() if key != "row"}
                for suspect in self.suspects
            ],
            "learning_curve": self.learning_curve and asdict(self.learning_curve),
            "fine_tuning": self.fine_tuning and asdict(self.fine_tuning),
            "notes": self.notes,
        }

    def summary(self) -> dict[str, Any]:
        """The run as one flat row, for a table of several."""
        test = self.test
        return {
            "data": self.dataset.name,
            "train": len(self.plan.training),
            "test": len(self.plan.test),
            **self.chosen.row(),
            "accuracy": test and test.accuracy,
            "low": test and test.interval[0],
            "high": test and test.interval[1],
            "balanced_accuracy": test and test.score.balanced_accuracy,
            "leaked": test and int(test.leaked.sum()),
        }

    def table(self) -> list[dict[str, Any]]:
        """The `ladder` as flat rows."""
        return [each.row() | {"chosen": each is self.chosen} for each in self.ladder]

    def _repr_html_(self) -> str:
        return html_table([self.summary()]) + html_table(self.table())

    def standing(self, candidate: Candidate) -> tuple[float, bool]:
        return candidate.measured(self.measure) or 0.0, candidate is self.chosen

    def __repr__(self) -> str:
        return f"<Result: {self.model!r}, tested {self.test!r}>"


def html_table(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.1%}"
        return "" if value is None or value is False else "yes" if value is True else str(value)

    head = "".join(f"<th>{name.replace('_', ' ')}</th>" for name in rows[0])
    lines = ["".join(f"<td>{escape(cell(x))}</td>" for x in row.values()) for row in rows]
    return f"<table><tr>{'</tr><tr>'.join([head, *lines])}</tr></table>"
