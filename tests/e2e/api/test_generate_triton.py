"""generate and generate_stream answer as the real Triton's do."""

import pytest

from harness import Triton, tensor_config
from harness.protocols.events import parse_events

pytestmark = pytest.mark.full

# Answers with its inputs, and with what else it saw of the request.
MIRROR = """
import json

import numpy as np
import triton_python_backend_utils as pb_utils


def mirror(request, asked, n):
    if n == asked.get("fail_at"):
        code = getattr(pb_utils.TritonError, asked.get("code", "INVALID_ARG"))
        return pb_utils.InferenceResponse(error=pb_utils.TritonError("as asked", code))
    if n == asked.get("empty_at"):
        return pb_utils.InferenceResponse([])
    shapes = {each.name(): each.as_numpy().shape for each in request.inputs()}
    ids = [request.request_id(), request.correlation_id()]
    seen = json.dumps([ids, asked, shapes], sort_keys=True)
    outputs = [pb_utils.Tensor(each.name(), each.as_numpy()) for each in request.inputs()]
    return pb_utils.InferenceResponse([pb_utils.Tensor("seen", np.array([seen], object)), *outputs])


class TritonPythonModel:
    def initialize(self, args):
        self.decoupled = args["model_name"] == "many"

    def execute(self, requests):
        (request,) = requests
        asked = json.loads(request.parameters())
        if not self.decoupled:
            return [mirror(request, asked, 0)]
        sender = request.get_response_sender()
        for n in range(asked.get("count", 1)):
            sender.send(mirror(request, asked, n))
        sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
"""
TENSORS = {
    "text": ("BYTES", [1]),
    "vector": ("INT32", [-1]),
    "cube": ("FP32", [-1, 2, -1]),
    "pair": ("INT64", [2]),
    "flag": ("BOOL", [1]),
    "model_name": ("BYTES", [1]),
}
BODIES = [
    {"text": 'é\n"'},
    {"text": ["a"], "id": "x"},
    {"text": ["a", "b"]},
    {"text": "a", "parameters": {"id": "x", "vector": [1, 2], "k": 1}, "real": 1.5, "on": True},
    {"text": "a", "priority": 1, "timeout": 1, "sequence_id": 4, "binary_data_output": True},
    {"text": "a", "parameters": {"text": "b"}},
    {"text": "a", "k": None},
    {"text": "a", "k": [1]},
    {"text": "a", "k": {}},
    {"vector": 1},
    {"vector": []},
    {"cube": [1, 2, 3, 4, 5, 0.5]},
    {"cube": [1, 2, 3]},
    {"pair": 1},
    {"pair": [1, 2, 3, 4]},
    {"flag": True},
    {"model_name": "other"},
    {"text": "a", "fail_at": 0},
    {"text": "a", "fail_at": 0, "code": "UNAVAILABLE"},
    {"text": "a", "fail_at": 0, "code": "INTERNAL"},
]


@pytest.fixture(scope="module")
def servers(module_serve, module_repository):
    config = tensor_config("output", "seen", "BYTES", [1])
    for name, (datatype, dims) in TENSORS.items():
        config += tensor_config("input", name, datatype, dims, "optional: true")
        config += tensor_config("output", name, datatype, dims)
    module_repository.add_python("plain", MIRROR, config)
    module_repository.add_python("batched", MIRROR, config + "max_batch_size: 4")
    decoupled = "model_transaction_policy { decoupled: true }"
    module_repository.add_python("many", MIRROR, config + decoupled)
    with Triton(module_repository) as oracle:
        yield module_serve(module_repository), oracle


def outcome(server, path, body):
    """All of a reply but the wording of its errors."""
    reply = server.post(path, body)
    kind = reply.headers["Content-Type"]
    objects = [reply.json()] if kind == "application/json" else parse_events(reply.body)
    return reply.status, kind, ["error" if "error" in each else each for each in objects]


@pytest.mark.parametrize("body", BODIES, ids=str)
@pytest.mark.parametrize("route", ["generate", "generate_stream"])
@pytest.mark.parametrize("model", ["plain", "batched", "many"])
def test_one_response(servers, model, route, body):
    ours, theirs = (outcome(each, f"/v2/models/{model}/{route}", body) for each in servers)
    assert ours == theirs


@pytest.mark.parametrize(
    "keys", [{"count": 0}, {}, {"fail_at": 0}, {"fail_at": 1}, {"empty_at": 1}]
)
def test_many_responses(servers, keys):
    body = {"text": "a", "count": 3, **keys}
    ours, theirs = (outcome(each, "/v2/models/many/generate_stream", body) for each in servers)
    assert ours == theirs
