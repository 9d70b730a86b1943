"""The application, and the arguments and flags that several commands share."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

from lookalike import __version__
from lookalike.cli.terminal import ProgressDisplay
from lookalike.errors import LookalikeError

app = Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A folder, archive, manifest or array file; "
        "or digits, cifar10, cifar100, mnist, fashion-mnist.",
    ),
]
Run = Annotated[Path, Argument(metavar="RUN", help="A folder that train wrote, or its model file.")]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
Exclude = Annotated[
    list[str] | None, Option(metavar="GLOB", help="Leave these files out. May be repeated.")
]
Size = Annotated[
    int | None, Option(metavar="PX", min=1, help="The side that images are resized to.")
]
Crop = Annotated[
    bool, Option("--crop", help="Give a backbone the centre crop, not the whole frame.")
]
Independent = Annotated[
    bool, Option("--independent", help="Look for no families: the same objects will be met again.")
]
Precision = Annotated[
    float | None,
    Option(metavar="P", help="Accept only answers that are together this often right."),
]
Recall = Annotated[list[str] | None, Option(metavar="CLASS=R", help="Catch this share of a class.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV, with a row for each image.")]
Float32 = Annotated[bool, Option("--float32", help="Run a backbone unquantised.")]


def one_recall(given: list[str] | None) -> str | None:
    """Typer would let the last of several stand, and the user would trust them all."""
    from lookalike.rules import ONE_RECALL

    if given and len(given) > 1:
        raise LookalikeError(ONE_RECALL)
    return given[0] if given else None


def _show_version(asked: bool) -> None:
    if asked:
        print(f"lookalike {__version__}")
        raise Exit


@app.callback()
def _lookalike(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Labelled images in, a tuned and honestly tested classifier out.

    Try: lookalike train digits
    """


def _column(holds: str) -> Any:
    return Option(metavar="NAME", help=f"The column of a table that holds {holds}.")


def _reading(
    exclude: Exclude = None,
    image_column: Annotated[str | None, _column("the images")] = None,
    label_column: Annotated[str | None, _column("the labels")] = None,
    split_column: Annotated[str | None, _column("train, val or test")] = None,
    group_column: Annotated[str | None, _column("what no split may divide")] = None,
    group_pattern: Annotated[
        str | None, Option(metavar="REGEX", help="The part of a file's name that tells its group.")
    ] = None,
    label_pattern: Annotated[
        str | None, Option(metavar="REGEX", help="The part of a file's name that is its label.")
    ] = None,
    class_level: Annotated[
        int | None, Option(metavar="N", help="How many folders deep the classes are.")
    ] = None,
) -> None: ...


def _machine(
    threads: Annotated[
        int | None, Option(metavar="N", help="Threads to use.  [default: all]")
    ] = None,
    device: Annotated[
        str, Option(metavar="cpu|cuda", help="Where search and backbones run.")
    ] = "cpu",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler for search and features.")
    ] = None,
) -> None: ...


FLAG_GROUPS = {
    "reading": inspect.signature(_reading).parameters,
    "machine": inspect.signature(_machine).parameters,
}


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Register a command. A parameter named after a flag group gets its flags as a dict."""
    own = inspect.signature(function).parameters
    groups = {name: flags for name, flags in FLAG_GROUPS.items() if name in own}

    @wraps(function)
    def run(**values: Any) -> None:
        for name, flags in groups.items():
            values[name] = {flag: v for flag in flags if (v := values.pop(flag)) is not None}
        with ProgressDisplay() as progress:
            if "machine" in groups:
                values["machine"]["progress"] = progress
            function(**values)

    parameters = [own[name] for name in own if name not in groups]
    parameters += [flag for flags in groups.values() for flag in flags.values()]
    run.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    )
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return app.command(function.__name__)(run)
