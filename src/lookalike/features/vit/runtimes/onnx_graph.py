"""The network as an ONNX graph."""

import numpy as np
import onnx

from lookalike.features.graph import BYTE, FLOAT, RUNTIME_DOMAIN, Graph
from lookalike.features.vit.pooling import regions
from lookalike.features.vit.quantise import quantise
from lookalike.features.vit.spec import EPSILON, Recipe, Weights

GELU_DIP = np.float32(0.17)  # the size of its most negative value


def build_graph(weights: Weights, recipe: Recipe, round_inputs: bool = True) -> onnx.ModelProto:
    """One image to its vector. Only one, since ONNX Runtime rounds a tensor on one scale.

    Without `round_inputs`, the int8 weights multiply float activations.
    """
    g = Graph("dinov2")
    spec, size = weights.spec, weights.size
    side, width = size // spec.patch, spec.width

    def linear(block: int, name: str, x: str) -> str:
        layer = weights.blocks[block][name]
        if layer.gain is not None:
            x = g("LayerNormalization", x, layer.gain, epsilon=EPSILON)
        is_huge = spec.huge_tokens and name == "fc2"
        if recipe.is_exact(block, name) or (is_huge and block == 0):
            return g("Add", g("MatMul", x, layer.matrix), layer.bias)
        codes, scales = quantise(layer.matrix)
        if not round_inputs:
            matrix = g("Mul", g("Cast", codes, to=FLOAT), scales)
            return g("Add", g("MatMul", x, matrix), layer.bias)
        if recipe.coarse and not is_huge:
            return g(
                "DynamicQuantizeMatMul", x, codes, scales, "", layer.bias, domain=RUNTIME_DOMAIN
            )
        # Each token is first brought to one size, or the largest would erase the others.
        if name == "fc2":
            peak = g("Max", g("ReduceMax", x, [2]), GELU_DIP)
        else:
            peak = g("Max", g("ReduceMax", g("Abs", x), [2]), np.float32(1e-20))
        x = g("DynamicQuantizeMatMul", g("Div", x, peak), codes, scales, domain=RUNTIME_DOMAIN)
        return g("Add", g("Mul", x, peak), layer.bias)

    def pooled(x: str) -> list[str]:
        """As `pooling.pool`."""
        if not recipe.pooled:
            return [x]
        tokens = g("LayerNormalization", x, weights.gain, epsilon=EPSILON)
        by_region = g.constant(regions(side, side))
        means = g("MatMul", by_region, tokens)
        squares = g("MatMul", by_region, g("Mul", tokens, tokens))
        deviations = g("Sqrt", g("Relu", g("Sub", squares, g("Mul", means, means))))
        return [g("Add", means, weights.bias), deviations]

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
    parts: list[str] = []
    for block in range(spec.depth):
        q, k, v = g.several(3, "Split", linear(block, "qkv", x), axis=2, num_outputs=3)
        if block == spec.depth - 1:  # only the class token is read after this block
            x, q = first_token(x), first_token(q)
        heads = width // spec.head
        mixed = g("MultiHeadAttention", q, k, v, num_heads=heads, domain=RUNTIME_DOMAIN)
        x = g("Add", x, linear(block, "proj", mixed))
        gelu = "Gelu" if recipe.float32 else "FastGelu"
        hidden = g(gelu, linear(block, "fc1", x), domain=RUNTIME_DOMAIN)
        x = g("Add", x, linear(block, "fc2", hidden))
        parts += pooled(x) if block + 1 in recipe.taps else []
    x = g("LayerNormalization", x, weights.gain, weights.bias, epsilon=EPSILON)
    return g.finish("vector", g("Reshape", g("Concat", x, *parts, axis=1), [1, -1]), (1, "length"))
