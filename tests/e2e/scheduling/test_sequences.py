"""The sequence batcher."""

import json
import os
import queue
import random
import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest

from harness import infer, json_input, make_inputs, serve_and_fail, tensor_config, wait_until
from harness.log_gate import LogGate
from harness.models import python_models
from harness.models import sequences as seq
from harness.models.ensembles import step
from harness.models.sequences import HOUR_US, add, control, flags, inputs, state
from harness.protocols.events import EventStream
from harness.traffic import enqueue, pending, send
from harness.waiting import TIMEOUT_S

STRATEGIES = {"direct": "direct {}", "oldest": "oldest { max_candidate_sequences: 6 }"}
CONTROLS = (
    control("START")
    + control("END", "fp32_false_true: [-1, 2.5]")
    + control("READY", "bool_false_true: [false, true]")
    + control("CORRID", "data_type: TYPE_UINT64")
)
DECOUPLED = "model_transaction_policy { decoupled: true }"

# Keeps the sums itself: by row, which only `direct` allows, or by id.
OWN_STATE = """
sums = {}
def execute(self, requests):
    responses = []
    for row, request in enumerate(requests):
        key = KEY
        if given(request, "START"):
            self.sums[key] = 0
        if given(request, "READY"):
            self.sums[key] += given(request, "IN")
        responses.append(answer(np.int32([[self.sums.get(key, -1)]])))
    return responses
"""
IMPLICIT_STATE = """
def execute(self, requests):
    return [self.step(request) for request in requests]
def step(self, request):
    total = np.int32([[given(request, "SUM") + given(request, "IN")]])
    if given(request, "IN") == -1:
        return pb_utils.InferenceResponse(error=pb_utils.TritonError("no"))
    kept = total.astype(np.int64) if given(request, "IN") == -2 else total
    outputs = [pb_utils.Tensor("OUT", total), pb_utils.Tensor("NEXT", kept)]
    return pb_utils.InferenceResponse(outputs)
"""
HISTORY = """
def execute(self, requests):
    (request,) = requests
    past = pb_utils.get_input_tensor_by_name(request, "SUM").as_numpy()
    whole = np.concatenate([past, value(request)], axis=1)
    return [pb_utils.InferenceResponse([pb_utils.Tensor(name, whole) for name in ("OUT", "NEXT")])]
"""
SEEING = """
def execute(self, requests):
    batch = [{t.name(): t.as_numpy().tolist() for t in request.inputs()} for request in requests]
    pb_utils.Logger.log_info(f"saw {json.dumps(batch, default=bytes.decode)}")
    text = json.dumps({"batch": batch, "pid": os.getpid()}, default=bytes.decode)
    return [answer(np.array([[text]], object))] * len(requests)
"""
COUNTDOWN = """
def execute(self, requests):
    for request in requests:
        key = request.correlation_id()
        if request.flags() & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START:
            self.left[key] = given(request, "IN"), request.get_response_sender()
        left, sender = self.left.pop(key)
        sender.send(answer(np.int32([[left, len(requests)]])), 0 if left else FINAL)
        if left:
            self.left[key] = left - 1, sender
            request.set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
left = {}
"""
GATE = """
def execute(self, requests):
    import time
    open("FOLDER/entered", "w").close()
    while not os.path.exists("FOLDER/open"):
        time.sleep(0.005)
    return [answer(value(request)) for request in requests]
"""
THIRD_TIME = """
rounds = 0
def execute(self, requests):
    self.rounds += 1
    if self.rounds % 3:
        requests[0].set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
        return [None]
    return [answer(np.int32([[self.rounds]]))]
"""
# The first request's stream stays open, and carries the answers to all of them.
ONE_STREAM = """
def execute(self, requests):
    (request,) = requests
    if given(request, "START"):
        self.sender = request.get_response_sender()
    else:
        request.get_response_sender().send(flags=FINAL)
    self.sender.send(answer(value(request)), FINAL if given(request, "END") > 0 else 0)
"""


