"""The classes of a table. Their order gives their keys, so it outlasts a restart."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from lookalike.compute.builds import cache_name
from lookalike.data import Label, natural_order
from lookalike.data.labels import clean
from lookalike.data.layout.manifest import one_spelling
from lookalike.disk import cache_folder, write_whole
from lookalike.errors import LookalikeError

LONGEST_LABEL = 200


class Classes:
    def __init__(self, table: Path, given: list[str]) -> None:
        self.names, self._earlier = given, list[str]()
        self._file = cache_folder("classes") / cache_name(str(table.resolve()))
        with suppress(OSError):
            self._earlier = self._file.read_text("utf-8").split("\n")

    def meet(self, names: Iterable[str]) -> None:
        """A new class comes last."""
        if new := set(names) - set(self.names):
            ordered = [name for name in self._earlier if name in new] + natural_order(new)
            self.become([*self.names, *map(str, ordered)])

    def become(self, names: Iterable[str]) -> None:
        self.names = list(dict.fromkeys(names))
        with suppress(OSError):
            write_whole(self._file, "\n".join(self.names))


def spellings(names: Iterable[str | None]) -> dict[str | None, str]:
    """Refuses two names that are too alike."""
    return one_spelling(list(filter(None, names)), "The set", False)


def class_name(label: Label) -> str:
    """As a table will give it back."""
    name = " ".join(clean(str(label)).split())
    if not 0 < len(name) <= LONGEST_LABEL or not name.replace("\u200d", "").isprintable():
        raise LookalikeError(f"A class needs a name of 1 to {LONGEST_LABEL} printable characters.")
    return name
