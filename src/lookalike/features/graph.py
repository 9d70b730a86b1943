"""Writing ONNX graphs as nested calls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lookalike.arrays import Array

OPSET = 18
IR_VERSION = 9
BYTE, INTEGER = onnx.TensorProto.UINT8, onnx.TensorProto.INT64
FLOAT, DOUBLE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
RUNTIME_DOMAIN = "com.microsoft"  # ONNX Runtime's fused operators
_PARTS = ("functions", "node", "attribute", "initializer", "value_info", "input", "output")

Operand = str | Array | np.generic | list[int]


class Graph:
    """`graph("Add", x, array)` appends a node and returns the name of its output."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.model = helper.make_model(
            helper.make_graph([], "lookalike", [], []),
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="lookalike",
        )

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        return self.several(1, operator, *operands, **attributes)[0]

    def several(
        self, count: int, operator: str, *operands: Operand, **attributes: Any
    ) -> list[str]:
        """A node with `count` outputs. Arrays and lists of integers become constants."""
        nodes = self.model.graph.node
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        outputs = [f"{self.prefix}.{operator}.{len(nodes)}.{i}" for i in range(count)]
        nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        if attributes.get("domain"):
            self._import(helper.make_opsetid(attributes["domain"], 1))
        return outputs

    def constant(self, value: Array | np.generic | list[int]) -> str:
        array = np.asarray(value, np.int64 if isinstance(value, list) else None)
        name = f"{self.prefix}.{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def input(self, name: str, kind: int, shape: Sequence[int | str]) -> str:
        self.model.graph.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def include(self, other: onnx.ModelProto, operand: str, output: int = 0) -> str:
        """Run a model of one input on `operand`. Its operator sets replace this graph's."""
        inner = onnx.compose.add_prefix_graph(
            other.graph, f"{self.prefix}.inner{len(self.model.graph.node)}."
        )
        graph, constants = self.model.graph, {tensor.name for tensor in inner.initializer}
        (entry,) = (value.name for value in inner.input if value.name not in constants)
        graph.node.append(helper.make_node("Identity", [operand], [entry]))
        graph.node.extend(inner.node)
        graph.initializer.extend(inner.initializer)
        self.model.functions.extend(other.functions)
        self.model.ir_version = max(IR_VERSION, other.ir_version)
        _drop_notes(self.model)
        for opset in other.opset_import:
            self._import(opset)
        return inner.output[output].name

    def finish(
        self, name: str, value: str, shape: Sequence[int | str], kind: int = FLOAT
    ) -> onnx.ModelProto:
        """Make `value` the graph's output."""
        self.model.graph.node.append(helper.make_node("Cast", [value], [name], to=kind))
        self.model.graph.output.append(helper.make_tensor_value_info(name, kind, shape))
        return self.model

    def _import(self, opset: onnx.OperatorSetIdProto) -> None:
        versions = {old.domain: old for old in self.model.opset_import}
        if opset.domain in versions:
            versions[opset.domain].version = opset.version
        else:
            self.model.opset_import.append(opset)


def _drop_notes(message: Any) -> None:
    """Exporters leave stack traces in a graph, with the paths of the machine that made it."""
    for field in message.DESCRIPTOR.fields:
        if field.name in ("doc_string", "metadata_props"):
            message.ClearField(field.name)
        elif field.name in ("graph", "g") and message.HasField(field.name):
            _drop_notes(getattr(message, field.name))
        elif field.message_type and field.name in _PARTS:
            for part in getattr(message, field.name):
                _drop_notes(part)
