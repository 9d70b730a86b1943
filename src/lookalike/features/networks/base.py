"""What a pretrained network offers to the runtimes."""

import os
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lookalike.compute.builds import built_once, source_key
from lookalike.errors import LookalikeError
from lookalike.features.base import State
from lookalike.features.vit.spec import Recipe, Spec, Weights

if TYPE_CHECKING:
    import onnx

    from lookalike.features.vit.runtimes.pytorch import Forward

# Raise this when the same settings come to give other vectors, to leave old caches behind.
RECIPE_VERSION = 2
MOST_BYTES = 2**31 - 2**24  # a protocol buffer ends at 2 GiB


class Network(ABC):
    """A hashable description, which is cheap to make and to pickle."""

    length: int  # of a vector
    runs_in_pytorch: ClassVar[bool] = False  # whether it has a `forward`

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

    @property
    def plain(self) -> "Network":
        """The network without `+layers`. Its vector is the start of this one's."""
        return self

    @property
    def layered(self) -> "Network":
        """The network with `+layers`, where they cost next to nothing."""
        return self

    @property
    def dtype(self) -> type:
        return np.float32

    @property
    def transformer(self) -> tuple[Spec, Recipe] | None:
        """Its description, if it has `weights` in our own layout."""
        return None

    def weights(self) -> Weights:
        raise NotImplementedError

    def forward(self, device: str) -> "Forward":
        raise NotImplementedError

    @abstractmethod
    def graph(self) -> "onnx.ModelProto":
        """From one framed image, uint8 (1, height, width, 3), to float32 (1, length)."""

    @abstractmethod
    def state(self) -> State: ...

    def serialised(self) -> bytes:
        key = RECIPE_VERSION, self, self.transformer and source_key(__name__)
        return built_once(key, ".onnx", lambda: to_bytes(self.graph(), self.name))

    def exported(self) -> "onnx.ModelProto":
        """The graph that goes into an export."""
        import onnx

        return onnx.load_from_string(self.serialised())


def to_bytes(graph: "onnx.ModelProto", name: object) -> bytes:
    check_fits(sum(len(tensor.raw_data) for tensor in graph.graph.initializer), name)
    return graph.SerializeToString()


def check_fits(size: int, name: object) -> None:
    if size > MOST_BYTES:
        raise LookalikeError(
            f"{name} has {size / 2**30:.1f} GiB of weights, past the 2 GiB that ONNX holds in one "
            "piece: choose a smaller network, or make the vectors yourself and train on those."
        )


def open_session(graph: bytes) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports its use to Microsoft
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # images run side by side, so sums keep one order
    options.log_severity_level = 4
    options.add_session_config_entry("mlas.disable_kleidiai", "1")  # on ARM, it isn't repeatable
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
