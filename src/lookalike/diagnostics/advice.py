"""What a user might try next, in sentences."""

from lookalike.errors import duration
from lookalike.features.tuned.schedule import seconds_for
from lookalike.result import Result
from lookalike.selection.fine_tuning import Networks

ROOM_BELOW = 0.95  # of the validation score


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
