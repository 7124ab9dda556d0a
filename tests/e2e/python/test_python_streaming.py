"""Decoupled models over both kinds of stream: order, back-pressure and cancellation."""

import re
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from h2.settings import SettingCodes
from tritonclient.grpc import InferResult, service_pb2

from harness import ROOT, tensor_config, wait_until
from harness.models.ensembles import step
from harness.protocols.events import EventStream, parse_events, resting_count
from harness.protocols.grpc_wire import Connection, framed, infer_request
from harness.protocols.wire import budget_used

CONFIG = (
    "model_transaction_policy { decoupled: true }\n"
    + tensor_config("input", "INPUT0", "FP32", [1])
    + tensor_config("output", "token", "BYTES", [1])
)
CONCURRENT = 'parameters { key: "MAX_CONCURRENT_REQUESTS" value { string_value: "4" } }'

# INPUT0 is the number of tokens. Files in the folder `notes` tell how far the model has come.
TOKENS = """
import asyncio, json, queue, threading, time
from pathlib import Path

import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


def tokens(request):
    asked = json.loads(request.parameters())
    notes = Path(asked["notes"])
    with open(notes / "sends", "ab", buffering=0) as sends:
        for n in range(int(request.inputs()[0].as_numpy()[0])):
            while n == asked.get("wait_at") and not (notes / "go").exists():
                if request.is_cancelled():
                    break
                time.sleep(0.001)
            if request.is_cancelled():
                (notes / "cancelled").touch()
                return
            token = np.array([str(n).ljust(asked.get("size", 0))], object)
            yield pb_utils.InferenceResponse([pb_utils.Tensor("token", token)])
            sends.write(b".")


def send_all(request):
    sender = request.get_response_sender()
    for response in tokens(request):
        sender.send(response)
    sender.send(flags=FINAL)


class TritonPythonModel:
"""
STYLES = {
    "sync": """
    def execute(self, requests):
        for request in requests:
            send_all(request)
    """,
    "threads": """
    def execute(self, requests):
        for request in requests:
            threading.Thread(target=send_all, args=[request]).start()
    """,
    "async": """
    async def execute(self, requests):
        for request in requests:
            sender = request.get_response_sender()
            for response in tokens(request):
                sender.send(response)
                await asyncio.sleep(0)
            sender.send(flags=FINAL)
    """,
}
# More ways in which a paused stream stops a model.
HOLDING = {
    "one_sender": """
    def initialize(self, args):
        self.waiting = queue.Queue()
        work = iter(self.waiting.get, None)
        threading.Thread(target=lambda: [send_all(each) for each in work], daemon=True).start()

    def execute(self, requests):
        self.waiting.put(requests[0])
    """,
    "never_awaits": """
    async def execute(self, requests):
        send_all(requests[0])
    """,
    "iterative": """
    def execute(self, requests):
        (request,) = requests
        if request.flags() & pb_utils.TRITONSERVER_REQUEST_FLAG_SEQUENCE_START:
            self.left = tokens(request)
        response = next(self.left, None)
        request.get_response_sender().send(response, 0 if response else FINAL)
        if response:
            request.set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
    """,
    "caller": """
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        call = pb_utils.InferenceRequest(
            model_name="sync", inputs=requests[0].inputs(), requested_output_names=[],
            parameters=json.loads(requests[0].parameters()))
        for response in call.exec(decoupled=True):
            if response.output_tensors():
                sender.send(response)
        sender.send(flags=FINAL)
    """,
}
ITERATIVE = "sequence_batching { iterative_sequence: true }"
ENSEMBLE = (
    f'platform: "ensemble"\n{CONFIG.partition("}")[2]}'
    f"ensemble_scheduling {{ {step('sync', 'INPUT0', {'token': 'token'})} }}"
)
NATIVE = (
    'backend: "script" model_transaction_policy { decoupled: true }\n'
    + tensor_config("input", "INPUT0", "FP32", [1, -1])
    + tensor_config("output", "OUTPUT0", "FP32", [1, -1])
)
HALVES = """
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        for token in [b"caf\\xc3", b"\\xa9", b"!"]:
            sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("token", np.array([token]))]))
        sender.send(flags=FINAL)
"""
TOKEN_SIZE = 100_000


class StreamError(Exception):
    pass


class HttpTokens(EventStream):
    def __init__(self, server, model, count, **parameters):
        super().__init__(server, model, {"INPUT0": count, **parameters})

    def __next__(self):
        event = super().__next__()
        if "error" in event:
            raise StreamError(event["error"])
        return int(event["index"] if "index" in event else event["token"])


