"""Split, tune, refit, test once."""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from lookalike.arrays import Array
from lookalike.compute.workers import Workers
from lookalike.data import TEST, Dataset, InputSpec
from lookalike.diagnostics.evaluation import pick_examples, relations, scored
from lookalike.diagnostics.learning import learning_curve
from lookalike.diagnostics.notes import evaluation_notes, plan_notes
from lookalike.diagnostics.suspects import cover_every_row, rank_suspects
from lookalike.diagnostics.unknown import unknown_distance
from lookalike.errors import LookalikeError
from lookalike.features import Features
from lookalike.model import Model
from lookalike.result import Result
from lookalike.rules import HeldOut
from lookalike.selection.candidates import Candidate, Grid
from lookalike.selection.fine_tuning import Networks, challenge
from lookalike.selection.plan import Kinship, SplitPlan, make_plan
from lookalike.selection.splits import ALWAYS_TRAINS, LARGEST_CROSS_VALIDATION
from lookalike.selection.tuning import Trial, Validation, tune
from lookalike.training_rows import TrainingRows, match_classes

CALIBRATION_ROWS = 1_000
UNCHOSEN = (
    "No image could be held out to choose by, so the model is a default one: add more images."
)
UNTUNED = "Nothing was fine-tuned, as no image could be held out to judge it: add more images."


@dataclass(frozen=True)
class Protocol:
    grid: Grid
    folds: int | None = None
    validation: int | str | None = None
    seed: int = 0
    skip_test: bool = False
    final: bool = False
    independent: bool = False
    learning_curve: bool = False
    fine_tune: Networks | None = None

    def __post_init__(self) -> None:
        if self.folds is not None and self.validation is not None:
            raise LookalikeError("--folds and --validation are two ways to validate: give one.")
        if self.folds is not None and not (isinstance(self.folds, Integral) and self.folds >= 2):
            raise LookalikeError(f"--folds takes a whole number from 2 up, not {self.folds!r}.")

    @property
    def asks_for_validation(self) -> bool:
        is_set = self.folds is not None or self.validation is not None
        return is_set or self.skip_test or self.fine_tune is not None


def run(dataset: Dataset, recipes: list[Features], protocol: Protocol, workers: Workers) -> Result:
    # Split, keeping families whole. From there to the test, only `training` is looked at.
    strongest = max(recipes, key=lambda features: features.strength)
    kinship = Kinship.of(dataset, strongest.for_likeness, protocol.independent, workers)
    plan = make_plan(
        dataset, kinship, protocol.seed, protocol.folds, protocol.validation, strongest.tuned_on
    )
    plan = plan.by_content()
    training = dataset.take(plan.training)
    labels, classes = match_classes(training, [])
    training = replace(training, labels=labels, classes=classes)

    # Tune.
    compares = (
        len(recipes) > 1 or not protocol.grid.has_one_setting() or protocol.asks_for_validation
    )
    folds = plan.folds if compares else _calibration_folds(plan)
    problem = training.samples, labels, folds, plan.splitter
    candidates, validation, winner = tune(*problem, recipes, protocol.grid, workers)
    checked = cover_every_row(validation, winner) if compares else (validation, winner)
    fine_tuning = None
    if protocol.fine_tune and len(validation.scored):
        contest = protocol.fine_tune, training.samples, validation, winner, protocol.seed
        challenger, better, fine_tuning = challenge(*contest)
        candidates += challenger.candidates
        validation, winner = (challenger, better) if better else (validation, winner)
    chosen, is_frozen = winner.candidate, validation.features.tuned_on is None
    if not compares:
        candidates = [chosen := Candidate(chosen.features, chosen.classifier, chosen.params)]

    # Refit on the training and validation rows together.
    model = _refit(validation, winner, training, plan, protocol)
    # These two refit on other rows, which for a tuned network would be another tuning.
    curve = (
        learning_curve(validation, winner, model) if is_frozen and protocol.learning_curve else None
    )
    if is_frozen and compares and kinship.families.evidence:
        plan = _with_random_accuracy(plan, validation, chosen)
    result = Result(
        dataset=dataset,
        plan=plan,
        model=model,
        measure=protocol.grid.measure,
        seed=protocol.seed,
        candidates=candidates,
        chosen=chosen,
        suspects=rank_suspects(*checked, training, plan.training),
        checked_labels=len(checked[0].scored),
        notes=plan_notes(dataset, plan)
        + [UNCHOSEN] * (compares and not len(validation.scored))
        + [UNTUNED] * bool(protocol.fine_tune and not fine_tuning),
        learning_curve=curve,
        fine_tuning=fine_tuning,
    )

    # Test, once.
    if len(plan.test) and (protocol.final or not protocol.skip_test):
        held_out = dataset.take(plan.test)
        vectors = model.features.vectors(held_out.samples, workers)
        rows = TrainingRows.of(held_out, vectors, kinship.looks.take(plan.test))
        if not protocol.skip_test:
            result = _tested(result, training, held_out, vectors)
        if protocol.final:
            return replace(result, model=model.extended(rows, dataset.classes), final=True)
        result = replace(result, test_rows=rows)
    model.test_hashes = dataset.samples.hashes[plan.test]
    return result


