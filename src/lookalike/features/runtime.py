"""The one place where a batch of framed images becomes vectors."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import safetensors.numpy

from lookalike.arrays import Array
from lookalike.features.dinov2.network import Dinov2
from lookalike.features.hub_model import HubModel
from lookalike.features.network import Network, built_once

Encoder: TypeAlias = Callable[[Array], Array]  # uint8 (n, height, width, 3) to float32 (n, length)

_loading, _compiling = threading.Lock(), threading.Lock()


def best_runtime(network: Network, device: str) -> str:
    """The fastest way to run a network here. The ways differ by rounding, so caches name it."""
    if device == "cuda" and isinstance(network, Dinov2 | HubModel):
        return "cuda"
    return "avx2" if _suits_avx2(network) else "onnxruntime"


def gpu_batch(height: int, width: int) -> int:
    """Images enough to fill a GPU, and few enough for a small one's memory."""
    return max(1, min(256, 2**22 // (height * width)))


def load_encoder(network: Network, runtime: str) -> Encoder:
    """A single-threaded encoder that all of a process's threads share."""
    with _loading:
        return _load(network, runtime)


def open_session(graph: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # images run side by side, so sums keep one order
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


@lru_cache(maxsize=2)
def _load(network: Network, runtime: str) -> Encoder:
    if runtime == "cuda":
        from lookalike.features.cuda import CudaEncoder

        return CudaEncoder(network)
    if runtime == "avx2" and _suits_avx2(network):  # a cluster's worker may have another CPU
        assert isinstance(network, Dinov2)
        from lookalike.features.dinov2.avx2 import Transformer, pack

        packed = built_once(
            network, ".avx2", lambda: safetensors.numpy.save(pack(network.weights()))
        )
        return Transformer(safetensors.numpy.load(packed))
    session = open_session(network.serialised())
    return lambda images: np.vstack([session.run(None, {"image": one[None]})[0] for one in images])


def _suits_avx2(network: Network) -> bool:
    if not isinstance(network, Dinov2) or network.float32:
        return False
    if network.variant == "dinov2-large":  # one of its layers needs float32: see `build_graph`
        return False
    from lookalike.features.dinov2.native import machine_code

    with _compiling:
        return bool(machine_code())
