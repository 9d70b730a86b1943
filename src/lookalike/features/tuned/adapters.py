"""The network as it trains: each matrix has a low-rank update, and a linear head reads it.

Beside training whole matrices, that is as accurate on small sets, spares a third of the products,
and leaves a twentieth as much to store.
"""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from lookalike.arrays import Array
from lookalike.features.vit.runtimes.pytorch import Forward, TorchTransformer
from lookalike.features.vit.spec import EPSILON, Linear, Recipe, Weights

RANK = 16
UNIT = 8  # of `up`, in the root mean square of its column's weights
MOMENTUM = 0.05  # of the head's running mean and variance


class _Product(torch.autograd.Function):
    """x @ merged + bias, where merged = matrix + down @ up. It never forms a matrix's gradient."""

    @staticmethod
    def forward(context: Any, x: Any, merged: Any, bias: Any, down: Any, up: Any) -> Any:
        context.save_for_backward(x, merged, down, up)
        return functional.linear(x, merged.T, bias)

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        x, merged, down, up = context.saved_tensors
        of_x = gradient @ merged.T if context.needs_input_grad[0] else None
        x, gradient = x.flatten(0, 1), gradient.flatten(0, 1)
        return of_x, None, None, ((gradient @ up.T).T @ x).T, (x @ down).T @ gradient


class Adapter:
    """A `Linear` whose update starts at zero."""

    def __init__(
        self, linear: Linear, rng: np.random.Generator, device: str, dtype: torch.dtype
    ) -> None:
        whole = torch.tensor(linear.whole, device=device)
        self.is_normalised, (inputs, outputs) = linear.gain is not None, whole.shape
        self.matrix = whole.T.to(dtype).contiguous().T
        self.merged = torch.empty_like(self.matrix)
        self.bias = torch.tensor(linear.bias, device=device).to(dtype)
        # Layer scales make one column a thousand times another, and Adam's steps are all alike.
        self.unit = UNIT * whole.square().mean(0).sqrt()
        first = rng.normal(0, inputs**-0.5, (inputs, RANK))
        self.down = torch.tensor(first, dtype=torch.float32, device=device, requires_grad=True)
        self.up = torch.zeros(RANK, outputs, device=device, requires_grad=True)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if self.is_normalised:
            x = functional.layer_norm(x, x.shape[-1:], eps=EPSILON)
        down, up = self.down.to(x.dtype), (self.up * self.unit).to(x.dtype)
        with torch.no_grad():
            torch.addmm(self.matrix.T, up.T, down.T, out=self.merged.T)
        return _Product.apply(x, self.merged, self.bias, down, up)


class Student(TorchTransformer):
    """Its vector is the class token and the patches' mean at each tap."""

    def __init__(
        self, weights: Weights, recipe: Recipe, device: str, dtype: torch.dtype, seed: int
    ) -> None:
        self.rng = np.random.default_rng(seed)
        super().__init__(weights, recipe, device, dtype)

    def layer(self, linear: Linear) -> Forward:
        return Adapter(linear, self.rng, self.device, self.dtype)

    def attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        if q.is_cuda:
            return super().attend(q, k, v)
        # On a CPU, the fused attention's backward pass takes longer than all the rest.
        return torch.softmax(q * self.spec.head**-0.5 @ k.transpose(2, 3), -1) @ v

    def pooled(self, tokens: torch.Tensor) -> list[torch.Tensor]:
        return [tokens[:, 1:].mean(1)]

    @property
    def adapters(self) -> dict[str, Any]:
        return {
            f"{i}.{name}": x for i, block in enumerate(self.blocks) for name, x in block.items()
        }

    def updates(self) -> dict[str, Array]:
        """As `Tuned` takes them."""
        return {
            f"{name}.{part}": factor.detach().cpu().numpy().astype(np.float16)
            for name, each in self.adapters.items()
            for part, factor in (("down", each.down), ("up", each.up * each.unit))
        }


class Head:
    """Scores from standardised vectors. Where all pictures are much alike, the mean of raw vectors
    would drown the gradient, and training could collapse."""

    def __init__(self, sample: torch.Tensor, n_classes: int) -> None:
        self.variance, self.mean = torch.var_mean(sample, 0, correction=0)
        self.weights = sample.new_zeros(n_classes, sample.shape[1]).requires_grad_()
        self.bias = sample.new_zeros(n_classes).requires_grad_()

    def __call__(self, vectors: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            self.mean.lerp_(vectors.mean(0), MOMENTUM)
            self.variance.lerp_((vectors - self.mean).square().mean(0), MOMENTUM)
        standardised = (vectors - self.mean) / (self.variance + EPSILON).sqrt()
        return functional.linear(standardised, self.weights, self.bias)
