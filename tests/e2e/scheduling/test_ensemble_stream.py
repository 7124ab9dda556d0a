"""Ensembles with decoupled steps: order, errors, limits and back-pressure."""

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2_grpc

from harness import json_input, tensor_config, wait_until
from harness.models.ensembles import ensemble, step
from harness.protocols.grpc_wire import UNLIMITED, Connection, framed, infer_request
from harness.protocols.wire import budget_used
from harness.traffic import FOREVER_MS, occupy, pending, send
from harness.waiting import TIMEOUT_S

pytestmark = pytest.mark.concurrency

INPUT = tensor_config("input", "INPUT0", "FP32", [-1])
OUTPUT = tensor_config("output", "OUTPUT0", "FP32", [-1])
SCRIPT = f'backend: "script"\n{INPUT}{OUTPUT}'
DECOUPLED = "model_transaction_policy { decoupled: true }"
INPUTS = [json_input("INPUT0", np.ones(1, np.float32))]
BIG = np.zeros(10_000, np.float32)


def pipe(first, second, *more):
    return ensemble(step(first, "INPUT0", "a"), step(second, "a", "OUTPUT0"), *more)


@pytest.fixture(scope="module")
def models(module_repository):
    models = module_repository
    for name in ["many", "more"]:
        models.add(name, SCRIPT + DECOUPLED)
    models.add("once", SCRIPT)
    models.add_identity("echo")
    models.add_identity("slow", delay_ms=2)
    models.add("piped", pipe("many", "echo"))
    models.add("lagging", pipe("many", "slow"))
    models.add("direct", ensemble(step("many", "INPUT0", "OUTPUT0")))
    models.add("nested", pipe("echo", "piped"))
    models.add("squared", pipe("many", "more"))
    models.add("twice", pipe("many", "many"))
    models.add("turns", pipe("many", "many", "max_inflight_requests: 1\n"))
    models.add("stuck", pipe("many", "once"))
    models.add("capped", pipe("many", "once", "max_inflight_requests: 3\n"))
    models.add("single", pipe("echo", "once", "max_inflight_requests: 1\n"))
    models.add("declared", ensemble(step("echo", "INPUT0", "OUTPUT0"), extra=DECOUPLED))

    models.add("count", f'backend: "counter"\n{INPUT}{OUTPUT}{DECOUPLED}')
    models.add("jumble", f'backend: "counter"\n{INPUT}{OUTPUT}')
    steps = [step("count", "INPUT0", "n"), step("jumble", "n", "OUTPUT0")]
    steps.append(step("echo", "n", "OUTPUT1"))
    models.add("joined", ensemble(*steps, outputs="OUTPUT0 OUTPUT1"))
    return models


@pytest.fixture(scope="module")
def shared_server(module_serve, models):
    return module_serve(models)


@pytest.fixture
def server(shared_server):
    """Abandoned steps outlive their ensemble's answer, and would add to the next test's counts."""
    wait_until(lambda: budget_used(shared_server) == 0, "earlier requests to end")
    return shared_server


@pytest.fixture(scope="module")
def stream(shared_server):
    with grpc.insecure_channel(shared_server.grpc_address, UNLIMITED) as channel:
        call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer
        yield lambda request: call(iter([request]), timeout=TIMEOUT_S)


def is_final(reply):
    return reply.infer_response.parameters["triton_final_response"].bool_param


def values(reply):
    return [np.frombuffer(raw, np.float32)[0] for raw in reply.infer_response.raw_output_contents]


def sent(server, model):
    return server.metrics().value("script_responses_total", model=model)


def failures(server, model):
    return server.stats(model)["inference_stats"]["fail"]["count"]


@pytest.mark.parametrize(
    ("model", "decoupled"), [("piped", True), ("nested", True), ("declared", False)]
)
def test_the_steps_decide_whether_it_is_decoupled(server, model, decoupled):
    config = server.get(f"/v2/models/{model}/config").ok()
    assert config["model_transaction_policy"] == {"decoupled": decoupled}
    reply = server.post(f"/v2/models/{model}/infer", {"inputs": INPUTS})
    assert (reply.status == 200) != decoupled