def ensemble(steps):
    config = 'platform: "ensemble" max_batch_size: 4\n'
    config += tensor_config("input", "IN", "INT32", [-1])
    config += tensor_config("output", "OUT", "INT32", [-1])
    return f"{config} ensemble_scheduling {{ {steps} }}"


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    models = module_repository
    for name, strategy in STRATEGIES.items():
        key = "row" if name == "direct" else 'given(request, "CORRID")'
        seq.add_onnx(models, f"onnx_{name}", strategy, instances=2)
        seq.add_python(models, f"implicit_{name}", IMPLICIT_STATE, strategy + state())
        own = OWN_STATE.replace("KEY", key)
        seq.add_python(models, f"own_{name}", own, strategy + CONTROLS, instances=2)
    seq.add_onnx(models, "single", max_batch_size=1)
    seq.add_onnx(models, "forgetful", max_batch_size=1, idle_us=50_000)
    seq.add_python(models, "seeing", SEEING, CONTROLS, output="BYTES")
    growing = seq.config(state('dims: [2] data_file: "first"', "[-1]"), max_batch_size=1)
    source = seq.python_models.source(HISTORY)
    models.add_python("history", source, growing, files={"initial_state/first": b"\7\0\0\0" * 2})
    iterative = "iterative_sequence: true oldest {}"
    seq.add_python(models, "countdown", COUNTDOWN, iterative, extra=DECOUPLED)
    seq.add_python(models, "third_time", THIRD_TIME, iterative)
    seq.add_python(models, "one_stream", ONE_STREAM, CONTROLS, extra=DECOUPLED)
    steps = step("onnx_direct", {"IN": "IN"}, {"OUT": "sum"})
    steps += step("onnx_oldest", {"IN": "sum"}, {"OUT": "OUT"})
    models.add("sum_of_sums", ensemble(steps))
    return module_serve(models)


def stream(server, model, requests):
    """Sends (sequence, value, start, end) without waiting, and yields the results."""
    results = queue.Queue()
    client = server.grpc_client()
    client.start_stream(lambda result, error: results.put(error or result))
    for sequence, value, start, end in requests:
        tensors = make_inputs(client, {"IN": np.int32([[value]])})
        client.async_stream_infer(model, tensors, **flags(sequence, start, end))
    try:
        for _ in requests:
            result = results.get(timeout=TIMEOUT_S)
            yield result if isinstance(result, Exception) else result.as_numpy("OUT").item()
    finally:
        client.stop_stream(cancel_requests=True)


def interleaved(count, length):
    """Requests of `count` sequences in a random order, and the running sum after each."""
    chance = random.Random(5)
    turns = [sequence for sequence in range(1, count + 1) for _ in range(length)]
    chance.shuffle(turns)
    seen, requests, sums = {}, [], []
    for sequence in turns:
        values = seen.setdefault(sequence, [])
        values.append(chance.randrange(1000))
        requests.append((sequence, values[-1], len(values) == 1, len(values) == length))
        sums.append(sum(values))
    return requests, sums


@pytest.mark.concurrency
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("kind", ["onnx", "implicit", "own"])
def test_200_interleaved_sequences_each_get_their_own_running_sum(server, kind, strategy):
    model = f"{kind}_{strategy}"
    requests, sums = interleaved(200, 4)
    assert list(stream(server, model, requests)) == sums
    stats = server.stats(model)
    assert stats["inference_count"] == stats["inference_stats"]["success"]["count"] == 800
    assert stats["execution_count"] < 800
    assert pending(server, model) == 0


