"""The network as PyTorch calls: in float16, for a GPU's tensor cores, or in float32."""

from collections.abc import Callable
from typing import TypeAlias

import torch
from torch.nn import functional

from lookalike.arrays import Array
from lookalike.features.vit.pooling import pool, regions
from lookalike.features.vit.spec import EPSILON, Linear, Recipe, Weights

Forward: TypeAlias = Callable[[torch.Tensor], torch.Tensor]  # uint8 (n, h, w, 3) to float32 (n, d)

_MIDDLE = 128  # bytes are centred and divided by this, which float16 does exactly


class TorchTransformer:
    is_static = True  # it makes the same calls for every batch, so they can be recorded

    def __init__(self, weights: Weights, recipe: Recipe, device: str) -> None:
        def tensor(array: Array, exact: bool = recipe.float32) -> torch.Tensor:
            dtype = torch.float32 if exact else torch.float16
            return torch.tensor(array, device=device).to(dtype).contiguous()

        def layer(linear: Linear) -> Forward:
            matrix, bias = tensor(linear.matrix.T), tensor(linear.bias)
            if linear.gain is None:
                return lambda x: functional.linear(x, matrix, bias)
            norm = linear.gain.shape, tensor(linear.gain), None, EPSILON
            return lambda x: functional.linear(functional.layer_norm(x, *norm), matrix, bias)

        self.spec, self.patches = weights.spec, tensor(weights.patches * _MIDDLE)
        positions = weights.positions.copy()
        positions[1:] += _MIDDLE * weights.patches.sum(axis=0, dtype=float)
        self.positions = tensor(positions)
        self.blocks = [{name: layer(x) for name, x in block.items()} for block in weights.blocks]
        self.gain, self.bias = tensor(weights.gain, True), tensor(weights.bias, True)
        side = weights.size // weights.spec.patch
        self.taps, self.regions = recipe.taps, tensor(regions(side, side), True)

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        patch, head = self.spec.patch, self.spec.head
        count, side = len(images), images.shape[1] // patch
        grid = images.view(count, side, patch, side, 3 * patch).transpose(2, 3)
        patches = grid.reshape(count, side * side, -1).to(self.patches.dtype) / _MIDDLE - 1
        x = functional.pad(patches @ self.patches, (0, 0, 1, 0)) + self.positions
        pooled = []
        for done, block in enumerate(self.blocks, 1):
            # x is (n, tokens, width); q, k, v are (n, heads, tokens, head).
            q, k, v = block["qkv"](x).unflatten(2, (3, -1, head)).permute(2, 0, 3, 1, 4)
            if block is self.blocks[-1]:  # only the class token is read after this block
                x, q = x[:, :1], q[:, :, :1]
            mixed = functional.scaled_dot_product_attention(q, k, v)
            x = x + block["proj"](mixed.transpose(1, 2).flatten(2))
            x = x + block["fc2"](functional.gelu(block["fc1"](x)))
            if done in self.taps:
                tokens = functional.layer_norm(x.float(), x.shape[-1:], self.gain, eps=EPSILON)
                pooled += pool(tokens, self.regions, self.bias)
        token = functional.layer_norm(x[:, 0].float(), x.shape[-1:], self.gain, self.bias, EPSILON)
        return torch.cat([token, *pooled], dim=1)