class GrpcTokens(Connection):
    """Like a socket, it takes in little more than has been asked for."""

    def __init__(self, server, model, count, copies=1, **parameters):
        super().__init__(server)
        self.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1 << 18})
        stream = self.open("ModelStreamInfer")
        self.send(stream, copies * framed(infer_request(model, [count], **parameters)), end=True)
        self.answer = self.answers[stream]

    def __iter__(self):
        return self

    def __next__(self):
        body = self.answer.body
        self.read_until(lambda: self.answer.ended or len(body) >= 5 + int.from_bytes(body[1:5]))
        if not body:
            assert self.answer.status == 0
            raise StopIteration
        end = 5 + int.from_bytes(body[1:5])
        reply = service_pb2.ModelStreamInferResponse.FromString(bytes(body[5:end]))
        del body[:end]
        if reply.error_message:
            raise StreamError(reply.error_message)
        if "index" in reply.infer_response.parameters:
            return reply.infer_response.parameters["index"].int64_param
        return int(InferResult(reply.infer_response).as_numpy("token")[0])


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    for style, execute in STYLES.items():
        config = CONFIG + (CONCURRENT if style == "async" else "")
        module_repository.add_python(style, TOKENS + execute, config)
    for name, execute in HOLDING.items():
        config = CONFIG + (ITERATIVE if name == "iterative" else "")
        module_repository.add_python(name, TOKENS + execute, config)
    module_repository.add("ensemble", ENSEMBLE)
    module_repository.add("native", NATIVE)
    module_repository.add_python("halves", TOKENS + HALVES, CONFIG)
    manual = (ROOT / "docs/guides/streaming.md").read_text()
    config, source = re.findall(r"^```\w*\n(.*?)^```", manual, re.DOTALL | re.MULTILINE)[:2]
    module_repository.add_python("words", source, config)
    return module_serve(module_repository)


@pytest.fixture(params=STYLES)
def style(request):
    return request.param


@pytest.fixture
def open_stream(server, protocol, tmp_path):
    def start(model, count, notes=tmp_path, **parameters):
        kind = {"http": HttpTokens, "grpc": GrpcTokens}[protocol]
        return kind(server, model, count, notes=str(notes), **parameters)

    return start


@pytest.fixture
def wait_for_pause(open_stream, style, tmp_path):
    """Returns the stalled stream's sends, once whole streams pass through without it moving."""
    # A sync execute that is paused holds its instance, so only that style needs another model.
    model = "threads" if style == "sync" else style
    notes = tmp_path / "other"
    notes.mkdir()
    sends = tmp_path / "sends"
    sends.touch()

    def flow():
        with open_stream(model, 200, notes) as other:
            assert list(other) == list(range(200))

    return lambda: resting_count(lambda: sends.stat().st_size, flow)


def resident_bytes(server):
    return (
        int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) << 10
    )


def test_tokens_arrive_while_the_model_works(open_stream, style, tmp_path):
    with open_stream(style, 5, wait_at=2) as tokens:
        assert [next(tokens), next(tokens)] == [0, 1]
        (tmp_path / "go").touch()
        assert list(tokens) == [2, 3, 4]


def test_a_stream_may_be_empty(open_stream, style):
    with open_stream(style, 0) as tokens:
        assert list(tokens) == []


@pytest.mark.concurrency
def test_a_reader_that_stops_pauses_its_own_producer_and_loses_nothing(
    server, open_stream, style, wait_for_pause
):
    count = 1000
    resident = resident_bytes(server)
    with open_stream(style, count, size=TOKEN_SIZE) as tokens:
        assert wait_for_pause() < count / 4
        assert budget_used(server) < count * TOKEN_SIZE / 8
        assert resident_bytes(server) - resident < count * TOKEN_SIZE / 2
        assert list(tokens) == list(range(count))
    wait_until(lambda: budget_used(server) == 0)


@pytest.mark.concurrency
@pytest.mark.parametrize(
    ("stalled", "wanted"),
    [
        ("sync", "sync"),
        *(
            pytest.param(*pair, marks=pytest.mark.full)
            for pair in [
                *zip(HOLDING, HOLDING, strict=True),
                ("caller", "sync"),
                ("ensemble", "sync"),
            ]
        ),
    ],
)
def test_a_reader_that_stops_holds_nobody_up(server, open_stream, stalled, wanted):
    with open_stream(stalled, 200, size=TOKEN_SIZE) as tokens:
        assert next(tokens) == 0
        with open_stream(wanted, 3) as other:
            assert list(other) == [0, 1, 2]
        assert list(tokens) == list(range(1, 200))
    wait_until(lambda: budget_used(server) == 0)


