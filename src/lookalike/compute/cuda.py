"""Moving arrays to the GPU. Import this only once `workers.check_gpu` has passed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from lookalike.arrays import Array, blocks
from lookalike.compute.workers import Workers
from lookalike.errors import LookalikeError

_STAGED_BYTES = 4 * 2**20
_MOST_THREADS = 4  # more only queue for the GIL


def upload(array: Array, workers: Workers) -> torch.Tensor:
    """A copy on the GPU. Threads stage it in pinned memory, since one can't keep the bus full."""
    dtype = getattr(torch, array.dtype.name)
    target = torch.empty(array.shape, dtype=dtype, device="cuda")
    stream = torch.cuda.current_stream()

    def send(span: slice) -> None:
        with torch.cuda.stream(stream):
            staged = torch.empty(array[span].shape, dtype=dtype, pin_memory=True)
            np.copyto(staged.numpy(), array[span])
            target[span].copy_(staged, non_blocking=True)

    Workers(min(workers.threads, _MOST_THREADS)).run(send, blocks(array, _STAGED_BYTES))
    return target


def free_bytes() -> int:
    """The GPU's memory that no one uses, with what PyTorch holds in reserve."""
    reserve = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
    return torch.cuda.mem_get_info()[0] + reserve


@contextmanager
def explaining_full_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise LookalikeError(
            "The GPU has too little free memory: stop what else runs on it, or use --device cpu."
        ) from error
