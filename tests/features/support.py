"""Made-up photos, a tiny ONNX encoder, and a tiny DINOv2."""

import numpy as np
import onnx
from onnx import helper, numpy_helper
from PIL import Image
from safetensors.numpy import save_file

from lookalike.features.vit.spec import Spec

TINY = Spec(width=128, depth=2)


def photo(height, width, seed=0):
    """Smooth patches of colour, with a little grain."""
    rng = np.random.default_rng(seed)
    patches = Image.fromarray(rng.integers(0, 240, (4, 5, 3), np.uint8))
    smooth = np.asarray(patches.resize((width, height), Image.Resampling.BILINEAR))
    return smooth + rng.integers(0, 16, smooth.shape, np.uint8)


def write_encoder(
    path, shape=("n", 3, 8, 8), dtype=np.float32, opset=18, scale=1, ending="Flatten"
):
    """An encoder whose vector is its input times `scale`, with a stack trace as exporters leave."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    nodes = [
        helper.make_node("Cast", ["in"], ["float"], to=onnx.TensorProto.FLOAT),
        helper.make_node("Mul", ["float", "scale"], ["scaled"], doc_string=f"File {path}, line 1"),
        helper.make_node(ending, ["scaled"], ["out"]),
    ]
    graph = helper.make_graph(
        nodes,
        "tiny",
        [helper.make_tensor_value_info("in", kind, shape)],
        [helper.make_tensor_value_info("out", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.array(scale, np.float32), "scale")],
    )
    opsets = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)
    return path


def write_tiny_dinov2(path, width=TINY.width, depth=TINY.depth):
    """Random weights under the official names."""
    rng = np.random.default_rng(0)
    shapes = {
        "embeddings.cls_token": (1, 1, width),
        "embeddings.position_embeddings": (1, 1 + 37 * 37, width),
    }
    layers = {"embeddings.patch_embeddings.projection": (width, 3, 14, 14), "layernorm": (width,)}
    for block in (f"encoder.layer.{index}" for index in range(depth)):
        shapes |= {f"{block}.layer_scale{n}.lambda1": (width,) for n in (1, 2)}
        layers |= {f"{block}.norm{n}": (width,) for n in (1, 2)}
        for part in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layers[f"{block}.attention.{part}"] = (width, width)
        layers |= {f"{block}.mlp.fc1": (4 * width, width), f"{block}.mlp.fc2": (width, 4 * width)}
    tensors = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    for name, shape in layers.items():
        tensors[f"{name}.weight"] = rng.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        tensors[f"{name}.bias"] = rng.normal(size=shape[0]) / 10
    save_file({name: tensor.astype(np.float32) for name, tensor in tensors.items()}, path)
    return path


def cosines(a, b):
    return (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
