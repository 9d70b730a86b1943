"""lookalike predict, evaluate, compare, similar, stress, add, export"""

import glob
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

from lookalike.cli.app import Csv, Data, Exclude, Json, Precision, Recall, Run, command, one_recall
from lookalike.cli.terminal import say, say_csv, say_json, say_json_list, say_table, tell
from lookalike.errors import LookalikeError, listed

if TYPE_CHECKING:
    from lookalike.model import Prediction


@command
def predict(
    run: Run,
    inputs: Annotated[
        list[str], Argument(metavar="IMAGE|FOLDER|VECTORS.npz...", help="What to label.")
    ],
    machine: dict[str, Any],
    top: Annotated[
        int | None,
        Option(metavar="N", min=1, help="Show the N likeliest classes.  [default: 1; all in JSON]"),
    ] = None,
    precision: Precision = None,
    recall: Recall = None,
    sort_into: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Copy the photos into class folders and review/."),
    ] = None,
    explain: Annotated[
        Path | None, Option(metavar="FOLDER", help="Save a heat map of what spoke for each label.")
    ] = None,
    as_csv: Csv = False,
    as_json: Json = False,
    exclude: Exclude = None,
) -> None:
    """Label images.

    Every input gets a row. The exit status is 1 if some could not be read, and 2 if none could.
    """
    from lookalike.api.models import load
    from lookalike.data.layout.pictures import has_picture_suffix

    _check_one_format(as_csv, as_json)
    if as_csv and inputs[-1].endswith(".csv") and not Path(inputs[-1]).exists():
        raise LookalikeError(f"--csv takes no file name: write --csv > {inputs[-1]}")
    if len(inputs) == 1 and has_picture_suffix(inputs[0]) and os.path.isfile(inputs[0]):  # noqa: PTH113
        machine.setdefault("threads", os.cpu_count())  # quicker than asking for a container's quota
    model = load(run, **machine)
    top = min(top or (len(model.classes) if as_json else 1), len(model.classes))
    if rule := model.rule(precision, one_recall(recall)):
        tell(rule.summary)
    exclude = [*(exclude or ()), *_below(inputs, sort_into), *_below(inputs, explain)]
    read = model.load_inputs([path for each in inputs for path in _expanded(each)], exclude)
    settled = Counter[Any]()
    predictions = _tallied(model.answers(read, top, rule), settled)
    if sort_into or explain:
        from lookalike.api.keeping import explaining, sorting

        predictions = sorting(model, read, predictions, sort_into) if sort_into else predictions
        predictions = explaining(model, read, predictions, explain) if explain else predictions
    if as_json:
        say_json_list(each.to_json() for each in predictions)
    elif as_csv:
        _print_csv(predictions, top, rule is not None)
    else:
        header = ["path", *["label", "probability"] * top, ""]
        rows = ([each.path, *_ranks(each, top, "{:.1%}"), _remark(each)] for each in predictions)
        say_table(header, rows, "<" + "<>" * top + "<")
    if rule or sort_into:
        counts = listed([f"{label} {count:,}" for label, count in settled.most_common()])
        rest = f"{len(read.names) - settled.total():,} for review"
        tell(
            f"Accepted {settled.total():,}" + f" ({counts})" * bool(counts) + f", and left {rest}."
        )
    for position, reason in read.errors.items():
        example = f"{read.names[position]}: {reason}"
        tell(f"Could not read {len(read.errors):,} of {len(read.names):,}, such as {example}")
        raise Exit(1 if len(read.samples) else 2)


def _tallied(predictions: Iterable["Prediction"], settled: Counter[Any]) -> Iterator["Prediction"]:
    for each in predictions:
        if each.is_settled:
            settled[each.label] += 1
        yield each


