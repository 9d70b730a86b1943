"""The command line. Nothing heavy is imported until a command runs."""

import gc
import os
import signal
import sys
import threading
import warnings
from importlib import import_module
from types import FrameType

from lookalike.errors import LookalikeError, LookalikeWarning, shell_words

GRACE_SECONDS = 0.5


def main() -> None:
    signal.signal(signal.SIGINT, _interrupt)
    gc.set_threshold(100_000)  # or a tenth of a short command goes to searching the new modules
    for commands in ("data_commands", "model_commands", "web_commands"):  # in --help's order
        import_module(f"lookalike.cli.{commands}")
    from lookalike.cli.app import app
    from lookalike.cli.terminal import tell

    # Typer prepares every command that it knows, and only one will run.
    asked = [each for each in app.registered_commands if [each.name] == sys.argv[1:2]]
    app.registered_commands = asked or app.registered_commands
    # Unbuffered, as under `python -u`, a write to a full disk may be cut short with no error.
    sys.stdout = open(  # noqa: SIM115
        sys.stdout.fileno(),
        "w",
        encoding=sys.stdout.encoding,
        errors="backslashreplace",
        closefd=False,
    )
    warnings.simplefilter("always", LookalikeWarning)
    warnings.filterwarnings("ignore", module="PIL")  # of broken metadata, which does no harm
    warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
    try:
        try:
            app(prog_name="lookalike", windows_expand_args=False)  # or it would expand --exclude
        finally:
            sys.stdout.flush()
            gc.freeze()  # the last collections would free nothing that the system won't
    except SystemExit as stop:
        if stop.code == 128 + signal.SIGINT:
            os._exit(stop.code)  # if it came inside an `exec`, Python would die by the signal
        raise
    except LookalikeError as error:
        tell(f"Error: {error.cause}")
        for way in error.ways:
            tell(f"{way.meaning}:")
            tell(f"    lookalike {shell_words([*sys.argv[1:], *way.flags])}")
        sys.exit(2)
    except (OSError, MemoryError) as error:
        tell(f"Error: {str(error) or 'Out of memory.'}")
        os._exit(1)  # what stdout still holds can't be written


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Unwind, but don't wait for a thread that is compiling: every file is safe under a kill."""
    # It may surface in a finaliser, or as the ImportError of a module that it broke off.
    sys.excepthook = lambda *_: os._exit(128 + number)
    sys.unraisablehook = lambda _: None
    threading.excepthook = lambda _: None
    timer = threading.Timer(GRACE_SECONDS, os._exit, [128 + number])
    timer.daemon = True
    timer.start()
    raise KeyboardInterrupt
