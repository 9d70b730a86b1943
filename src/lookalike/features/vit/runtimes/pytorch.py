"""The network as PyTorch calls: by default in float16, for a GPU's tensor cores."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch.nn import functional

from lookalike.arrays import Array
from lookalike.features.vit.pooling import pool, regions
from lookalike.features.vit.spec import EPSILON, Linear, Recipe, Weights

Forward: TypeAlias = Callable[[torch.Tensor], torch.Tensor]  # uint8 (n, h, w, 3) to float32 (n, d)

_MIDDLE = 128  # bytes are centred and divided by this, which 16 bits do exactly


class TorchTransformer:
    is_static = True  # it makes the same calls for every batch, so they can be recorded

    def __init__(
        self, weights: Weights, recipe: Recipe, device: str, dtype: torch.dtype | None = None
    ) -> None:
        self.spec, self.taps, self.device = weights.spec, recipe.taps, device
        self.dtype = dtype or (torch.float32 if recipe.float32 else torch.float16)
        self.patches = self._tensor(weights.patches * _MIDDLE)
        positions = weights.positions.copy()
        positions[1:] += _MIDDLE * weights.patches.sum(axis=0, dtype=float)
        self.positions = self._tensor(positions)
        self.blocks = [{n: self.layer(x) for n, x in block.items()} for block in weights.blocks]
        side = weights.size // weights.spec.patch
        self.gain, self.bias, self.regions = (
            self._tensor(x, torch.float32)
            for x in (weights.gain, weights.bias, regions(side, side))
        )

    def _tensor(self, array: Array, dtype: torch.dtype | None = None) -> torch.Tensor:
        return torch.tensor(array, device=self.device).to(dtype or self.dtype).contiguous()

    def layer(self, linear: Linear) -> Forward:
        matrix, bias = self._tensor(linear.matrix.T), self._tensor(linear.bias)
        if linear.gain is None:
            return lambda x: functional.linear(x, matrix, bias)
        norm = linear.gain.shape, self._tensor(linear.gain), None, EPSILON
        return lambda x: functional.linear(functional.layer_norm(x, *norm), matrix, bias)

    def attend(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        return functional.scaled_dot_product_attention(q, k, v)

    def pooled(self, tokens: torch.Tensor) -> list[torch.Tensor]:
        return pool(tokens, self.regions, self.bias)

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        patch, head = self.spec.patch, self.spec.head
        count, side = len(images), images.shape[1] // patch
        grid = images.view(count, side, patch, side, 3 * patch).transpose(2, 3)
        patches = grid.reshape(count, side * side, -1).to(self.patches.dtype) / _MIDDLE - 1
        x = functional.pad(patches @ self.patches, (0, 0, 1, 0)) + self.positions
        pooled = []
        for done, block in enumerate(self.blocks, 1):
            # x is (n, tokens, width); q, k, v are (n, heads, tokens, head).
            qkv = block["qkv"](x).unflatten(2, (3, -1, head))
            q, k, v = (each.transpose(1, 2) for each in qkv.unbind(2))
            if block is self.blocks[-1]:  # only the class token is read after this block
                x, q = x[:, :1], q[:, :, :1]
            mixed = self.attend(q, k, v)
            x = x + block["proj"](mixed.transpose(1, 2).flatten(2))
            x = x + block["fc2"](functional.gelu(block["fc1"](x)))
            if done in self.taps:
                tokens = functional.layer_norm(x.float(), x.shape[-1:], self.gain, eps=EPSILON)
                pooled += self.pooled(tokens)
        token = functional.layer_norm(x[:, 0].float(), x.shape[-1:], self.gain, self.bias, EPSILON)
        return torch.cat([token, *pooled], dim=1)
