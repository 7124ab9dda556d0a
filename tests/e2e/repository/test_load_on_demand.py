"""Requests that wait for a load on demand have the guarantees of the model's own queue."""

import queue
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import json_input, make_inputs, tensor_config, wait_until
from harness.models import onnx_models, python_models, sequences
from harness.models.ensembles import ensemble, step
from harness.traffic import FOREVER_MS, InFlight, send
from harness.waiting import TIMEOUT_S

pytestmark = pytest.mark.concurrency

ON_DEMAND = ("--load-on-demand=true", "--model-load-thread-count=1")
ONE = np.ones(1, np.float32)
INPUTS = [json_input("INPUT0", ONE)]
SCRIPT = (
    'backend: "script"\n'
    + tensor_config("input", "INPUT0", "FP32", [-1])
    + tensor_config("output", "OUTPUT0", "FP32", [-1])
)
GATED = """
def initialize(self, args):
    import time
    print("the gate is shut", flush=True)
    while not os.path.exists({path!r}):
        time.sleep(0.005)

def execute(self, requests):
    return [answer(value(request)) for request in requests]
"""


@pytest.fixture
def start(serve, repository, tmp_path):
    """Starts a server whose one loader is busy until `open_gate()`. `echo` is loaded."""
    gate = tmp_path / "gate"
    source = python_models.source(GATED.format(path=str(gate)))
    repository.add_python("gated", source, python_models.config())
    repository.add_identity("echo")

    def start(*flags):
        server = serve(
            repository, *ON_DEMAND, "--model-control-mode=explicit", "--load-model=echo", *flags
        )
        server.open_gate = gate.touch
        send(server, "gated", [json_input("IN", np.int32([1]))], timeout=1).reply()
        server.wait_for_log("the gate is shut")
        return server

    yield start
    gate.touch()


class Stream:
    def __init__(self, server, **options):
        self.server = server
        self.client = server.grpc_client()
        self._results = queue.Queue()
        self.client.start_stream(
            lambda result, error: self._results.put(error or result), **options
        )

    def send(self, model, arrays=None, **options):
        inputs = make_inputs(self.client, arrays or {"INPUT0": ONE})
        self.client.async_stream_infer(model, inputs, **options)

    def add(self, model, value, **options):
        self.send(model, {"IN": np.int32([[value]])}, sequence_id=7, **options)

    def wait_until_read(self):
        """Adds one request, whose answer has the id "read"."""
        before = self.server.stats("echo")["inference_count"]
        self.send("echo", request_id="read")
        wait_until(lambda: self.server.stats("echo")["inference_count"] > before)

    def take(self):
        return self._results.get(timeout=TIMEOUT_S)

    def ids(self, count):
        return [self.take().get_response().id for _ in range(count)]


def used_bytes(server):
    return server.metrics().value("thalassa_byte_budget_used_bytes")


def send_and_wait(server, route, body):
    before = used_bytes(server)
    request = InFlight(server, f"/v2/models/{route}", body)
    wait_until(lambda: used_bytes(server) > before)
    return request


def test_a_stream_keeps_its_order_and_a_decoupled_model_holds_nobody_back(start, repository):
    repository.add("many", SCRIPT + "model_transaction_policy { decoupled: true }")
    repository.add_identity("plain")
    server = start()
    stream = Stream(server, headers={"triton_grpc_error": "true"})
    stream.send("many", request_id="silent", parameters={"delay_ms": FOREVER_MS})
    stream.send("plain", request_id="first")
    stream.send("absent", request_id="lost")
    stream.wait_until_read()
    server.open_gate()
    assert stream.ids(1) == ["first"]
    assert stream.take().message().startswith("request 'lost': Request for unknown model")
    assert stream.ids(1) == ["read"]
    stream.send("many", request_id="later")
    assert stream.ids(1) == ["later"]
    stream.client.stop_stream(cancel_requests=True)


def test_steps_that_arrive_as_the_load_ends_stay_behind_those_that_waited(start, repository):
    sequences.add_onnx(repository, "sum")
    server = start()
    stream = Stream(server)
    for n in range(1000):
        stream.add("sum", n, sequence_start=n == 0)
        if n == 700:
            server.open_gate()
    for n in range(1000, 2000):
        stream.add("sum", n)
    sums = [stream.take().as_numpy("OUT").item() for _ in range(2000)]
    assert sums == np.cumsum(range(2000)).tolist()


