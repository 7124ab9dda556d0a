"""Stateful models that keep a running sum of IN in OUT, and requests to them."""

from typing import Any

import numpy as np
import onnx

from ..repository import Repository, tensor_config
from ..server import Server
from ..tensors import json_input
from . import onnx_models, python_models

HOUR_US = 3_600_000_000


def control(name: str, values: str = "int32_false_true: [0, 1]") -> str:
    """The control input NAME, of the kind CONTROL_SEQUENCE_NAME."""
    kind = f"kind: CONTROL_SEQUENCE_{name}"
    return f'control_input {{ name: "{name}" control {{ {kind} {values} }} }}\n'


def state(initial: str = "dims: [1] zero_data: true", dims: str = "[1]") -> str:
    """The state that leaves as NEXT and comes back as SUM."""
    first = f"initial_state {{ data_type: TYPE_INT32 {initial} }}" if initial else ""
    names = 'input_name: "SUM" output_name: "NEXT"'
    return f"state {{ {names} data_type: TYPE_INT32 dims: {dims} {first} }}\n"


def config(
    batching: str,
    *,
    max_batch_size: int = 4,
    instances: int = 1,
    idle_us: int = HOUR_US,
    output: str = "INT32",
    extra: str = "",
) -> str:
    return (
        f"max_batch_size: {max_batch_size}\n"
        + tensor_config("input", "IN", "INT32", [-1])
        + tensor_config("output", "OUT", output, [-1])
        + f"instance_group {{ kind: KIND_CPU count: {instances} }}\n"
        + f"sequence_batching {{ max_sequence_idle_microseconds: {idle_us}\n{batching} }}\n{extra}"
    )


def summing_graph(scale: int = 1) -> onnx.ModelProto:
    """NEXT = SUM + IN, and OUT = NEXT * scale."""
    tensors = [onnx_models.tensor(name, "INT32", [-1, -1]) for name in ("IN", "SUM", "OUT", "NEXT")]
    nodes = [
        onnx_models.node("Add", ["IN", "SUM"], ["NEXT"]),
        onnx_models.node("Mul", ["NEXT", "scale"], ["OUT"]),
    ]
    return onnx_models.graph(nodes, tensors[:2], tensors[2:], {"scale": np.array(scale, np.int32)})


def add_onnx(repository: Repository, name: str, batching: str = "", **options: Any) -> None:
    repository.add_onnx(name, summing_graph(), config(batching + state(dims="[-1]"), **options))


def add_python(repository: Repository, name: str, body: str, batching: str, **options: Any) -> None:
    """`body` may also use `given(request, NAME)`, which is that input's first element."""
    source = python_models.source(body) + (
        "\ndef given(request, name):\n"
        "    return pb_utils.get_input_tensor_by_name(request, name).as_numpy().item(0)\n"
    )
    repository.add_python(name, source, config(batching, **options))


def inputs(*values: int) -> list[Any]:
    return [json_input("IN", np.array([values], np.int32))]


def flags(sequence: int | str, start: bool = False, end: bool = False) -> dict[str, Any]:
    return {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}


def add(server: Server, model: str, sequence: int | str, value: int, **which: bool) -> Any:
    """One request. Returns OUT's first element, or the Reply if it failed."""
    body = {"inputs": inputs(value), "parameters": flags(sequence, **which)}
    reply = server.post(f"/v2/models/{model}/infer", body)
    return reply.json()["outputs"][0]["data"][0] if reply.status == 200 else reply
