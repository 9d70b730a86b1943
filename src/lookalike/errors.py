"""What lookalike tells its user when the fault is in the input."""

import os
import re
import shlex
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from math import inf
from types import ModuleType
from typing import Any, NamedTuple

MOST_NAMED = 5
# On Linux, the usual build brings several gigabytes of CUDA.
CPU_ONLY_TORCH = "pip install torch --index-url https://download.pytorch.org/whl/cpu"


class Way(NamedTuple):
    """One way out of an error: what it does, and the flags that take it."""

    meaning: str
    flags: tuple[str, ...]


class LookalikeError(ValueError):
    """A mistake that the user can mend. The message names the file or flag, and the cure.

    Where flags are the cure, they are `ways`, which the command line spells out as whole commands.
    """

    def __init__(self, cause: str, *ways: Way) -> None:
        super().__init__(cause)
        self.cause, self.ways = cause, ways

    def __str__(self) -> str:
        ways = (f"{way.meaning}: {shell_words(way.flags)}" for way in self.ways)
        return "\n".join([self.cause, *ways])


class LookalikeWarning(UserWarning):
    """The work went on, but the user should know something about its result."""


class Unreadable(Exception):
    """One image can't be used. The message is the reason, a phrase that follows its name."""


def shell_words(words: Iterable[str]) -> str:
    """Words to paste into a shell. Double quotes serve cmd.exe, PowerShell and sh alike."""

    def quoted(word: str) -> str:
        if re.fullmatch(r"[\w./:=+-]+", word):
            return word
        if re.search(r'[`"]|\$.' if os.name == "nt" else r'[`"!\\]|\$.', word, re.DOTALL):
            return shlex.quote(word)
        return f'"{word}"'

    return " ".join(map(quoted, words))


def listed(names: Sequence[object]) -> str:
    rest = len(names) - MOST_NAMED
    return ", ".join(map(str, names[:MOST_NAMED])) + (f" and {rest:,} more" if rest > 0 else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"about {counted(max(round(seconds / 10), 1) * 10, 'second')}"
    if seconds < 5400:
        return f"about {round(seconds / 60)} minutes"
    return f"about {round(seconds / 3600)} hours"


def check_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise LookalikeError(f"Unknown {what} {value!r}: choose from {', '.join(choices)}.")


def check_keywords(called: Callable[..., object], given: Iterable[str], *takers: Any) -> None:
    """For keywords that `called` passes on to `takers`, so that a mistake names the right one."""
    from difflib import get_close_matches
    from inspect import signature

    parameters = [x for each in (called, *takers) for x in signature(each).parameters.values()]
    known = [each.name for each in parameters if each.kind != each.VAR_KEYWORD]
    if unknown := [name for name in given if name not in known]:
        hint = "".join(f". Did you mean {x!r}?" for x in get_close_matches(unknown[0], known, 1))
        raise TypeError(
            f"{called.__name__}() got an unexpected keyword argument {unknown[0]!r}{hint}"
        )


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
        install = f'pip install ".[{extra}]" in the lookalike folder.'
        if extra == "torch":
            install = f"{CPU_ONLY_TORCH}, and then {install} For a GPU, leave out the first."
        raise LookalikeError(f"{purpose} needs the {extra} extra: run {install}") from error
