"""Extra interpreters, for work that is too much Python to gain from threads.

They are plain subprocesses. Unlike `multiprocessing`, they never import the user's script nor fork
a process that has threads, so they are safe without a `__main__` guard, and in notebooks.
"""

import operator
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from queue import SimpleQueue
from typing import Any, TypeAlias

_Process: TypeAlias = subprocess.Popen[bytes]


@contextmanager
def interpreters(count: int) -> Iterator[Callable[..., Any]]:
    """Yield `call(function, *arguments)`, which runs in whichever interpreter is free.

    This process is one of them, so work starts at once, and ends even if no other ever starts.
    """
    if count < 2 or not sys.executable or hasattr(sys, "frozen"):
        yield operator.call
        return
    idle: SimpleQueue[_Process | None] = SimpleQueue()
    idle.put(None)

    def enlist(process: _Process) -> None:
        with suppress(OSError, ValueError):
            if process.stdout and process.stdout.readline() == b"ready\n":
                idle.put(process)

    def call(function: Callable[..., Any], *arguments: Any) -> Any:
        while process := idle.get():
            with suppress(Exception):  # that one is dropped; a true fault comes up again here
                assert process.stdin and process.stdout
                process.stdin.write(pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL))
                process.stdin.flush()
                output = pickle.load(process.stdout)
                idle.put(process)
                return output
        try:
            return function(*arguments)
        finally:
            idle.put(None)

    with ExitStack() as cleanup:
        with suppress(OSError):
            for _ in range(count - 1):
                process = _start()
                cleanup.callback(_stop, process)
                threading.Thread(target=enlist, args=(process,), daemon=True).start()
        yield call


def serve() -> None:
    """An extra interpreter's life: it ends, by EOFError, with its standard input."""
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    replies.write(b"ready\n")
    replies.flush()
    while True:
        function, arguments = pickle.load(requests)
        pickle.dump(function(*arguments), replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


def _start() -> _Process:
    paths = os.pathsep.join(filter(None, map(str, sys.path)))
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
    )


def _stop(process: _Process) -> None:
    with suppress(OSError), process:
        process.kill()
