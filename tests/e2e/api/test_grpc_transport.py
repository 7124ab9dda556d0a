"""gRPC's limits, deadlines and connections, frame by frame."""

import gzip
import socket
import struct
import zlib

import numpy as np
import pytest
from grpc import StatusCode
from tritonclient.grpc import service_pb2

from harness import tensor_config, wait_until
from harness.protocols.grpc_wire import Connection, framed, infer_request
from harness.reply import send
from harness.waiting import TIMEOUT_S

ECHO = framed(infer_request("echo"))
HOLD = framed(infer_request("script", hold=True, delay_ms=3_600_000))
PING, GOAWAY = 6, 7


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add_identity("echo")
    module_repository.add(
        "script",
        'backend: "script"\ninstance_group { count: 1 kind: KIND_CPU }\n'
        + tensor_config("input", "INPUT0", "FP32", [-1])
        + tensor_config("output", "OUTPUT0", "FP32", [-1]),
    )
    return module_repository


@pytest.fixture(scope="module")
def server(module_serve, models):
    return module_serve(
        models,
        "--grpc-max-message-size=1000000",
        "--max-header-size=2048",
        "--loop-count=1",
        "--byte-budget=1500000",
        "--grpc-infer-response-compression-level=high",
    )


@pytest.fixture(scope="module")
def impatient(module_serve, models):
    return module_serve(models, "--idle-timeout-secs=2")


@pytest.fixture
def connection(server):
    with Connection(server) as connection:
        yield connection
        assert connection.call(ECHO).status == 0


def assert_status(answer, code, words):
    assert answer.status == code.value[0], answer.message
    assert words in answer.message