def _check_one_format(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise LookalikeError("--csv and --json are two formats: give one.")


def _below(inputs: list[str], output: Path | None) -> list[str]:
    """The pattern for a folder of output inside the input, which a second run must not read."""
    if (
        output is None
        or len(inputs) > 1
        or Path(inputs[0]).resolve() not in output.resolve().parents
    ):
        return []
    return [f"./{glob.escape(output.resolve().relative_to(Path(inputs[0]).resolve()).as_posix())}/"]


def _expanded(word: str) -> list[str]:
    """The shells of Windows leave wildcards to the program."""
    return [word] if os.path.lexists(word) else sorted(glob.glob(word)) or [word]  # noqa: PTH207


def _print_csv(predictions: Iterable["Prediction"], top: int, has_rule: bool) -> None:
    suffixes = ["", *(f"_{rank}" for rank in range(2, top + 1))]
    header = ["path", *(name + suffix for suffix in suffixes for name in ("label", "probability"))]
    last = ["unknown", "error", *["accepted"] * has_rule]
    rows = (
        [each.path, *_ranks(each, top, "{:.6f}"), *(getattr(each, name) for name in last)]
        for each in predictions
    )
    say_csv([*header, *last], rows)


def _ranks(prediction: "Prediction", top: int, style: str) -> list[str]:
    pairs = prediction.probabilities.items()
    return [cell for label, p in pairs for cell in (str(label), style.format(p))] or [""] * 2 * top


def _remark(prediction: "Prediction") -> str:
    if prediction.error:
        return f"unreadable: {prediction.error}"
    if prediction.unknown:
        return "unknown: unlike the training images"
    return "for review" if prediction.accepted is False else ""


@command
def evaluate(
    run: Run,
    data: Data,
    reading: dict[str, Any],
    machine: dict[str, Any],
    precision: Precision = None,
    recall: Recall = None,
    as_csv: Csv = False,
    as_json: Json = False,
) -> None:
    """Score a model on labelled images that it has not seen.

    Where DATA has a test split, that split is scored.
    """
    from lookalike.api.models import evaluate, load
    from lookalike.cli.tables import show_evaluation
    from lookalike.result import ANSWER_COLUMNS

    _check_one_format(as_csv, as_json)
    model = load(run, **machine)
    evaluation = evaluate(model, data, precision=precision, recall=one_recall(recall), **reading)
    if as_json:
        say_json(evaluation.to_json())
    elif as_csv:
        say_csv(ANSWER_COLUMNS, evaluation.answers())
    else:
        show_evaluation(evaluation, "Accuracy")
    if evaluation.under_rule:
        (tell if as_json or as_csv else say)(evaluation.under_rule.describe())


@command
def compare(
    places: Annotated[
        list[str], Argument(metavar="RUN RUN... DATA", help="The runs, then the data.")
    ],
    reading: dict[str, Any],
    machine: dict[str, Any],
    measure: Annotated[
        str, Option(metavar="accuracy|balanced", help="What the verdict goes by.")
    ] = "accuracy",
    as_json: Json = False,
) -> None:
    """Tell whether one run is better than another, on images that neither has met."""
    from lookalike.api.models import compare

    comparison = compare(places[:-1], places[-1], measure=measure, **machine, **reading)
    if as_json:
        say_json(comparison.to_json())
        return
    say(f"Scored {comparison.count:,}, and left out {comparison.left_out:,} that some run has met.")
    say()
    columns = comparison.runs, comparison.accuracies, comparison.balanced_accuracies
    rows = ((run, f"{a:.2%}", f"{b:.2%}") for run, a, b in zip(*columns, strict=True))
    say_table(["run", "accuracy", "balanced"], rows, "<>>")
    say()
    for verdict in comparison.verdicts:
        say(verdict)


@command
def similar(
    run: Run,
    image: Annotated[str, Argument(metavar="IMAGE", help="The image to look for.")],
    machine: dict[str, Any],
    k: Annotated[
        int | None, Option(metavar="N", min=1, help="How many to list.  [default: 10]")
    ] = None,
    save: Annotated[Path | None, Option(metavar="FILE.png", help="Save them as a picture.")] = None,
    data: Annotated[
        str | None,
        Option(metavar="DATA", help="For --save: the training images, if they have moved."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the training images nearest to an image."""
    from lookalike.api.models import load

    model = load(run, **machine)
    neighbors = model.similar(image, k)
    if save:
        from lookalike.api.pictures import save_neighbors

        save_neighbors(run, model, image, neighbors, save, data)
        tell(f"Saved {save}")
    if as_json:
        say_json(
            [{"path": n.path, "label": str(n.label), "distance": n.distance} for n in neighbors]
        )
    else:
        rows = ((n.path, n.label, f"{n.distance:.6g}") for n in neighbors)
        say_table(["path", "label", f"{model.metric} distance"], rows, "<<>")


@command
def stress(
    run: Run,
    data: Data,
    reading: dict[str, Any],
    machine: dict[str, Any],
    output: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="FILE.html", help="The page.  [default: stress.html in RUN]"
        ),
    ] = None,
    most: Annotated[
        int | None, Option(metavar="N", help="Images to distort.  [default: a minute's worth]")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Picks the images and distortions.")] = 0,
    as_json: Json = False,
) -> None:
    """Measure accuracy under the seven classic difficulties."""
    from lookalike.api.models import load, stress
    from lookalike.cli.tables import show_stress
    from lookalike.storage.run_folder import STRESS, find_model

    page = output or find_model(run).with_name(STRESS)
    measured = stress(load(run, **machine), data, page=page, most=most, seed=seed, **reading)
    if as_json:
        say_json(measured.to_json())
    else:
        show_stress(measured)
    tell(f"Saved {page}")


@command
def add(
    run: Run, data: Data, reading: dict[str, Any], machine: dict[str, Any], as_json: Json = False
) -> None:
    """Teach a model new examples, classes or labels; then tune and test it again."""
    from lookalike.api.growing import add
    from lookalike.cli.tables import show_addition

    addition = add(run, data, **machine, **reading)
    if as_json:
        say_json(addition.to_json())
    else:
        show_addition(addition)


@command
def export(
    run: Run,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")
    ],
) -> None:
    """Write one ONNX file, from image bytes to class probabilities."""
    from lookalike.api.models import export_onnx

    export_onnx(run, output)
    say(f"Saved {output}")
