"""Split, tune, refit, test once."""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from lookalike.arrays import Array
from lookalike.compute.workers import Workers
from lookalike.data import Dataset
from lookalike.diagnostics.evaluation import pick_examples
from lookalike.diagnostics.notes import evaluation_notes, plan_notes
from lookalike.diagnostics.suspects import cover_every_row, rank_suspects
from lookalike.diagnostics.unknown import unknown_distance
from lookalike.errors import LookalikeError
from lookalike.features import Features
from lookalike.model import Model, TrainingRows, match_classes
from lookalike.result import Evaluation, Result
from lookalike.selection.candidates import Candidate, Grid
from lookalike.selection.splits import ALWAYS_TRAINS, LARGEST_CROSS_VALIDATION, SplitPlan, make_plan
from lookalike.selection.tuning import Validation, tune

CALIBRATION_ROWS = 1_000


@dataclass(frozen=True)
class Protocol:
    grid: Grid
    folds: int | None = None
    validation: int | str | None = None
    seed: int = 0
    skip_test: bool = False
    final: bool = False

    def __post_init__(self) -> None:
        if self.folds is not None and self.validation is not None:
            raise LookalikeError("--folds and --validation are two ways to validate: give one.")
        if self.folds is not None and not (isinstance(self.folds, Integral) and self.folds >= 2):
            raise LookalikeError(f"--folds takes a whole number from 2 up, not {self.folds!r}.")

    @property
    def asks_for_validation(self) -> bool:
        return self.folds is not None or self.validation is not None or self.skip_test


def run(dataset: Dataset, recipes: list[Features], protocol: Protocol, workers: Workers) -> Result:
    # Split. From here to the test, only `training` is looked at.
    plan = make_plan(dataset, protocol.seed, protocol.folds, protocol.validation, workers)
    training = dataset.take(plan.training)
    labels, classes = match_classes(training, [])
    training = replace(training, labels=labels, classes=classes)

    # Tune.
    tuned = len(recipes) > 1 or not protocol.grid.has_one_setting() or protocol.asks_for_validation
    folds = plan.folds if tuned else _calibration_folds(plan)
    candidates, validation = tune(training.samples, labels, folds, recipes, protocol.grid, workers)
    chosen = validation.winner.candidate
    if not tuned:
        candidates = [chosen := Candidate(chosen.features, chosen.classifier, chosen.params)]

    # Refit on the training and validation rows together.
    model = _refit(validation, training, plan, workers)
    checked = cover_every_row(validation, plan.splitter) if tuned else validation
    result = Result(
        dataset=dataset,
        plan=plan,
        model=model,
        measure=protocol.grid.measure,
        seed=protocol.seed,
        candidates=candidates,
        chosen=chosen,
        suspects=rank_suspects(checked, training, plan.training),
        checked_labels=len(checked.scored),
        notes=plan_notes(dataset, plan),
    )

    # Test, once.
    if len(plan.test) and (protocol.final or not protocol.skip_test):
        held_out = dataset.take(plan.test)
        vectors = model.features.extract(held_out.samples, workers)
        if not protocol.skip_test:
            result = _tested(result, held_out, vectors)
        if protocol.final:
            result = replace(result, model=model.extended(held_out, vectors), final=True)
    return result


def _calibration_folds(plan: SplitPlan) -> Array:
    """With nothing to choose, held-out rows serve only to calibrate, and a few will do."""
    if len(plan.training) <= LARGEST_CROSS_VALIDATION:
        return plan.folds
    return np.where(plan.splitter.hold_out(CALIBRATION_ROWS), 0, ALWAYS_TRAINS)


def _refit(validation: Validation, training: Dataset, plan: SplitPlan, workers: Workers) -> Model:
    winner = validation.winner
    model = Model(
        features=validation.features,
        classifier=replace(winner.setting, calibration=winner.calibration),
        classes=training.classes,
        rows=TrainingRows.of(training, validation.rows.vectors, workers),
        balanced=validation.rows.balanced,
        white=getattr(training.samples, "white", None),
        workers=workers,
    ).fit()
    model.unknown_distance = unknown_distance(model, plan.splitter)
    return model


def _tested(result: Result, held_out: Dataset, vectors: Array) -> Result:
    model, plan = result.model, result.plan
    labels, classes = match_classes(held_out, model.classes)
    leaked = np.isin(plan.test, plan.leaks[:, 0]) | np.isin(plan.test, plan.shared_groups)
    test = Evaluation(plan.test, labels, classes, model.probabilities(vectors), leaked)
    examples = pick_examples(model, test, vectors, plan.training)
    return replace(
        result, test=test, examples=examples, notes=result.notes + evaluation_notes(test)
    )
