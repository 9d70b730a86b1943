"""The network as an ONNX graph."""

import numpy as np
import onnx

from lookalike.features.graph import BYTE, FLOAT, RUNTIME_DOMAIN, Graph
from lookalike.features.vit.quantise import quantise
from lookalike.features.vit.spec import EPSILON, Linear, Weights

GELU_DIP = np.float32(0.17)  # the size of its most negative value


def build_graph(weights: Weights, float32: bool, round_inputs: bool = True) -> onnx.ModelProto:
    """One image to its class token. Only one, since activations are scaled by the tensor.

    Without `round_inputs`, the int8 weights multiply float activations.
    """
    g = Graph("dinov2")
    spec, size = weights.spec, weights.size
    side, width = size // spec.patch, spec.width

    def linear(layer: Linear, x: str, exact: bool = float32) -> str:
        if layer.gain is not None:
            x = g("LayerNormalization", x, layer.gain, epsilon=EPSILON)
        if exact:
            return g("Add", g("MatMul", x, layer.matrix), layer.bias)
        codes, scales = quantise(layer.matrix)
        if not round_inputs:
            matrix = g("Mul", g("Cast", codes, to=FLOAT), scales)
            return g("Add", g("MatMul", x, matrix), layer.bias)
        return g("DynamicQuantizeMatMul", x, codes, scales, "", layer.bias, domain=RUNTIME_DOMAIN)

    def fc2(layer: Linear, x: str, index: int) -> str:
        if float32 or not spec.huge_tokens:
            return linear(layer, x)
        if index in spec.exact_fc2:
            return linear(layer, x, exact=True)
        # One scale for the tensor would be that of the huge tokens, and erase all the others.
        peak = g("Max", g("ReduceMax", x, [2]), GELU_DIP)
        unbiased = Linear(layer.matrix, np.zeros_like(layer.bias))
        return g("Add", g("Mul", linear(unbiased, g("Div", x, peak)), peak), layer.bias)

    def first_token(x: str) -> str:
        return g("Slice", x, [0], [1], [1])

    image = g.input("image", BYTE, (1, size, size, 3))
    grid = g(
        "Transpose",
        g("Reshape", image, [side, spec.patch, side, 3 * spec.patch]),
        perm=(0, 2, 1, 3),
    )
    patches = g("Cast", g("Reshape", grid, [1, side * side, -1]), to=FLOAT)
    x = g(
        "Concat", np.zeros((1, 1, width), np.float32), g("MatMul", patches, weights.patches), axis=1
    )
    x = g("Add", x, weights.positions)  # (1, tokens, width)
    for index, block in enumerate(weights.blocks):
        q, k, v = g.several(3, "Split", linear(block["qkv"], x), axis=2, num_outputs=3)
        if block is weights.blocks[-1]:  # only the class token is read after this block
            x, q = first_token(x), first_token(q)
        mixed = g(
            "MultiHeadAttention", q, k, v, num_heads=width // spec.head, domain=RUNTIME_DOMAIN
        )
        x = g("Add", x, linear(block["proj"], mixed))
        hidden = g(
            "Gelu" if float32 else "FastGelu", linear(block["fc1"], x), domain=RUNTIME_DOMAIN
        )
        x = g("Add", x, fc2(block["fc2"], hidden, index))
    x = g("LayerNormalization", x, weights.gain, weights.bias, epsilon=EPSILON)
    return g.finish("vector", g("Reshape", x, [1, width]), (1, width))
