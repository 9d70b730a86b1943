"""Results as people read them in a terminal."""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from lookalike.cli.terminal import say, say_table, tell
from lookalike.data import SPLIT_NAMES, Dataset, Skipped
from lookalike.diagnostics.inspection import Inspection, class_counts, describe_sizes
from lookalike.diagnostics.notes import family_notes
from lookalike.errors import MOST_NAMED, counted, listed
from lookalike.result import Evaluation, Result
from lookalike.selection.candidates import Candidate
from lookalike.selection.linkage import members

if TYPE_CHECKING:
    from lookalike.api.growing import Addition
    from lookalike.diagnostics.stress import Stress


MOST_CLASSES = 20
MOST_INSPECTED_CLASSES = 50
MOST_LISTED = 10
MOST_FAMILIES = 5
MOST_LEAKS = 3


def announce(dataset: Dataset) -> None:
    """The short form of `inspect`."""
    tell(_summary(dataset))


def show_inspection(inspection: Inspection) -> None:
    dataset, counts = inspection.dataset, class_counts(inspection.dataset)
    say(_summary(dataset))
    say()
    classes = list(map(str, dataset.classes))
    if len(classes) > MOST_INSPECTED_CLASSES:  # the rarest say most
        classes.sort(key=lambda name: sum(split[name] for split in counts.values()))
    rows = (
        [name, *(f"{split[name]:,}" for split in counts.values())]
        for name in classes[:MOST_INSPECTED_CLASSES]
    )
    say_table(["class", *counts], rows, "<" + ">" * len(counts))
    _say_rest(len(classes) - MOST_INSPECTED_CLASSES, ", none of them smaller")
    for title, files in (("skipped", dataset.skipped), ("not used", dataset.unused)):
        if files:
            say()
            shown = _of_each_reason(files)
            say_table([title, "reason"], ((each.path, each.reason) for each in shown), "<<")
            _say_rest(len(files) - len(shown))
    say()
    say(f"{counted(len(inspection.duplicates), 'set')} of duplicates.")
    columns = {"across splits": dataset.splits, "labels differ": dataset.labels}
    sets = [
        (copies, [concern for concern, column in columns.items() if np.ptp(column[copies])])
        for copies in inspection.duplicates
    ]
    for copies, concerns in sorted(sets, key=lambda each: -len(each[1]))[:MOST_LISTED]:
        names = [dataset.names[row] for row in copies[:MOST_NAMED]]
        names += [f"{len(copies) - MOST_NAMED:,} more"] * (len(copies) > MOST_NAMED)
        say(f"  {'  =  '.join(names)}" + (f"  ({', '.join(concerns)})" if concerns else ""))
    _say_rest(len(sets) - MOST_LISTED)
    if (families := inspection.families).evidence:
        say()
        say(f"{families.describe(dataset.noun)}. The largest (--save FILE.html shows them):")
        for family in sorted(members(families.shown), key=len, reverse=True)[:MOST_FAMILIES]:
            say(f"  {len(family):,}: {listed([dataset.names[row] for row in family])}")
        for note in family_notes(dataset, families):
            say(note)


def show_result(result: Result) -> None:
    """The verdict, then how it was reached, then what to do."""
    from lookalike.diagnostics.advice import next_steps

    chosen = result.chosen
    if result.test:
        show_evaluation(result.test, "Test accuracy")
    elif len(result.plan.test):
        say(f"The test set of {len(result.plan.test):,} was not scored.")
    if result.test and result.earlier_tests:
        say(
            f"{counted(result.earlier_tests, 'earlier run')} beside this one scored the same "
            "test set; --skip-test compares settings without using it up."
        )
    if families := result.describe_families():
        say(families)
    say(f"Model: {chosen.classifier} ({chosen.describe()}) on {result.model.features.describe()}")
    if chosen.validation_accuracy is not None:
        tried = counted(len(result.candidates), "candidate")
        say(f"Tried {tried} by {result.describe_validation()}:")
        say()
        measure = "balanced accuracy" if result.measure == "balanced" else "validation"
        rungs = (_rung(candidate, result) for candidate in result.ladder)
        say_table(["features", "classifier", "best setting", measure, ""], rungs, "<<<><")
        say()
    if result.fine_tuning:
        say(result.fine_tuning.describe(result.dataset.noun))
    if result.final:
        say("The saved model is refitted on the test images too.")
    say(f"Saved in {result.folder}")
    say()
    say("Next:")
    for step in next_steps(result):
        say(f"  {step}")


def show_addition(addition: "Addition") -> None:
    model = addition.model
    say(
        f"Added {counted(addition.added, 'example')}; "
        f"the model has {len(model.rows):,} in {len(model.classes):,} classes."
    )
    if addition.new_classes:
        say(f"New classes: {listed(addition.new_classes)}")
    if addition.relabelled:
        say(f"Gave {addition.relabelled:,} a new label, in place of the old.")
    if addition.already_known:
        say(f"Left out {addition.already_known:,} that the model already had.")
    if addition.test_rows:
        say(f"Kept {addition.test_rows:,} out of training, as they are test images.")
    if addition.result:
        say(f"The previous model is {addition.earlier}")
        say()
        show_result(addition.result)


