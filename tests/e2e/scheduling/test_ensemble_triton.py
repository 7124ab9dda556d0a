"""The real Triton loads, refuses and answers the same ensembles."""

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2_grpc

from harness import Repository, Triton, json_input, tensor_config, wait_until
from harness.models.ensembles import ensemble, step
from harness.protocols.grpc_wire import infer_request
from harness.waiting import TIMEOUT_S

pytestmark = pytest.mark.full

# What the `identity` and `counter` backends do, which Triton's wheel lacks.
SOURCES = {
    "identity": """
        import triton_python_backend_utils as pb

        class TritonPythonModel:
            def execute(self, requests):
                arrays = [request.inputs()[0].as_numpy() for request in requests]
                return [pb.InferenceResponse([pb.Tensor("OUTPUT0", a)]) for a in arrays]
    """,
    "counter": """
        import numpy as np
        import triton_python_backend_utils as pb

        class TritonPythonModel:
            def execute(self, requests):
                for request in requests:
                    sender = request.get_response_sender()
                    for n in range(int(request.inputs()[0].as_numpy()[0])):
                        output = pb.Tensor("OUTPUT0", np.float32([n]))
                        sender.send(pb.InferenceResponse([output]))
                    sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    """,
}
PAIR = tensor_config("input", "INPUT0", "FP32", [-1]) + tensor_config(
    "output", "OUTPUT0", "FP32", [-1]
)
OPTIONAL = tensor_config("input", "INPUT1", "FP32", [-1], "optional: true")
STEPS = {
    "echo": ("identity", PAIR + OPTIONAL),
    "batched": ("identity", PAIR + "max_batch_size: 2"),
    "count": ("counter", PAIR + "model_transaction_policy { decoupled: true }"),
}
ECHO, BATCHED = step("echo", "INPUT0", "OUTPUT0"), step("batched", "INPUT0", "OUTPUT0")
COUNT = step("count", "INPUT0", "n")
TWO = "OUTPUT0 OUTPUT1"
ACCEPTED = {
    "chain": ensemble(step("batched", "a", "OUTPUT0"), step("echo", "INPUT0", "a")),
    "renamed": ensemble(step("echo", "INPUT0", "INPUT0"), outputs="INPUT0"),
    "passing": ensemble(ECHO, outputs="OUTPUT0 INPUT0"),
    "optional": ensemble(step("echo", "INPUT0 INPUT1", "OUTPUT0"), extra=OPTIONAL),
    "declared": ensemble(ECHO, extra="model_transaction_policy { decoupled: true }"),
    "stream": ensemble(
        COUNT, step("echo", "n", "OUTPUT0"), step("echo", "n", "OUTPUT1"), outputs=TWO
    ),
}
REFUSED = {
    "mixed_inputs": ensemble(COUNT, step("echo", "n INPUT0", "OUTPUT0")),
    "mixed_outputs": ensemble(COUNT, ECHO, step("echo", "n", "OUTPUT1"), outputs=TWO),
    "two_streams": ensemble(COUNT, step("count", "INPUT0", "m"), step("echo", "n m", "OUTPUT0")),
    "no_version": ensemble(step("echo", "INPUT0", "OUTPUT0", 0)),
    "unused_input": ensemble(ECHO, inputs="INPUT0 INPUT1"),
    "unused_tensor": ensemble(ECHO, step("echo", "INPUT0", "a")),
    "two_sources": ensemble(ECHO, BATCHED),
    "too_large": ensemble(BATCHED, max_batch_size=3),
    "rank": ensemble(ECHO, dims=[2, 2]),
}


def write(path, as_python):
    repository = Repository(path)
    for name, (backend, config) in STEPS.items():
        if as_python:
            repository.add_python(name, SOURCES[backend], config)
        else:
            repository.add(name, f'backend: "{backend}"\n{config}')
    for name, config in {**ACCEPTED, **REFUSED}.items():
        repository.add(name, config)
    return repository


@pytest.fixture(scope="module")
def both(module_serve, tmp_path_factory):
    theirs = write(tmp_path_factory.mktemp("triton"), as_python=True)
    ours = write(tmp_path_factory.mktemp("thalassa"), as_python=False)
    # Where every model loads at once, one bad config stops Triton from trying the others.
    with Triton(theirs, "--model-control-mode=explicit") as oracle:
        for name in [*ACCEPTED, *REFUSED]:
            oracle.post(f"/v2/repository/models/{name}/load", {})
        yield oracle, module_serve(ours, "--exit-on-error=false")


@pytest.mark.parametrize("model", [*ACCEPTED, *REFUSED])
def test_the_same_ensembles_load(both, model):
    ready = [server.get(f"/v2/models/{model}/ready").status == 200 for server in both]
    assert ready == [model in ACCEPTED] * 2


@pytest.mark.parametrize("model", ACCEPTED)
def test_configs_agree(both, model):
    theirs, ours = (server.get(f"/v2/models/{model}/config").ok() for server in both)
    for field in ["platform", "backend", "instance_group", "model_transaction_policy"]:
        assert ours.get(field) == theirs.get(field)


# Not "renamed", which Triton never answers.
@pytest.mark.parametrize("model", ["chain", "passing", "optional", "declared"])
def test_answers_and_counts_agree(both, model):
    def observe(server):
        inputs = [json_input("INPUT0", np.float32([1.5, 2.5]))]
        body = {"id": "a", "inputs": inputs, "parameters": {"sequence_id": 3, "sequence_end": True}}
        answer = server.post(f"/v2/models/{model}/infer", body).ok()
        stats = wait_until(lambda: (now := server.stats(model))["execution_count"] and now)
        counts = {name: each["count"] for name, each in stats["inference_stats"].items()}
        sizes = [batch["batch_size"] for batch in stats["batch_stats"]]
        return answer, stats["inference_count"], stats["execution_count"], counts, sizes

    theirs, ours = map(observe, both)
    assert ours == theirs


def test_streams_agree(both):
    def observe(server):
        with grpc.insecure_channel(server.grpc_address) as channel:
            call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer
            replies = call(iter([infer_request("stream", [4])]), timeout=TIMEOUT_S)
            return [list(reply.infer_response.raw_output_contents) for reply in replies]

    theirs, ours = map(observe, both)
    assert ours == theirs == [[np.float32(n).tobytes()] * 2 for n in range(4)]
