"""A published transformer with the changes that fine-tuning made to it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import xxhash

from lookalike.arrays import Array
from lookalike.features.base import State
from lookalike.features.networks.transformer import Transformer
from lookalike.features.vit.spec import Linear, Weights


@dataclass(frozen=True, kw_only=True)
class Tuned(Transformer):
    digest: str  # of the updates, which alone tells two of these apart
    # Block 3's qkv gains updates["3.qkv.down"] @ updates["3.qkv.up"]: LoRA (Hu et al., 2021).
    updates: dict[str, Array] = field(repr=False, compare=False)

    @classmethod
    def of(cls, updates: dict[str, Array], **settings: Any) -> Self:
        content = b"".join(updates[name].tobytes() for name in sorted(updates))
        return cls(**settings, digest=xxhash.xxh3_128_hexdigest(content), updates=updates)

    @property
    def name(self) -> str:
        return f"{self.variant}+tuned"

    def weights(self) -> Weights:
        weights = super().weights()
        return replace(weights, blocks=[self._updated(*each) for each in enumerate(weights.blocks)])

    def ending(self) -> tuple[dict[str, Linear], Array]:
        block, gain = super().ending()
        return self._updated(self.spec.depth - 1, block), gain

    def _updated(self, index: int, block: dict[str, Linear]) -> dict[str, Linear]:
        def change(name: str) -> Array:
            down, up = (self.updates[f"{index}.{name}.{part}"] for part in ("down", "up"))
            return down.astype(float) @ up.astype(float)

        return {name: layer.plus(change(name)) for name, layer in block.items()}

    def state(self) -> State:
        settings = {name: x for name, x in vars(self).items() if name not in ("digest", "updates")}
        return {"kind": "dinov2+tuned", **settings}, {
            f"updates.{name}": array for name, array in self.updates.items()
        }
