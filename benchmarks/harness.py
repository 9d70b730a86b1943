"""What the benchmarks share: the data's place, the clock and the table."""

import os
import subprocess
import sys
import time
from pathlib import Path


def data(name):
    """A data set in the folder that LOOKALIKE_DATA names."""
    path = Path(os.environ.get("LOOKALIKE_DATA", ".")) / name
    if not path.exists():
        raise SystemExit(f"Put {name} in the folder that LOOKALIKE_DATA names.")
    return path


def timed(work, repeats=1):
    """The best time of `work()` in seconds, and its output."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        output = work()
        best = min(best, time.perf_counter() - start)
    return best, output


def timed_process(*arguments, **options):
    """Seconds, peak resident megabytes and standard output of `python ARGUMENTS`."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 1024, output


def table(*header):
    """Print a Markdown table's header, and return the function that prints a row."""

    def row(*cells):
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    row(*header)
    row(*["---"] * len(header))
    return row
