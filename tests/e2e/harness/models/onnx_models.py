"""Small ONNX graphs. Datatypes are spelled as in the protocol; -1 is a dimension of any size."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import (
    ModelProto,
    NodeProto,
    TensorProto,
    ValueInfoProto,
    checker,
    helper,
    numpy_helper,
)

# The onnx package defaults to versions that are newer than ONNX Runtime reads.
IR_VERSION = 10
OPSET = 21
ONNX_NAMES = {
    "FP16": "FLOAT16",
    "FP32": "FLOAT",
    "FP64": "DOUBLE",
    "BF16": "BFLOAT16",
    "BYTES": "STRING",
}

Shape = Sequence[int | str]
node = helper.make_node


def tensor(name: str, datatype: str, shape: Shape) -> ValueInfoProto:
    element_type = TensorProto.DataType.Value(ONNX_NAMES.get(datatype, datatype))
    return helper.make_tensor_value_info(
        name, element_type, [None if d == -1 else d for d in shape]
    )


def graph(
    nodes: Sequence[NodeProto],
    inputs: Sequence[ValueInfoProto],
    outputs: Sequence[ValueInfoProto],
    constants: Mapping[str, NDArray[Any]] | None = None,
) -> ModelProto:
    weights = [numpy_helper.from_array(array, name) for name, array in (constants or {}).items()]
    model = helper.make_model(
        helper.make_graph(nodes, "model", inputs, outputs, weights),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET)],
    )
    checker.check_model(model)
    return model


def identity(datatype: str = "FP32", shape: Shape = (-1, 4)) -> ModelProto:
    """OUTPUT0 = INPUT0."""
    return graph(
        [node("Identity", ["INPUT0"], ["OUTPUT0"])],
        [tensor("INPUT0", datatype, shape)],
        [tensor("OUTPUT0", datatype, shape)],
    )


def add_sub(datatype: str = "FP32", shape: Shape = (-1, 4)) -> ModelProto:
    """OUTPUT0 = INPUT0 + INPUT1, and OUTPUT1 = INPUT0 - INPUT1."""
    inputs, outputs = ["INPUT0", "INPUT1"], ["OUTPUT0", "OUTPUT1"]
    return graph(
        [node("Add", inputs, ["OUTPUT0"]), node("Sub", inputs, ["OUTPUT1"])],
        [tensor(name, datatype, shape) for name in inputs],
        [tensor(name, datatype, shape) for name in outputs],
    )


def scale(factor: float, shape: Shape = (-1, 4)) -> ModelProto:
    """OUTPUT0 = INPUT0 * factor, in FP32. The factor tells models and versions apart."""
    return graph(
        [node("Mul", ["INPUT0", "factor"], ["OUTPUT0"])],
        [tensor("INPUT0", "FP32", shape)],
        [tensor("OUTPUT0", "FP32", shape)],
        {"factor": np.array(factor, np.float32)},
    )


def dense(widths: Sequence[int] = (4, 8, 3), seed: int = 0) -> ModelProto:
    """Random tanh layers from INPUT0 [-1, widths[0]] to OUTPUT0 [-1, widths[-1]], in FP32."""
    random = np.random.default_rng(seed)
    names = ["INPUT0", *(f"hidden{n}" for n in range(len(widths) - 2)), "OUTPUT0"]
    nodes, constants = [], {}
    for n in range(len(widths) - 1):
        weights = random.normal(0, widths[n] ** -0.5, (widths[n], widths[n + 1]))
        constants[f"weights{n}"] = weights.astype(np.float32)
        constants[f"bias{n}"] = random.normal(0, 0.1, widths[n + 1]).astype(np.float32)
        nodes.append(node("Gemm", [names[n], f"weights{n}", f"bias{n}"], [f"sum{n}"]))
        nodes.append(node("Tanh", [f"sum{n}"], [names[n + 1]]))
    inputs = [tensor("INPUT0", "FP32", (-1, widths[0]))]
    return graph(nodes, inputs, [tensor("OUTPUT0", "FP32", (-1, widths[-1]))], constants)
