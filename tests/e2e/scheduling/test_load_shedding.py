"""A model that has more requests than it can answer keeps its time for clients that still wait.

The rates that result are in tests/unit/schedule/batch/overload_test.c and in the benchmarks.
"""

import time

import grpc
import numpy as np
import pytest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from harness import json_input, tensor_config, wait_until
from harness.models.ensembles import ensemble, step
from harness.protocols.grpc_wire import infer_request
from harness.traffic import enqueue, occupy, pending, send
from harness.waiting import TIMEOUT_S

ROW = [json_input("INPUT0", np.ones((1, 1), np.float32))]
CALL_ROW = np.ones((1, 1), np.float32)


def add_models(repository, extra=""):
    tensors = tensor_config("input", "INPUT0", "FP32", [-1])
    tensors += tensor_config("output", "OUTPUT0", "FP32", [-1])
    repository.add("m", f'backend: "script" max_batch_size: 1 {tensors} {extra}')
    repository.add("pipeline", ensemble(step("m", "INPUT0", "OUTPUT0"), max_batch_size=1))
    return repository


def call(channel, model, timeout=None, **parameters):
    request = infer_request(model, CALL_ROW, **parameters)
    return GRPCInferenceServiceStub(channel).ModelInfer.future(request, timeout=timeout)


def serial_of(future):
    return future.result(TIMEOUT_S).parameters["serial"].int64_param


def cancelled(server):
    return server.metrics().value("nv_inference_request_failure", model="m", reason="CANCELED")


@pytest.mark.concurrency
@pytest.mark.parametrize("model", ["m", "pipeline"])
def test_a_deadline_that_cannot_be_met_is_refused_once_clients_give_up(serve, repository, model):
    server = serve(add_models(repository))
    send(server, "m", ROW, hold=True, delay_ms=10).reply().ok()
    gate = occupy(server, "m", ROW)
    with grpc.insecure_channel(server.grpc_address) as channel:
        patient = [call(channel, "m", serial=True) for _ in range(200)]
        wait_until(lambda: pending(server, "m") == len(patient))

        first = [call(channel, model, 1) for _ in range(2)]
        assert {each.code() for each in first} == {grpc.StatusCode.DEADLINE_EXCEEDED}

        def refusal():
            attempt = call(channel, model, 1)
            return attempt.code() == grpc.StatusCode.UNAVAILABLE and attempt.details()

        assert "model 'm' is overloaded, and would not answer before" in wait_until(refusal)
        server.wait_for_log("model 'm' is overloaded: its clients give up after about")

        patient.append(call(channel, "m", 600, serial=True))
        wait_until(lambda: pending(server, "m") == len(patient))
        gate.hang_up()
        assert sorted(map(serial_of, patient)) == list(range(1, len(patient) + 1))
    assert server.stats("m")["execution_count"] == len(patient) + 2


@pytest.mark.concurrency
@pytest.mark.parametrize(
    ("extra", "expected"),
    [("", [1, 0]), ("dynamic_batching { preserve_ordering: true }", [0, 1])],
    ids=["default", "preserve_ordering"],
)
def test_a_young_request_goes_first_once_http_clients_hang_up(serve, repository, extra, expected):
    server = serve(add_models(repository, extra))
    start = time.monotonic()

    def outlast_earlier_clients():
        until = 2 * time.monotonic() - start + 0.05
        wait_until(lambda: time.monotonic() > until)

    for count in (1, 2):
        wasted = occupy(server, "m", ROW)
        outlast_earlier_clients()
        wasted.hang_up()
        wait_until(lambda count=count: cancelled(server) == count)

    # The old request waits longer than those two clients did, and not as long as the gate's.
    gate = occupy(server, "m", ROW)
    old = enqueue(server, "m", ROW, hold=True, serial=True)
    outlast_earlier_clients()
    young = enqueue(server, "m", ROW, hold=True, serial=True)
    gate.hang_up()
    assert [each.reply().ok()["parameters"]["serial"] for each in (old, young)] == expected


@pytest.mark.full
def test_a_batch_job_gets_50000_answers_in_order_while_others_give_up(serve, repository):
    count = 50_000
    server = serve(add_models(repository))
    gate = occupy(server, "m", ROW)
    requests = (infer_request("m", CALL_ROW, str(n), hold=True) for n in range(count))
    with grpc.insecure_channel(server.grpc_address) as channel:
        answers = GRPCInferenceServiceStub(channel).ModelStreamInfer(requests, timeout=600)
        wait_until(lambda: pending(server, "m") > 100)
        for _ in range(2):
            assert call(channel, "m", 0.2).code() != grpc.StatusCode.OK
            send(server, "m", ROW).hang_up()
        gate.hang_up()
        ids = [answer.infer_response.id for answer in answers]
    assert ids == [str(n) for n in range(count)]
