"""What lookalike tells its user when the fault is in the input."""

from collections.abc import Collection
from importlib import import_module
from types import ModuleType


class LookalikeError(ValueError):
    """A mistake that the user can mend. The message names the file or flag, and the cure."""


class LookalikeWarning(UserWarning):
    """The work went on, but the user should know something about its result."""


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise LookalikeError(f"Unknown {what} {value!r}: choose from {', '.join(choices)}.")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise LookalikeError(
            f"{purpose} needs the {extra} extra: "
            f'run pip install ".[{extra}]" in the lookalike folder.'
        ) from error