@pytest.mark.concurrency
@pytest.mark.parametrize("strategy", STRATEGIES)
def test_more_clients_than_slots(server, protocol, strategy):
    def client(number):
        connection = server.client(protocol)
        values = [number, 1, 20, 300]
        for n, (value, total) in enumerate(zip(values, accumulate(values), strict=True)):
            options = flags(f"client {number}", n == 0, n == 3)
            got = infer(connection, f"onnx_{strategy}", {"IN": np.int32([[value]])}, **options)
            assert {name: each.tolist() for name, each in got.items()} == {"OUT": [[total]]}

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(client, range(48)))


def test_sequences_are_steps_of_an_ensemble(server):
    requests = [(n, value, value == 1, value == 3) for value in (1, 2, 3) for n in (1, 2)]
    assert list(stream(server, "sum_of_sums", requests)) == [1, 1, 4, 4, 10, 10]


def test_start_restarts_and_an_id_can_be_reused_at_once(server):
    requests = [(1, 1, True, False), (1, 2, True, False), (1, 3, False, True), (1, 4, True, True)]
    assert list(stream(server, "single", requests)) == [1, 2, 5, 4]


@pytest.mark.concurrency
@pytest.mark.parametrize("model", ["m", "wrapper"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_swap_does_not_break_a_sequence(serve, repository, model, version):
    seq.add_onnx(repository, "m")
    repository.add("wrapper", ensemble(step("m", {"IN": "IN"}, {"OUT": "OUT"})))
    server = serve(repository, "--model-control-mode=explicit", "--load-model=*")
    assert add(server, model, 1, 1, start=True) == 1
    repository.write(f"m/{version}/model.onnx", seq.summing_graph(scale=100))
    assert server.post("/v2/repository/models/m/load", {}).status == 200
    assert add(server, model, 2, 5, start=True) == 500
    assert add(server, model, 1, 2) == 3
    assert add(server, model, 2, 1, end=True) == 600
    assert add(server, model, 1, 3, end=True) == 6
    assert add(server, model, 1, 4, start=True, end=True) == 400


@pytest.mark.parametrize("model", ["m", "wrapper"])
def test_a_start_ends_its_id_in_a_replaced_version(serve, repository, model):
    seq.add_onnx(repository, "m")
    repository.add("wrapper", ensemble(step("m", {"IN": "IN"}, {"OUT": "OUT"})))
    server = serve(repository, "--model-control-mode=explicit", "--load-model=*")
    assert add(server, model, 1, 1, start=True) == 1
    assert add(server, model, 2, 1, start=True) == 1
    repository.write("m/2/model.onnx", seq.summing_graph(scale=100))
    assert server.post("/v2/repository/models/m/load", {}).status == 200
    assert add(server, model, 1, 5, start=True, end=True) == 500
    assert "must specify the START flag" in add(server, model, 1, 2).error

    assert send(server, model, [], **flags(2, True)).reply().status == 400
    assert add(server, model, 2, 2, end=True) == 3
    server.wait_for_log("successfully unloaded 'm' version 1")


def test_a_step_follows_a_start_that_was_under_way_at_a_swap(serve, repository, tmp_path):
    seq.add_onnx(repository, "m")
    gate = GATE.replace("FOLDER", str(tmp_path))
    tensors = tensor_config("input", "IN", "INT32", [-1])
    tensors += tensor_config("output", "OUT", "INT32", [-1])
    repository.add_python("gate", python_models.source(gate), f"max_batch_size: 4 {tensors}")
    steps = step("gate", {"IN": "IN"}, {"OUT": "t"}), step("m", {"IN": "t"}, {"OUT": "OUT"})
    repository.add("wrapper", ensemble("".join(steps)))
    server = serve(repository, "--model-control-mode=explicit", "--load-model=*")
    first = send(server, "wrapper", inputs(1), **flags(1, True))
    wait_until((tmp_path / "entered").exists)
    repository.write("m/2/model.onnx", seq.summing_graph(scale=100))
    assert server.post("/v2/repository/models/m/load", {}).status == 200
    second = send(server, "wrapper", inputs(2), **flags(1, end=True))
    wait_until(lambda: pending(server, "gate"))
    (tmp_path / "open").touch()
    assert [each.reply().ok()["outputs"][0]["data"] for each in (first, second)] == [[1], [3]]


@pytest.mark.parametrize("replaced", [False, True])
def test_at_a_stop_idle_sequences_make_way_for_the_backlog(serve, repository, replaced):
    seq.add_onnx(repository, "m", max_batch_size=1)
    server = serve(
        repository, "--model-control-mode=explicit", "--load-model=m", "--exit-timeout-secs=10"
    )
    assert add(server, "m", 1, 1, start=True) == 1
    waiting = [enqueue(server, "m", inputs(n), **flags(n, True)) for n in (2, 3)]
    if replaced:
        repository.write("m/2/model.onnx", seq.summing_graph(scale=100))
        assert server.post("/v2/repository/models/m/load", {}).status == 200
    server.stop()
    assert [each.reply().ok()["outputs"][0]["data"] for each in waiting] == [[2], [3]]


def test_shapes_that_differ_run_apart(server):
    widths = [1, 3, 1, 2]
    for model in ("onnx_direct", "onnx_oldest"):
        for turn in (1, 2):
            sent = [
                send(server, model, inputs(*[n] * width), **flags(n, turn == 1, turn == 2))
                for n, width in enumerate(widths, 1)
            ]
            for n, each in enumerate(sent, 1):
                assert each.reply().ok()["outputs"][0]["data"] == [n * turn] * widths[n - 1]


def test_what_is_refused(server):
    assert "must specify the START flag" in add(server, "single", 9, 1).error
    assert add(server, "single", 9, 1, start=True, end=True) == 1
    assert add(server, "single", 9, 1).status == 400
    for none in (0, ""):
        assert "set the parameter sequence_id" in add(server, "single", none, 1, start=True).error
    assert "TYPE_UINT64" in add(server, "seeing", "word", 1, start=True).error
    two_rows = [json_input("IN", np.int32([[1], [2]]))]
    reply = send(server, "onnx_direct", two_rows, **flags(1, True)).reply()
    assert (reply.status, "batch-size 1" in reply.error) == (400, True)


def test_direct_keeps_rows_and_pads_the_idle_ones(server):
    def batch(*arguments, **which):
        return json.loads(add(server, "seeing", *arguments, **which))["batch"]

    def row(value, start, end, ready, sequence):
        given = {"IN": value, "START": start, "END": end, "READY": ready, "CORRID": sequence}
        return {name: [[each]] for name, each in given.items()}

    padding = row(0, 0, -1, False, 0)
    assert batch(7, 5, start=True) == [row(5, 1, -1, True, 7)]
    assert batch(2**63, 6, start=True) == [padding, row(6, 1, -1, True, 2**63)]
    assert batch(7, 8, end=True) == [row(8, 0, 2.5, True, 7)]
    assert batch(2**63, 9, end=True) == [padding, row(9, 0, 2.5, True, 2**63)]


def test_state_starts_from_a_file_and_may_grow(server):
    for value, which, history in [
        (1, {"start": True}, [7, 7, 1]),
        (2, {"end": True}, [7, 7, 1, 2]),
    ]:
        reply = send(server, "history", inputs(value), **flags(1, **which)).reply()
        assert [output["data"] for output in reply.ok()["outputs"]] == [history]


def test_a_failed_request_leaves_the_state_as_it_was(server):
    assert add(server, "implicit_oldest", 1, 5, start=True) == 5
    assert add(server, "implicit_oldest", 1, -1).status == 500
    assert "gave state 'NEXT' as INT64" in add(server, "implicit_oldest", 1, -2).error
    assert add(server, "implicit_oldest", 1, 2, end=True) == 7


def test_an_idle_sequence_gives_its_slot_to_the_backlog(server):
    assert add(server, "forgetful", 1, 1, start=True) == 1
    assert add(server, "forgetful", 2, 2, start=True, end=True) == 2
    assert "max_sequence_idle_microseconds" in add(server, "forgetful", 1, 1).error


def test_a_timeout_in_the_backlog_ends_that_sequence(server):
    assert add(server, "single", 1, 1, start=True) == 1
    first = enqueue(server, "single", inputs(1), **flags(2, True))
    late = send(server, "single", inputs(1), **flags(2), timeout=20_000).reply()
    assert (late.status, "within 20000 microseconds" in late.error) == (503, True)
    assert add(server, "single", 2, 1).status == 400
    assert add(server, "single", 1, 1, end=True) == 2
    assert first.reply().ok()["outputs"][0]["data"] == [1]
    assert add(server, "single", 3, 1, start=True, end=True) == 1


def test_a_timeout_does_not_end_a_sequence_that_has_a_slot(serve, repository, tmp_path):
    seq.add_python(repository, "m", GATE.replace("FOLDER", str(tmp_path)), "", max_batch_size=1)
    server = serve(repository)
    sent = [send(server, "m", inputs(1), **flags(1, True), timeout=1)]
    wait_until((tmp_path / "entered").exists)
    sent += [enqueue(server, "m", inputs(n), **flags(1, end=n == 3), timeout=1) for n in (2, 3)]
    assert send(server, "m", inputs(1), **flags(2, True), timeout=1).reply().status == 503
    (tmp_path / "open").touch()
    assert [each.reply().ok()["outputs"][0]["data"] for each in sent] == [[1], [2], [3]]


def test_cancelling_a_request_ends_its_sequence(server):
    assert add(server, "single", 1, 1, start=True) == 1
    first = enqueue(server, "single", inputs(1), **flags(2, True))
    second = enqueue(server, "single", inputs(1), **flags(2))
    again = enqueue(server, "single", inputs(5), **flags(2, True, True))
    first.hang_up()
    assert "an earlier request was cancelled" in second.reply().error
    assert add(server, "single", 1, 1, end=True) == 2
    assert again.reply().ok()["outputs"][0]["data"] == [5]


def test_a_full_backlog_refuses_newcomers_but_not_the_seated(serve, repository):
    seq.add_onnx(repository, "m", max_batch_size=1)
    server = serve(repository, "--default-max-queue-size=2")
    assert add(server, "m", 1, 1, start=True) == 1
    waiting = [enqueue(server, "m", inputs(n), **flags(n, True, True)) for n in (2, 3)]
    assert add(server, "m", 4, 1, start=True).status == 503
    assert add(server, "m", 1, 1, end=True) == 2
    assert [each.reply().ok()["outputs"][0]["data"] for each in waiting] == [[2], [3]]
    assert add(server, "m", 5, 1, start=True) == 1  # Left open: it must not hold up the exit.


@pytest.mark.parametrize(
    "strategy",
    [
        f"direct {{ minimum_slot_utilization: 0.5 max_queue_delay_microseconds: {HOUR_US} }}",
        f"oldest {{ preferred_batch_size: 2 max_queue_delay_microseconds: {HOUR_US} "
        "preserve_ordering: true }",
    ],
)
def test_a_batch_waits_to_be_fuller(serve, repository, strategy):
    seq.add_onnx(repository, "m", strategy)
    server = serve(repository)
    first = enqueue(server, "m", inputs(1), **flags(1, True, True))
    assert add(server, "m", 2, 2, start=True, end=True) == 2
    assert first.reply().status == 200
    assert [each["batch_size"] for each in server.stats("m")["batch_stats"]] == [2]


def test_iterative_requests_join_a_running_batch_and_can_be_cancelled(server):
    with EventStream(server, "countdown", {"IN": 2**30}) as endless:
        assert next(endless)["OUT"] == [2**30, 1]
        with EventStream(server, "countdown", {"IN": 3}) as short:
            events = [event["OUT"] for event in short]
    assert [left for left, _ in events] == [3, 2, 1, 0]
    assert 2 in [rows for _, rows in events]
    wait_until(lambda: server.stats("countdown")["inference_stats"]["fail"]["count"] == 1)


def test_a_model_that_is_not_decoupled_can_reschedule(server):
    for rounds in (3, 6):
        assert add(server, "third_time", 0, 1) == rounds


def test_rescheduling_needs_an_iterative_sequence(serve, repository):
    seq.add_python(repository, "m", THIRD_TIME, "")
    assert "iterative_sequence: true" in add(serve(repository), "m", 1, 1, start=True).error


def test_a_stream_may_stay_open_across_its_sequence(server):
    requests = [(1, n, n == 0, n == 2) for n in range(3)]
    assert list(stream(server, "one_stream", requests)) == [0, 1, 2]


def test_warm_up_has_controls_and_a_crash_ends_sequences(serve, repository):
    def given(name, data):
        return f'inputs {{ key: "{name}" value {{ data_type: TYPE_INT32 dims: [1] {data} }} }}'

    warm_up = f"model_warmup {{ name: 'w' batch_size: 1 {given('IN', 'zero_data: true')} "
    warm_up += given("START", "input_data_file: 'nine'") + "}"
    controls = control("START") + control("READY") + control("CORRID", "data_type: TYPE_STRING")
    seq.add_python(repository, "m", SEEING, controls, output="BYTES", extra=warm_up)
    repository.write("m/warmup/nine", b"\x09\0\0\0")
    server = serve(repository)
    server.wait_for_log(r'saw .*"START": \[\[9\]\], "READY": \[\[1\]\]')
    seen = json.loads(add(server, "m", "a", 1, start=True))
    assert seen["batch"][0]["CORRID"] == [["a"]]
    os.kill(seen["pid"], signal.SIGKILL)
    assert json.loads(restarted(server))["pid"] != seen["pid"]
    assert add(server, "m", "a", 1).status == 400


def test_a_step_that_comes_as_its_worker_dies_does_not_run_on_the_next(serve, repository, tmp_path):
    """The gate holds the server between reaping the worker and telling the scheduler."""
    seq.add_python(repository, "m", SEEING, "", output="BYTES")
    gate = LogGate(tmp_path)
    server = serve(repository, env=gate.env)
    pid = json.loads(add(server, "m", 1, 1, start=True))["pid"]
    server.wait_for_log("saw ")
    assert has_worker_memory(server)
    with ThreadPoolExecutor() as pool, gate.closed():
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not has_worker_memory(server))
        reply = pool.submit(add, server, "m", 1, 1).result(TIMEOUT_S)
    assert reply.status == 503 and "signal 9" in reply.error


def has_worker_memory(server):
    return "thalassa-inbound" in Path(f"/proc/{server.pid}/maps").read_text()


def restarted(server):
    answers = []
    wait_until(
        lambda: (
            answers.append(add(server, "m", "b", 1, start=True, end=True))
            or isinstance(answers[-1], str)
        )
    )
    return answers[-1]


@pytest.mark.parametrize(
    ("states", "words"),
    [
        (state('dims: [1] data_file: "absent"'), "initial_state/absent"),
        (state('dims: [1] data_file: "short"'), "cannot use this initial_state's data_file"),
        (state("dims: [2] zero_data: true"), "must have the dims of its state"),
        (state("", "[1000000, 1000000]"), "at most 2 GiB"),
        (state("").replace("INT32", "FP32"), "write data_type: TYPE_INT32"),
    ],
)
def test_a_bad_state_fails_the_load(repository, states, words):
    files = {"initial_state/short": b"\0"}
    repository.add_onnx("m", seq.summing_graph(), seq.config(states), files=files)
    _, output = serve_and_fail(repository)
    assert words in output
