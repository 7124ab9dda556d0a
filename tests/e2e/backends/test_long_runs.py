"""Native runs that outlast their clients, a drain or their time limit."""

import numpy as np
import pytest
from onnx import helper
from tritonclient.grpc import InferInput
from tritonclient.utils import InferenceServerException

from harness import json_input, serve_and_fail, tensor_config, wait_until
from harness.models import sequences
from harness.models.onnx_models import graph, node, tensor
from harness.models.openvino_models import openvino, ops, parameter
from harness.traffic import enqueue, pending, send

pytestmark = pytest.mark.concurrency

ENDLESS = 2**60
LIMIT = "EXECUTION_TIME_LIMIT_SECONDS"
ONE_INSTANCE = "instance_group { count: 1 }\n"
PAIRS = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 3600000000 }\n"
ECHO = tensor_config("input", "INPUT0", "INT32", [1])
ECHO += tensor_config("output", "OUTPUT0", "INT32", [1])
SEVEN = [json_input("INPUT0", np.array([[7]], np.int32))]


def limit(seconds):
    return f'parameters {{ key: "{LIMIT}" value {{ string_value: "{seconds}" }} }}\n'


def spinner():
    """Loops as often as the largest value in `n`, and then gives `n` back."""
    step = [node("Identity", ["go"], ["again"]), node("Identity", ["before"], ["after"])]
    flags = [tensor(name, "BOOL", []) for name in ("go", "again")]
    before, after, n, same = (
        tensor(name, "INT64", [-1, 1]) for name in ("before", "after", "n", "same")
    )
    body = helper.make_graph(
        step, "step", [tensor("i", "INT64", []), flags[0], before], [flags[1], after]
    )
    nodes = [
        node("ReduceMax", ["n"], ["most"], keepdims=0),
        node("Loop", ["most", "yes", "n"], ["same"], body=body),
    ]
    return graph(nodes, [n], [same], {"yes": np.array(True)})


def steps(*counts):
    return [json_input("n", np.array(counts, np.int64).reshape(-1, 1))]


def answer(request):
    return request.reply().ok()["outputs"][0]["data"][0]


def failures(server, model, reason):
    return server.metrics().value("nv_inference_request_failure", model=model, reason=reason)


def stuck(server, model):
    return server.metrics().value("thalassa_stuck_instances", model=model)


def start_pair(server, first, second, model="m"):
    """Returns once the two requests run as one batch."""
    requests = enqueue(server, model, first), send(server, model, second)
    wait_until(lambda: pending(server, model) == 0)
    return requests


def test_a_run_stops_when_its_last_client_has_gone(serve, repository):
    repository.add_onnx("m", spinner(), PAIRS + "instance_group { count: 2 }")
    server = serve(repository)
    kept = start_pair(server, steps(ENDLESS), steps(1))
    for request in (*start_pair(server, steps(ENDLESS), steps(ENDLESS)), kept[0]):
        request.hang_up()
    wait_until(lambda: failures(server, "m", "CANCELED") == 2)
    assert answer(send(server, "m", steps(1, 1))) == 1
    # The other instance shares the session, and its batch still has a client.
    assert not kept[1].is_answered()
    assert server.get("/v2/health/ready").status == 200
    kept[1].hang_up()
    wait_until(lambda: failures(server, "m", "CANCELED") == 4)
    assert failures(server, "m", "BACKEND") == 0


@pytest.mark.full
def test_the_row_check_does_not_replay_an_endless_request_for_ever(serve, repository):
    repository.add_onnx("m", spinner(), PAIRS + ONE_INSTANCE)
    server = serve(repository)
    requests = [send(server, "m", steps(ENDLESS + n, ENDLESS - n)) for n in range(1, 9)]
    wait_until(lambda: pending(server, "m") >= 7)
    for request in requests:
        request.hang_up()
    wait_until(lambda: failures(server, "m", "CANCELED") == 8)
    assert answer(send(server, "m", steps(3, 4))) == 3


def test_padding_does_not_keep_a_sequence_step_running(serve, repository):
    idle = f"max_sequence_idle_microseconds: {sequences.HOUR_US}"
    config = f"max_batch_size: 2 sequence_batching {{ {idle} }}\n"
    repository.add_onnx("m", spinner(), config + ONE_INSTANCE)
    server = serve(repository)
    assert answer(send(server, "m", steps(1), **sequences.flags(1, start=True))) == 1
    endless = InferInput("n", [1, 1], "INT64").set_data_from_numpy(np.array([[ENDLESS]]))
    with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
        server.grpc_client().infer("m", [endless], **sequences.flags(2, True), client_timeout=0.5)
    assert answer(send(server, "m", steps(2), **sequences.flags(1, end=True))) == 2


