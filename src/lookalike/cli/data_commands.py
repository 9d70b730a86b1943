"""lookalike inspect, embed"""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from lookalike.cli.app import Crop, Data, Float32, Json, Size, command
from lookalike.cli.terminal import say, say_json, tell


@command
def inspect(
    data: Data, reading: dict[str, Any], machine: dict[str, Any], as_json: Json = False
) -> None:
    """Show what was read, what was skipped, and duplicates."""
    from lookalike.api.datasets import inspect
    from lookalike.cli.tables import show_inspection

    inspection = inspect(data, **machine, **reading)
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
    for skipped in saved.skipped:
        tell(f"Skipped {skipped.path}: {skipped.reason}")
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
