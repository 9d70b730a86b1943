"""Slow, independent versions of what the solvers compute, and data to run them on."""

import numpy as np
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression


def blobs(n, d, classes, seed=0, apart=2.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(n) % classes
    return rng.normal(size=(n, d)) + apart / np.sqrt(d) * rng.normal(size=(classes, d))[y], y


def as_bytes(X):
    return np.clip(40 * X + 128, 0, 255).astype(np.uint8)


def objective(X, y, loss, C, weights, bias, sample_weight=1.0):
    scores = X.astype(float) @ weights.T + bias
    own = scores[np.arange(len(y)), y]
    if loss == "softmax":
        losses = logsumexp(scores, axis=1) - own
    else:
        wrong = np.arange(len(bias)) != y[:, None]
        losses = (np.maximum(0, scores - own[:, None] + 1) * wrong).sum(axis=1)
    return (weights**2).sum() / 2 + C * (losses * sample_weight).sum()


def optimum(X, y, loss, C, sample_weight=None):
    """The optimal weights and bias, by an interior-point method or by Newton's."""
    classes, mean = y.max() + 1, X.mean(axis=0, dtype=float)
    solve = _hinge_optimum if loss == "hinge" else _softmax_optimum
    weights, bias = solve(X - mean, y, classes, C, sample_weight)
    return weights, bias - weights @ mean


def _hinge_optimum(X, y, classes, C, sample_weight):
    import cvxpy as cp

    W, b = cp.Variable((classes, X.shape[1])), cp.Variable((1, classes))
    own, scores = np.eye(classes)[y], X @ W.T + np.ones((len(X), 1)) @ b
    margins = scores - cp.multiply(scores, own) @ np.ones((classes, classes)) + 1 - own
    weights = np.ones(len(X)) if sample_weight is None else sample_weight
    cost = cp.sum_squares(W) / 2 + C * cp.sum(weights @ cp.pos(margins))
    cp.Problem(cp.Minimize(cost)).solve(cp.CLARABEL, canon_backend=cp.SCIPY_CANON_BACKEND)
    return W.value, b.value[0]


def _softmax_optimum(X, y, classes, C, sample_weight):
    peer = LogisticRegression(C=C * (2 if classes == 2 else 1), solver="newton-cg", tol=1e-11)
    peer.set_params(max_iter=1000).fit(X, y, sample_weight)
    if classes == 2:
        halves = np.array([-0.5, 0.5])
        return halves[:, None] * peer.coef_, halves * peer.intercept_
    return peer.coef_, peer.intercept_
