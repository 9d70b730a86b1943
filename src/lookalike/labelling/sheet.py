"""The table of labels on disk. It is edited cell by cell, so that all else in it stays."""

import csv
import io
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from lookalike.compute.builds import cache_name
from lookalike.data import marks
from lookalike.data.dataset import Options
from lookalike.data.files import MISSING, Packed, Tree
from lookalike.data.layout.claims import labelled_by
from lookalike.data.layout.columns import choose_columns, describe
from lookalike.data.layout.locate import Locator
from lookalike.data.layout.manifest import Manifest, named, one_spelling, read_manifest
from lookalike.data.layout.tables import read_table, text_of
from lookalike.disk import cache_folder, write_whole
from lookalike.errors import LookalikeError
from lookalike.spreadsheet import as_text, as_typed, encode_rows


class Mark(NamedTuple):
    """What the table says of one photo. See `marks`."""

    label: str | None = None
    by: str = ""
    asked: str = ""
    status: str = ""


class Sheet:
    marks: dict[str, Mark]
    files: Tree
    _rows: list[list[str]]  # all of the file's, with any titles and comments
    _header: int
    _places: dict[str, list[int]]  # each photo's rows
    _moved: set[str]  # photos that were renamed since the table named them
    _roles: dict[str, int]
    _delimiter: str

    def __init__(self, path: Path, root: Path, pictures: Tree | None, options: Options) -> None:
        """With no `pictures`, they are those that the table names."""
        self.path, self._root, self._options = path, root, options
        self._locator = Locator(root, pictures, options.exclusions)
        self._given = pictures
        self._names = {os.path.normpath(str(file)): name for name, file in (pictures or {}).items()}
        self.lock = FileLock(cache_folder("locks") / cache_name(str(path.resolve())))
        self._beheld: dict[str, str] = {}
        self._stamp: object = "unread"
        self.refresh()

    def refresh(self) -> bool:
        """Read the table again if another program has changed it."""
        if (stamp := self._current_stamp()) == self._stamp:
            return False
        self._read(self.path.read_bytes() if stamp else b"")
        self._stamp = stamp
        return True

    def behold(self, names: Iterable[str]) -> None:
        """A label for one of these is about the photo that has the name now, wherever it goes."""
        for name in names:
            if print_ := marks.fingerprint(self.files[name]):
                self._beheld[name] = print_

    def write(self, changes: Mapping[str, Mark]) -> None:
        """On disk when it returns. The caller holds the lock, and has refreshed."""
        rows, places = [*self._rows], dict(self._places)
        header = rows[self._header] = [*rows[self._header]]

        def put(row: list[str], column: int | str, text: str) -> None:
            if isinstance(column, str) and column not in header:
                header.append(column)
            index = header.index(column) if isinstance(column, str) else column
            row += [""] * (index + 1 - len(row))
            row[index] = as_text(text)

        def get(row: list[str], column: int | str) -> str:
            index = [*header, column].index(column) if isinstance(column, str) else column
            return as_typed("".join(row[index : index + 1]).strip())

        label_column, split_column = self._roles.get("label", "label"), self._roles.get("split")
        for name, mark in changes.items():
            if name not in places:
                places[name] = [len(rows)]
                rows.append([])
            for place in places[name]:
                row = rows[place] = [*rows[place]]
                if not row or name in self._moved:
                    put(row, self._roles["image"], self._path_to(name))
                own = get(row, marks.BEFORE if get(row, marks.BY) else label_column)
                label = mark.label if mark.by or not get(row, marks.BEFORE) else own  # an undo
                print_ = get(row, marks.FINGERPRINT) or (
                    self._fingerprint(name) if mark.by == marks.PERSON else ""
                )
                put(row, label_column, label or "")
                cells = *mark[1:], print_, own if mark.by else ""
                for column, text in zip(marks.COLUMNS, cells, strict=True):
                    put(row, column, text)
                if split_column is not None and not get(row, split_column):
                    put(row, split_column, "train")
        try:
            write_whole(self.path.resolve(), encode_rows(rows, self._delimiter))
        except OSError as error:
            raise LookalikeError(
                f"Can't write {self.path} ({error.strerror}), so that was not saved: "
                "if a spreadsheet has it open, close it and try again."
            ) from error
        self._rows, self._places, self._stamp = rows, places, self._current_stamp()
        self.marks = self.marks | dict(changes)

    def _fingerprint(self, name: str) -> str:
        if print_ := self._beheld.get(name) or marks.fingerprint(self.files[name]):
            return marks.dated(print_)
        if os.path.lexists(str(self.files[name])):  # a photo that can't be read may be set aside
            return ""
        raise LookalikeError(
            f"{name} has been moved or deleted, so that was not saved: start again to find it."
        )

    def _current_stamp(self) -> object:
        with suppress(FileNotFoundError):
            status = self.path.stat()
            return status.st_ino, status.st_size, status.st_mtime_ns
        return None

    def _path_to(self, name: str) -> str:
        if self.path.parent == self._root:
            return name
        with suppress(ValueError):  # on another drive
            return Path(os.path.relpath(str(self.files[name]), self.path.parent)).as_posix()
        return str(self.files[name])

    def _read(self, data: bytes) -> None:
        own_name = self.path.name
        with suppress(ValueError):
            own_name = Path(os.path.relpath(self.path, self._root)).as_posix()
        data = data if text_of(own_name, data).strip() else b"file,label\n"
        asked, knows = self._options.columns, self._locator.knows
        table = read_table(own_name, Packed(lambda: data, len(data)), asked, knows)
        manifest = (
            self._labelled(read_manifest(table, self._locator, (), self._options))
            if table.lines
            else None
        )
        columns = manifest.columns if manifest else choose_columns(table, asked, knows, ())
        if not table.header_line or columns.one_hot or "image" not in columns.roles:
            raise LookalikeError(
                f"{self.path} has no header that names a column of images and one of labels, so "
                "lookalike can't add to it: give --labels another file."
            )
        delimiter = table.delimiter if table.delimiter in ",;\t|" else ","
        if delimiter != table.delimiter and len(table.header) > 1:
            raise LookalikeError(f"{self.path} is no CSV file: give --labels another file.")
        lines = io.StringIO(text_of(own_name, data), newline=None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        by_line = {reader.line_num: row for row in reader}  # noqa: B035
        place_of = {line: place for place, line in enumerate(by_line)}
        self._rows, self._header = list(by_line.values()), place_of[table.header_line]
        self._delimiter, self._roles = delimiter, columns.roles
        self.marks, self.files, self._places, self._moved = {}, dict(self._given or {}), {}, set()
        if manifest is None:
            return
        labels = manifest.labels or [None] * len(table.lines)
        spelled = one_spelling(set(labels) - {None}, own_name, not manifest.is_marked)
        notes = [named(table, column) for column in (marks.BY, marks.ASKED, marks.STATUS)]
        said, paths = defaultdict[str, set[str]](set), table.column(columns.roles["image"])
        for row, name, file, _ in manifest.entries:
            if self._given is not None:
                name = self._names.get(os.path.normpath(str(file)), "")
            if name and file is not MISSING:
                self.files[name] = file
                self._places.setdefault(name, []).append(place_of[table.lines[row]])
                said[name] |= {spelled[labels[row]]} if labels[row] is not None else set()
                label = min(said[name]) if len(said[name]) == 1 else None  # of two, ask again
                self.marks[name] = Mark(label, *(each[row] for each in notes))
                if notes[0][row] and paths[row] != self._path_to(name):
                    self._moved.add(name)

    def _labelled(self, manifest: Manifest) -> Manifest:
        table, columns = manifest.table, manifest.columns
        if manifest.labels is not None or not (
            columns.candidates or "label" in self._options.columns
        ):
            return manifest
        if len(columns.others) == 1 and "label" not in self._options.columns:
            return labelled_by([manifest], table.header[columns.others[0]])[0]
        raise LookalikeError(
            f"Which column of {self.path} holds the labels is not plain: "
            f"give --label-column one of {describe(table)}."
        )
