"""Fine-tuning every block, with Adam on augmented pictures. A rerun goes on where one stopped."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
import xxhash
from torch.nn import functional

from lookalike.arrays import Array, allocate, spans
from lookalike.compute.builds import keep, kept, source_key
from lookalike.compute.cuda import explaining_full_memory
from lookalike.compute.native import has_bfloat16
from lookalike.compute.workers import Workers
from lookalike.data import Images
from lookalike.features.backbone import Backbone
from lookalike.features.networks.transformer import Transformer
from lookalike.features.tuned.adapters import Head, Student
from lookalike.features.tuned.augmentation import AMOUNTS, augmented
from lookalike.features.tuned.network import Tuned
from lookalike.features.tuned.schedule import BATCH, epochs_for
from lookalike.metrics import balancing_weights

# The peak rates. The network's is times the root of the nats in a label: with two classes, the rate
# that suits sixty wrecks the features before the labels have said enough.
RATE, HEAD_RATE, MOST_NATS = 1.2e-3, 4e-4, 4.5
WARM_UP = 0.15  # of the steps; the rates then fall to zero
SMOOTHING = 0.1  # of the labels
FIRST_SAMPLE = 64  # images that the head's mean and variance start from
MOST_UNSAVED_STEPS = 100


def fine_tune(
    start: Backbone, images: Images, labels: Array, balanced: bool, seed: int, workers: Workers
) -> Backbone:
    """`start`, tuned to tell these images' labels. With `balanced`, classes come equally often."""
    network, device, seed = start.network, workers.device, seed % 2**64
    assert isinstance(network, Transformer)
    dtype = torch.bfloat16 if device == "cuda" or has_bfloat16() else torch.float32
    content = xxhash.xxh3_128_hexdigest(images.hashes.tobytes() + labels.tobytes())
    key = start, content, balanced, seed, device, dtype, source_key(__name__)
    batches = _batches(labels, balanced, np.random.default_rng([seed, 0]))
    save_every = min(len(batches) // epochs_for(len(labels)), MOST_UNSAVED_STEPS)
    framed, targets = _framed(start, images, workers), torch.tensor(labels, device=device)

    def pictures(rows: Array) -> torch.Tensor:
        return torch.from_numpy(framed[rows]).to(device)

    with _threads(workers.threads), explaining_full_memory(), torch.enable_grad():
        student = Student(network.weights(), network.recipe, device, dtype, seed)
        with torch.no_grad():
            sample = [student(pictures(rows)) for rows in batches[: FIRST_SAMPLE // BATCH]]
        state = _State(student, Head(torch.cat(sample), int(labels.max()) + 1))
        if saved := kept(key, ".tuning"):
            state.load(saved)
        for step in workers.counting(range(state.done, len(batches)), "Fine-tuning"):
            rows, rng = batches[step], np.random.default_rng([seed, 1, step])
            batch = augmented(pictures(rows), rng.uniform(-1, 1, (len(rows), AMOUNTS)))
            scores = state.head(student(batch))
            loss = functional.cross_entropy(scores, targets[rows], label_smoothing=SMOOTHING)
            rise, fall = (step + 1) / len(batches), 1 - step / len(batches)
            state.descend(loss, min(rise / WARM_UP, fall / (1 - WARM_UP)))
            if state.done % save_every == 0 or state.done == len(batches):
                keep(key, ".tuning", state.save())
    return replace(start, network=Tuned.of(student.updates(), **vars(network)))


class _State:
    """All that training changes."""

    def __init__(self, student: Student, head: Head) -> None:
        factors = [x for each in student.adapters.values() for x in (each.down, each.up)]
        self.head, self.done = head, 0
        self.rates = RATE * math.sqrt(min(math.log(len(head.bias)), MOST_NATS)), HEAD_RATE
        self.parameters = [*factors, head.weights, head.bias]
        self.tensors = [*self.parameters, head.mean, head.variance]
        groups = [{"params": factors}, {"params": [head.weights, head.bias]}]
        self.optimiser = torch.optim.Adam(groups, betas=(0.9, 0.99), fused=True)

    def descend(self, loss: torch.Tensor, share_of_rate: float) -> None:
        for group, rate in zip(self.optimiser.param_groups, self.rates, strict=True):
            group["lr"] = rate * share_of_rate
        self.optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        self.optimiser.step()
        self.done += 1

    def save(self) -> bytes:
        torch.save([self.done, self.tensors, self.optimiser.state_dict()], file := io.BytesIO())
        return file.getvalue()

    def load(self, saved: bytes) -> None:
        self.done, tensors, moments = torch.load(io.BytesIO(saved), weights_only=True)
        self.optimiser.load_state_dict(moments)
        for own, tensor in zip(self.tensors, tensors, strict=True):
            own.detach().copy_(tensor.detach())


def _batches(labels: Array, balanced: bool, rng: np.random.Generator) -> list[Array]:
    count, epochs = len(labels), epochs_for(len(labels))
    if balanced:
        order = rng.choice(count, epochs * count, p=balancing_weights(labels) / count)
    else:
        order = np.concatenate([rng.permutation(count) for _ in range(epochs)])
    return [order[span] for span in spans(len(order), min(BATCH, count))]


def _framed(backbone: Backbone, images: Images, workers: Workers) -> Array:
    """Each is decoded once. Past half a gigabyte they are on disk."""
    framing = backbone.framing
    framed = allocate((len(images), framing.height, framing.width, 3), np.uint8)

    def fill(rows: slice) -> None:
        framed[rows] = framing.stack(images.take(rows))

    workers.run(fill, spans(len(images), BATCH), "Resizing")
    return framed


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
