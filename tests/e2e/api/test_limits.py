"""The limits on tensors, nesting, streams and connections, and peers that are slow or idle.
Sizes are in test_http_limits.py and test_grpc_transport.py."""

import json
import resource
import select
import socket
import sys
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2
from tritonclient.utils import InferenceServerException

from harness import infer, make_inputs, wait_until
from harness.ports import HOST
from harness.protocols import grpc_wire, wire
from harness.protocols.grpc_wire import framed, infer_request
from harness.waiting import TIMEOUT_S

ECHO = "/v2/models/echo/infer"
LIVE = wire.head("GET", "/v2/health/live")
ONE = np.ones(1, np.uint8)
CALL = framed(infer_request("echo", ONE))
WATCH = {":path": "/grpc.health.v1.Health/Watch"}
GOAWAY = 7


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add_identity("two", datatype=["UINT8"] * 2)
    module_repository.add_identity("three", datatype=["UINT8"] * 3)
    return wire.add_models(module_repository)


@pytest.fixture(scope="module")
def server(module_serve, models):
    flags = ["--max-tensor-count=2", "--http-max-json-depth=6", "--grpc-max-streams=2"]
    return module_serve(models, *flags)


@pytest.fixture(scope="module")
def impatient(module_serve, models):
    return module_serve(models, "--idle-timeout-secs=3")


def inputs(count):
    return {f"INPUT{n}": ONE for n in range(count)}


def parameters(count):
    return {f"p{n}": n for n in range(count)}


@pytest.mark.parametrize("what", ["inputs", "requested outputs", "parameters"])
def test_the_tensor_count_is_exact(server, protocol, what):
    client = server.client(protocol)
    wanted = sys.modules[f"tritonclient.{protocol}"].InferRequestedOutput

    def ask(count):
        model, given = ("three", 3) if (what, count) == ("inputs", 3) else ("two", 2)
        outputs = [wanted(f"OUTPUT{n}") for n in range(count if "outputs" in what else 1)]
        extra = parameters(count) if what == "parameters" else None
        client.infer(model, make_inputs(client, inputs(given)), outputs=outputs, parameters=extra)

    ask(2)
    with pytest.raises(InferenceServerException, match=f"than 2 {what}.*--max-tensor-count"):
        ask(3)


def test_the_tensor_count_covers_generate(server):
    path = "/v2/models/echo/generate"
    assert server.post(path, {"INPUT0": 1} | parameters(2)).status == 200
    assert "--max-tensor-count" in server.post(path, {"INPUT0": 1} | parameters(3)).error


def test_the_tensor_count_can_be_raised(serve, models):
    body = wire.json_body([1], parameters=parameters(4097))
    assert "more than 4096 parameters" in serve(models).post(ECHO, body).error
    assert serve(models, "--max-tensor-count=4097").post(ECHO, body).status == 200


def nest(depth):
    return json.loads("[" * depth + "1" + "]" * depth)


TENSOR = {"name": "INPUT0", "datatype": "UINT8", "shape": [1]}


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (ECHO, lambda depth: {"inputs": [TENSOR | {"data": nest(depth - 3)}]}),
        (ECHO, lambda depth: {"inputs": [{"data": nest(depth - 3)} | TENSOR]}),
        (ECHO, lambda depth: {"inputs": [TENSOR | {"data": [1]}], "note": nest(depth - 1)}),
        ("/v2/models/echo/generate", lambda depth: {"INPUT0": nest(depth - 1)}),
        ("/v2/repository/index", lambda depth: {"note": nest(depth - 1)}),
    ],
)
def test_the_depth_is_exact(server, path, body):
    assert server.post(path, body(6)).status == 200
    reply = server.post(path, body(7))
    assert reply.status == 400
    assert "past 6 levels; flatten it, or raise --http-max-json-depth" in reply.error


@pytest.mark.parametrize(("method", "headers"), [("ModelStreamInfer", {}), ("", WATCH)])
def test_a_stream_too_many_is_refused_and_unary_calls_go_on(server, method, headers):
    with grpc_wire.Connection(server) as connection:
        first, _ = (connection.open("ModelStreamInfer") for _ in range(2))
        refused = connection.wait(connection.open(method, headers))
        assert refused.status == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]
        assert "--grpc-max-streams" in refused.message
        assert connection.call(CALL).status == 0
        connection.h2.reset_stream(first)
        assert connection.call(CALL, "ModelStreamInfer").status == 0
        assert connection.h2.remote_settings.max_concurrent_streams == 2 + 1024


def fill_connections(server, stack, count):
    held = [stack.enter_context(wire.Connection(server, LIVE)) for _ in range(count)]
    assert all("Connection" not in each.reply().headers for each in held)
    return held


