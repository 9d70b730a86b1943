"""What lookalike tells its user when the fault is in the input."""

from collections.abc import Callable, Collection
from contextlib import suppress
from importlib import import_module
from math import inf
from types import ModuleType


class LookalikeError(ValueError):
    """A mistake that the user can mend. The message names the file or flag, and the cure."""


class LookalikeWarning(UserWarning):
    """The work went on, but the user should know something about its result."""


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise LookalikeError(f"Unknown {what} {value!r}: choose from {', '.join(choices)}.")


def one_of(choices: Collection[str]) -> Callable[[str], str]:
    """A reader of a flag's words. Like `positive`, it raises a ValueError of what it takes."""

    def read(word: str) -> str:
        if word.lower() not in choices:
            raise ValueError(" or ".join(choices))
        return word.lower()

    return read


def positive(kind: type[int] | type[float]) -> Callable[[str], float]:
    def read(word: str) -> float:
        with suppress(ValueError):
            if 0 < kind(word) < inf:
                return kind(word)
        raise ValueError("whole numbers from 1 up" if kind is int else "numbers above 0")

    return read


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise LookalikeError(
            f"{purpose} needs the {extra} extra: "
            f'run pip install ".[{extra}]" in the lookalike folder.'
        ) from error
