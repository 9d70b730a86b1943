"""The two losses of a linear classifier, as functions of its class scores."""

import numpy as np
from numpy.typing import ArrayLike

from lookalike.arrays import Array, from_tensor
from lookalike.errors import LookalikeError


def hinge_loss(scores: ArrayLike, y: ArrayLike) -> tuple[float, Array]:
    """The multiclass SVM's loss, averaged over rows, and its gradient with respect to `scores`.

    L_i = sum over j != y_i of max(0, s_j - s_yi + 1)
    """
    s, correct = _checked(scores, y)  # (n, classes), and the index of each row's own class

    margins = np.maximum(0, s - s[correct][:, None] + 1)
    margins[correct] = 0
    losses = margins.sum(axis=1)

    gradient = (margins > 0).astype(float)
    gradient[correct] = -gradient.sum(axis=1)
    return float(losses.mean()), gradient / len(s)


def softmax_loss(scores: ArrayLike, y: ArrayLike) -> tuple[float, Array]:
    """The cross-entropy loss, averaged over rows, and its gradient with respect to `scores`.

    L_i = -log(exp(s_yi) / sum over j of exp(s_j))
    """
    s, correct = _checked(scores, y)

    s = s - s.max(axis=1, keepdims=True)  # the same loss, and exp cannot overflow
    log_probabilities = s - np.log(np.exp(s).sum(axis=1, keepdims=True))
    losses = -log_probabilities[correct]

    gradient = np.exp(log_probabilities)
    gradient[correct] -= 1
    return float(losses.mean()), gradient / len(s)


LOSS_FUNCTIONS = {"hinge": hinge_loss, "softmax": softmax_loss}


def _checked(scores: ArrayLike, y: ArrayLike) -> tuple[Array, tuple[Array, Array]]:
    s, labels = np.asarray(from_tensor(scores), float), np.asarray(y)
    if s.ndim != 2 or not s.size or labels.shape != s.shape[:1]:
        raise LookalikeError(
            f"Give scores of shape (rows, classes) and one label a row, "
            f"not shapes {s.shape} and {labels.shape}. For two classes, X @ coef_.T + intercept_ "
            "has both columns."
        )
    if labels.dtype.kind not in "iu" or labels.min() < 0 or labels.max() >= s.shape[1]:
        raise LookalikeError(f"Labels must be whole numbers from 0 to {s.shape[1] - 1}.")
    if len(bad := np.flatnonzero(~np.isfinite(s).all(axis=1))):
        raise LookalikeError(f"Row {bad[0]} of the scores holds NaN or infinity.")
    return s, (np.arange(len(s)), labels)