def test_a_run_stops_at_the_drain_deadline(serve, repository):
    repository.add_onnx("m", spinner(), PAIRS + ONE_INSTANCE)
    flags = ["--model-control-mode=explicit", "--load-model=m", "--model-drain-timeout-secs=0"]
    server = serve(repository, *flags)
    requests = start_pair(server, steps(ENDLESS), steps(ENDLESS))
    assert server.post("/v2/repository/models/m/unload").status == 200
    for request in requests:
        assert "cancelled" in request.reply().error
    server.wait_for_log("successfully unloaded 'm'")


def test_the_time_limit_fails_only_the_request_that_is_too_long(serve, repository):
    repository.add_onnx("m", spinner(), PAIRS + ONE_INSTANCE + limit(1))
    server = serve(repository)
    long, short = start_pair(server, steps(ENDLESS), steps(5))
    reply = long.reply()
    assert reply.status == 500
    assert f"{LIMIT} of 1;" in reply.error
    assert answer(short) == 5
    assert "does not act on" not in server.log


@pytest.mark.parametrize("value", ["soon", "-1", "nan"])
def test_a_bad_time_limit_fails_the_load(repository, value):
    repository.add_identity(extra=limit(value))
    assert f"{LIMIT} is '{value}'; give a number" in serve_and_fail(repository).log


@pytest.fixture
def gate(tmp_path):
    """The `fussy` backend, which cannot be interrupted, runs for as long as this file exists."""
    path = tmp_path / "gate"
    path.touch()
    return path


def test_a_run_that_ignores_its_limit_is_stuck_until_it_ends(serve, repository, gate):
    repository.add("m", f'backend: "fussy" {PAIRS}{ECHO}{ONE_INSTANCE}')
    repository.add_identity("other")
    server = serve(repository, f"--backend-config=fussy,{LIMIT}=0.2", env={"FUSSY_GATE": str(gate)})
    running = start_pair(server, SEVEN, SEVEN)
    queued = send(server, "m", SEVEN)
    for request in running:
        assert f"ran past its {LIMIT}" in request.reply().error
    refusal = queued.reply()
    assert refusal.status == 503
    assert "cannot be stopped" in refusal.error
    assert (stuck(server, "m"), stuck(server, "other")) == (1, 0)
    paths = ("models/m/ready", "health/ready", "models/other/ready", "health/live")
    assert [server.get(f"/v2/{path}").status for path in paths] == [400, 400, 200, 200]

    gate.unlink()
    wait_until(lambda: server.get("/v2/health/ready").status == 200)
    assert stuck(server, "m") == 0
    assert [answer(each) for each in start_pair(server, SEVEN, SEVEN)] == [7, 7]
    assert failures(server, "m", "BACKEND") == 2


@pytest.mark.full
def test_an_abandoned_run_is_stuck_but_a_busy_one_is_not(serve, repository, gate):
    for name in ("busy", "left"):
        repository.add(name, f'backend: "fussy" max_batch_size: 1\n{ECHO}{ONE_INSTANCE}')
    server = serve(repository, env={"FUSSY_GATE": str(gate)})
    patient, impatient = send(server, "busy", SEVEN), send(server, "left", SEVEN)
    wait_until(lambda: server.log.count("running 1 rows") == 2)
    queued = enqueue(server, "left", SEVEN)
    impatient.hang_up()
    server.wait_for_log("is stuck: .* has no client left")
    assert (stuck(server, "left"), stuck(server, "busy")) == (1, 0)
    assert server.get("/v2/models/left/ready").status == 400
    assert server.get("/v2/models/busy/ready").status == 200
    gate.unlink()
    assert (answer(patient), answer(queued)) == (7, 7)
    assert server.get("/v2/health/ready").status == 200


@pytest.mark.full
@pytest.mark.parametrize("stateful", [False, True])
def test_openvino_stops_between_operations(serve, repository, stateful):
    x = parameter("x", [-1, 1])
    square = ops.matmul(x, x, False, True)
    for _ in range(400):
        square = ops.tanh(ops.matmul(square, square, False, False))
    total = ops.reshape(ops.reduce_sum(square, [0, 1]), [1], False)
    sinks = []
    if stateful:
        total = ops.add(total, ops.read_value(ops.constant(np.zeros(1, np.float32)), "sum"))
        sinks = [ops.assign(total, "sum")]
    model = openvino.Model([ops.result(total)], sinks, [x])
    folder = repository.add("m", "max_batch_size: 0\n" + ONE_INSTANCE + limit(2))
    openvino.save_model(model, folder / "1/model.xml")
    server = serve(repository)
    long, short = ([json_input("x", np.zeros((rows, 1), np.float32))] for rows in (2000, 2))
    assert LIMIT in send(server, "m", long).reply().error
    wait_until(lambda: send(server, "m", short).reply().status == 200, timeout=15)