def _calibration_folds(plan: SplitPlan) -> Array:
    """With nothing to choose, held-out rows serve only to calibrate, and a few will do."""
    if len(plan.training) <= LARGEST_CROSS_VALIDATION:
        return plan.folds
    return np.where(plan.splitter.hold_out(CALIBRATION_ROWS), 0, ALWAYS_TRAINS)


def _refit(
    validation: Validation, winner: Trial, training: Dataset, plan: SplitPlan, protocol: Protocol
) -> Model:
    features, rows = validation.settled()
    model = Model(
        features=features,
        classifier=replace(winner.setting, calibration=winner.calibration),
        classes=training.classes,
        rows=TrainingRows.of(training, rows.vectors, plan.kinship.looks.take(plan.training)),
        balanced=rows.balanced,
        spec=getattr(training.samples, "spec", InputSpec()),
        independent=protocol.independent,
        held_out=HeldOut.of(
            winner.calibration.probabilities(winner.scores), winner.labels, validation.families
        ),
        tuning={
            **validation.grid.to_json(),
            "seed": protocol.seed,
            "skip_test": protocol.skip_test,
        },
        workers=rows.workers,
    ).fit()
    model.unknown_distance = unknown_distance(model, plan.splitter)
    return model


def _with_random_accuracy(plan: SplitPlan, validation: Validation, chosen: Candidate) -> SplitPlan:
    """Validate as if there were no families, to show what they are worth. Tuning would then have
    taken the winner or the candidate that memorises best, so both are tried."""
    kinship, folds = plan.kinship, validation.folds
    splitter = replace(plan.splitter, groups=kinship.copies[plan.training])
    if folds.max() > 0:
        folds = splitter.folds(folds.max() + 1)
    else:
        folds = np.where(splitter.hold_out(len(validation.scored)), 0, ALWAYS_TRAINS)
    voters = [each for each in validation.candidates if each.kind.votes]
    voters.sort(key=lambda each: (each.params.get("k", 1), -(each.validation_accuracy or 0)))
    tried = [chosen, *(each for each in voters[:1] if each is not chosen)]
    trials = filter(None, (validation.again(each, folds) for each in tried))
    if not (scores := [trial.candidate.validation_accuracy or 0 for _, trial in trials]):
        return plan
    families = replace(kinship.families, random_accuracy=max(scores))
    return replace(plan, kinship=replace(kinship, families=families))


def _tested(result: Result, training: Dataset, held_out: Dataset, vectors: Array) -> Result:
    model, plan = result.model, result.plan
    place = np.empty(len(result.dataset), np.intp)
    place[plan.training], place[plan.test] = np.arange(len(training)), np.arange(len(held_out))
    families, leaks = result.families.kept[plan.test], place[plan.leaks]
    if (held_out.splits == TEST).all():  # the user's own, which may cut through families
        looks = plan.kinship.looks.take(plan.test)
        families, leaks = relations(model, held_out, looks, vectors, leaks, training)
    test = scored(model, held_out, plan.test, vectors, families, leaks)
    leaks = np.column_stack([plan.test[leaks[:, 0]], plan.training[leaks[:, 1]]])
    return replace(
        result,
        plan=replace(plan, leaks=leaks),
        test=test,
        examples=pick_examples(model, test, vectors, plan.training),
        notes=result.notes + evaluation_notes(test),
    )