@pytest.mark.concurrency
def test_a_reader_that_stops_does_not_hold_a_native_model(open_stream):
    with open_stream("native", [0.125] * 5000, responses=500, hold=True) as tokens:
        assert next(tokens) == 0
        with open_stream("native", [1], responses=3) as other:
            assert list(other) == [0, 1, 2]
        assert list(tokens) == list(range(1, 500))


@pytest.fixture
def small_server(serve, repository):
    """Its streams have room for a backlog of a few MiB."""
    repository.add_python("sync", TOKENS + STYLES["sync"], CONFIG)
    return serve(repository, "--byte-budget=16777216")


def all_tokens(kind, server, count, **parameters):
    with kind(server, "sync", count, **parameters) as tokens:
        return list(tokens)


def read_slowly(tokens, seconds, interval_s):
    read = []
    for _ in range(int(seconds / interval_s)):
        read.append(next(tokens))
        time.sleep(interval_s)  # The reader's pace is what is under test.
    return read


@pytest.mark.full
@pytest.mark.parametrize("kind", [HttpTokens, GrpcTokens])
def test_a_stalled_stream_that_outgrows_its_backlog_ends_with_an_error(
    small_server, kind, tmp_path
):
    with kind(small_server, "sync", 10**6, size=TOKEN_SIZE, notes=str(tmp_path)) as tokens:
        read = [next(tokens)]
        assert all_tokens(kind, small_server, 3, notes=str(tmp_path)) == [0, 1, 2]
        assert (tmp_path / "cancelled").exists()
        assert budget_used(small_server) < 12 << 20
        with pytest.raises(StreamError, match="its client stopped reading"):
            read.extend(tokens)
        assert read == list(range(len(read)))
    small_server.wait_for_log("its client stopped reading")


@pytest.mark.full
@pytest.mark.parametrize("kind", [HttpTokens, GrpcTokens])
def test_a_slow_reader_with_a_full_backlog_loses_nothing(small_server, kind, tmp_path):
    notes = str(tmp_path)
    with (
        ThreadPoolExecutor() as pool,
        kind(small_server, "sync", 3000, size=10_000, notes=notes) as tokens,
    ):
        read = [next(tokens)]
        other = pool.submit(all_tokens, kind, small_server, 3, notes=notes)
        read += read_slowly(tokens, seconds=16, interval_s=0.2)
        assert read + list(tokens) == list(range(3000))
        assert other.result() == [0, 1, 2]


@pytest.mark.full
def test_a_request_is_not_ended_while_its_client_reads_another_on_the_same_stream(
    small_server, tmp_path
):
    options = {"copies": 4, "size": 10_000, "notes": str(tmp_path)}
    with GrpcTokens(small_server, "sync", 400, **options) as tokens:
        read = read_slowly(tokens, seconds=16, interval_s=0.1)
        assert read + list(tokens) == 4 * list(range(400))


def test_a_disconnect_sets_is_cancelled(open_stream, style, tmp_path):
    with open_stream(style, 5, wait_at=1) as tokens:
        assert next(tokens) == 0
        assert not (tmp_path / "cancelled").exists()
    wait_until((tmp_path / "cancelled").exists)
    with open_stream(style, 2) as tokens:
        assert list(tokens) == [0, 1]


@pytest.mark.concurrency
def test_a_disconnect_wakes_a_paused_producer(server, open_stream, style, wait_for_pause, tmp_path):
    with open_stream(style, 100_000, size=TOKEN_SIZE):
        wait_for_pause()
    wait_until(lambda: (tmp_path / "cancelled").exists() and budget_used(server) == 0)


def test_generate_takes_a_single_token(server, style, tmp_path):
    reply = server.post(f"/v2/models/{style}/generate", {"INPUT0": 1, "notes": str(tmp_path)})
    assert reply.ok()["token"] == "0"


def test_half_a_character_does_not_end_the_stream(server):
    with EventStream(server, "halves", {"INPUT0": 1}) as events:
        assert [event["token"] for event in events] == ["caf\ufffd", "\ufffd", "!"]


def test_the_manuals_model_runs(server):
    reply = server.post("/v2/models/words/generate_stream", {"text_input": "hello there"})
    assert [event["text_output"] for event in parse_events(reply.body)] == ["hello", "there"]
    assert reply.text in (ROOT / "docs/guides/streaming.md").read_text()
