"""lookalike train, inspect, embed"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from lookalike.cli.app import Crop, Data, Float32, Independent, Json, Size, command
from lookalike.cli.terminal import say, say_json, tell


def _list(flag: str, text: str) -> Any:
    return Option(flag, metavar="LIST", help=text)


@command
def train(
    data: Data,
    reading: dict[str, Any],
    machine: dict[str, Any],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="RUN", help="The run's folder.  [default: runs/NAME]"),
    ] = None,
    test: Annotated[str | None, Option(metavar="DATA", help="Test on this data.")] = None,
    independent: Independent = False,
    effort: Annotated[
        str,
        Option(
            metavar="quick|normal|best",
            help="Quick gives the backbone a smaller input. Best also fine-tunes it, in minutes.",
        ),
    ] = "normal",
    features: Annotated[
        str | None,
        _list(
            "--features",
            "pixels, hog, dinov2-small|base|large[+layers], hf:OWNER/MODEL[+layers], FILE.onnx",
        ),
    ] = None,
    size: Size = None,
    crop: Crop = False,
    float32: Float32 = False,
    classifier: Annotated[str | None, _list("--classifier", "knn, svm, ridge, softmax")] = None,
    k: Annotated[str | None, _list("--k", "Neighbours.  [default: 1,3,5,10,20,50,100]")] = None,
    metric: Annotated[str | None, _list("--metric", "l1, l2, cosine")] = None,
    weights: Annotated[str | None, _list("--weights", "Votes: uniform, distance, softmax")] = None,
    C: Annotated[
        str | None, _list("--C", "Inverse regularisation.  [default: follows the data's scale]")
    ] = None,
    measure: Annotated[
        str, Option(metavar="accuracy|balanced", help="What tuning aims at.")
    ] = "accuracy",
    folds: Annotated[int | None, Option(metavar="N", help="Cross-validate on N folds.")] = None,
    validation: Annotated[
        str | None, Option(metavar="N|first:N", help="Validate on N training images.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Picks the splits.")] = 0,
    skip_test: Annotated[
        bool, Option("--skip-test", help="Leave the test set unused, for a later run.")
    ] = False,
    final: Annotated[
        bool, Option("--final", help="After the test, refit on the test images too.")
    ] = False,
    no_report: Annotated[bool, Option("--no-report", help="Write no report.html.")] = False,
    as_json: Json = False,
) -> None:
    """Tune a classifier, test it once, and save it with a report.

    A flag that takes a LIST, such as --k 1,5, narrows the search.
    """
    from lookalike.api.training import train
    from lookalike.cli import tables

    result = train(
        data,
        output=output,
        test=test,
        independent=independent,
        effort=effort,
        features=features,
        size=size,
        crop=crop,
        float32=float32,
        classifier=classifier,
        k=k,
        metric=metric,
        weights=weights,
        C=C,
        measure=measure,
        folds=folds,
        validation=validation,
        seed=seed,
        skip_test=skip_test,
        final=final,
        report=not no_report,
        on_read=tables.announce,
        **machine,
        **reading,
    )
    if as_json:
        say_json({**result.to_json(), "run": str(result.folder)})
    else:
        tables.show_result(result)


@command
def inspect(
    data: Data,
    reading: dict[str, Any],
    machine: dict[str, Any],
    features: Annotated[
        str | None, Option(metavar="NAME", help="A backbone, to find families as train does.")
    ] = None,
    independent: Independent = False,
    save: Annotated[
        Path | None, Option(metavar="FILE.html", help="Save pictures of the families and copies.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show what was read, what was skipped, duplicates and families."""
    from lookalike.api.datasets import inspect
    from lookalike.cli.tables import show_inspection

    inspection = inspect(
        data, features=features, independent=independent, page=save, **machine, **reading
    )
    if save:
        tell(f"Saved {save}")
    if as_json:
        say_json(inspection.to_json())
    else:
        show_inspection(inspection)


@command
def embed(
    data: Data,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE.npz", help="The file to write.")
    ],
    reading: dict[str, Any],
    machine: dict[str, Any],
    features: Annotated[str, Option(metavar="NAME", help="As for train.")] = "dinov2-small",
    size: Size = None,
    crop: Crop = False,
    float32: Float32 = False,
    as_json: Json = False,
) -> None:
    """Save the images' vectors in a file that train reads."""
    from lookalike.api.datasets import embed

    saved = embed(
        data, output, features=features, size=size, crop=crop, float32=float32, **machine, **reading
    )
    count, length = saved.vectors.shape
    if as_json:
        skips = [vars(skipped) for skipped in saved.skipped]
        say_json(
            {
                "file": str(output),
                "features": saved.features,
                "count": count,
                "length": length,
                "skipped": skips,
            }
        )
    else:
        say(f"Saved {count:,} vectors of {length:,} numbers ({saved.features}) in {output}")
