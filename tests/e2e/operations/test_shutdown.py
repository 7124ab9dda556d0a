"""SIGTERM: readiness fails, the grace period passes, clients are sent away, and work drains."""

import struct
import time
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from tritonclient.grpc import service_pb2

from harness import infer
from harness.protocols import grpc_wire, wire
from harness.protocols.grpc_wire import framed, infer_request
from harness.server import Server
from harness.waiting import TIMEOUT_S

DATA, PING, GOAWAY = 0, 6, 7
END_STREAM = ACK = 1
ANY_STREAM = 2**31 - 1
PAYLOAD = np.arange(40_000).astype(np.uint8)
SERVING, NOT_SERVING = 1, 2
NOTICE_S = 0.48  # The server waits 500 ms for its ping's answer, by a coarse clock.


@pytest.fixture(scope="module")
def models(module_repository):
    return wire.add_models(module_repository)


class Frames:
    """Takes over a connection, because h2 does nothing more once it has seen a GOAWAY."""

    def __init__(self, connection):
        connection.sync()
        self.socket = connection.socket
        self.file = self.socket.makefile("rb")

    def send(self, kind, flags, stream, payload, after=b""):
        header = len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream)
        self.socket.sendall(after + header + payload)

    def __iter__(self):
        while header := self.file.read(9):
            kind, _, stream = struct.unpack(">BBI", header[3:])
            yield kind, stream, self.file.read(int.from_bytes(header[:3]))

    def next(self, kind):
        return next(payload for each, _, payload in self if each == kind)

    def bodies(self):
        """What each stream gets until the server closes the connection."""
        bodies = {}
        for kind, stream, payload in self:
            if kind == DATA:
                bodies[stream] = bodies.get(stream, b"") + payload
            elif kind == GOAWAY:
                self.last_goaway, self.last_goaway_time = payload, time.monotonic()
        self.file.close()
        return bodies


@pytest.mark.concurrency
@pytest.mark.parametrize("secure", [False, True], ids=["plain", "tls"])
def test_running_and_half_uploaded_requests_succeed(serve, models, certificates, tmp_path, secure):
    server = serve(models, *(certificates.flags() if secure else []))
    tls = certificates.context() if secure else None
    gate = tmp_path / "gate"
    upload = wire.post("/v2/models/echo/infer", *wire.binary_body(PAYLOAD.tobytes()))
    message = framed(infer_request("echo", PAYLOAD))
    with ExitStack() as stack:
        running = stack.enter_context(wire.Connection(server, tls=tls))
        uploading = stack.enter_context(wire.Connection(server, upload[:20_000], tls))
        mute = stack.enter_context(wire.Connection(server))
        channel = stack.enter_context(grpc_wire.Connection(server, tls))
        with wire.holding(server, running, gate):
            queued, unary, stream = channel.open(), channel.open(), channel.open("ModelStreamInfer")
            channel.send(queued, framed(infer_request("probe", PAYLOAD[:1])), end=True)
            channel.send(unary, message[:20_000])
            channel.send(stream, message[:20_000])
            frames = Frames(channel)

            server.process.popen.terminate()
            assert frames.next(GOAWAY) == struct.pack(">II", ANY_STREAM, 0)
            frames.send(PING, ACK, 0, frames.next(PING))
            assert frames.next(GOAWAY) == struct.pack(">II", stream, 0)
            assert mute.has_ended()

        uploading.send(upload[20_000:])
        frames.send(DATA, END_STREAM, unary, message[20_000:])
        frames.send(DATA, 0, stream, message[20_000:])
        assert running.reply().ok()["model_name"] == "probe"
        reply = uploading.reply()
        assert (reply.status, reply.body[-PAYLOAD.size :]) == (200, PAYLOAD.tobytes())
        bodies = frames.bodies()
    assert service_pb2.ModelInferResponse.FromString(bodies[queued][5:]).model_name == "probe"
    assert PAYLOAD.tobytes() in bodies[unary]
    assert PAYLOAD.tobytes() in bodies[stream]
    assert server.process.wait() == 0


def test_a_call_that_crosses_the_first_goaway_is_served(serve, models):
    server = serve(models)
    with grpc_wire.Connection(server) as channel:
        frames = Frames(channel)
        stream = channel.open()
        channel.h2.send_data(stream, framed(infer_request("echo", PAYLOAD[:100])), end_stream=True)
        start = time.monotonic()
        server.process.popen.terminate()
        frames.send(PING, ACK, 0, frames.next(PING), after=channel.h2.data_to_send())
        body = frames.bodies().get(stream)
        if body is None:
            assert frames.last_goaway == bytes(8)
            assert frames.last_goaway_time - start > NOTICE_S, "a call that was in time was refused"
        else:
            assert PAYLOAD[:100].tobytes() in body
    assert server.process.wait() == 0


def test_a_client_that_ignores_the_goaway_does_not_hold_up_the_exit(serve, models):
    server = serve(models)
    with grpc_wire.Connection(server) as channel:
        server.process.popen.terminate()
        assert channel.frames_until_closed()[-1] == (GOAWAY, bytes(8))
    assert server.process.wait() == 0


def test_readiness_fails_at_once_and_serving_goes_on(models):
    server = Server(models, "--shutdown-grace-secs=600").__enter__()
    live = wire.head("GET", "/v2/health/live")
    with ExitStack() as stack:
        stack.callback(server.process.kill)
        channel = stack.enter_context(grpc.insecure_channel(server.grpc_address))
        health = health_pb2_grpc.HealthStub(channel)
        watch = health.Watch(health_pb2.HealthCheckRequest(), timeout=TIMEOUT_S)
        assert next(watch).status == SERVING
        kept = stack.enter_context(wire.Connection(server, live))
        assert kept.reply().headers["Connection"] is None

        server.process.popen.terminate()
        server.wait_for_log("No longer ready; serving for another 600 s")
        assert next(watch).status == NOT_SERVING
        assert health.Check(health_pb2.HealthCheckRequest()).status == NOT_SERVING
        for client in server.http_client(), stack.enter_context(server.grpc_client()):
            assert not client.is_server_ready()
            assert not client.is_model_ready("echo")
            assert client.is_server_live()
            assert np.array_equal(infer(client, "echo", {"INPUT0": PAYLOAD})["OUTPUT0"], PAYLOAD)
        kept.send(live)
        reply = kept.reply()
        assert (reply.status, reply.headers["Connection"]) == (200, "close")

        server.process.popen.terminate()
        assert server.process.wait() == 143


def test_the_grace_period_ends_and_is_no_part_of_the_exit_timeout(serve, models):
    server = serve(models, "--shutdown-grace-secs=2", "--exit-timeout-secs=2")
    server.process.popen.terminate()
    assert server.process.wait() == 0
    assert "Thalassa has stopped" in server.log
