"""The published networks: DINOv2 (Oquab et al., 2023) in three sizes, and reading them."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file

from lookalike.arrays import Array
from lookalike.features.hub import hub_file
from lookalike.features.vit.spec import Linear, Spec, Weights

CHECKPOINTS = {  # weakest first, each with its pinned revision
    "dinov2-small": ("ed25f3a31f01632728cabb09d1542f84ab7b0056", Spec(384, 12)),
    "dinov2-base": ("f9e44c814b77203eaa57a6bdbbd535f21ede1415", Spec(768, 12, huge_tokens=True)),
    "dinov2-large": (
        "47b73eefe95e8d44ec3623f8890bd894b6ea2d6c",
        Spec(1024, 24, huge_tokens=True, cancels=True),
    ),
}
MEAN = np.float32(255) * np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.float32(255) * np.array([0.229, 0.224, 0.225], np.float32)


def fetch(name: str, revision: str) -> Path:
    """The official weights. With the revision pinned, a second call needs no network."""
    return hub_file(f"facebook/{name}", "model.safetensors", revision)


def read_weights(path: Path, spec: Spec, size: int) -> Weights:
    """The network for images of `size` x `size`."""
    tensors = load_file(path)
    kernel = tensors["embeddings.patch_embeddings.projection.weight"].transpose(2, 3, 1, 0)
    kernel = kernel / DEVIATION[:, None]
    offset = tensors["embeddings.patch_embeddings.projection.bias"]
    offset = offset - np.einsum("yxcw,c->w", kernel, MEAN, dtype=np.float64).astype(np.float32)
    positions = tensors["embeddings.position_embeddings"][0]
    first = positions[:1] + tensors["embeddings.cls_token"][0]
    return Weights(
        spec,
        size,
        kernel.reshape(-1, spec.width),
        np.vstack([first, _position_grid(positions[1:], spec, size) + offset]),
        [_block(tensors, f"encoder.layer.{index}.") for index in range(spec.depth)],
        tensors["layernorm.weight"],
        tensors["layernorm.bias"],
    )


@lru_cache(maxsize=1)
def read_ending(path: Path, spec: Spec) -> tuple[dict[str, Linear], Array]:
    prefix = f"encoder.layer.{spec.depth - 1}."
    with safe_open(path, "numpy") as file:
        names = [name for name in list(file.keys()) if name.startswith((prefix, "layernorm."))]
        tensors = {name: file.get_tensor(name) for name in names}
    return _block(tensors, prefix), tensors["layernorm.weight"]


def _block(tensors: dict[str, Array], prefix: str) -> dict[str, Linear]:
    def linear(*names: str) -> Linear:
        matrix = np.vstack([tensors[f"{prefix}{name}.weight"] for name in names])
        return Linear(matrix.T, np.hstack([tensors[f"{prefix}{name}.bias"] for name in names]))

    def after_norm(layer: Linear, norm: str) -> Linear:
        matrix = layer.matrix * tensors[f"{prefix}{norm}.weight"][:, None]
        bias = layer.bias + np.einsum("k,km->m", tensors[f"{prefix}{norm}.bias"], layer.matrix)
        return Linear.after_norm(matrix, bias)

    def scaled(layer: Linear, name: str) -> Linear:
        scale = tensors[f"{prefix}{name}.lambda1"]
        return replace(layer, matrix=layer.matrix * scale, bias=layer.bias * scale)

    qkv = linear(*(f"attention.attention.{part}" for part in ("query", "key", "value")))
    return {
        "qkv": after_norm(qkv, "norm1"),
        "proj": scaled(linear("attention.output.dense"), "layer_scale1"),
        "fc1": after_norm(linear("mlp.fc1"), "norm2"),
        "fc2": scaled(linear("mlp.fc2"), "layer_scale2"),
    }


def _position_grid(stored: Array, spec: Spec, size: int) -> Array:
    """The stored square of positions, resampled for images of `size` x `size`.

    The published code samples them without antialiasing. The network learnt to live with that at
    its training size, but at smaller ones it costs up to six points of accuracy, so those grids
    are shrunk smoothly from the trained one, by a filter that keeps their length.
    """
    stored_side = round(len(stored) ** 0.5)
    side, trained = size // spec.patch, spec.trained_size // spec.patch
    along = _bicubic(stored_side, max(side, trained))
    if side < trained:
        along = np.asarray(
            Image.fromarray(along).resize((stored_side, side), Image.Resampling.LANCZOS)
        )
    grid = np.einsum("yi,ijw->yjw", along, stored.reshape(stored_side, stored_side, -1))
    return np.einsum("xj,yjw->yxw", along, grid).reshape(side * side, -1)


def _bicubic(old: int, new: int) -> Array:
    """PyTorch's bicubic interpolation along one axis, as a (new, old) matrix."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d, a = np.abs(taps - centres), -0.75
    cubic = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), cubic)
    return matrix
