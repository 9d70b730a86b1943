"""Which of the other files in a folder say something about its pictures."""

import io
import json
import re
import zipfile
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from lookalike.data.archives import DAMAGE
from lookalike.data.dataset import Options, Skipped
from lookalike.data.files import File, Tree, content, size_of, suffix_of
from lookalike.data.labels import split_mentioned
from lookalike.data.layout import tables
from lookalike.data.layout.locate import Locator
from lookalike.data.layout.manifest import Manifest, read_manifest
from lookalike.data.layout.pictures import base_of, stem_of
from lookalike.errors import LookalikeError

LARGEST_TABLE = 2**30
SNIFFED = 2**20  # bytes at each end
SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")

_MAY_HOLD_LABELS = (*SPREADSHEETS, ".xml", ".yaml", ".yml", ".toml", ".arff", ".dat", ".data", "")
_GUESSES = {"probability", "unknown"}, {"probability", "predicted"}  # columns that lookalike writes
_TOKEN = re.compile(r"[\w.+-]+")


class Discovery:
    """Sorts files into `manifests`, `faults` that name the pictures too, and the `unused`."""

    def __init__(
        self,
        others: Tree,
        pictures: Tree,
        locator: Locator,
        classes: Collection[str],
        options: Options,
    ) -> None:
        self.manifests: list[Manifest] = []
        self.faults: dict[str, LookalikeError] = {}
        self.unused: list[Skipped] = []
        self.doubts: list[LookalikeError] = []  # about unused tables, for when nothing else serves
        self._pictures, self._locator, self._options = pictures, locator, options
        self._classes = set(classes)
        for name in sorted(others, key=lambda name: split_mentioned(name) or 0):
            if reason := self._examine(name, others[name]):
                self.unused.append(Skipped(name, reason))

    def _examine(self, name: str, file: File) -> str | None:
        """Returns the reason if the file is not used."""
        suffix = suffix_of(name)
        if suffix not in (*tables.SUFFIXES, *_MAY_HOLD_LABELS) or size_of(file) > LARGEST_TABLE:
            return "no picture or table"
        if stem_of(name).casefold() in self._stems and suffix not in (".csv", ".parquet"):
            return "the notes of one picture"
        if "submission" in base_of(name).lower():
            return "a sample of answers"
        if not size_of(file):
            return "empty, or can't be opened"
        try:
            if suffix not in tables.SUFFIXES:
                raise LookalikeError(f"{name} is no table that lookalike reads: save it as CSV.")
            if suffix not in (".csv", ".tsv", ".parquet") and not self._mentions(
                file, loosely=True
            ):
                return "names none of the pictures"
            table = tables.read_table(name, file, self._options.columns, self._locator.knows)
            if any(guess <= set(table.header) for guess in _GUESSES):
                return "a model's answers"
            manifest = read_manifest(table, self._locator, self._classes, self._options)
            if not manifest.found:
                raise LookalikeError(
                    f"The paths in {name} lead to no picture, such as "
                    f"{(manifest.cells('image') or [''])[0]}: write them from the table's folder."
                )
        except OSError as error:
            return str(error.strerror).lower()
        except LookalikeError as error:
            if self._mentions(file) or (error.ways and self._mentions(file, loosely=True)):
                self.faults[name] = error
                return None
            if suffix in (".csv", ".tsv", ".parquet", *SPREADSHEETS):
                self.doubts.append(error)
            return "can't be read as a table of the pictures"
        if self._only_counts(manifest):
            return "names none of the pictures"
        self.manifests.append(manifest)
        self._classes |= set(map(str, manifest.labels or ()))
        return None

    def _only_counts(self, manifest: Manifest) -> bool:
        """A short list of numbered classes names 0.png and 1.png by chance."""
        return (
            all(str(cell).isdigit() for cell in manifest.cells("image") or ())
            and 2 * manifest.found < len(self._pictures)
            and split_mentioned(manifest.name) is None
            and len(set(manifest.labels or ())) in (0, len(manifest.table.lines))
            and not manifest.columns.candidates
        )

    def _mentions(self, file: File, loosely: bool = False) -> bool:
        """Whether many of the pictures' own names occur in a file; loosely, any, or a number."""
        data = b""
        with suppress(OSError):
            data = content(file)
        if data.startswith(b"PK"):  # a spreadsheet is a zip of XML
            with suppress(*DAMAGE), zipfile.ZipFile(io.BytesIO(data)) as archive:
                data = b" ".join(archive.open(e).read(SNIFFED) for e in archive.infolist()[:50])
        ends = data if len(data) <= 2 * SNIFFED else data[:SNIFFED] + data[-SNIFFED:]
        text = ends.decode(json.detect_encoding(data), "replace").casefold()
        tokens = set(_TOKEN.findall(text))
        if loosely:
            return any(self._last_tokens.get(token.lstrip("0")) is not None for token in tokens)
        named = {
            self._last_tokens.get(t.lstrip("0")) for t in tokens if not t.isdigit() and len(t) > 2
        }
        return len(named - {None}) >= max(2, min(100, len(self._stems) / 4))

    @cached_property
    def _stems(self) -> set[str]:
        return {stem_of(name).casefold() for name in self._pictures}

    @cached_property
    def _last_tokens(self) -> dict[str, str]:
        """The last word of each picture's name, with and without its extension, and that name."""
        bases = {base_of(name).casefold() for name in self._pictures}
        texts = ((text, stem_of(base)) for base in bases for text in (base, stem_of(base)))
        return {"".join(_TOKEN.findall(text)[-1:]).lstrip("0"): stem for text, stem in texts}
