"""Features as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from lookalike.arrays import Array
from lookalike.compute.workers import Workers
from lookalike.data import InputSpec, Samples, load_inputs
from lookalike.features import choose_features


class Embedder(TransformerMixin, BaseEstimator):
    """Paths, PIL images or arrays in, one row for each out.

    `features` is "pixels", "hog", "dinov2-small", "dinov2-base", "dinov2-large", "hf:OWNER/MODEL"
    or an ONNX file; a transformer may end in "+layers". `fit` learns nothing from the pixels: it
    settles `size`, if that is None, from the images' sizes. Without a `fit`, the first `transform`
    does so, so later rows are comparable.
    """

    def __init__(
        self,
        features: str = "dinov2-small",
        size: int | None = None,
        *,
        crop: bool = False,
        float32: bool = False,
        threads: int | None = None,
        device: str = "cpu",
        scheduler: Any = None,
    ) -> None:
        self.features = features
        self.size = size
        self.crop = crop
        self.float32 = float32
        self.threads = threads
        self.device = device
        self.scheduler = scheduler

    def fit(self, X: Any, y: Any = None) -> Self:
        self._read(X, Workers.create(self.threads), settle=True)
        return self

    def transform(self, X: Any) -> Array:
        return self._embed(X, settle=getattr(self, "_settled_for", None) != self._recipe())

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        return self._embed(X, settle=True)

    def _embed(self, X: Any, settle: bool) -> Array:
        workers = Workers.create(self.threads, self.device, self.scheduler)
        samples = self._read(X, workers, settle)
        vectors = self.features_.extract(samples, workers)
        return vectors.astype(np.float32) if vectors.dtype == np.float16 else vectors

    def _read(self, X: Any, workers: Workers, settle: bool) -> Samples:
        samples = load_inputs(X, expect=None if settle else self.spec_, workers=workers).strict()
        if settle:
            self.spec_: InputSpec = getattr(samples, "spec", InputSpec())
            self.features_ = choose_features(
                str(self.features), samples, size=self.size, crop=self.crop, float32=self.float32
            )
            self._settled_for = self._recipe()
        return samples

    def _recipe(self) -> tuple[Any, ...]:
        return self.features, self.size, self.crop, self.float32

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
