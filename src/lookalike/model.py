"""A fitted classifier: features, training rows, and the rule that turns vectors into labels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from lookalike.arrays import Array, spans
from lookalike.classifiers.base import Classifier, LabelledVectors
from lookalike.compute.workers import Workers
from lookalike.data import Images, Inputs, InputSpec, Label, load_inputs
from lookalike.data.labels import label_array
from lookalike.errors import LookalikeError, listed
from lookalike.features import Features
from lookalike.neighbors import NeighborIndex
from lookalike.rules import HeldOut, Rule, make_rule
from lookalike.training_rows import TrainingRows

MOST_PROBABILITIES = 2**22

Answer: TypeAlias = tuple[dict[Label, float], bool | None, bool | None]  # with unknown and accepted


@dataclass(frozen=True)
class Prediction:
    path: str
    label: Label | None  # None, as is `unknown`, where the input could not be read
    probabilities: dict[Label, float]  # the label's first, and then the likeliest
    unknown: bool | None
    error: str | None = None
    accepted: bool | None = None  # under a rule

    @property
    def is_settled(self) -> bool:
        """Whether it needs no person's look: it is accepted or, under no rule, known."""
        return self.unknown is False if self.accepted is None else self.accepted

    def to_json(self) -> dict[str, Any]:
        return {
            **{name: value for name, value in vars(self).items() if name != "accepted"},
            "label": None if self.label is None else str(self.label),
            "probabilities": {str(label): p for label, p in self.probabilities.items()},
        } | ({} if self.accepted is None else {"accepted": self.accepted})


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
    held_out: HeldOut | None = None  # what rules are made from
    test_hashes: Array | None = None  # of the images that were set aside to test it
    tuning: dict[str, Any] = field(default_factory=dict)  # what was tried, for `add` to try again
    workers: Workers = field(default_factory=Workers.create)

    def predict(self, images: Any) -> Array:
        """The label of each image."""
        vectors = self.embed(images)
        best = [self.probabilities(vectors[rows]).argmax(axis=1) for rows in self._blocks(vectors)]
        return label_array(self.classes)[np.concatenate(best) if best else []]

    def predict_proba(self, images: Any) -> Array:
        """Calibrated probabilities, (images, classes)."""
        return self.probabilities(self.embed(images))

    def classify(
        self,
        images: Any,
        top: int | None = None,
        exclude: Sequence[str] = (),
        *,
        precision: float | None = None,
        recall: Any = None,
    ) -> list[Prediction]:
        """A full answer for every input, unreadable ones too, with its `top` likeliest classes.

        With `precision=0.98` or `recall={"crack": 0.95}`, each says whether it is `accepted`.
        """
        rule = self.rule(precision, recall)
        return list(self.answers(self.load_inputs(images, exclude), top, rule))

    def rule(self, precision: float | None = None, recall: Any = None) -> Rule | None:
        return make_rule(self.held_out, self.classes, precision, recall)

    def answers(
        self,
        inputs: Inputs,
        top: int | None = None,
        rule: Rule | None = None,
        once: Workers | None = None,
    ) -> Iterator[Prediction]:
        """In order. Only a block of rows has its probabilities in memory at a time.

        Workers given as `once` compute the vectors with no cache, so nothing of the images is kept.
        """

        def readable() -> Iterator[Answer]:
            extract = self.features.extract_once if once else self.features.extract
            vectors = extract(inputs.samples, once or self.workers)
            classes = np.array(self.classes, object)
            for rows in self._blocks(vectors):
                probabilities, unknown = self.answer(vectors[rows])
                best, accepted = (
                    rule.apply(probabilities, unknown)
                    if rule
                    else (probabilities.argmax(axis=1), None)
                )
                keys = -probabilities
                keys[np.arange(len(best)), best] = -np.inf
                order = best[:, None] if top == 1 else np.argsort(keys, kind="stable")[:, :top]
                columns = classes[order], np.take_along_axis(probabilities, order, 1)
                ranked = map(zip, *(map(np.ndarray.tolist, column) for column in columns))
                verdicts = [None] * len(best) if accepted is None else accepted.tolist()
                yield from zip(map(dict, ranked), unknown.tolist(), verdicts, strict=True)

        return in_order(inputs, readable(), rule is not None)

    def explain(self, image: Any, label: Label | None = None) -> Array:
        """(height, width) floats: what spoke for the label, by default the model's own."""
        from lookalike.features import attribution

        images, workers = self.load_inputs(image).strict(), self.workers.quiet()
        if not isinstance(images, Images) or len(images) != 1:
            raise LookalikeError("explain takes one image, and a model that was trained on images.")
        names = list(map(str, self.classes))
        if label is not None and str(label) not in names:
            raise LookalikeError(f"The model has no class {label!r}: give one of {listed(names)}.")
        own = names.index(str(self.predict(images)[0] if label is None else label))
        odds = -np.bincount(self.rows.labels, minlength=len(names)).astype(float)
        odds[own] = 0  # the label's score, less that of an average training image of another class
        odds /= -odds.sum()
        odds[own] = 1

        def support(vectors: Array) -> Array:
            return self.classifier.scores(vectors, self.training) @ odds

        if attribution.has_tokens(self.features):
            return attribution.by_tokens(self.features, images, support, workers)
        usual = self.rows.vectors[:: 1 + len(self.rows) // 1000].mean(axis=0, dtype=np.float32)
        return attribution.by_covering(self.features, images, usual, support, workers)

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
        if self.features.gist(vectors[:0]) is None:  # a vote's search gives both
            scores, gaps = self.classifier.scores_and_gaps(vectors, self.training, self.metric)
        else:
            scores, gaps = self.classifier.scores(vectors, self.training), self.gaps(vectors)
        limit = np.inf if self.unknown_distance is None else self.unknown_distance
        return self.classifier.calibration.probabilities(scores), gaps > limit

    def fit(self) -> Self:
        return replace(self, classifier=self.classifier.fit(self.training))

    def extended(self, new: TrainingRows, classes: list[Label]) -> Self:
        """The same settings, fitted on this model's rows and on these, new classes included."""
        rows, classes = TrainingRows.joined([(self.rows, self.classes), (new, classes)])
        held_out = self.held_out if classes == self.classes else None
        return replace(self, classes=classes, rows=rows, held_out=held_out).fit()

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
        """How far each is from the training rows."""
        if (gist := self.features.gist(vectors)) is None:
            return self.index.search(vectors, 1, **apart)[0][:, 0]
        return self._gists.search(gist, 1, **apart)[0][:, 0]

    @cached_property
    def _gists(self) -> NeighborIndex:
        return NeighborIndex(self.features.gist(self.rows.vectors), "cosine", workers=self.workers)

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
    inputs: Inputs, answered: Iterator[Answer], has_rule: bool = False
) -> Iterator[Prediction]:
    """A prediction for each input, from the answers for the readable ones."""
    for position, name in enumerate(inputs.names):
        if position in inputs.errors:
            yield Prediction(
                name, None, {}, None, inputs.errors[position], False if has_rule else None
            )
        else:
            ranked, is_far, accepted = next(answered)
            yield Prediction(name, next(iter(ranked)), ranked, is_far, None, accepted)