def test_timeouts_fire_during_the_load_and_count_it(start, repository):
    repository.add_identity("plain")
    policy = "dynamic_batching { default_queue_policy { default_timeout_microseconds: 200000 } }"
    repository.add_identity("strict", max_batch_size=1, extra=policy)
    server = start()
    late = send_and_wait(server, "strict/infer", {"inputs": [json_input("INPUT0", ONE[None])]})
    patient = send(server, "plain", INPUTS, timeout=sequences.HOUR_US)
    expired = send(server, "plain", INPUTS, timeout=200_000).reply()
    assert expired.status == 503
    assert "Request timeout expired: model 'plain' was still loading" in expired.error
    server.open_gate()
    assert patient.reply().status == 200
    assert "Request timeout expired" in late.reply().error
    assert server.stats("plain")["inference_stats"]["queue"]["ns"] > 100_000_000


@pytest.mark.parametrize(
    ("route", "body"), [("infer", {"inputs": INPUTS}), ("generate", {"INPUT0": 1})]
)
def test_a_request_whose_client_leaves_is_dropped_at_once(start, repository, route, body):
    repository.add_identity("plain")
    server = start()
    wait_until(lambda: used_bytes(server) == 0)
    send_and_wait(server, f"plain/{route}", body).hang_up()
    wait_until(lambda: used_bytes(server) == 0)
    server.open_gate()
    assert send(server, "plain", INPUTS).reply().status == 200
    assert server.stats("plain")["inference_count"] == 1


def test_a_step_that_times_out_ends_its_sequence(start, repository):
    sequences.add_onnx(repository, "sum")
    server = start()
    stream = Stream(server)
    stream.add("sum", 1, sequence_start=True)
    stream.wait_until_read()
    expired = send(server, "sum", sequences.inputs(10), sequence_id=7, timeout=1).reply()
    assert "was still loading" in expired.error
    stream.add("sum", 100)
    stream.wait_until_read()
    server.open_gate()
    assert stream.take().as_numpy("OUT").item() == 1
    assert stream.ids(1) == ["read"]
    assert "sequence" in stream.take().message()
    assert sequences.add(server, "sum", 7, 5, start=True) == 5


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--byte-budget=32K", "byte budget"), ("--default-max-queue-size=5", "maximum queue size")],
)
def test_limits_refuse_at_once_and_spare_what_was_accepted(start, repository, flag, cause):
    repository.add_identity("plain")
    server = start(flag)
    accepted = []
    for _ in range(100):
        before = used_bytes(server)
        request = send(server, "plain", INPUTS)
        wait_until(lambda r=request, b=before: r.is_answered() or used_bytes(server) >= b + 1024)
        if request.is_answered():
            break
        accepted.append(request)
    refusal = request.reply()
    assert (refusal.status, cause in refusal.error) == (503, True)
    server.open_gate()
    assert {each.reply().status for each in accepted} == {200}


def test_a_step_of_an_ensemble_serves_its_own_requests_once_it_is_loaded(start, repository):
    repository.add_identity("plain")
    repository.add("e", ensemble(step("plain", "INPUT0", "OUTPUT0")))
    stuck = python_models.source(GATED.format(path=str(repository.path / "second gate")))
    repository.add_python("stuck", stuck, python_models.config())
    server = start()
    stream = Stream(server)
    stream.send("e", request_id="e")
    stream.send("stuck", {"IN": np.int32([1])}, timeout=1)
    stream.send("plain", request_id="plain")
    stream.wait_until_read()
    server.open_gate()
    try:
        assert stream.ids(1) == ["e"]
        assert "was still loading" in stream.take().message()
        assert stream.ids(1) == ["plain"]
    finally:
        (repository.path / "second gate").touch()


def test_shutdown_answers_what_waits_without_the_batch_delay(start, repository):
    delay = f"dynamic_batching {{ max_queue_delay_microseconds: {sequences.HOUR_US} }}"
    repository.add_identity("batched", max_batch_size=8, extra=delay)
    server = start()
    stream = Stream(server)
    stream.send("batched", {"INPUT0": ONE[None]}, request_id="waited")
    stream.wait_until_read()
    server.process.popen.send_signal(signal.SIGTERM)
    wait_until(lambda: not is_listening(server))
    server.open_gate()
    assert stream.ids(2) == ["waited", "read"]
    assert server.process.wait() == 0


def is_listening(server):
    try:
        return bool(server.get("/v2/health/live"))
    except OSError:
        return False


def test_generate_finds_its_model_though_others_keep_evicting_it(serve, repository):
    """Its body is decoded against the config, on a loop, some time after the load has ended."""
    names = [f"m{n}" for n in range(40)]
    for name in names:
        model = onnx_models.scale(1, shape=(1,))
        repository.add_onnx(name, model, files={"weights": bytes(100_000)})
    server = serve(repository, "--load-on-demand=true", "--model-memory-budget=150000")

    def generate(name):
        assert server.post(f"/v2/models/{name}/generate", {"INPUT0": 1}).ok()["OUTPUT0"] == 1

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(generate, names * 8))
    assert "the least recently used model" in server.log
