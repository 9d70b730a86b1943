"""What a user must know before trusting a figure, in sentences."""

import numpy as np

from lookalike.data import VALIDATION, Dataset
from lookalike.errors import counted, listed
from lookalike.result import Evaluation
from lookalike.selection.families import Families
from lookalike.selection.plan import SplitPlan
from lookalike.selection.splits import has_random_test


def plan_notes(dataset: Dataset, plan: SplitPlan) -> list[str]:
    notes = []
    if not len(plan.test):
        notes.append(
            "There is no test score, as each class is one image, one group or one set of copies: "
            "add other images (`lookalike inspect` lists the copies)."
        )
    elif len(untested := np.setdiff1d(dataset.labels[plan.training], dataset.labels[plan.test])):
        names = listed([dataset.classes[label] for label in untested])
        notes.append(f"Trained on but not evaluated, for want of a test image: {names}.")
    if conflicts := [rows for rows in plan.duplicates if np.ptp(dataset.labels[rows])]:
        example = listed([dataset.names[row] for row in conflicts[0]])
        notes.append(f"{counted(len(conflicts), 'picture')} under two labels, such as {example}.")
    if dataset.drawn is not None and dataset.drawn.any() and not has_random_test(dataset):
        notes.append(
            "Too few photos were drawn at random to test on. The test holds some that were asked "
            "for because they are hard, so other photos may well score higher."
        )
    notes += family_notes(dataset, plan.kinship.families)
    given = dataset.splits[plan.training] == VALIDATION
    groups = plan.splitter.groups
    if (given == (plan.folds == 0)).all() and (
        leaks := np.isin(groups[given], groups[~given]).sum()
    ):
        notes.append(
            f"{counted(leaks, 'image')} of the given validation split with a copy or a relative "
            "among the training images: --folds 5 would keep them apart."
        )
    return notes


def family_notes(dataset: Dataset, families: Families) -> list[str]:
    if not families.whole_classes:
        return []
    names = listed([dataset.classes[label] for label in families.whole_classes])
    return [
        f"All the {dataset.noun}s of a class seem to show one object, so its score says little "
        f"about other objects: collect more objects, not more views, for {names}."
    ]


def evaluation_notes(evaluation: Evaluation) -> list[str]:
    notes = []
    if unseen := evaluation.unseen_classes:
        notes.append(f"Counted as wrong, for want of a training image: {listed(unseen)}.")
    clean, (low, high) = evaluation.without_leaks, evaluation.interval
    if evaluation.leaked.all() or (clean and not low <= clean.accuracy <= high):
        notes.append(
            f"The accuracy won't hold on new images, as {evaluation.leaked.sum():,} of the "
            f"{evaluation.count:,} tested have a copy or a relative in training"
            + (f": without them it is {clean.accuracy:.1%}." if clean else ".")
        )
    return notes
