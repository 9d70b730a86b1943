"""The network as PyTorch calls on the GPU: in float16, for its tensor cores, or in float32."""

import torch
from torch.nn import functional

from lookalike.arrays import Array
from lookalike.features.dinov2.weights import EPSILON, HEAD, PATCH, Linear, Weights

_MIDDLE = 128  # bytes are centred and divided by this, which float16 does exactly


class Layer:
    def __init__(self, linear: Linear, dtype: torch.dtype) -> None:
        self.matrix, self.bias = _tensor(linear.matrix.T, dtype), _tensor(linear.bias, dtype)
        self.gain = None if linear.gain is None else _tensor(linear.gain, dtype)

    def __call__(self, x: torch.Tensor) -> torch.Tensor:
        if self.gain is not None:
            x = functional.layer_norm(x, x.shape[-1:], self.gain, eps=EPSILON)
        return functional.linear(x, self.matrix, self.bias)


class Transformer:
    def __init__(self, weights: Weights, float32: bool) -> None:
        dtype = torch.float32 if float32 else torch.float16
        self.patches = _tensor(weights.patches * _MIDDLE, dtype)
        positions = weights.positions.copy()
        positions[1:] += _MIDDLE * weights.patches.sum(axis=0, dtype=float)
        self.positions = _tensor(positions, dtype)
        self.blocks = [
            {name: Layer(linear, dtype) for name, linear in block.items()}
            for block in weights.blocks
        ]
        self.gain, self.bias = (_tensor(x, torch.float32) for x in (weights.gain, weights.bias))

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """uint8 (n, size, size, 3) to float32 (n, width)."""
        count, side = len(images), images.shape[1] // PATCH
        grid = images.view(count, side, PATCH, side, 3 * PATCH).transpose(2, 3)
        patches = grid.reshape(count, side * side, -1).to(self.patches.dtype) / _MIDDLE - 1
        x = functional.pad(patches @ self.patches, (0, 0, 1, 0)) + self.positions
        for block in self.blocks:  # x is (n, tokens, width); q, k, v are (n, heads, tokens, HEAD)
            q, k, v = block["qkv"](x).unflatten(2, (3, -1, HEAD)).permute(2, 0, 3, 1, 4)
            if block is self.blocks[-1]:  # only the class token is read after this block
                x, q = x[:, :1], q[:, :, :1]
            mixed = functional.scaled_dot_product_attention(q, k, v)
            x = x + block["mix"](mixed.transpose(1, 2).flatten(2))
            x = x + block["narrow"](functional.gelu(block["widen"](x)))
        return functional.layer_norm(x[:, 0].float(), x.shape[-1:], self.gain, self.bias, EPSILON)


def _tensor(array: Array, dtype: torch.dtype) -> torch.Tensor:
    return torch.tensor(array, device="cuda").to(dtype).contiguous()