@pytest.mark.parametrize(
    ("data", "headers", "code", "words"),
    [
        (b"", {}, StatusCode.UNIMPLEMENTED, "none came"),
        (ECHO * 2, {}, StatusCode.UNIMPLEMENTED, "more came"),
        (ECHO[:3], {}, StatusCode.INTERNAL, "middle of a message"),
        (ECHO[:-1], {}, StatusCode.INTERNAL, "middle of a message"),
        (b'{"inputs": []}', {}, StatusCode.INTERNAL, "compression flag"),
        (b"\0\xff\xff\xff\xff", {}, StatusCode.RESOURCE_EXHAUSTED, "--grpc-max-message-size"),
        (framed(b"x", 1), {}, StatusCode.INTERNAL, "grpc-encoding"),
        (framed(b"x", 1), {"grpc-encoding": "gzip"}, StatusCode.INVALID_ARGUMENT, "gzip"),
        (ECHO, {"grpc-encoding": "snappy"}, StatusCode.UNIMPLEMENTED, "snappy"),
        (
            framed(gzip.compress(bytes(1_000_001)), 1),
            {"grpc-encoding": "gzip"},
            StatusCode.RESOURCE_EXHAUSTED,
            "--grpc-max-message-size",
        ),
        (ECHO, {"grpc-timeout": "soon"}, StatusCode.INVALID_ARGUMENT, "'soon'"),
        (ECHO, {"grpc-timeout": "0n"}, StatusCode.DEADLINE_EXCEEDED, "Deadline Exceeded"),
        (ECHO, {"big": "x" * 2048}, StatusCode.RESOURCE_EXHAUSTED, "--max-header-size"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_call_fails_alone(connection, data, headers, code, words):
    assert_status(connection.call(data, headers=headers), code, words)


def test_a_message_may_come_a_byte_at_a_time(connection):
    stream = connection.open()
    for byte in ECHO:
        connection.send(stream, bytes([byte]))
    connection.send(stream, b"", end=True)
    assert connection.wait(stream).status == 0


@pytest.mark.parametrize(("coding", "unpack"), [("gzip", gzip), ("deflate", zlib)])
def test_responses_are_compressed_as_the_client_accepts(connection, coding, unpack):
    request = infer_request("echo", np.ones(10_000, np.float32))
    assert connection.call(framed(request)).body[0] == 0
    answer = connection.call(framed(request), headers={"grpc-accept-encoding": f"br,{coding}"})
    assert (answer.headers["grpc-encoding"], answer.body[0]) == (coding, 1)
    response = service_pb2.ModelInferResponse.FromString(unpack.decompress(answer.body[5:]))
    assert response.raw_output_contents == request.raw_input_contents


def test_the_budget_counts_bytes_that_came_and_not_those_promised(connection):
    promise = struct.pack(">BI", 0, 1_000_000)
    streams = [connection.open() for _ in range(10)]
    for stream in streams:
        connection.send(stream, promise + b"x")
    assert connection.call(ECHO).status == 0
    assert not any(connection.answers[stream].ended for stream in streams)
    connection.send(streams[0], bytes(900_000))
    connection.send(streams[1], bytes(900_000))
    assert_status(connection.wait(streams[1]), StatusCode.UNAVAILABLE, "--byte-budget")
    connection.h2.reset_stream(streams[0])
    assert connection.call(framed(infer_request("echo", np.ones(200_000, np.float32)))).status == 0


def test_a_stalled_request_ends_but_an_idle_stream_does_not(impatient):
    with Connection(impatient) as connection:
        idle = connection.open("ModelStreamInfer")
        stalled = connection.open("ModelStreamInfer")
        connection.send(stalled, ECHO[:-1])
        assert_status(connection.wait(stalled), StatusCode.DEADLINE_EXCEEDED, "--idle-timeout-secs")
        connection.send(idle, ECHO, end=True)
        assert connection.wait(idle).status == 0


@pytest.mark.parametrize("how", ["deadline", "reset", "disconnect"])
def test_a_queued_request_whose_client_has_gone_is_not_run(server, connection, how):
    def failures():
        return server.stats("script")["inference_stats"]["fail"]["count"]

    def responses():
        return sum(server.metrics().values("script_responses_total"))

    failed, sent = failures(), responses()
    holder = connection.open()
    connection.send(holder, HOLD, end=True)
    connection.sync()
    with Connection(server) as other:
        stream = other.open(headers={"grpc-timeout": "50m"} if how == "deadline" else {})
        other.send(stream, framed(infer_request("script")), end=True)
        other.sync()
        if how == "deadline":
            assert_status(other.wait(stream), StatusCode.DEADLINE_EXCEEDED, "50 ms")
        elif how == "reset":
            other.h2.reset_stream(stream)
            other.sync()
        else:
            other.socket.shutdown(socket.SHUT_WR)
            other.frames_until_closed()
    # The one loop has finished closing a connection after two more passes.
    connection.sync()
    connection.sync()
    connection.h2.reset_stream(holder)
    assert connection.call(framed(infer_request("script"))).status == 0
    wait_until(lambda: failures() == failed + 2)
    assert responses() == sent + 1


def test_many_cancellations_do_not_cost_the_connection(connection):
    for _ in range(1500):
        connection.h2.reset_stream(connection.open())
    assert connection.call(ECHO).status == 0


def test_plain_http_is_told_where_to_go(server, connection):
    reply = send(server.grpc_address, "GET", "/v2/health/ready")
    assert reply.status == 505
    assert "--http-port" in reply.error
    answer = connection.call(b"{}", headers={"content-type": "application/json"})
    assert answer.headers[":status"] == "415"
    assert "--http-port" in answer.message


@pytest.mark.parametrize(
    "frame",
    [
        b"\0\0\1\0\0\0\0\0\0x",  # DATA on stream 0.
        b"\0\0\1\1\4\0\0\0\1\xff\0\0\0\0\0\0\0\0\0",  # Headers that are not HPACK.
        b"\xff\xff\xff\4\0\0\0\0\0",  # Larger than any frame may be.
    ],
)
def test_a_malformed_frame_ends_only_its_connection(server, connection, frame):
    with Connection(server) as other:
        other.flush()
        other.socket.sendall(frame)
        kind, payload = other.frames_until_closed()[-1]
    assert kind == GOAWAY
    assert int.from_bytes(payload[4:8]) != 0


def test_a_silent_connection_is_closed(impatient):
    with socket.create_connection(("127.0.0.1", impatient.grpc_port), TIMEOUT_S) as silent:
        assert silent.recv(100) == b""


def test_a_peer_that_answers_no_ping_is_dropped(serve, models):
    server = serve(models, "--grpc-keepalive-time=50", "--grpc-keepalive-timeout=2000")
    with Connection(server) as connection:
        count = len(connection.events)
        connection.read_until(lambda: len(connection.events) >= count + 3)
        assert connection.call(ECHO).status == 0
        assert PING in dict(connection.frames_until_closed())


def test_an_old_connection_is_sent_away_and_then_closed(serve, models):
    server = serve(models, "--grpc-max-connection-age=2000", "--grpc-max-connection-age-grace=100")
    with Connection(server) as connection:
        stream = connection.open()
        connection.send(stream, HOLD, end=True)
        assert (GOAWAY, struct.pack(">II", stream, 0)) in connection.frames_until_closed()


def test_a_message_of_countless_fields_is_refused_before_it_fills_memory(serve, models):
    server = serve(models)
    request = service_pb2.TraceSettingRequest()
    request.settings["trace_level"].value.extend([""] * 1_500_000)
    with Connection(server) as connection:
        answer = connection.call(framed(request), "TraceSetting")
    assert answer.status == StatusCode.INVALID_ARGUMENT.value[0]
    assert "so many fields" in answer.message
