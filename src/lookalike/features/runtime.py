"""The ways to run a network. Each says what it can run, and the first that can is used."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from lookalike.arrays import Array
from lookalike.compute.builds import built_once, source_key
from lookalike.compute.workers import Workers
from lookalike.data import Images
from lookalike.features.framing import Framing
from lookalike.features.networks.base import Network, open_session

Encoder: TypeAlias = Callable[[Array], Array]  # uint8 (n, height, width, 3) to float32 (n, length)

IMAGES_A_TASK = 4
IMAGES_A_CLUSTER_TASK = 16

_loading = threading.RLock()


@dataclass(frozen=True)
class Runtime(ABC):
    """Runtimes differ by rounding, so each has a cache of its own."""

    @abstractmethod
    def can_run(self, network: Network, device: str) -> bool: ...

    @abstractmethod
    def load(self, network: Network, framing: Framing) -> Encoder:
        """A single-threaded encoder that all of a process's threads share."""

    def batch_size(self, framing: Framing, workers: Workers) -> int:
        return IMAGES_A_TASK if workers.client is None else IMAGES_A_CLUSTER_TASK

    def embed(
        self, network: Network, framing: Framing, batches: list[Images], workers: Workers, step: str
    ) -> Iterator[Array]:
        recipe = workers.share(tuple, [network, framing])
        return workers.spread(_embed_batch, [(recipe, self, images) for images in batches], step)


class Cuda(Runtime):
    def can_run(self, network: Network, device: str) -> bool:
        return device == "cuda" and network.runs_in_pytorch

    def load(self, network: Network, framing: Framing) -> Encoder:
        from lookalike.features.cuda import CudaEncoder

        shape = self.batch_size(framing, Workers()), framing.height, framing.width, 3
        return CudaEncoder(network, shape)

    def batch_size(self, framing: Framing, workers: Workers) -> int:
        """Images enough to fill a GPU, and few enough for a small one's memory."""
        return max(1, min(256, 2**22 // (framing.height * framing.width)))

    def embed(
        self, network: Network, framing: Framing, batches: list[Images], workers: Workers, step: str
    ) -> Iterator[Array]:
        from lookalike.features.cuda import embed

        return embed(load_encoder(network, framing, self), framing, batches, workers, step)


class X86(Runtime):
    def can_run(self, network: Network, device: str) -> bool:
        if network.transformer is None:
            return False
        from lookalike.features.vit.runtimes import x86

        with _loading:
            return x86.can_run(*network.transformer)

    def load(self, network: Network, framing: Framing) -> Encoder:
        from lookalike.features.vit.runtimes import x86

        if not self.can_run(network, "cpu"):  # a cluster's worker may have another CPU
            return OnnxRuntime().load(network, framing)
        assert network.transformer
        recipe = network.transformer[1]
        packed = built_once(
            (network.plain, source_key(x86.__name__), x86.layout()),
            ".x86",
            lambda: x86.pack(network.weights(), recipe),
        )
        return x86.Int8Transformer(packed, recipe)

    def embed(
        self, network: Network, framing: Framing, batches: list[Images], workers: Workers, step: str
    ) -> Iterator[Array]:
        if workers.client is not None or len(batches) > 1:
            return super().embed(network, framing, batches, workers, step)
        encoder: Any = load_encoder(network, framing, self)  # the threads share each image
        return iter([encoder(framing.stack(batches[0]), workers)])


class OnnxRuntime(Runtime):
    def can_run(self, network: Network, device: str) -> bool:
        return True

    def load(self, network: Network, framing: Framing) -> Encoder:
        session = open_session(network.serialised())
        return lambda images: np.vstack([session.run(None, {"image": x[None]})[0] for x in images])


RUNTIMES = (Cuda(), X86(), OnnxRuntime())  # fastest first


def best_runtime(network: Network, device: str) -> Runtime:
    return next(runtime for runtime in RUNTIMES if runtime.can_run(network, device))


def load_encoder(network: Network, framing: Framing, runtime: Runtime) -> Encoder:
    with _loading:
        return _load(network, framing, runtime)


@lru_cache(maxsize=3)
def _load(network: Network, framing: Framing, runtime: Runtime) -> Encoder:
    return runtime.load(network, framing)


def _embed_batch(recipe: tuple[Network, Framing], runtime: Runtime, images: Images) -> Array:
    return load_encoder(*recipe, runtime)(recipe[1].stack(images))
