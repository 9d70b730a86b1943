"""Features from a pretrained network: frame each new image, encode it, and remember the vector."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from lookalike.arrays import Array, allocate, blocks, spans
from lookalike.compute.builds import cache_name
from lookalike.compute.workers import Workers
from lookalike.data import Images, Samples
from lookalike.errors import LookalikeError
from lookalike.features.base import Features, State, require_images
from lookalike.features.cache import VectorCache
from lookalike.features.framing import Framing
from lookalike.features.networks.base import RECIPE_VERSION, Network
from lookalike.features.runtime import best_runtime


@dataclass(frozen=True)
class Backbone(Features):
    network: Network
    framing: Framing

    @property
    def name(self) -> str:
        return self.network.name

    @property
    def strength(self) -> int:
        return self.network.strength

    @property
    def operations(self) -> float:
        return self.network.operations

    @property
    def is_standardised(self) -> bool:
        return self.network != self.network.plain

    @property
    def for_likeness(self) -> Features:
        return replace(self, network=self.network.layered)

    def describe(self) -> str:
        height, width = self.framing.height, self.framing.width
        size = f"{height} px" if height == width else f"{width}x{height}"
        return f"{self.name} at {size}{', cropped' if self.framing.crops else ''}"

    def extract(self, samples: Samples, workers: Workers) -> Array:
        images = require_images(samples, self.name)
        caches = self._caches(workers.device)
        hashes, first, picture_of = np.unique(images.hashes, return_index=True, return_inverse=True)
        vectors = allocate((len(images), self.network.length), self.network.dtype)

        is_cached = np.zeros(len(hashes), bool)
        for pictures, found in caches[self.network].lookup(hashes):
            vectors[first[pictures]] = found
            is_cached[pictures] = True
        try:
            for rows, batch in self._embed(images, np.sort(first[~is_cached]), workers):
                vectors[rows] = batch
                for network, cache in caches.items():
                    cache.add(hashes[picture_of[rows]], batch[:, : network.length])
        finally:
            for cache in caches.values():
                cache.save()

        copies = np.delete(np.arange(len(images)), first)
        for block in blocks(vectors[: len(copies)]):
            vectors[copies[block]] = vectors[first[picture_of[copies[block]]]]
        return vectors

    def cached(self, hashes: Array, device: str) -> Iterator[tuple[Array, Array]]:
        return self._caches(device)[self.network].lookup(hashes)

    def _caches(self, device: str) -> dict[Network, VectorCache]:
        """A pass for the layers gives the plain vector too."""
        runtime = best_runtime(self.network, device)
        return {
            each: VectorCache(cache_name((RECIPE_VERSION, each, self.framing, runtime)), each.dtype)
            for each in (self.network, self.network.plain)
        }

    def extract_once(self, samples: Samples, workers: Workers) -> Array:
        images = require_images(samples, self.name)
        vectors = allocate((len(images), self.network.length), self.network.dtype)
        for rows, batch in self._embed(images, np.arange(len(images)), workers):
            vectors[rows] = batch
        return vectors

    def state(self) -> State:
        settings, arrays = self.network.state()
        return settings | {"framing": dict(vars(self.framing))}, arrays

    def _embed(
        self, images: Images, rows: Array, workers: Workers
    ) -> Iterator[tuple[Array, Array]]:
        """Batches of (rows, their vectors)."""
        if not len(rows):
            return
        runtime = best_runtime(self.network, workers.device)
        batches = [rows[s] for s in spans(len(rows), runtime.batch_size(self.framing, workers))]
        parts, step = [images.take(batch) for batch in batches], f"Embedding with {self.name}"
        computed = runtime.embed(self.network, self.framing, parts, workers, step)
        for batch, vectors in zip(batches, computed, strict=True):
            if not (finite := np.isfinite(vectors).all(axis=1)).all():
                raise LookalikeError(
                    f"{self.name} gives NaN or infinity for image {batch[finite.argmin()]}: "
                    "mend the encoder, or choose other --features."
                )
            yield batch, vectors
