"""Backbones on the GPU. Threads frame the images, and take turns to queue their batches."""

import threading
from collections.abc import Callable, Iterator
from functools import lru_cache

import numpy as np
import torch
from joblib.externals.loky import get_reusable_executor
from PIL import Image

from lookalike.arrays import Array, spans
from lookalike.compute.cuda import explaining_full_memory, upload
from lookalike.compute.workers import Workers
from lookalike.data import Images
from lookalike.data.images.survey import PREVIEW_SIDE
from lookalike.features.framing import Framing
from lookalike.features.networks.base import Network
from lookalike.features.vit.runtimes.pytorch import Forward

_IMAGES_A_PROCESS = 256  # these take longer to frame than it takes to start
_MODEST_SIDE = 512  # on larger images, Pillow is mostly outside the GIL
_PILLOW_UNIT = 2**22  # its weights are multiples of one over this


class CudaEncoder:
    """Every batch has one shape, so an image's vector doesn't depend on what it comes with."""

    def __init__(self, network: Network, shape: tuple[int, ...]) -> None:
        self.lock, self.stream = threading.Lock(), torch.cuda.Stream()
        with explaining_full_memory(), torch.cuda.stream(self.stream), torch.no_grad():
            self.batch = torch.zeros(shape, dtype=torch.uint8, device="cuda")
            self.forward = network.forward("cuda")
            self.run = lambda: self.forward(self.batch)
            if getattr(self.forward, "is_static", False):
                self.run = _recorded(self.forward, self.batch)

    def __call__(self, images: Array, resample: int | None = None) -> Array:
        """With one of Pillow's filters as `resample`, the images are first enlarged."""
        batches = spans(len(images), len(self.batch))
        return np.vstack([self._embed(images[batch], resample) for batch in batches])

    def _embed(self, images: Array, resample: int | None) -> Array:
        done = torch.cuda.Event(blocking=True)
        with explaining_full_memory(), torch.cuda.stream(self.stream), torch.no_grad():
            pixels = upload(images, Workers())
            with self.lock:
                if resample is not None:
                    pixels = enlarge(pixels, self.batch.shape[1], self.batch.shape[2], resample)
                self.batch[: len(images)] = pixels
                vectors = self.run()[: len(images)].to("cpu", non_blocking=True)
                done.record()
        done.synchronize()
        return vectors.numpy()


def embed(
    encoder: Callable[..., Array],
    framing: Framing,
    batches: list[Images],
    workers: Workers,
    step: str,
) -> Iterator[Array]:
    """Each batch's vectors. Pillow on threads would leave the GPU mostly idle, so small images are
    enlarged on the GPU, and modest ones are decoded by extra processes.
    """

    def is_small(images: Images) -> bool:
        sizes, limit = images.sizes, min(PREVIEW_SIDE, framing.height, framing.width)
        return not framing.crops and sizes.max() <= limit and (sizes == sizes[0]).all()

    def is_modest(images: Images) -> bool:
        return not is_small(images) and images.sizes.min(axis=1).max() < _MODEST_SIDE

    modest = sum(len(images) for images in batches if is_modest(images))
    processes = min(workers.threads, modest // _IMAGES_A_PROCESS)
    pool = get_reusable_executor(processes) if processes > 1 else None

    def task(images: Images) -> Array:
        if is_small(images):
            height, width = images.sizes[0].tolist()
            return encoder(images.resized(height, width, Workers()), framing.resample)
        if pool and is_modest(images):
            return encoder(pool.submit(framing.stack, images).result())
        return encoder(framing.stack(images))

    return workers.map(task, batches, step)


def enlarge(images: torch.Tensor, height: int, width: int, resample: int) -> torch.Tensor:
    """The bytes of `Image.resize`, for (n, h, w, 3): rows and then columns, each rounded."""

    def along_rows(planes: torch.Tensor, length: int) -> torch.Tensor:
        sums = planes @ _filter(planes.shape[-1], length, resample)  # exact in float64
        return sums.add_(0.5).floor_().clamp_(0, 255)

    planes = along_rows(images.permute(0, 3, 1, 2).double(), width)
    return along_rows(planes.transpose(2, 3), height).permute(0, 3, 2, 1).byte()


@lru_cache(maxsize=64)
def _filter(old: int, new: int, resample: int) -> torch.Tensor:
    """(old, new): the weights that Pillow uses for bytes, read from its resize of an identity."""
    identity = Image.fromarray(_PILLOW_UNIT * np.eye(old, dtype=np.int32))
    weights = np.asarray(identity.resize((new, old), resample)) / _PILLOW_UNIT
    return torch.tensor(weights, device="cuda")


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
