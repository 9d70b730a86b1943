"""Scoring several models on the same images, none of which any of them has met."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from lookalike.data import Dataset, Vectors
from lookalike.diagnostics.evaluation import evaluate
from lookalike.errors import LookalikeError
from lookalike.metrics import balancing_weights, paired_interval
from lookalike.model import Model
from lookalike.result import Evaluation, Result, html_table
from lookalike.selection.linkage import connect

_PROBES = 200  # vectors


@dataclass(frozen=True)
class Difference:
    value: float  # a later run's score, less the first's
    interval: tuple[float, float]  # 95%


@dataclass(frozen=True)
class Comparison:
    runs: list[str]
    count: int
    left_out: int  # fitted on by some run, or related to such an image
    accuracies: list[float]
    differences: list[Difference]  # in the measure
    balanced_accuracies: list[float]
    measure: str

    @property
    def verdicts(self) -> list[str]:
        first, sentences = self.runs[0], []
        for run, difference in zip(self.runs[1:], self.differences, strict=True):
            low, high = (100 * end for end in difference.interval)
            gap = f"{100 * difference.value:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"
            gap += " of balanced accuracy" * (self.measure == "balanced")
            if low > 0 or high < 0:
                sentences.append(
                    f"{run} is {'better' if low > 0 else 'worse'} than {first}: {gap}."
                )
            else:
                sentences.append(f"These images can't tell {run} from {first}: {gap}.")
        return sentences

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "differences": list(map(vars, self.differences)),
            "verdicts": self.verdicts,
        }

    def _repr_html_(self) -> str:
        names = "run", "accuracy", "balanced_accuracy", "verdict"
        rows = zip(
            self.runs, self.accuracies, self.balanced_accuracies, ["", *self.verdicts], strict=True
        )
        return html_table([dict(zip(names, row, strict=True)) for row in rows])


def _evaluations(models: list[Model], dataset: Dataset) -> Iterator[Evaluation]:
    """Models of the same rows and features have the same relatives, which are sought once."""
    known: dict[tuple[Any, ...], Evaluation] = {}
    for model in models:
        samples = dataset.samples.on_scale(model.spec.scale, model.workers)
        rows, features = model.rows, model.features
        arrays = (x.tobytes() for x in (rows.hashes, rows.labels, rows.group_keys) if x is not None)
        key = features.describe(), model.independent, *model.classes, *rows.names, *arrays
        if twin := known.get(key):
            vectors = features.extract(samples.take(twin.rows), model.workers)
            yield replace(twin, probabilities=model.probabilities(vectors))
        else:
            known[key] = evaluate(model, replace(dataset, samples=samples))
            yield known[key]


def _check_one_encoder(models: list[Model], names: list[str], dataset: Dataset) -> None:
    """Two encoders' vectors may have one length, and each means nothing to the other's model."""
    shared = reduce(np.intersect1d, (model.rows.hashes for model in models))
    if len(shared) or not isinstance(dataset.samples, Vectors):
        return
    probes = dataset.samples.take(np.arange(0, len(dataset), 1 + len(dataset) // _PROBES))
    strange = [m.answer(m.features.extract(probes, m.workers))[1].mean() for m in models]
    stranger, native = np.argmax(strange), np.argmin(strange)
    if strange[native] < 0.5 < strange[stranger]:
        raise LookalikeError(
            f"These vectors are like those of {names[native]}, and unlike those of "
            f"{names[stranger]}, as another encoder's would be: evaluate each run on its own "
            "vectors or, in Python, pass the results to lookalike.compare without data."
        )


def compare(models: list[Model], names: list[str], dataset: Dataset, measure: str) -> Comparison:
    _check_one_encoder(models, names, dataset)
    scored = list(_evaluations(models, dataset))
    return _paired(scored, names, measure, f"{dataset.noun}s of {dataset.name}")


def compare_tests(results: list[Result], names: list[str], measure: str) -> Comparison:
    """By their own tests, whose rows are matched by content or else by their order.

    Rows that only share their labels would still give a sound interval, though a wider one.
    """
    is_same = len({result.test_fingerprint for result in results}) == 1
    scored, sequences = [], set()
    for result, name in zip(results, names, strict=True):
        if (test := result.test) is None:
            raise LookalikeError(f"{name} was not tested: give compare the data to test it on.")
        keys = result.dataset.samples.hashes[test.rows] if is_same else test.rows
        order = np.lexsort([test.rows, result.dataset.labels[test.rows] * is_same, keys])
        scored.append(replace(test, rows=np.argsort(order)))
        sequences.add(tuple(test.classes[label] for label in test.labels[order]))
    if len(sequences) > 1:
        raise LookalikeError(
            "These runs had other tests: train each with test= the same images in the same order, "
            "or give compare the data to test them on."
        )
    return _paired(scored, names, measure, "test rows")


def _paired(scored: list[Evaluation], names: list[str], measure: str, what: str) -> Comparison:
    rows = reduce(np.intersect1d, (each.rows[~each.leaked] for each in scored))
    offered = len(scored[0].rows) + scored[0].left_out
    if not len(rows):
        raise LookalikeError(
            f"Of the {offered:,} {what}, each was fitted on by some run, or is related to one "
            "that was: give images that none has seen."
        )
    right, families = [], np.arange(len(rows))
    for each in scored:
        at = np.intersect1d(each.rows, rows, return_indices=True)[1]
        right.append(1.0 * (each.probabilities.argmax(axis=1) == each.labels)[at])
        if each.families is not None:
            families = connect(
                len(rows), np.column_stack([np.arange(len(rows)), families]), each.families[at]
            )
    balancing = balancing_weights(each.labels[at])
    weights = balancing if measure == "balanced" else None
    differences = [
        Difference(
            float(np.average(gain, weights=weights)), paired_interval(gain, families, weights)
        )
        for gain in (later - right[0] for later in right[1:])
    ]
    plain, balanced = (np.average(right, 1, each).tolist() for each in (None, balancing))
    return Comparison(names, len(rows), offered - len(rows), plain, differences, balanced, measure)
