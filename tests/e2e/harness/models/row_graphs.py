"""ONNX graphs from x to y, made of layers that keep rows apart and layers that mix them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto

from .onnx_models import graph, node, tensor

WIDTH = 3
VOCABULARY = 50


class Builder:
    """Each call adds one node, and gives the name of its first output."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, NDArray[Any]] = {}

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.array(value, dtype)
        return name

    def ints(self, *values: int) -> str:
        return self.constant(values, np.int64)

    def weights(self, *shape: int) -> str:
        return self.constant(self.random.normal(0, 0.7, shape))

    def all(self, operator: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [f"value{len(self.nodes)}_{n}" for n in range(count)]
        self.nodes.append(node(operator, inputs, outputs, **attributes))
        return outputs

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.all(operator, 1, *inputs, **attributes)[0]

    def row_count(self, x: str) -> str:
        return self("Shape", x, end=1)


Layer = Callable[[Builder, str], str]


def quantized(b: Builder, x: str) -> str:
    """Dynamic quantization spelled out, so that only trial rows can find it."""
    step = b("Div", b("ReduceMax", b("Abs", x), keepdims=0), b.constant(127))
    return b("Mul", b("Round", b("Div", x, step)), step)


APART: dict[str, Layer] = {
    "dense": lambda b, x: b("Gemm", x, b.weights(WIDTH, WIDTH), b.weights(WIDTH)),
    "softsign": lambda b, x: b("Softsign", x),
    "leaky": lambda b, x: b("LeakyRelu", x, alpha=0.3),
    "residual": lambda b, x: b("Add", x, b("Softmax", x, axis=1)),
    "running_sum": lambda b, x: b("CumSum", x, b.constant(1, np.int64)),
    "spread": lambda b, x: b("Add", x, b("ReduceMax", x, b.ints(1))),
}
MIXING: dict[str, Layer] = {
    "softmax": lambda b, x: b("Softmax", x, axis=0),
    "attention": lambda b, x: b("MatMul", b("Softmax", b("MatMul", x, b("Transpose", x))), x),
    "centred": lambda b, x: b("Sub", x, b("ReduceMean", x, b.ints(0))),
    "normalized": lambda b, x: b("Div", x, b("ReduceMax", b("Abs", x), keepdims=0)),
    "over_time": lambda b, x: b("CumSum", x, b.constant(0, np.int64)),
    "reversed": lambda b, x: b("Slice", x, b.ints(-1), b.ints(-(2**62)), b.ints(0), b.ints(-1)),
    "sorted": lambda b, x: b.all("TopK", 2, x, b.row_count(x), axis=0)[0],
    "quantized": quantized,
    "counted": lambda b, x: b("Div", x, b("Cast", b.row_count(x), to=TensorProto.FLOAT)),
    "faintly": lambda b, x: b("Add", x, b("Mul", b("ReduceSum", x, b.ints(0)), b.constant(1e-4))),
}


def build(layers: Sequence[Layer], source: str = "floats", seed: int = 0) -> ModelProto:
    """x is "floats" [-1, WIDTH], "ids" [-1, 2] below VOCABULARY, or "frames" [-1, -1, WIDTH]."""
    b = Builder(seed)
    value = "x"
    declared = tensor("x", "FP32", (-1, WIDTH))
    if source == "ids":
        declared = tensor("x", "INT64", (-1, 2))
        value = b("Gather", b.weights(VOCABULARY, WIDTH), value)
    elif source == "frames":
        declared = tensor("x", "FP32", (-1, -1, WIDTH))
    if source != "floats":
        value = b("ReduceSum", value, b.ints(1), keepdims=0)
    for layer in layers:
        value = layer(b, value)
    b.nodes.append(node("Identity", [value], ["y"]))
    return graph(b.nodes, [declared], [tensor("y", "FP32", (-1, WIDTH))], b.constants)


def sample(source: str, rows: int, random: np.random.Generator) -> NDArray[Any]:
    if source == "ids":
        return random.integers(0, VOCABULARY, (rows, 2))
    shape = (rows, WIDTH) if source == "floats" else (rows, 2, WIDTH)
    return random.normal(0, 10.0 ** random.integers(-1, 2), shape).astype(np.float32)
