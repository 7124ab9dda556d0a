"""A status that invites a retry means that no stateful model has run for the request."""

import queue
from contextlib import contextmanager

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2_grpc
from tritonclient.utils import InferenceServerException

from harness import infer, json_input, tensor_config, wait_until
from harness.models import python_models, sequences
from harness.models.ensembles import ensemble, step
from harness.protocols.grpc_wire import UNLIMITED, infer_request
from harness.traffic import FOREVER_MS, InFlight, enqueue, occupy, send
from harness.waiting import TIMEOUT_S

ONE = np.ones(1, np.float32)
INPUTS = [json_input("INPUT0", ONE)]
TENSORS = tensor_config("input", "INPUT0", "FP32", [-1]) + tensor_config(
    "output", "OUTPUT0", "FP32", [-1]
)
SCRIPT = f'backend: "script"\n{TENSORS}'
SEQUENCE = f"sequence_batching {{ max_sequence_idle_microseconds: {sequences.HOUR_US} }}"
START = {"sequence_id": 1, "sequence_start": True}
WHOLE = {**START, "sequence_end": True}
WARNING = "do not send it again"

# Calls the model `target`, if there is one, and then says that it is unavailable.
RELAY = """
def execute(self, requests):
    (request,) = requests
    if target := json.loads(request.parameters()).get("target"):
        pb_utils.InferenceRequest(
            model_name=target, requested_output_names=[], inputs=request.inputs(),
            correlation_id=9, flags=3,  # It starts and ends a sequence.
        ).exec()
    error = pb_utils.TritonError("busy", pb_utils.TritonError.UNAVAILABLE)
    return [pb_utils.InferenceResponse(error=error)]
"""
# Gives as many zeros as INPUT0 says, once the file `gate` exists.
ZEROS = """
def execute(self, requests):
    import time
    (request,) = requests
    print("computing", request.request_id(), flush=True)
    while not os.path.exists(json.loads(request.parameters()).get("gate", "/")):
        time.sleep(0.005)
    zeros = np.zeros(int(request.inputs()[0].as_numpy()[0]), np.float32)
    return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", zeros)])]
"""


def chain(first, second):
    return ensemble(step(first, "INPUT0", "between"), step(second, "between", "OUTPUT0"))


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    models = module_repository
    models.add_identity("echo")
    models.add_identity("state", extra=SEQUENCE)
    models.add("slow_state", SCRIPT + SEQUENCE)
    models.add("full", SCRIPT)
    models.add_python("relay", python_models.source(RELAY), TENSORS)
    models.add_python("zeros", python_models.source(ZEROS), TENSORS + SEQUENCE)
    models.add("stateless_first", chain("echo", "full"))
    models.add("state_first", chain("state", "full"))
    models.add("state_last", chain("full", "state"))
    models.add("inner", chain("echo", "state"))
    models.add("nested", chain("inner", "full"))
    branches = step("slow_state", "INPUT0", "OUTPUT0"), step("full", "INPUT0", "OUTPUT1")
    models.add("beside", ensemble(*branches, outputs="OUTPUT0 OUTPUT1"))
    return module_serve(models, "--default-max-queue-size=1", "--byte-budget=16M")


@contextmanager
def full_queue(server):
    requests = occupy(server, "full", INPUTS), enqueue(server, "full", INPUTS)
    yield
    requests[0].hang_up()
    requests[1].reply()


@pytest.mark.concurrency
@pytest.mark.parametrize(
    ("model", "is_safe"),
    [
        ("stateless_first", True),
        ("state_last", True),
        ("state_first", False),
        ("nested", False),
        ("beside", False),
    ],
)
def test_a_later_steps_refusal(server, protocol, model, is_safe):
    with full_queue(server), pytest.raises(InferenceServerException) as raised:
        infer(server.client(protocol), model, {"INPUT0": ONE}, **WHOLE)
    statuses = ("503", "StatusCode.UNAVAILABLE") if is_safe else ("500", "StatusCode.INTERNAL")
    assert raised.value.status() in statuses
    message = raised.value.message()
    assert "Exceeds maximum queue size" in message
    assert "add instances, or raise max_queue_size" in message
    assert (WARNING in message, "retry" in message) == (not is_safe, is_safe)


def test_a_sequences_step_that_never_started_may_be_retried(server):
    holder = send(server, "slow_state", INPUTS, **WHOLE, hold=True, delay_ms=FOREVER_MS)
    other = {**WHOLE, "sequence_id": 2, "timeout": 1000}
    reply = wait_until(
        lambda: (r := send(server, "slow_state", INPUTS, **other).reply()).status != 200 and r
    )
    holder.hang_up()
    assert (reply.status, WARNING in reply.error) == (503, False)


def test_a_model_that_calls_a_stateful_one_cannot_invite_a_retry(server):
    assert send(server, "relay", INPUTS).reply().status == 503
    assert send(server, "relay", INPUTS, target="echo").reply().status == 503
    reply = send(server, "relay", INPUTS, target="inner").reply()
    assert (reply.status, WARNING in reply.error) == (500, True)


def test_an_answer_that_the_budget_drops(server, tmp_path):
    def body(count, **parameters):
        inputs = [json_input("INPUT0", np.float32([count]))]
        return {"id": str(count), "inputs": inputs, "parameters": parameters}

    gate = tmp_path / "gate"
    first = body(8_000_000, **START, gate=str(gate), binary_data_output=True)
    unread = InFlight(server, "/v2/models/zeros/infer", first)
    server.wait_for_log("computing 8000000")
    dropped = enqueue(server, "zeros", body(20_000)["inputs"], sequence_id=1, sequence_end=True)
    gate.touch()
    reply = dropped.reply()
    unread.hang_up()
    wait_until(lambda: server.metrics().value("thalassa_byte_budget_used_bytes") < 1 << 20)
    assert reply.status == 500
    assert WARNING in reply.error
    assert reply.error.endswith("; raise --byte-budget")


@pytest.mark.parametrize(
    ("model", "code"),
    [("full", grpc.StatusCode.UNAVAILABLE), ("slow_state", grpc.StatusCode.INTERNAL)],
)
def test_a_stream_that_is_refused_while_a_request_runs(server, model, code):
    running = infer_request(model, delay_ms=FOREVER_MS, hold=True, **WHOLE)
    before = server.stats(model)["execution_count"]
    requests = queue.Queue()
    with grpc.insecure_channel(server.grpc_address, UNLIMITED) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        replies = stub.ModelStreamInfer(iter(requests.get, None), timeout=TIMEOUT_S)
        requests.put(running)
        wait_until(lambda: server.stats(model)["execution_count"] > before)
        requests.put(infer_request("echo", np.zeros(5_000_000, np.float32)))
        requests.put(None)
        assert replies.code() == code, replies.details()
