"""Where things go in a plot. The `plot` macro draws them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lookalike.classifiers import KINDS
from lookalike.errors import counted
from lookalike.metrics import Score, wilson_interval
from lookalike.report.rendering import percent
from lookalike.result import LearningCurve, Result
from lookalike.selection.candidates import Candidate

CHARACTERS_ACROSS = 32  # of ticks' labels, on a phone
INSET = 4  # percent of the width that stays free beside the first and the last point


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: dict[float, str]
    scale: Callable[[float], float] = float
    inset: float = 0

    def place(self, value: float) -> float:
        """How far along the axis the value lies, in percent."""
        low, high = self.scale(self.low), self.scale(self.high)
        share = (self.scale(value) - low) / (high - low) if high > low else 0.5
        return round(self.inset + share * (100 - 2 * self.inset), 2)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    low: float  # the band around it
    high: float
    tooltip: str
    radius: float = 3
    chosen: bool = False


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    x: Axis
    y: Axis
    series: dict[str, list[Point]]


def tuning_plots(result: Result) -> dict[str, list[Plot]]:
    """For each kind of features, the chosen one first: accuracy against k, against C and so on."""
    validated = [each for each in result.candidates if each.validation_accuracy is not None]
    plots = {}
    for features in dict.fromkeys(each.features for each in (result.chosen, *validated[::-1])):
        tried = [each for each in validated if each.features == features]
        panels = [
            (plot, curves)
            for plot, curves in _curves(tried, result).items()
            if any(len(curve) > 1 for curve in curves.values())
        ]
        if panels:
            # One scale for all panels, so that they can be compared by eye.
            drawn = [each for _, curves in panels for curve in curves.values() for each in curve]
            y = _percent_axis([accuracy for each in drawn for accuracy in each.fold_accuracies])
            plots[features] = [_tuning_plot(*panel, y, result.chosen) for panel in panels]
    return plots


def calibration_plot(score: Score) -> Plot:
    fullest = max(each.count for each in score.calibration)
    points = [
        Point(
            each.confidence,
            each.accuracy,
            *wilson_interval(round(each.accuracy * each.count), each.count),
            f"{counted(each.count, 'answer')}: {percent(each.confidence, 0)} sure, "
            f"{percent(each.accuracy, 0)} right",
            radius=round(2.5 + 7 * math.sqrt(each.count / fullest), 1),
        )
        for each in score.calibration
    ]
    axis = _percent_axis([0, 1])
    return Plot("How often it was right", "How sure it was", axis, axis, {"": points})


def learning_plot(curve: LearningCurve, noun: str) -> Plot:
    points = [
        Point(size, accuracy, *interval, f"{counted(size, noun)}: {percent(accuracy)}")
        for size, accuracy, interval in zip(
            curve.sizes, curve.accuracies, curve.intervals, strict=True
        )
    ]
    y = _percent_axis([end for interval in curve.intervals for end in interval])
    return Plot("Validation accuracy", f"Training {noun}s", _log_axis(curve.sizes), y, {"": points})


def precision_plot(steps: list[tuple[float, float, float, float]]) -> Plot:
    """See `HeldOut.precisions`. The band runs down to what can be promised."""
    shown = [step for step in steps[:: 1 + len(steps) // 25] if step[1] >= 0.1]
    points = [
        Point(
            share,
            precision,
            bound,
            precision,
            f"{percent(share, 0)} accepted: {percent(precision)} right",
            2,
        )
        for _, share, precision, bound in shown[::-1]
    ]
    y = _percent_axis([1, *(point.low for point in points)])
    return Plot(
        "Precision of the accepted answers",
        "Share accepted",
        _percent_axis([0, 1]),
        y,
        {"": points},
    )


def _curves(
    tried: list[Candidate], result: Result
) -> dict[tuple[str, str, str], dict[str, list[Candidate]]]:
    """The curves of each `Classifier.plot`, which several classifiers may share."""
    ranked = sorted(tried, key=result.standing, reverse=True)
    plots: dict[tuple[str, str, str], dict[str, list[Candidate]]] = {}
    for kind in KINDS.values():
        if own := {kind(**each.params): each for each in ranked if each.kind is kind}:
            for name, settings in kind.curves(list(own)).items():
                plots.setdefault(kind.plot, {})[name] = [own[setting] for setting in settings]
    return plots


def _tuning_plot(
    plot: tuple[str, str, str],
    curves: dict[str, list[Candidate]],
    y: Axis,
    chosen: Candidate,
) -> Plot:
    title, parameter, label = plot

    def point(candidate: Candidate) -> Point:
        accuracy, folds = candidate.validation_accuracy or 0, candidate.fold_accuracies
        tooltip = f"{candidate.describe()}: {percent(accuracy)}"
        x = candidate.params[parameter]
        return Point(x, accuracy, min(folds), max(folds), tooltip, chosen=candidate == chosen)

    series = {name: sorted(map(point, curve), key=lambda p: p.x) for name, curve in curves.items()}
    values = sorted({each.x for points in series.values() for each in points})
    return Plot(title, label, _log_axis(values), y, series)


def _log_axis(values: Sequence[float]) -> Axis:
    """Ticks at those of the sorted values that leave each other room."""
    longest = max(len(_short(value)) for value in values)
    room = math.log(values[-1] / values[0]) * longest / CHARACTERS_ACROSS
    ticks = [values[0]]
    for value in values[1:]:
        if math.log(value / ticks[-1]) >= room:
            ticks.append(value)
    return Axis(values[0], values[-1], {tick: _short(tick) for tick in ticks}, math.log, INSET)


def _short(value: float) -> str:
    if 0.001 <= value < 100_000:
        return f"{value:.0f}" if value >= 10 else f"{value:.2g}"
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{float(mantissa):g}e{int(exponent)}"


def _percent_axis(shares: Sequence[float]) -> Axis:
    """Round ticks that take in all the shares."""
    least, most = 100 * min(shares), 100 * max(shares)
    step = next(step for step in (1, 2, 5, 10, 20) if most - least <= 5 * step)
    low = min(math.floor(least / step) * step, 100 - step)
    high = max(math.ceil(most / step) * step, low + step)
    ticks = {tick / 100: f"{tick}%" for tick in range(low, high + 1, step)}
    return Axis(low / 100, high / 100, ticks)
