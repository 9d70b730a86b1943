"""The pages of a run, a stress test and an inspection: choosing what to show."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from PIL import Image

from lookalike.arrays import Array
from lookalike.classifiers.linear import LinearModel
from lookalike.compute.workers import Workers
from lookalike.data import SPLIT_NAMES, Images
from lookalike.diagnostics.inspection import Inspection
from lookalike.diagnostics.notes import family_notes
from lookalike.diagnostics.stress import Stress
from lookalike.errors import LookalikeError
from lookalike.features.attribution import has_tokens
from lookalike.model import Model
from lookalike.report.confusion import arrange_confusion
from lookalike.report.heat_maps import heat_map
from lookalike.report.plots import (
    Plot,
    calibration_plot,
    learning_plot,
    precision_plot,
    tuning_plots,
)
from lookalike.report.rendering import render
from lookalike.report.thumbnails import (
    LARGE_SIDE,
    SMALL_SIDE,
    affordable_side,
    data_uri,
    largest_side,
    thumbnails,
)
from lookalike.result import Evaluation, Result
from lookalike.selection.families import Families
from lookalike.selection.linkage import members

MOST_CARDS = 18  # mistakes, and suspect labels
MOST_COPIES = 8  # leaks, and sets of duplicates
MOST_IN_SET = 4
MOST_IN_FAMILY = 8
MOST_TEMPLATES = 100
MOST_SKIPPED = 50
SURE = 0.9
PROMISES = (0.9, 0.95, 0.98, 0.99)
MOST_HEAT_MAPS, HEAT_SIDE = 4, 320
MOST_CLASSES = 24
MOST_TYPICAL = 2  # at each end of a class


@dataclass(frozen=True)
class Answers:
    """What the model said of each test image, by its position in the `Evaluation`."""

    rows: list[int]
    labels: list[str]
    confidence: Array
    correct: Array

    @classmethod
    def of(cls, test: Evaluation) -> "Answers":
        given = test.probabilities.argmax(axis=1)
        names = list(test.score.per_class)
        labels = [names[label] for label in given.tolist()]
        return cls(test.rows.tolist(), labels, test.probabilities.max(axis=1), given == test.labels)

    @property
    def surest_mistakes(self) -> list[int]:
        wrong = np.flatnonzero(~self.correct)
        return wrong[np.argsort(-self.confidence[wrong], kind="stable")].tolist()


def render_report(result: Result, workers: Workers) -> str:
    """The whole page."""
    dataset, test, examples = result.dataset, result.test, result.examples
    suspects = result.suspects[:MOST_CARDS]
    leaks = result.plan.leaks[:MOST_COPIES].tolist()
    copies = _telling_duplicates(result)
    large = [suspect.row for suspect in suspects]
    small = [row for rows in (*leaks, *copies) for row in rows[:MOST_IN_SET]]
    families = _telling_families(result.families)
    small += [row for rows in families for row in rows[:MOST_IN_FAMILY]]
    tested = {}
    if test:
        answers, confusion = Answers.of(test), arrange_confusion(test)
        mistakes = answers.surest_mistakes[:MOST_CARDS]
        large += test.rows[mistakes].tolist()
        for gallery in confusion.galleries:
            small += test.rows[gallery.positions[: confusion.shown]].tolist()
        if examples:
            small += [*test.rows[examples.positions], *examples.neighbors.flat]
        tested = {
            "answers": answers,
            "confusion": confusion,
            "mistakes": mistakes,
            "heat_maps": _heat_maps(result, answers, mistakes),
            "calibration": calibration_plot(test.score),
            "sure": SURE,
            "when_sure": answers.correct[answers.confidence >= SURE],
        }
    return render(
        "report.html",
        result=result,
        data=dataset,
        test=test,
        noun=dataset.noun,
        label_of=lambda row: str(dataset.classes[dataset.labels[row]]),
        tuning=tuning_plots(result),
        learning=result.learning_curve and learning_plot(result.learning_curve, dataset.noun),
        rules=_rules(result.model),
        suspects=suspects,
        leaks=leaks,
        copies=copies,
        families=families,
        most_in_set=MOST_IN_SET,
        most_in_family=MOST_IN_FAMILY,
        side_of=lambda row: "test" if row in result.plan.test else "training",
        skipped=dataset.skipped[:MOST_SKIPPED],
        templates=_class_templates(result.model),
        large=thumbnails(dataset.samples, large, LARGE_SIDE, workers),
        small=thumbnails(dataset.samples, small, affordable_side(dataset.samples, small), workers),
        side=largest_side(dataset.samples),
        **tested,
    )


def render_inspection(inspection: Inspection, workers: Workers) -> str:
    dataset, families = inspection.dataset, _telling_families(inspection.families)
    copies = inspection.duplicates[: 3 * MOST_COPIES]
    small = [row for rows in (*families, *copies) for row in rows[:MOST_IN_FAMILY]]
    return render(
        "inspection.html",
        inspection=inspection,
        data=dataset,
        families=families,
        copies=copies,
        notes=family_notes(dataset, inspection.families),
        label_of=lambda row: str(dataset.classes[dataset.labels[row]]),
        side_of=lambda row: SPLIT_NAMES[dataset.splits[row]],
        most_in_family=MOST_IN_FAMILY,
        small=thumbnails(dataset.samples, small, affordable_side(dataset.samples, small), workers),
        side=largest_side(dataset.samples),
    )


def _heat_maps(result: Result, answers: Answers, mistakes: list[int]) -> dict[int, str]:
    """By position in the test. Where the features need many slow passes, there are none."""
    model, samples, maps = result.model, result.dataset.samples, {}
    if isinstance(samples, Images) and (
        has_tokens(model.features) or not model.features.operations
    ):
        for position in mistakes[:MOST_HEAT_MAPS]:
            with suppress(LookalikeError):  # a file that has gone since must not cost a whole run
                image = samples.take([answers.rows[position]])
                side = min(HEAT_SIDE, 4 * int(image.sizes.max()))
                maps[position] = data_uri(
                    heat_map(model, image, answers.labels[position], side), 3 * side
                )
    return maps


def _rules(model: Model) -> tuple[Plot, dict[float, float]] | None:
    """The plot, and the share that each usual promise would accept."""
    if len(steps := model.held_out.precisions() if model.held_out else []) < 2:
        return None
    shares = {
        p: max((share for _, share, _, bound in steps if bound >= p), default=0) for p in PROMISES
    }
    return precision_plot(steps), shares


def _telling_families(families: Families) -> list[list[int]]:
    """From the largest down to middling ones, each with its rows spread over its whole length."""
    ranked = sorted(members(families.shown) if families.evidence else [], key=len, reverse=True)
    picked = ranked[:: 1 + len(ranked) // (2 * MOST_COPIES)][:MOST_COPIES]
    steps = [max(1, len(rows) // MOST_IN_FAMILY) for rows in picked]
    return [
        [row for first in range(step) for row in rows[first::step]]
        for rows, step in zip(picked, steps, strict=True)
    ]


def _telling_duplicates(result: Result) -> list[list[int]]:
    """Sets of copies under two labels, then those that are not leaks, which have their own list."""
    labels, leaked = result.dataset.labels, set(result.plan.leaks[:, 0].tolist())
    conflicts, others = [], []
    for rows in result.plan.duplicates:
        if len(set(labels[rows].tolist())) > 1:
            conflicts.append(rows)
        elif leaked.isdisjoint(rows):
            others.append(rows)
    return (conflicts + others)[:MOST_COPIES]


def _class_templates(model: Model) -> dict[str, str]:
    """Each class's weights as a picture, in which mid-grey is zero."""
    shape = model.features.image_shape
    by_class = model.classifier.weights if isinstance(model.classifier, LinearModel) else None
    if by_class is None or shape is None:
        return {}
    templates = {}
    for label, weights in zip(model.classes[:MOST_TEMPLATES], by_class, strict=False):
        pixels = np.round(127.5 + 127.5 * weights / (np.abs(weights).max() or 1)).astype(np.uint8)
        rgb = np.broadcast_to(pixels.reshape(shape), (*shape[:2], 3))
        templates[str(label)] = data_uri(Image.fromarray(rgb), SMALL_SIDE)
    return templates


def render_stress(stress: Stress, workers: Workers) -> str:
    """The whole page."""
    classes = []
    for variation in stress.variation[:MOST_CLASSES]:
        typical = variation.ranked[: min(MOST_TYPICAL, (len(variation.ranked) + 1) // 2)]
        classes.append((variation, typical, variation.ranked[len(typical) :][-MOST_TYPICAL:]))
    rows = [row for _, typical, unusual in classes for row in typical + unusual]
    original, *distorted = map(data_uri, stress.example)
    return render(
        "stress.html",
        stress=stress,
        data=stress.sample,
        ranked=sorted(stress.difficulties, key=lambda difficulty: sum(difficulty.accuracies)),
        original=original,
        distorted=distorted,
        classes=classes,
        large=thumbnails(stress.sample.samples, rows, LARGE_SIDE, workers),
        side=largest_side(stress.sample.samples),
    )
