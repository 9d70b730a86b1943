"""The user's own encoder, from an ONNX file. A model file carries a copy of it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from lookalike.errors import LookalikeError
from lookalike.features.base import State
from lookalike.features.framing import Framing
from lookalike.features.networks.base import Network, check_fits, open_session, to_bytes

if TYPE_CHECKING:
    import onnx

USUAL_SIZE = 224
LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


@dataclass(frozen=True)
class OwnEncoder(Network):
    digest: str  # of the content, which alone tells two encoders apart
    length: int
    file_name: str = field(repr=False, compare=False)
    content: bytes = field(repr=False, compare=False)

    @property
    def name(self) -> str:
        return self.file_name

    def graph(self) -> "onnx.ModelProto":
        return self.exported()

    def serialised(self) -> bytes:
        return self.content

    def state(self) -> State:
        settings = {"kind": "onnx", "file_name": self.file_name, "length": self.length}
        return settings, {"encoder": np.frombuffer(self.content, np.uint8)}


def own_encoder(content: bytes, file_name: str, length: int) -> OwnEncoder:
    return OwnEncoder(xxhash.xxh3_128_hexdigest(content), length, file_name, content)


def choose_own_encoder(path: Path, size: int | None, crop: bool) -> tuple[OwnEncoder, Framing]:
    import onnx

    from lookalike.features.graph import BYTE, FLOAT, Graph

    if not path.is_file():
        raise LookalikeError(f"There is no encoder at {path}: check the path after --features.")
    check_fits(path.stat().st_size, path)
    try:
        model = onnx.load(path)  # with its external data
        session = open_session(to_bytes(model, path))
    except (LookalikeError, MemoryError):
        raise
    except Exception as error:  # neither library's errors share a base class
        raise _unusable(path, error) from error
    channels_first, channels, height, width = _input_layout(path, session, size)
    entry = session.get_inputs()[0].name
    kind = next(x for x in model.graph.input if x.name == entry).type.tensor_type.elem_type

    g = Graph("encoder")
    x = g("Cast", g.input("image", BYTE, (1, height, width, 3)), to=FLOAT)
    if channels == 1:
        x = g("MatMul", x, LUMA)
    x = g("Add", x, np.float32(0.5)) if kind == BYTE else g("Div", x, np.float32(255))
    if channels_first:
        x = g("Transpose", x, perm=(0, 3, 1, 2))
    shape = (1, channels, height, width) if channels_first else (1, height, width, channels)
    try:
        outputs = session.run(
            None, {entry: np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(kind))}
        )
    except Exception as error:
        raise _unusable(path, error) from error
    is_vector = [np.size(output) == max(np.shape(output), default=0) for output in outputs]
    if not any(is_vector):
        raise LookalikeError(
            f"{path} gives an array of shape {np.shape(outputs[0])} for an image: "
            "export it with its pooling, so that it gives one vector."
        )
    chosen = is_vector.index(True)
    length = int(np.size(outputs[chosen]))
    vector = g("Reshape", g.include(model, g("Cast", x, to=kind), chosen), [1, length])
    content = g.finish("vector", vector, (1, length)).SerializeToString()
    return own_encoder(content, path.name, length), Framing(height, width, keep_aspect=crop)


def _input_layout(path: Path, session: Any, size: int | None) -> tuple[bool, int, int, int]:
    """Whether the channels come first, how many there are, and the height and width."""
    shapes = [[n if isinstance(n, int) else None for n in x.shape] for x in session.get_inputs()]
    match shapes:
        case [[1 | None, 1 | 3 as channels, height, width]]:
            channels_first = True
        case [[1 | None, height, width, 1 | 3 as channels]]:
            channels_first = False
        case [[1 | None, None, height, width]]:
            channels_first, channels = True, 3
        case _:
            raise LookalikeError(
                f"{path} takes inputs of shape {shapes}: "
                "export it with one input, (1, 3, height, width) or (1, height, width, 3)."
            )
    if size and {height, width} - {None, size}:
        raise LookalikeError(f"{path} takes images of {width}x{height} only: leave out --size.")
    return channels_first, channels, height or size or USUAL_SIZE, width or size or USUAL_SIZE


def _unusable(path: Path, error: Exception) -> LookalikeError:
    reason = str(error).partition("\n")[0]
    return LookalikeError(f"ONNX Runtime can't run {path} ({reason}): export the encoder again.")
