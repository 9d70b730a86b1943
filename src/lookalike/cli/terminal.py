"""Printing. Results go to stdout and the rest to stderr; users' text is never markup or a code."""

import json
import re
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

from lookalike.errors import duration
from lookalike.spreadsheet import to_csv

# Control codes, and the marks that reorder a line.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
QUIET_SECONDS = 0.5  # a shorter step shows no bar
LOG_SECONDS = 10  # between lines of progress, where stderr is no terminal


def printable(text: object) -> str:
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def say(line: str = "", flush: bool = False) -> None:
    print(printable(line), flush=flush)


def tell(line: str) -> None:
    with suppress(OSError):  # what is said comes in order
        sys.stdout.flush()
    print(printable(line), file=sys.stderr, flush=True)


def say_json(document: Any) -> None:
    print(json.dumps(document, indent=1))


def say_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if sys.stdout.isatty():
        rows = ([printable(cell) if cell else cell for cell in row] for row in rows)
    sys.stdout.buffer.write(to_csv(header, rows))


def say_json_list(items: Iterable[Any]) -> None:
    """A list that may be too long to hold, with a line for each item."""
    before = "["
    for item in items:
        print(before, json.dumps(item))
        before = ","
    print("]" if before == "," else "[]")


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str) -> None:
    """`align` has "<" or ">" for each column. No cell is ever cut or wrapped."""
    from rich.cells import cell_len

    lines = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(
        1, ["-" * width if title else "" for title, width in zip(header, widths, strict=True)]
    )
    for line in lines:
        cells = (
            f"{cell:{side}{width + len(cell) - cell_len(cell)}}"
            for cell, side, width in zip(line, align, widths, strict=True)
        )
        print("  ".join(cells).rstrip())


class ProgressDisplay:
    """A bar on a terminal, and now and then a line in a log."""

    def __init__(self) -> None:
        self._step = ""
        self._since = self._logged = time.monotonic()
        self._bar: Any = None

    def __call__(self, step: str, done: int, total: int) -> None:
        now = time.monotonic()
        if step != self._step or not done:
            self._clear()
            self._step, self._since = step, now
        if done >= total:
            self._clear()
        elif sys.stderr.isatty():
            if now - self._since > QUIET_SECONDS:
                self._bar = self._bar or _start_bar(step)
                self._bar.update(self._bar.task_ids[0], completed=done, total=total)
        elif now - max(self._logged, self._since) > LOG_SECONDS:
            self._logged = now
            left = (now - self._since) * (total - done) / max(done, 1)
            tell(f"{step}: {done / total:.0%}, {duration(left)} left")

    def _clear(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()


def _start_bar(step: str) -> Any:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    bar.add_task(escape(printable(step)))
    bar.start()
    return bar
