"""Decoupled Python models over both kinds of stream: order, back-pressure and cancellation."""

import re
from pathlib import Path

import pytest
from h2.settings import SettingCodes
from tritonclient.grpc import InferResult, service_pb2

from harness import ROOT, tensor_config, wait_until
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
import asyncio, json, threading, time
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
HALVES = """
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        for token in [b"caf\\xc3", b"\\xa9", b"!"]:
            sender.send(pb_utils.InferenceResponse([pb_utils.Tensor("token", np.array([token]))]))
        sender.send(flags=FINAL)
"""
TOKEN_SIZE = 100_000


class HttpTokens(EventStream):
    def __init__(self, server, model, count, **parameters):
        super().__init__(server, model, {"INPUT0": count, **parameters})

    def __next__(self):
        return int(super().__next__()["token"])


class GrpcTokens(Connection):
    """Like a socket, it takes in little more than has been asked for."""

    def __init__(self, server, model, count, **parameters):
        super().__init__(server)
        self.h2.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: 1 << 18})
        stream = self.open("ModelStreamInfer")
        self.send(stream, framed(infer_request(model, [count], **parameters)), end=True)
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
        assert not reply.error_message
        return int(InferResult(reply.infer_response).as_numpy("token")[0])


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    for style, execute in STYLES.items():
        config = CONFIG + (CONCURRENT if style == "async" else "")
        module_repository.add_python(style, TOKENS + execute, config)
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
