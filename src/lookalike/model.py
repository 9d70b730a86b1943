"""A fitted classifier: features, training rows, and the rule that turns vectors into labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lookalike.arrays import Array, concatenate, spans
from lookalike.classifiers.base import Classifier, LabelledVectors
from lookalike.compute.workers import Workers
from lookalike.data import Dataset, Inputs, InputSpec, Label, load_inputs, natural_order
from lookalike.errors import LookalikeError
from lookalike.features import Features
from lookalike.features.standardised import Standardised
from lookalike.neighbors import NeighborIndex
from lookalike.selection.likeness import Looks

MOST_PROBABILITIES = 2**22


@dataclass(frozen=True)
class TrainingRows:
    """What a model keeps of the images that it was fitted on."""

    vectors: Array
    labels: Array  # positions in the model's classes
    hashes: Array
    signatures: Array  # to recognise near copies
    names: Sequence[str]
    palettes: Array  # with the signatures, to recognise relatives; of no width in format 1
    group_keys: Array | None

    @classmethod
    def of(cls, dataset: Dataset, vectors: Array, looks: Looks) -> Self:
        known = dataset.labels, dataset.samples.hashes, looks.signatures, dataset.names
        return cls(vectors, *known, looks.palettes, dataset.group_keys)

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Prediction:
    path: str
    label: Label | None  # None, as is `unknown`, where the input could not be read
    probabilities: dict[Label, float]  # likeliest first
    unknown: bool | None
    error: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {
            **vars(self),
            "label": None if self.label is None else str(self.label),
            "probabilities": {str(label): p for label, p in self.probabilities.items()},
        }


@dataclass(frozen=True)
class Neighbor:
    path: str
    label: Label
    distance: float
    row: int  # among the model's training rows


@dataclass(eq=False, repr=False)
class Model:
    """Takes paths, folders, PIL images or arrays; a model trained on vectors takes vectors."""

    features: Features
    classifier: Classifier
    classes: list[Label]
    rows: TrainingRows
    balanced: bool = False  # whether each class weighs the same, however rare
    unknown_distance: float | None = None
    spec: InputSpec = field(default_factory=InputSpec)  # of images
    independent: bool = False  # whether it will meet the objects that it was trained on
    workers: Workers = field(default_factory=Workers.create)

    def predict(self, images: Any) -> Array:
        """The label of each image."""
        vectors = self.embed(images)
        best = [self.probabilities(vectors[rows]).argmax(axis=1) for rows in self._blocks(vectors)]
        return np.asarray(self.classes)[np.concatenate(best) if best else []]

    def predict_proba(self, images: Any) -> Array:
        """Calibrated probabilities, (images, classes)."""
        return self.probabilities(self.embed(images))

    def classify(
        self, images: Any, top: int | None = None, exclude: Sequence[str] = ()
    ) -> list[Prediction]:
        """A full answer for every input, unreadable ones too, with its `top` likeliest classes."""
        return list(self.answers(self.load_inputs(images, exclude), top))

    def answers(
        self, inputs: Inputs, top: int | None = None, remember: bool = True
    ) -> Iterator[Prediction]:
        """In order. Only a block of rows has its probabilities in memory at a time.

        Without `remember`, the cache of vectors is neither read nor written.
        """

        def readable() -> Iterator[tuple[dict[Label, float], bool]]:
            extract = self.features.extract if remember else self.features.extract_once
            vectors = extract(inputs.samples, self.workers)
            for rows in self._blocks(vectors):
                probabilities, unknown = self.answer(vectors[rows])
                for row, is_far in zip(probabilities, unknown.tolist(), strict=True):
                    order = [row.argmax()] if top == 1 else np.argsort(-row, kind="stable")[:top]
                    yield {self.classes[c]: float(row[c]) for c in order}, is_far

        return in_order(inputs, readable())

    def similar(self, image: Any, k: int | None = None) -> list[Neighbor]:
        """The `k` training images nearest to one image, nearest first; by default up to 10."""
        vector = self.embed(image)
        if len(vector) != 1:
            raise LookalikeError(f"similar takes one image, and was given {len(vector)}.")
        distances, rows = self.index.search(vector, min(10, len(self.rows)) if k is None else k)
        return [
            Neighbor(self.rows.names[row], self.classes[self.rows.labels[row]], distance, row)
            for distance, row in zip(distances[0].tolist(), rows[0].tolist(), strict=True)
        ]

    def embed(self, images: Any) -> Array:
        """The vectors that the classifier sees."""
        return self.features.extract(self.load_inputs(images).strict(), self.workers)

    def probabilities(self, vectors: Array) -> Array:
        return self.classifier.calibration.probabilities(
            self.classifier.scores(vectors, self.training)
        )

    def answer(self, vectors: Array) -> tuple[Array, Array]:
        """The probabilities, and whether each vector is far from every training row."""
        if isinstance(self.features, Standardised):
            scores, gaps = self.classifier.scores(vectors, self.training), self.gaps(vectors)
        else:  # a vote's search gives both
            scores, gaps = self.classifier.scores_and_gaps(vectors, self.training, self.metric)
        limit = np.inf if self.unknown_distance is None else self.unknown_distance
        return self.classifier.calibration.probabilities(scores), gaps > limit

    def fit(self) -> Self:
        return replace(self, classifier=self.classifier.fit(self.training))

    def extended(self, dataset: Dataset, vectors: Array) -> Self:
        """The same settings, fitted on this model's rows and on these, new classes included."""
        labels, merged = match_classes(dataset, self.classes)
        classes = natural_order(merged)
        position = {str(label): number for number, label in enumerate(classes)}
        moved = np.array([position[str(label)] for label in merged])
        old, new = (
            self.rows,
            TrainingRows.of(dataset, vectors, Looks.of(dataset.samples, self.workers)),
        )
        keys = [
            np.zeros(len(x), np.uint64) if x.group_keys is None else x.group_keys
            for x in (old, new)
        ]
        rows = TrainingRows(
            concatenate([old.vectors, new.vectors]),
            moved[np.concatenate([old.labels, labels])],
            np.concatenate([old.hashes, new.hashes]),
            concatenate([old.signatures, new.signatures]),
            [*old.names, *new.names],
            concatenate([old.palettes, new.palettes[:, : old.palettes.shape[1]]]),
            None if old.group_keys is None and new.group_keys is None else np.concatenate(keys),
        )
        return replace(self, classes=classes, rows=rows).fit()

    @property
    def params(self) -> dict[str, Any]:
        return self.classifier.params

    @property
    def metric(self) -> str:
        """What "near" means for this model."""
        return self.params.get("metric", "cosine" if self.features.strength else "l2")

    @property
    def index(self) -> NeighborIndex:
        return self.training.index(self.metric)

    def gaps(self, vectors: Array, **apart: Any) -> Array:
        """How far each is from the training rows. Among layers, the class token tells that best."""
        if not isinstance(self.features, Standardised):
            return self.index.search(vectors, 1, **apart)[0][:, 0]
        tokens = self.features.standardiser.class_tokens(vectors)
        return self._class_tokens.search(tokens, 1, **apart)[0][:, 0]

    @cached_property
    def _class_tokens(self) -> NeighborIndex:
        assert isinstance(self.features, Standardised)
        tokens = self.features.standardiser.class_tokens(self.rows.vectors)
        return NeighborIndex(tokens, "cosine", workers=self.workers)

    @cached_property
    def training(self) -> LabelledVectors:
        rows, count = self.rows, len(self.classes)
        return LabelledVectors(rows.vectors, rows.labels, count, self.balanced, self.workers)

    def _blocks(self, vectors: Array) -> list[slice]:
        return spans(len(vectors), max(1, MOST_PROBABILITIES // len(self.classes)))

    def load_inputs(self, images: Any, exclude: Sequence[str] = ()) -> Inputs:
        expect: Any = "vectors" if self.features.name == "vectors" else self.spec
        return load_inputs(images, exclude=exclude, expect=expect, workers=self.workers)

    def __repr__(self) -> str:
        return (
            f"<Model: {self.classifier.name} {self.params} "
            f"on {self.features.describe()}, "
            f"{len(self.classes)} classes, {len(self.rows):,} training rows>"
        )


def in_order(
    inputs: Inputs, answered: Iterator[tuple[dict[Label, float], bool | None]]
) -> Iterator[Prediction]:
    """A prediction for each input, from the probabilities and `unknown` of the readable ones."""
    for position, name in enumerate(inputs.names):
        if position in inputs.errors:
            yield Prediction(name, None, {}, None, inputs.errors[position])
        else:
            ranked, is_far = next(answered)
            yield Prediction(name, next(iter(ranked)), ranked, is_far)


def match_classes(dataset: Dataset, known: Sequence[Label]) -> tuple[Array, list[Label]]:
    """The rows' labels as positions in a list: `known`, then the other classes that occur."""
    classes = list(known)
    position = {str(label): number for number, label in enumerate(classes)}
    moved = np.zeros(len(dataset.classes), np.intp)
    for number in np.unique(dataset.labels):
        label = dataset.classes[number]
        if str(label) not in position:
            position[str(label)] = len(classes)
            classes.append(label)
        moved[number] = position[str(label)]
    return moved[dataset.labels], classes
