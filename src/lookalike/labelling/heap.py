"""The photos' vectors. They fill in, in a random order, so that any start is a fair sample."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from PIL import Image
from xxhash import xxh3_64_intdigest

from lookalike.arrays import Array, allocate, spans
from lookalike.compute.builds import cache_name
from lookalike.compute.workers import Workers
from lookalike.data import Dataset, Images, Remembered
from lookalike.data.files import Tree
from lookalike.data.images.decode import decode
from lookalike.data.images.survey import picture_of, scaled
from lookalike.errors import LookalikeError
from lookalike.features import choose_features, default_features
from lookalike.features.base import GivenVectors
from lookalike.features.cache import VectorCache
from lookalike.features.standardised import Standardiser
from lookalike.selection.copies import SIGNATURE
from lookalike.selection.likeness import PALETTE, Looks
from lookalike.selection.plan import Kinship

STEP = "Embedding the photos"
PILOT, DEEP_PILOT = 24, 300  # photos that settle the size; and the scale, if they are not bytes
CHUNK, CACHED_CHUNK = 32, 2_000
SAMPLE, AXES = 2_000, 384  # photos whose principal axes serve for all
# What reading a file tells. It is cached under the file's place, size and times.
FACTS = np.dtype(
    [("hash", "<u8"), ("time", "<f8"), ("signature", "u1", SIGNATURE), ("palette", "u1", PALETTE)]
)


@dataclass(frozen=True)
class Codes:
    """The vectors as the model gets them, at one moment."""

    array: Array
    ready: Array  # (photos,) bool
    standardiser: Standardiser | None = None


class Heap:
    def __init__(self, files: Tree, features: str | None, seed: int, workers: Workers) -> None:
        self.names, self.files, self.workers = list(files), list(files.values()), workers
        keys = [xxh3_64_intdigest(name.encode(), seed % 2**64) for name in self.names]
        self.order = np.argsort(np.array(keys, np.uint64))
        self.errors: dict[int, str] = {}
        self.codes = Codes(np.empty((len(files), 0), np.float32), np.zeros(len(files), bool))
        self.stopping = threading.Event()
        self._facts = np.zeros(len(files), FACTS)
        self._raw: list[tuple[Array, Array]] = []  # rows and vectors, until the axes are final
        pilot = self._pilot(PILOT)
        pilot = self._pilot(DEEP_PILOT) if pilot.scale.deep else pilot
        self.spec = pilot.spec
        self.features = choose_features(features or default_features(pilot)[-1], pilot)

    @property
    def is_complete(self) -> bool:
        return int(self.codes.ready.sum()) + len(self.errors) == len(self.names)

    def fill(self, is_awaited: bool) -> None:
        """Embed every photo. If nobody waits for the end, the first ones are usable at once."""
        done = fitted = 0
        for rows, vectors in self._vectors():
            done += len(rows)
            if self.workers.progress:
                self.workers.progress(STEP, done + len(self.errors), len(self.names))
            if fitted < SAMPLE:
                self._raw.append((rows, vectors))
                if done >= SAMPLE or (not is_awaited and done >= max(2 * fitted, 1)):
                    fitted = self._fit()
            if fitted >= SAMPLE or (not is_awaited and fitted):
                self._add(self.codes, rows, vectors)
            if self.stopping.is_set():
                return
        if fitted < min(done, SAMPLE):
            self._fit()
        self._raw = []

    def picture(self, row: int, side: int) -> Image.Image:
        """Upright, and within `side` pixels each way. Raises Unreadable."""
        image = decode(self.files[row], side).image
        picture = (
            image if isinstance(image, Image.Image) else picture_of(scaled(image, self.spec.scale))
        )
        picture.thumbnail((side, side))
        return picture

    @cached_property
    def kinship(self) -> tuple[Array, Array]:
        """Each photo's set of copies, and its family. For a complete heap."""
        rows = np.flatnonzero(self.codes.ready)
        facts = (
            np.ascontiguousarray(self._facts[name][rows])
            for name in ("hash", "signature", "palette", "time")
        )
        samples = Remembered(self.codes.array[rows], *facts)
        zeros = np.zeros(len(rows), np.int8)
        dataset = Dataset(
            samples, zeros.astype(np.intp), [0], [self.names[row] for row in rows], zeros
        )
        vectors = GivenVectors(samples.array.shape[1]) if self.features.for_likeness else None
        found = Kinship.of(dataset, vectors, False, self.workers.quiet())
        copies, families = np.arange(len(self.names)), np.arange(len(self.names))
        copies[rows], families[rows] = rows[found.copies], rows[found.families.shown]
        return copies, families

    def _pilot(self, count: int) -> Images:
        for span in spans(len(self.order), count):
            sources = [self.files[row] for row in self.order[span]]
            images, reasons = Images.from_sources(sources, None, self.workers.quiet())
            if len(images):
                return images
        name = self.names[self.order[span][0]]
        raise LookalikeError(f"None of the photos can be read, such as {name} ({reasons[0]}).")

    def _vectors(self) -> Iterator[tuple[Array, Array]]:
        """Rows and their vectors: first of the files met before, which need no reading."""
        index = VectorCache(cache_name((STEP, FACTS, self.spec.scale)), np.uint8)
        keys, is_new = (
            np.array(list(map(_key, self.files)), np.uint64),
            np.ones(len(self.files), bool),
        )
        for span in spans(len(self.order), CACHED_CHUNK):
            rows = self.order[span]
            rows, facts = _looked_up(index.lookup, keys[rows], rows)
            if len(rows):
                self._facts[rows] = facts.view(FACTS)[:, 0]
                lookup = partial(self.features.cached, device=self.workers.device)
                rows, vectors = _looked_up(lookup, self._facts["hash"][rows], rows)
            if len(rows):
                is_new[rows] = False
                yield rows, vectors
        new, workers, size = self.order[is_new[self.order]], self.workers.quiet(), CHUNK
        try:
            while len(new):
                began, rows, new = time.monotonic(), new[:size], new[size:]
                images, reasons = Images.from_sources(
                    [self.files[r] for r in rows], self.spec.scale, workers
                )
                self.errors = self.errors | {int(rows[at]): why for at, why in reasons.items()}
                if len(rows := np.delete(rows, list(reasons))):
                    vectors, looks = (
                        self.features.extract(images, workers),
                        Looks.of(images, workers),
                    )
                    columns = images.hashes, images.times, looks.signatures, looks.palettes
                    self._facts[rows] = np.rec.fromarrays(columns, FACTS)
                    index.add(keys[rows], self._facts[rows, None].view(np.uint8))
                    yield rows, vectors
                is_quick = time.monotonic() < began + 0.7  # as where only the vectors were cached
                size = min(2 * size, CACHED_CHUNK // 4) if is_quick else max(size // 2, CHUNK)
        finally:
            index.save()

    def _fit(self) -> int:
        rows, vectors = (np.concatenate(parts) for parts in zip(*self._raw, strict=True))
        sample = np.argsort(np.argsort(self.order)[rows])[:SAMPLE]
        rank = AXES if len(self.names) > AXES else None
        standardiser = Standardiser.fit(
            vectors, sample, rank and min(rank, len(sample)), self.workers.quiet()
        )
        width = len(standardiser.mean if standardiser.axes is None else standardiser.axes)
        codes = Codes(
            allocate((len(self.names), width), np.float32),
            np.zeros_like(self.codes.ready),
            standardiser,
        )
        codes.array[:] = 0
        self._add(codes, rows, vectors)
        return len(rows)

    def _add(self, codes: Codes, rows: Array, vectors: Array) -> None:
        assert codes.standardiser
        if len(fresh := np.flatnonzero(~codes.ready[rows])):
            codes.array[rows[fresh]] = codes.standardiser(vectors[fresh], self.workers.quiet())
            ready = codes.ready.copy()
            ready[rows] = True
            self.codes = Codes(codes.array, ready, codes.standardiser)


def _key(file: object) -> int:
    with suppress(OSError):
        status = os.stat(str(file))  # noqa: PTH116
        return xxh3_64_intdigest(
            ascii((file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode()
        )
    return 0


def _looked_up(
    lookup: Callable[[Array], Iterator[tuple[Array, Array]]], keys: Array, rows: Array
) -> tuple[Array, Array]:
    """The rows whose keys a cache has, and their values."""
    distinct, places = np.unique(keys, return_inverse=True)
    if not (found := list(lookup(distinct))):
        return rows[:0], np.empty(0)
    positions, values = (np.concatenate(parts) for parts in zip(*found, strict=True))
    slot = np.full(len(distinct), -1)
    slot[positions] = np.arange(len(positions))
    return rows[slot[places] >= 0], values[slot[places][slot[places] >= 0]]