def test_past_the_connection_limit_only_health_and_metrics_are_served(serve, models, protocol):
    # One loop, so that it has seen every held connection close once it serves a new one.
    server = serve(models, "--max-connections=3", "--loop-count=1")
    client = server.client(protocol)
    with ExitStack() as stack:
        held = fill_connections(server, stack, 3)
        for _ in range(40):  # More than may be refused at once.
            with pytest.raises(InferenceServerException, match=r"3 connections.*--max-connections"):
                infer(client, "echo", {"INPUT0": ONE})
        assert client.is_server_live()
        assert client.is_server_ready()
        assert client.is_model_ready("echo")
        assert wire.budget_used(server) == 0
        held[0].send(wire.post(ECHO, wire.json_body([1])))
        assert held[0].reply().status == 200
    wait_until(lambda: server.get("/v2").status == 200)
    assert infer(client, "echo", {"INPUT0": ONE})["OUTPUT0"] == ONE
    server.wait_for_log("refusing clients on port")


def test_silent_connections_past_the_limit_give_way_to_a_health_check(serve, models):
    server = serve(models, "--max-connections=1")
    with ExitStack() as stack:
        fill_connections(server, stack, 1)
        silent = [stack.enter_context(wire.Connection(server)) for _ in range(40)]
        assert server.get("/v2/health/ready").status == 200
        assert silent[0].has_ended()


def test_the_limit_holds_under_tls(serve, models, certificates):
    server = serve(models, *certificates.flags(), "--max-connections=1")
    request = wire.head("GET", "/v2")
    with wire.Connection(server, request, certificates.context()) as first:
        assert first.reply().status == 200
        with wire.Connection(server, request, certificates.context()) as second:
            assert "--max-connections" in second.reply().error


def test_by_default_connections_leave_descriptors_free(serve, models):
    limit = f"import os, resource, sys; resource.setrlimit({resource.RLIMIT_NOFILE}, (200, 200));"
    launcher = [sys.executable, "-c", limit + "os.execv(sys.argv[1], sys.argv[1:])"]
    server = serve(models, "--loop-count=1", launcher=launcher)
    with ExitStack() as stack:
        fill_connections(server, stack, 150)
        assert "150 connections" in server.get("/v2").error


def trickle(peer, send_byte):
    """Sends a byte every 50 ms, until the server has something to say."""
    for _ in range(int(TIMEOUT_S / 0.05)):
        if select.select([peer], [], [], 0.05)[0]:
            return
        send_byte()
    pytest.fail("the server went on waiting")


@pytest.mark.parametrize(
    "start", [LIVE[:-2] + b"A: ", wire.head("POST", ECHO, {"Content-Length": 10_000})]
)
def test_a_trickle_does_not_keep_an_http_request_alive(impatient, start):
    with wire.Connection(impatient, start) as connection:
        trickle(connection.socket, lambda: connection.send(b" "))
        reply = connection.reply()
    assert (reply.status, "--idle-timeout-secs" in reply.error) == (408, True)


def test_a_trickle_does_not_keep_a_grpc_call_alive(impatient):
    with grpc_wire.Connection(impatient) as connection:
        stream = connection.open()
        connection.send(stream, framed(bytes(10_000))[:10])
        connection.sync()
        trickle(connection.socket, lambda: connection.send(stream, b"\0"))
        assert "--idle-timeout-secs" in connection.wait(stream).message


def test_a_slow_body_that_keeps_coming_outlasts_the_timeout(impatient):
    parts = [b" " * 1000] * 30 + [wire.json_body([1])]
    start = wire.head("POST", ECHO, {"Content-Length": sum(map(len, parts))})
    message = framed(infer_request("echo", np.ones(30_900, np.uint8)))
    with wire.Connection(impatient, start) as http, grpc_wire.Connection(impatient) as connection:
        stream = connection.open()
        for n, part in enumerate(parts):
            assert not select.select([http.socket], [], [], 0.14)[0]
            http.send(part)
            connection.send(stream, message[n * 1000 : n * 1000 + 1000], end=n == 30)
        assert http.reply().status == 200
        assert connection.wait(stream).status == 0


def test_an_unused_grpc_connection_is_sent_away_and_its_client_comes_back(impatient):
    with grpc.insecure_channel(impatient.grpc_address) as channel:
        live = channel.unary_unary(grpc_wire.SERVICE + "ServerLive")
        assert service_pb2.ServerLiveResponse.FromString(live(b"")).live
        with grpc_wire.Connection(impatient) as connection:
            assert connection.call(CALL).status == 0
            assert GOAWAY in dict(connection.frames_until_closed())
        assert service_pb2.ServerLiveResponse.FromString(live(b"")).live


def test_the_metrics_port_times_out_too(impatient):
    with (
        socket.create_connection((HOST, impatient.metrics_port), TIMEOUT_S) as silent,
        socket.create_connection((HOST, impatient.metrics_port), TIMEOUT_S) as stalled,
    ):
        stalled.sendall(b"GET /metrics HTTP/1.1\r\n")
        assert silent.recv(100) == b""
        assert stalled.recv(100).startswith(b"HTTP/1.1 408")
