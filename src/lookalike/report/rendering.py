"""Filling a template. Everything that a template prints is escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from lookalike import __version__
from lookalike.errors import counted


def percent(share: float | None, places: int = 1) -> str:
    """Rounding never turns nearly all into 100%, or nearly none into 0%."""
    if share is None:
        return "\N{EN DASH}"
    step = 10 ** -(places + 2)
    return f"{min(max(share, step), 1 - step) if 0 < share < 1 else share:.{places}%}"


_environment = Environment(
    loader=PackageLoader("lookalike.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
)
_environment.filters.update(percent=percent, counted=counted, thousands="{:,}".format)


def render(template: str, **values: Any) -> str:
    page = _environment.get_template(template).render(version=__version__, **values)
    return page.encode(errors="backslashreplace").decode()  # a file's name may not be UTF-8
