"""What a pretrained network offers to the runtimes."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lookalike.compute.builds import built_once
from lookalike.features.base import State
from lookalike.features.vit.spec import Recipe, Spec, Weights

if TYPE_CHECKING:
    import onnx

    from lookalike.features.vit.runtimes.pytorch import Forward

# Raise this when the same settings come to give other vectors, to leave old caches behind.
RECIPE_VERSION = 2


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
        return built_once((RECIPE_VERSION, self), ".onnx", lambda: self.graph().SerializeToString())

    def exported(self) -> "onnx.ModelProto":
        """The graph that goes into an export."""
        import onnx

        return onnx.load_from_string(self.serialised())


def open_session(graph: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # images run side by side, so sums keep one order
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
