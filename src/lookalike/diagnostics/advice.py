"""What a user might try next, in sentences."""

from lookalike.errors import counted, duration, shell_words
from lookalike.features.tuned.schedule import seconds_for
from lookalike.result import Result
from lookalike.selection.fine_tuning import Networks

ROOM_BELOW = 0.95  # of the validation score
DOUBTFUL = 0.05  # the probability that the other images give a label


def next_steps(result: Result) -> list[str]:
    """For a run that was saved."""
    assert result.folder is not None
    noun, steps = result.dataset.noun, []
    if (report := result.folder / "report.html").is_file():
        steps.append(f"Open {report} to see its mistakes.")
    if doubtful := [each for each in result.suspects if each.probability < DOUBTFUL]:
        first = doubtful[0]
        steps.append(
            f"Check {counted(len(doubtful), 'suspect label')}, such as {first.path}: "
            f"labelled {first.label}, but looks like {first.suggested}."
        )
    if result.test and result.test.neglected_classes and result.measure != "balanced":
        steps.append(
            "If rare classes matter as much as common ones, train with --measure balanced."
        )
    if result.learning_curve:
        steps.append(result.learning_curve.describe(noun))
    if advice := fine_tuning_advice(result):
        steps.append(advice)
    inputs = "VECTORS.npz" if result.model.features.name == "vectors" else "PHOTOS"
    return [*steps, f"Use it: lookalike predict {shell_words([str(result.folder)])} {inputs}"]


def fine_tuning_advice(result: Result) -> str | None:
    """Where frozen features leave room. It goes by validation, so that the test steers nothing."""
    merit, model = result.chosen.measured(result.measure), result.model
    if merit is None or merit >= ROOM_BELOW or result.fine_tuning:
        return None
    if not (networks := Networks.among([model.features.raw], result.dataset.samples, None)):
        return None
    advice = "--effort best may help: it fine-tunes the network"
    if model.workers.device != "cpu":
        return f"{advice}."
    count = int((result.plan.folds != 0).sum())
    seconds = seconds_for(count, networks.start.operations, model.workers.threads)
    return f"{advice}, in {duration(seconds)} here."
