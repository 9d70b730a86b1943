"""Vectors by their images' content hashes: one SQLite file for each recipe.

SQLite's transactions make it safe under several processes and under a kill. The cache only ever
saves time, so when it fails, as on a full disk, the work goes on without it. SQLite doesn't notice
damage inside a value, so each vector has a checksum, which its key is part of.
"""

import sqlite3
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

import numpy as np
from xxhash import xxh3_64_digest

from lookalike.arrays import Array, spans
from lookalike.disk import cache_folder
from lookalike.errors import LookalikeWarning

SAVE_SECONDS = 2  # the most work that a kill loses
LOOKUP_ROWS = 2000
DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class VectorCache:
    def __init__(self, name: str, dtype: type = np.float32) -> None:
        self.dtype = np.dtype(dtype).newbyteorder("<")
        self.name = f"{name}.sqlite"
        self.works = True
        self.unsaved: list[tuple[int, bytes, bytes]] = []
        self.saved_at = time.monotonic()

    def lookup(self, hashes: Array) -> Iterator[tuple[Array, Array]]:
        """Blocks of (positions, vectors) for those of the sorted, distinct hashes that are here."""
        for block in spans(len(hashes), LOOKUP_ROWS):
            keys, found = hashes[block].view(np.int64).tolist(), []
            if self.works:
                with self._tolerating_failure(), self._transaction() as database:
                    query = f"SELECT * FROM checked WHERE hash IN ({','.join('?' * len(keys))})"
                    found = database.execute(query, keys).fetchall()
            found = [
                row for row in found if type(row[1]) is bytes and row[2] == _checksum(*row[:2])
            ]
            if found:
                present, blobs, _ = zip(*found, strict=True)
                positions = np.searchsorted(hashes, np.array(present, np.int64).view(np.uint64))
                yield positions, np.frombuffer(b"".join(blobs), self.dtype).reshape(len(found), -1)

    def add(self, hashes: Array, vectors: Array) -> None:
        rows = zip(
            hashes.view(np.int64).tolist(), map(bytes, vectors.astype(self.dtype)), strict=True
        )
        self.unsaved += [(key, vector, _checksum(key, vector)) for key, vector in rows]
        if time.monotonic() > self.saved_at + SAVE_SECONDS:
            self.save()

    def save(self) -> None:
        if self.works and self.unsaved:
            with self._tolerating_failure(), self._transaction() as database:
                database.executemany(
                    "INSERT OR REPLACE INTO checked VALUES (?, ?, ?)", self.unsaved
                )
        self.unsaved, self.saved_at = [], time.monotonic()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        path = cache_folder("vectors") / self.name
        try:
            with closing(sqlite3.connect(path, timeout=60)) as database, database:
                database.text_factory = bytes  # damage may turn a value into text
                database.execute("PRAGMA page_size = 16384")  # whole vectors waste less of it
                database.execute(
                    "CREATE TABLE IF NOT EXISTS checked (hash INTEGER PRIMARY KEY, vector, digest)"
                )
                yield database
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", None) in DAMAGE:
                with suppress(OSError):
                    path.unlink()  # the next run starts a new one
            raise

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            self.works = False
            message = (
                f"Can't use the cache of vectors ({error}), so the next run will compute them "
                "again. LOOKALIKE_CACHE moves the cache."
            )
            warnings.warn(message, LookalikeWarning, stacklevel=1)


def _checksum(key: int, vector: bytes) -> bytes:
    return xxh3_64_digest(vector, key % 2**64)
