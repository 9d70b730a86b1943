"""stress.html: choosing what to show of a `Stress`."""

from lookalike.diagnostics.stress import Stress
from lookalike.report.page import render
from lookalike.report.thumbnails import LARGE_SIDE, data_uri, largest_side, thumbnails
from lookalike.workers import Workers

MOST_CLASSES = 24
MOST_TYPICAL = 2  # at each end of a class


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