@pytest.mark.parametrize(
    ("model", "count", "expected"),
    [
        ("direct", 3, 3),
        ("piped", 0, 0),
        ("piped", 3000, 3000),
        ("nested", 5, 5),
        ("squared", 20, 400),
        ("twice", 20, 400),
    ],
)
def test_each_response_runs_the_later_steps(stream, model, count, expected):
    options = {"responses": count, "separate_final": True}
    replies = list(
        stream(infer_request(model, [7], triton_enable_empty_final_response=True, **options))
    )
    assert [values(reply) for reply in replies if values(reply)] == [[7]] * expected
    assert [is_final(reply) for reply in replies] == [False] * (len(replies) - 1) + [True]


def test_branches_that_overtake_each_other_meet_in_order(stream):
    replies = stream(infer_request("joined", [200]))
    assert [values(reply) for reply in replies] == [[n, n] for n in range(200)]


@pytest.mark.parametrize(
    ("model", "parameters", "culprit"),
    [
        ("lagging", {"responses": 1_000_000, "fail_at": 10}, "step 1 ('many')"),
        ("joined", {"refuse": 10}, "step 2 ('jumble')"),
    ],
)
def test_an_error_comes_after_what_was_before_it(stream, model, parameters, culprit):
    *good, bad = stream(infer_request(model, [200], **parameters))
    assert [bool(values(reply)) for reply in good] == [True] * 10
    assert bad.error_message.startswith(f"in ensemble '{model}', {culprit}: ")
    assert is_final(bad)


@pytest.mark.parametrize(("model", "window"), [("stuck", 64), ("capped", 3)])
def test_a_busy_step_holds_the_producer_back_and_cancelling_ends_both(
    server, stream, model, window
):
    busy = occupy(server, "once", INPUTS)
    before, failed = sent(server, "many"), failures(server, "many")
    replies = stream(infer_request(model, BIG, responses=1_000_000))
    wait_until(lambda: sent(server, "many") - before >= window + (1 << 20) // BIG.nbytes)
    wait_until(lambda: pending(server, "once") >= window)
    assert pending(server, "once") == window
    replies.cancel()
    wait_until(lambda: failures(server, "many") == failed + 1 and pending(server, "once") == 0)
    assert sent(server, "many") - before < 100
    busy.hang_up()


def test_a_model_that_feeds_itself_is_not_paused_for_its_own_calls(stream):
    request = infer_request("turns", np.zeros(100_000, np.float32), responses=8, hold=True)
    assert sum(bool(values(reply)) for reply in stream(request)) == 64


def test_the_limit_is_shared_by_all_requests(server):
    echoed, started = (server.stats(model)["inference_count"] for model in ["echo", "once"])
    ran = server.stats("once")["execution_count"]
    first = send(server, "single", INPUTS, delay_ms=FOREVER_MS)
    wait_until(lambda: server.stats("once")["execution_count"] > ran)
    leaver, *others = (send(server, "single", INPUTS) for _ in range(4))
    wait_until(lambda: server.stats("echo")["inference_count"] == echoed + 5)
    leaver.hang_up()
    wait_until(lambda: failures(server, "single") == 1)
    assert server.stats("once")["execution_count"] == ran + 1
    first.hang_up()
    assert [request.reply().status for request in others] == [200] * 3
    assert server.stats("once")["inference_count"] == started + 3


@pytest.mark.parametrize("model", ["direct", "nested"])
def test_a_reader_that_stalls_holds_the_producer_back(serve, models, model):
    server = serve(models, "--idle-timeout-secs=2")
    with Connection(server) as connection:
        connection.reading = False
        request = infer_request(model, BIG, responses=1_000_000)
        assert connection.call(framed(request), "ModelStreamInfer").reset == 8  # CANCEL
    wait_until(lambda: failures(server, "many") == 1)
    assert sent(server, "many") < 2000


def test_a_slow_reader_gets_everything(server):
    request = infer_request("nested", BIG, responses=500)
    with Connection(server) as connection:
        answer = connection.call(framed(request), "ModelStreamInfer")
    assert answer.status == 0
    assert answer.body.count(request.raw_input_contents[0]) == 500


def test_a_response_can_start_a_sequence(stream):
    (reply,) = stream(infer_request("joined", [1], open_sequence=42))
    parameters = reply.infer_response.parameters
    assert parameters["sequence_id"].int64_param == 42
    assert parameters["sequence_start"].bool_param
