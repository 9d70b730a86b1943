"""Backbones on the GPU. Threads frame the images, and take turns to queue their batches."""

import threading
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import torch

from lookalike.arrays import Array, spans
from lookalike.cuda import explaining_full_memory, upload
from lookalike.features.dinov2.cuda import Transformer
from lookalike.features.dinov2.network import Dinov2
from lookalike.features.hub_model import HubModel
from lookalike.features.network import Network
from lookalike.features.runtime import gpu_batch
from lookalike.workers import Workers

Forward: TypeAlias = Callable[[torch.Tensor], torch.Tensor]


class CudaEncoder:
    """Every batch has one shape, so an image's vector doesn't depend on what it comes with."""

    def __init__(self, network: Network) -> None:
        self.lock, self.stream = threading.Lock(), torch.cuda.Stream()
        with explaining_full_memory(), torch.cuda.stream(self.stream), torch.no_grad():
            if isinstance(network, Dinov2):
                self.batch = _blank_batch(network.size, network.size)
                self.network: Forward = Transformer(network.weights(), network.float32)
                self.run = _recorded(self.network, self.batch)
            else:
                assert isinstance(network, HubModel)
                self.batch, self.network = (
                    _blank_batch(network.height, network.width),
                    _hub(network),
                )
                self.run = lambda: self.network(self.batch)

    def __call__(self, images: Array) -> Array:
        return np.vstack([self._embed(images[s]) for s in spans(len(images), len(self.batch))])

    def _embed(self, images: Array) -> Array:
        done = torch.cuda.Event(blocking=True)
        with explaining_full_memory(), torch.cuda.stream(self.stream), torch.no_grad():
            arrived = upload(images, Workers())
            with self.lock:
                self.batch[: len(images)] = arrived
                vectors = self.run()[: len(images)].to("cpu", non_blocking=True)
                done.record()
        done.synchronize()
        return vectors.numpy()


def _blank_batch(height: int, width: int) -> torch.Tensor:
    shape = gpu_batch(height, width), height, width, 3
    return torch.zeros(shape, dtype=torch.uint8, device="cuda")


def _recorded(forward: Forward, batch: torch.Tensor) -> Callable[[], torch.Tensor]:
    """`forward(batch)` as one CUDA graph: a hundred calls would each wait for the GIL."""
    forward(batch)  # libraries choose their kernels outside the recording
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        vectors = forward(batch)

    def replay() -> torch.Tensor:
        graph.replay()
        return vectors

    return replay


def _hub(network: HubModel) -> Forward:
    """In float32, since nothing says that an unknown model's values fit in float16."""
    source = network.source()
    matrix, offset = (torch.tensor(x, device="cuda") for x in source.colour_map())
    model = source.encoder.cuda()
    return lambda images: model((images.float() @ matrix + offset).permute(0, 3, 1, 2).contiguous())
