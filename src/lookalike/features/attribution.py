"""Which parts of a picture speak for a label.

A vision transformer's tokens tell it from one pass. For any other features, one part of the
picture after another is covered.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import TypeAlias

import numpy as np
from PIL import Image

from lookalike.arrays import Array
from lookalike.compute.workers import Workers
from lookalike.data import Images
from lookalike.features.backbone import Backbone
from lookalike.features.base import Features
from lookalike.features.networks.transformer import Transformer
from lookalike.features.standardised import Standardised
from lookalike.features.vit.pooling import tapped_blocks
from lookalike.features.vit.spec import Recipe, Weights

COVER_GRID = 8  # cells on a side; two by two are covered at a time
COVERED_SIDE = 256

Support: TypeAlias = Callable[[Array], Array]  # from vectors to how much each speaks for the label


@dataclass(frozen=True, kw_only=True)
class Tokens(Transformer):
    """The class token, and then every token of the blocks that `+layers` pools, and of the
    last but one."""

    network: Transformer
    runs_in_pytorch = False

    @classmethod
    def of(cls, network: Transformer) -> "Tokens":
        settings = {each.name: getattr(network, each.name) for each in fields(Transformer)}
        own, spec = cls(**settings, network=network), network.spec
        tokens = (1 + (network.size // spec.patch) ** 2) * len(own.recipe.taps)
        return replace(own, length=(1 + tokens) * spec.width)

    def weights(self) -> Weights:
        return self.network.weights()

    @property
    def recipe(self) -> Recipe:
        taps = (*tapped_blocks(self.spec.depth), self.spec.depth - 1)
        return replace(super().recipe, taps=tuple(dict.fromkeys(taps)), pooled=False)

    @property
    def plain(self) -> Transformer:  # type: ignore[override]
        return self.network.plain

    @property
    def dtype(self) -> type:
        return np.float32


def has_tokens(features: Features) -> bool:
    return isinstance(features.raw, Backbone) and isinstance(features.raw.network, Transformer)


def by_tokens(features: Features, image: Images, support: Support, workers: Workers) -> Array:
    """(height, width): by how much `support` falls without each patch, summed over the networks."""
    versions = [_without_each_patch(part, image, workers) for part in features.parts]
    (height, across), maps = image.sizes[0].tolist(), []
    for part, own in zip(features.parts, versions, strict=True):
        rows = [each if each is own else each[[-1] * len(own)] for each in versions]
        *without, whole = support(np.hstack(rows))
        heat = (whole - np.array(without)).reshape(math.isqrt(len(without)), -1)
        heat *= heat.size / (len(versions[0]) - 1)  # a coarser grid's patch stands for more pixels
        assert isinstance(part.raw, Backbone)
        maps.append(_enlarged(heat, height, across, part.raw.framing.box(across, height)))
    return np.sum(maps, axis=0)


def _without_each_patch(features: Features, image: Images, workers: Workers) -> Array:
    """A vector for each, and then the whole image's."""
    from lookalike.features.vit.ablation import class_token_changes, pooled_changes

    backbone = features.raw
    assert isinstance(backbone, Backbone) and isinstance(backbone.network, Transformer)
    own, spec, network = backbone.network, backbone.network.spec, Tokens.of(backbone.network)
    taps = Backbone(network, backbone.framing).extract_once(image, workers)[0, spec.width :]
    taps = taps.reshape(len(network.recipe.taps), -1, spec.width)
    block, gain = own.ending()
    changes = [class_token_changes(taps[-1], block, gain, spec.head)]
    changes += [pooled_changes(tokens, gain) for tokens in taps[: len(own.recipe.taps)]]
    vectors = backbone.extract(image, workers) + np.pad(np.hstack(changes), ((0, 1), (0, 0)))
    return (
        features.standardiser(vectors, workers) if isinstance(features, Standardised) else vectors
    )


def by_covering(
    features: Features, image: Images, usual: Array, support: Support, workers: Workers
) -> Array:
    """(height, width): by how much `support` falls when each part is covered.

    Columns with places take their `usual` values. Otherwise the picture takes its mean colour.
    """
    count, places = COVER_GRID - 1, features.places
    if places is None:
        picture = image.read(0, COVERED_SIDE)
        picture.thumbnail((COVERED_SIDE, COVERED_SIDE))
        own = np.asarray(picture)
        usual = own.mean(axis=(0, 1), dtype=np.float32)
        places = (np.moveaxis(np.indices(own.shape[:2]), 0, 2)[:, :, None] + 0.5) / own.shape[:2]
    else:
        own = features.extract(image, workers)[0]
    # Windows have soft edges, since a hard one would be a feature of its own.
    gaps = np.abs(np.add.outer(-np.arange(1, COVER_GRID), places * COVER_GRID), dtype=np.float32)
    down, across = np.moveaxis(np.nan_to_num((2.5 - 2 * gaps).clip(0, 1)), -1, 0)
    covers = np.concatenate([*(each * across for each in down), 0 * across[:1]])
    changed = own + covers * (usual - own)
    if features.places is None:
        changed = features.extract_once(
            Images.from_array(np.rint(changed).astype(np.uint8)), workers
        )
    *covered, whole = support(changed)
    windows = np.eye(COVER_GRID, count) + np.eye(COVER_GRID, count, -1)  # those over each cell
    windows /= windows.sum(axis=1, keepdims=True)
    heat = windows @ (whole - np.reshape(covered, (count, count))) @ windows.T
    height, width = image.sizes[0].tolist()
    return _enlarged(heat, height, width, (0, 0, width, height))


def _enlarged(heat: Array, height: int, width: int, box: tuple[float, ...]) -> Array:
    """Zero outside the part that the features saw."""
    left, top = int(box[0]), int(box[1])
    size = min(math.ceil(box[2]), width) - left, min(math.ceil(box[3]), height) - top
    whole = Image.new("F", (width, height))
    whole.paste(
        Image.fromarray(heat.astype(np.float32)).resize(size, Image.Resampling.BICUBIC), (left, top)
    )
    return np.array(whole)
