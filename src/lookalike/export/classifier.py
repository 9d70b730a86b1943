"""`Model.probabilities` as ONNX operators, for one vector of shape (1, d)."""

import math
from functools import singledispatch

import numpy as np
from numpy import float64 as f64
from onnx.helper import np_dtype_to_tensor_dtype

from lookalike.arrays import Array
from lookalike.classifiers.base import Classifier, LabelledVectors
from lookalike.classifiers.knn import GRADE, GRADERS, KNN, TEMPERATURE, TIE_MARGIN
from lookalike.classifiers.linear import LinearModel
from lookalike.errors import LookalikeError
from lookalike.features.graph import DOUBLE, FLOAT, Graph
from lookalike.model import Model

NUMBERS_A_BLOCK = 2**15  # a block's differences stay in the CPU's cache


def probabilities(g: Graph, vector: str, model: Model) -> str:
    raw, calibration = (
        scores(model.classifier, g, vector, model.training),
        model.classifier.calibration,
    )
    if calibration.floor is not None:
        raw = g("Log", g("Add", raw, f64(calibration.floor)))
    return g("Softmax", g("Div", g("Reshape", raw, [-1]), f64(calibration.temperature)))


@singledispatch
def scores(classifier: Classifier, g: Graph, vector: str, rows: LabelledVectors) -> str:
    """`Classifier.scores`, in float64. Each classifier registers its own."""
    raise LookalikeError(f"{classifier.title} has no ONNX form: train with another --classifier.")


@scores.register
def _linear(linear: LinearModel, g: Graph, vector: str, rows: LabelledVectors) -> str:
    weights, bias = np.asarray(linear.weights, f64), np.asarray(linear.bias, f64)
    return g("Add", g("MatMul", g("Cast", vector, to=DOUBLE), weights.T), bias)


@scores.register
def _vote(knn: KNN, g: Graph, vector: str, rows: LabelledVectors) -> str:
    distances = _distances(g, vector, rows.vectors, knn.metric)
    distances, nearest = g.several(2, "TopK", distances, [knn.depth(len(rows.labels))], largest=0)
    distances = g("Cast", distances, to=DOUBLE)
    if knn.metric == "l2":
        distances = g("Sqrt", distances)
    elif knn.metric == "cosine":
        distances = g("Div", distances, f64(2))
    classes = np.arange(rows.n_classes, dtype=np.int64)
    labels = g("Gather", rows.labels.astype(np.int64), nearest)
    members = g("Cast", g("Equal", g("Unsqueeze", labels, [1]), classes), to=DOUBLE)  # (k, classes)
    found = distances, nearest, labels, members
    shares = _shares(g, knn, rows, *(g("Slice", x, [0], [knn.k]) for x in found))
    if knn.grading is None:
        return shares
    distances, members = (g("Slice", x, [0], [GRADERS]) for x in (distances, members))
    closeness = g("Pow", _neighbor_weights(g, distances, "distance", knn.metric), f64(knn.power))
    near = g(
        "Add",
        g("MatMul", closeness, members),
        g("Div", g("ReduceMin", closeness), f64(rows.n_classes)),
    )
    near = g("Div", near, g("ReduceMax", near))
    behind = g("Sub", g("ReduceMax", shares), shares)
    return g("Add", shares, g("Mul", g("Mul", near, f64(GRADE / knn.k)), behind))


def _shares(
    g: Graph,
    knn: KNN,
    rows: LabelledVectors,
    distances: str,
    nearest: str,
    labels: str,
    members: str,
) -> str:
    weights = _neighbor_weights(g, distances, knn.weights, knn.metric)
    if rows.weights is not None:
        weights = g("Mul", weights, g("Gather", rows.weights.astype(f64), nearest))
    totals = g("MatMul", weights, members)
    best = g("ReduceMax", totals)
    behind = g("Sub", best, g("Gather", totals, labels))
    leading = g("LessOrEqual", behind, g("Mul", best, f64(TIE_MARGIN / 10)))
    winner = g("Gather", members, g("ArgMax", g("Cast", leading, to=FLOAT), keepdims=0))
    totals = g("Add", totals, g("Mul", winner, g("Mul", best, f64(TIE_MARGIN))))
    return g("Div", totals, g("ReduceSum", totals))


def _neighbor_weights(g: Graph, distances: str, weights: str, metric: str) -> str:
    nearest = g("Gather", distances, [0])
    if weights == "uniform":
        return g("Expand", f64(1), g("Shape", distances))
    if weights == "softmax" and metric == "cosine":
        return g("Exp", g("Div", g("Sub", nearest, distances), f64(TEMPERATURE)))
    ratio = g("Where", g("Equal", distances, nearest), f64(1), g("Div", distances, nearest))
    if weights == "distance":
        return g("Div", f64(1), ratio)
    return g("Exp", g("Div", g("Sub", f64(1), ratio), f64(TEMPERATURE)))


def _distances(g: Graph, vector: str, rows: Array, metric: str) -> str:
    """To every row: L1, squared L2, or twice the cosine distance. Differences lose no digits."""
    if metric == "cosine":
        vector = _unit(g, vector)
    step = max(1, NUMBERS_A_BLOCK // rows.shape[1])
    blocks = np.zeros((math.ceil(len(rows) / step), step, rows.shape[1]), rows.dtype)
    blocks.reshape(-1, rows.shape[1])[: len(rows)] = rows

    body = Graph("block")
    block = body(
        "Cast",
        body.input("block", np_dtype_to_tensor_dtype(rows.dtype), blocks.shape[1:]),
        to=FLOAT,
    )
    differences = body("Sub", _unit(body, block) if metric == "cosine" else block, vector)
    total = body("Abs", differences) if metric == "l1" else body("Mul", differences, differences)
    graph = body.finish("distances", body("ReduceSum", total, [1], keepdims=0), (step,)).graph
    distances = g("Scan", blocks, body=graph, num_scan_inputs=1)
    return g("Slice", g("Reshape", distances, [-1]), [0], [len(rows)])


def _unit(g: Graph, rows: str) -> str:
    """Rows of length 1. A zero row points along one more axis, at right angles to all others."""
    norms = g("Sqrt", g("ReduceSum", g("Mul", rows, rows), [1]))
    is_zero = g("Cast", g("Equal", norms, np.float32(0)), to=FLOAT)
    return g("Concat", g("Div", rows, g("Add", norms, is_zero)), is_zero, axis=1)