def show_evaluation(evaluation: Evaluation, title: str) -> None:
    score, (low, high) = evaluation.score, evaluation.interval
    clean, families = evaluation.without_leaks, evaluation.family_count
    say(
        f"{title}: {score.accuracy:.2%} of {score.count:,} (95% interval {low:.1%} to {high:.1%}"
        + (f", for {families:,} families)" if families < 0.9 * score.count else ")")
        + (f"; {clean.accuracy:.2%} without leaks" if clean else "")
    )
    top5 = "" if score.top5_accuracy is None else f", top-5 {score.top5_accuracy:.2%}"
    say(
        f"Balanced accuracy {score.balanced_accuracy:.2%}{top5}; "
        f"always guessing the commonest class gives {score.majority_baseline:.2%}"
    )
    if weak := evaluation.neglected_classes:
        recalls = [f"{name} {score.per_class[name].recall:.0%}" for name in weak]
        say(f"Rare classes do worse than the accuracy suggests. Found: {listed(recalls)}")
    if leaked := int(evaluation.leaked.sum()):
        rest = (
            f"without them {clean.accuracy:.2%} of {clean.count:,}"
            if clean
            else "that is all of them"
        )
        say(f"Leaks: {leaked:,} with a copy or a relative among the training images; {rest}")
        for test, train in evaluation.leaks[:MOST_LEAKS]:
            say(f"  {test}  ~  {train}")
        if leaked > MOST_LEAKS:
            say("  --json lists them all.")
    if evaluation.left_out:
        say(f"Left out {counted(evaluation.left_out, 'image')} that the model was fitted on.")
    say()
    classes = [(name, each) for name, each in score.per_class.items() if each.count]
    header = "class"
    if len(classes) > MOST_CLASSES:
        header = f"the {MOST_CLASSES // 2} hardest classes"
        classes = sorted(classes, key=lambda item: item[1].recall or 0)[: MOST_CLASSES // 2]
    rows = (
        (
            name,
            f"{each.count:,}",
            _percent(each.recall),
            "{:.0%} to {:.0%}".format(*each.interval or ()),
            _percent(each.precision),
            _mistaken_for(name, score.confusion[name]),
        )
        for name, each in classes
    )
    say_table(
        [header, "count", "recall", "interval", "precision", "most mistaken for"], rows, "<>>>><"
    )
    say()


def show_stress(stress: "Stress") -> None:
    say(f"Accuracy on {counted(stress.count, 'unchanged image')}: {stress.accuracy:.1%}")
    if stress.left_out:
        say(f"Left out {counted(stress.left_out, 'image')} that the model was fitted on.")
    say()
    rows = (
        [
            each.name,
            *(
                cell
                for pair in zip(map(_percent, each.accuracies), each.strengths, strict=True)
                for cell in pair
            ),
        ]
        for each in stress.difficulties
    )
    say_table(["difficulty", "mild", "", "medium", "", "strong", ""], rows, "<" + "><" * 3)
    say()
    spreads = (
        [each.label, _percent(each.spread, 0), each.most_typical or "", each.least_typical or ""]
        for each in stress.variation[:MOST_CLASSES]
    )
    say_table(["variation within", "spread", "most typical", "least typical"], spreads, "<><<")


def _of_each_reason(files: list[Skipped]) -> list[Skipped]:
    """Some of the files, so chosen that a common reason hides no rare one."""
    seen, ranks = Counter[str](), []
    for each in files:
        seen[each.reason] += 1
        ranks.append(seen[each.reason])
    return [files[at] for at in np.sort(np.argsort(ranks, kind="stable")[:MOST_LISTED])]


def _say_rest(count: int, remark: str = "") -> None:
    if count > 0:
        say(f"  and {count:,} more{remark}; --json lists them all.")


def _summary(dataset: Dataset) -> str:
    sizes = np.bincount(dataset.splits, minlength=len(SPLIT_NAMES))
    splits = ", ".join(f"{n:,} {name}" for name, n in zip(SPLIT_NAMES, sizes, strict=True) if n)
    parts = [
        f"{counted(len(dataset), dataset.noun)} ({describe_sizes(dataset)})",
        counted(len(dataset.classes), "class"),
        *([counted(len(np.unique(dataset.groups)), "group")] if dataset.groups is not None else []),
        *([splits] if sizes[1:].any() else []),
    ]
    return f"Read {dataset.name} as {dataset.layout}: {'; '.join(parts)}"


def _rung(candidate: Candidate, result: Result) -> list[str]:
    merit = _percent(candidate.measured(result.measure), 2)
    mark = "<- chosen" if candidate is result.chosen else ""
    return [candidate.features, candidate.classifier, candidate.describe(), merit, mark]


def _mistaken_for(name: str, answers: dict[str, int]) -> str:
    others = [other for other in answers if other != name]
    if not others:
        return ""
    commonest = max(others, key=answers.__getitem__)
    return f"{commonest} ({answers[commonest]:,})"


def _percent(share: float | None, digits: int = 1) -> str:
    return "-" if share is None else f"{share:.{digits}%}"
