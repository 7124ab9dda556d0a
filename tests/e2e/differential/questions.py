"""Requests as functions of a server, whose results can be compared with ==.

Nothing is left out of an answer except the words of an error (differences.WORDING). A model's own
words must survive: `saying` names them.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from google.protobuf.json_format import MessageToDict
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

from harness import json_input
from harness.waiting import TIMEOUT_S

MODELS = Path(__file__).with_name("models")
HEADER_LENGTH = "Inference-Header-Content-Length"
PARAMETER_FIELDS = {
    bool: "bool_param",
    int: "int64_param",
    float: "double_param",
    str: "string_param",
}


@dataclass(frozen=True)
class Failure:
    status: int | str  # HTTP's number or gRPC's name.
    said: bool = True


def add_python(repository, name, source, config, *, cases=(), files=None, **options):
    """Adds models/SOURCE.py. `cases` are the expressions that models/cases.py may be asked for."""
    files = {"cases.json": json.dumps(list(cases)), **(files or {})}
    code = {"model.py": MODELS / f"{source}.py"}
    repository.add(name, f'backend: "python"\n{config}', version_files=code, files=files, **options)


def field(question, *path):
    """Narrows a question to one part of its answer. A failure stays whole."""

    def ask(server):
        value = question(server)
        for key in () if isinstance(value, Failure) else path:
            value = key(value) if callable(key) else value[key]
        return value

    return ask


def raw_bytes(array):
    if array.dtype != object:
        return array.tobytes()
    return serialize_byte_tensor(array).item() if array.size else b""


def http(method, path, body=None, headers=None, saying=""):
    """Answers with a Failure, the JSON, a list of events, or the JSON and its binary tail."""

    def ask(server):
        reply = server.request(method, path, body, headers)
        if reply.status != 200:
            if reply.body.startswith(b"data: "):
                return Failure(f"{reply.status} as an event", saying in reply.text)
            return Failure(reply.status, saying in (reply.error if reply.body else ""))
        if length := int(reply.headers.get(HEADER_LENGTH, 0)):
            assert reply.headers["Content-Type"] == "application/octet-stream"
            return {**json.loads(reply.body[:length]), "binary": reply.body[length:]}
        if reply.headers["Content-Type"] == "text/event-stream; charset=utf-8":
            *events, rest = reply.text.split("\n\n")
            assert not rest
            events = [json.loads(event.removeprefix("data: ")) for event in events]
            return [Failure("event", saying in e["error"]) if "error" in e else e for e in events]
        return json.loads(reply.body, parse_constant=str) if reply.body else None

    return ask


def get(path):
    return http("GET", path)


def post(path, body=b"", headers=None, saying=""):
    return http("POST", path, body, headers, saying)


def json_infer(model, arrays, *, headers=None, saying="", **members):
    inputs = [json_input(name, array) for name, array in arrays.items()]
    return post(f"/v2/models/{model}/infer", {"inputs": inputs, **members}, headers, saying)


def binary_infer(model, arrays, *, extra=b"", **members):
    inputs, tail = [], b""
    for name, array in arrays.items():
        data = raw_bytes(array)
        tensor = json_input(name, array) | {"parameters": {"binary_data_size": len(data)}}
        del tensor["data"]
        inputs.append(tensor)
        tail += data
    head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}} | members)
    body = head.encode() + tail + extra
    return post(f"/v2/models/{model}/infer", body, {HEADER_LENGTH: str(len(head))})


def grpc_request(model, arrays, *, parameters=None, **fields):
    request = service_pb2.ModelInferRequest(model_name=model, **fields)
    for name, array in arrays.items():
        request.inputs.add(name=name, datatype=np_to_triton_dtype(array.dtype), shape=array.shape)
        request.raw_input_contents.append(raw_bytes(array))
    for name, value in (parameters or {}).items():
        setattr(request.parameters[name], PARAMETER_FIELDS[type(value)], value)
    return request


def as_dict(message) -> dict[str, Any]:
    return MessageToDict(message, preserving_proto_field_name=True)


def rpc(method, request=None, *, metadata=None, saying="", **fields):
    """A unary call. Without `request`, it is made of `fields`."""
    request = request or getattr(service_pb2, f"{method}Request")(**fields)

    def ask(server):
        with grpc.insecure_channel(server.grpc_address) as channel:
            call = getattr(service_pb2_grpc.GRPCInferenceServiceStub(channel), method)
            try:
                return as_dict(call(request, timeout=TIMEOUT_S, metadata=metadata))
            except grpc.RpcError as error:
                return Failure(error.code().name, saying in error.details())

    return ask


def grpc_infer(model, arrays, *, metadata=None, saying="", **fields):
    return rpc(
        "ModelInfer", grpc_request(model, arrays, **fields), metadata=metadata, saying=saying
    )


def infer(protocol, model, arrays, **options):
    """For what both protocols spell alike: `id`, `parameters`, `outputs` by name, `saying`."""
    return {"http": json_infer, "grpc": grpc_infer}[protocol](model, arrays, **options)


def stream(*requests, metadata=None, saying=""):
    """Every message of one stream, then a Failure if it did not end with OK."""

    def ask(server):
        messages = []
        with grpc.insecure_channel(server.grpc_address) as channel:
            call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer
            try:
                for message in call(iter(requests), timeout=TIMEOUT_S, metadata=metadata):
                    messages.append(as_dict(message.infer_response))
                    if message.error_message:
                        messages[-1]["error"] = saying in message.error_message
            except grpc.RpcError as error:
                messages.append(Failure(error.code().name, saying in error.details()))
        return messages

    return ask


def strings(*values):
    return np.array(values, object)
