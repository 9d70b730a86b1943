"""Scoring several models on the same images, none of which any of them has met."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from lookalike.data import Dataset
from lookalike.diagnostics.evaluation import evaluate
from lookalike.errors import LookalikeError, counted
from lookalike.metrics import paired_interval
from lookalike.model import Model
from lookalike.result import Evaluation
from lookalike.selection.linkage import connect


@dataclass(frozen=True)
class Difference:
    value: float  # a later run's accuracy, less the first's
    interval: tuple[float, float]  # 95%


@dataclass(frozen=True)
class Comparison:
    runs: list[str]
    count: int
    left_out: int  # fitted on by some run, or related to such an image
    accuracies: list[float]
    differences: list[Difference]

    @property
    def verdicts(self) -> list[str]:
        first, sentences = self.runs[0], []
        for run, difference in zip(self.runs[1:], self.differences, strict=True):
            low, high = (100 * end for end in difference.interval)
            gap = f"{100 * difference.value:+.1f} points (95% interval {low:+.1f} to {high:+.1f})"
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


def compare(models: list[Model], names: list[str], dataset: Dataset) -> Comparison:
    scored = list(_evaluations(models, dataset))
    rows = reduce(np.intersect1d, (each.rows[~each.leaked] for each in scored))
    offered = len(scored[0].rows) + scored[0].left_out
    if not len(rows):
        raise LookalikeError(
            f"Of the {counted(offered, dataset.noun)} of {dataset.name}, each was fitted on by "
            "some run, or is related to one that was: give images that none has seen."
        )
    right, families = [], np.arange(len(rows))
    for each in scored:
        at = np.searchsorted(each.rows, rows)
        right.append(1.0 * (each.probabilities.argmax(axis=1) == each.labels)[at])
        if each.families is not None:
            families = connect(
                len(rows), np.column_stack([np.arange(len(rows)), families]), each.families[at]
            )
    gains = [later - right[0] for later in right[1:]]
    differences = [
        Difference(float(each.mean()), paired_interval(each, families)) for each in gains
    ]
    return Comparison(
        names, len(rows), offered - len(rows), [float(r.mean()) for r in right], differences
    )
