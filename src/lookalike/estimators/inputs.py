"""The input checks that the classifiers share, in the words that scikit-learn's users expect."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from lookalike.arrays import Array, blocks, check_layout, from_tensor
from lookalike.errors import LookalikeError


def training_data(estimator: Any, X: Any, y: Any) -> tuple[Array, Array]:
    """X as (n, d) rows, and y as positions in `estimator.classes_`, which this sets."""
    rows = _rows(estimator, X, reset=True)
    if y is None:
        name = type(estimator).__name__
        raise LookalikeError(f"{name} requires y to be passed, but the target y is None.")
    y = column_or_1d(y, warn=True)
    check_consistent_length(rows, y)
    check_classification_targets(y)
    estimator.classes_, labels = np.unique(y, return_inverse=True)
    return rows, labels


def query_data(estimator: Any, X: Any) -> Array:
    """X as (n, d) rows like those that the estimator was fitted on."""
    check_is_fitted(estimator)
    return _rows(estimator, X, reset=False)


def _rows(estimator: Any, X: Any, reset: bool) -> Array:
    """Images are flattened; bytes stay bytes, and a memory-mapped array stays on disk."""
    if not hasattr(X, "columns") and not issparse(X):
        X = np.asarray(from_tensor(X))
        if reset:
            estimator.sample_shape_ = X.shape[1:]
        elif hasattr(estimator, "sample_shape_"):
            check_layout(estimator.sample_shape_, X.shape)
        if X.ndim > 2:
            X = X.reshape(len(X), np.prod(X.shape[1:]))
    rows = validate_data(estimator, X, reset=reset, dtype="numeric", ensure_all_finite=False)
    if rows.dtype.kind == "b":
        return rows.view(np.uint8)
    if rows.dtype.kind == "f":
        for block in blocks(rows):
            if not (finite := np.isfinite(rows[block])).all():
                row = block.start + finite.all(axis=1).argmin()
                raise LookalikeError(f"Row {row} of X holds NaN or infinity: fill it or drop it.")
    return rows
