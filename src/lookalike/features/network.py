"""What the runtime needs of a pretrained network."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import xxhash

from lookalike.disk import cache_folder, replacing
from lookalike.features.base import State

if TYPE_CHECKING:
    import onnx

# Raise this when the same settings come to give other vectors, to leave old caches behind.
RECIPE_VERSION = 2


class Network(ABC):
    """A hashable description, which is cheap to make and to pickle."""

    length: int  # of a vector

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    def strength(self) -> int:
        return 2

    @property
    def operations(self) -> float:
        """Billions for one image. Where the network is unknown, those of a ViT-B at 224 px."""
        return 35

    @abstractmethod
    def graph(self) -> "onnx.ModelProto":
        """From one framed image, uint8 (1, height, width, 3), to float32 (1, length)."""

    @abstractmethod
    def state(self) -> State: ...

    def serialised(self) -> bytes:
        return built_once(self, ".onnx", lambda: self.graph().SerializeToString())


def cache_name(*settings: object) -> str:
    return xxhash.xxh3_128_hexdigest(repr((RECIPE_VERSION, *settings)).encode())


def built_once(settings: object, suffix: str, build: Callable[[], bytes]) -> bytes:
    """`build()`, kept in the cache if that has room. A damaged copy is built again."""
    name = cache_name(settings) + suffix
    with suppress(OSError), (cache_folder("networks") / name).open("rb", buffering=0) as file:
        checksum, content = file.read(8), file.readall()
        if checksum == xxhash.xxh3_64_digest(content):
            return content
    content = build()
    with (
        suppress(OSError),
        replacing(cache_folder("networks") / name) as partial,
        partial.open("wb") as file,
    ):
        file.writelines([xxhash.xxh3_64_digest(content), content])
    return content
