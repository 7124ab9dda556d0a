"""Requests with thousands of tensors. Their cost is CPU time, which load does not change."""

import json
import random

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from harness import json_input, onnx_models, tensor_config
from harness.models import python_models
from harness.procfs import cpu_seconds
from harness.waiting import TIMEOUT_S

FEW, MANY = 100, 4000
ECHO = """
def execute(self, requests):
    (request,) = requests
    names = [name.replace("OUT", "IN") for name in request.requested_output_names()]
    inputs = [pb_utils.get_input_tensor_by_name(request, name) for name in names]
    outputs = [pb_utils.Tensor(x.name().replace("IN", "OUT"), x.as_numpy()) for x in inputs]
    return [pb_utils.InferenceResponse(outputs)]
"""


def tensors(count, extra=""):
    return "".join(
        tensor_config("input", f"INPUT{n}", "FP32", [1], extra)
        + tensor_config("output", f"OUTPUT{n}", "FP32", [1])
        for n in range(count)
    )


def graph(count):
    inputs, outputs = (
        [onnx_models.tensor(f"{kind}{n}", "FP32", [1]) for n in range(count)]
        for kind in ("INPUT", "OUTPUT")
    )
    nodes = [onnx_models.node("Abs", [f"INPUT{n}"], [f"OUTPUT{n}"]) for n in range(count)]
    return onnx_models.graph(nodes, inputs, outputs)


def add(repository, backend, count):
    name = f"{backend}{count}"
    if backend == "identity":
        repository.add(name, 'backend: "identity"\n' + tensors(count, "optional: true"))
    elif backend == "python":
        repository.add_python(name, python_models.source(ECHO), tensors(count))
    else:
        repository.add_onnx(name, graph(count), "instance_group { kind: KIND_CPU count: 1 }")
    return name


def http_call(server, model, sent, asked):
    inputs = [json_input(f"INPUT{n}", np.float32([n])) for n in sent]
    body = json.dumps({"inputs": inputs, "outputs": [{"name": f"OUTPUT{n}"} for n in asked]})

    def call():
        outputs = server.post(f"/v2/models/{model}/infer", body).ok()["outputs"]
        return [(each["name"], each["data"][0]) for each in outputs]

    return call


def grpc_call(server, model, sent, asked):
    request = service_pb2.ModelInferRequest(
        model_name=model,
        inputs=[{"name": f"INPUT{n}", "datatype": "FP32", "shape": [1]} for n in sent],
        outputs=[{"name": f"OUTPUT{n}"} for n in asked],
        raw_input_contents=[np.float32(n).tobytes() for n in sent],
    )

    def call():
        with grpc.insecure_channel(server.grpc_address) as channel:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
            reply = stub.ModelInfer(request, timeout=TIMEOUT_S)
        values = np.frombuffer(b"".join(reply.raw_output_contents), np.float32)
        return list(zip((each.name for each in reply.outputs), values.tolist(), strict=True))

    return call


def shuffled(count, seed):
    return random.Random(seed).sample(range(count), count)


def cost(server, make_call, model, count):
    """Of as many calls as add up to the same number of tensors."""
    asked = shuffled(count, 1)
    call = make_call(server, model, shuffled(count, 2), asked)
    assert sorted(call()) == sorted((f"OUTPUT{n}", n) for n in asked)
    start = cpu_seconds(server.pid)
    for _ in range(3 * MANY // count):
        call()
    return cpu_seconds(server.pid) - start


@pytest.mark.parametrize(
    "backend", ["identity", *(pytest.param(b, marks=pytest.mark.full) for b in ("python", "onnx"))]
)
def test_the_cost_grows_with_the_number_of_tensors(serve, repository, backend):
    few, many = (add(repository, backend, count) for count in (FEW, MANY))
    server = serve(repository)
    for make_call in http_call, grpc_call:
        limit = 3 * cost(server, make_call, few, FEW) + 0.05
        assert cost(server, make_call, many, MANY) < limit


def test_outputs_come_as_asked_for_and_input_names_are_checked(serve, repository):
    model = add(repository, "identity", 60)
    server = serve(repository)
    sent, asked = shuffled(60, 3)[:50], shuffled(60, 4)[:40]
    for make_call in http_call, grpc_call:
        answer = make_call(server, model, sent, asked + asked[:3])()
        assert answer == [(f"OUTPUT{n}", n) for n in asked if n in sent]
    for extra, error in (sent[7], "is given twice"), (60, "unexpected inference input 'INPUT60'"):
        inputs = [json_input(f"INPUT{n}", np.float32([n])) for n in [*sent, extra]]
        assert error in server.post(f"/v2/models/{model}/infer", {"inputs": inputs}).error
