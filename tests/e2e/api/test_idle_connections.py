"""Idle connections at the descriptor limit. test_limits.py has what a full server refuses.

Were each to hold its place for its three seconds, a probe behind them would outlast TIMEOUT_S."""

import os
import resource
import socket
from contextlib import ExitStack

import pytest

from harness import wait_until
from harness.models import python_models
from harness.ports import HOST
from harness.protocols import grpc_wire, wire
from harness.waiting import TIMEOUT_S

pytestmark = pytest.mark.concurrency

DESCRIPTORS = 512
LIMITED = ["prlimit", f"--nofile={DESCRIPTORS}"]
CROWD = 600
LIVE = wire.head("GET", "/v2/health/live")
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])
EMPTY = """
def execute(self, requests):
    return []
"""
GATED = """
def is_ready(self):
    while os.path.exists({gate!r}):
        print("asked", flush=True)
        time.sleep(0.01)
    return True
"""


@pytest.fixture(scope="module", autouse=True)
def many_descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (before[1], before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.fixture(scope="module")
def models(module_repository):
    return wire.add_models(module_repository)


def crowd(stack, port, data=b"", count=CROWD):
    for _ in range(count):
        stack.enter_context(socket.create_connection((HOST, port), TIMEOUT_S)).sendall(data)


def assert_healthy(server):
    for protocol in ("http", "grpc"):
        client = server.client(protocol)
        options = {"client_timeout": TIMEOUT_S} if protocol == "grpc" else {}
        assert client.is_server_live(**options)
        assert client.is_server_ready(**options)
    assert server.metrics().families


@pytest.mark.parametrize(
    ("http", "grpc"),
    [(b"", b""), (LIVE[:9], PREFACE[:9]), (LIVE, PREFACE)],
    ids=["silent", "stalled", "kept alive"],
)
def test_every_port_answers_and_no_request_is_dropped(serve, models, tmp_path, http, grpc):
    server = serve(models, launcher=LIMITED)
    upload = wire.post("/v2/models/echo/infer", wire.json_body([1]))
    with ExitStack() as stack:
        running, resting = (stack.enter_context(wire.Connection(server)) for _ in range(2))
        uploading = stack.enter_context(wire.Connection(server, upload[:-5]))
        channel = stack.enter_context(grpc_wire.Connection(server))
        stream = channel.open("ModelStreamInfer")
        channel.sync()
        with wire.holding(server, running, tmp_path / "gate"):
            crowd(stack, server.http_port, http)
            crowd(stack, server.grpc_port, grpc, 200)
            crowd(stack, server.metrics_port, http, 200)
            assert_healthy(server)
        uploading.send(upload[-5:])
        resting.send(upload)
        assert [each.reply().status for each in (running, uploading, resting)] == [200] * 3
        channel.send(stream, b"", end=True)
        assert channel.wait(stream).status == 0


def test_probes_pass_with_tls(serve, models, certificates):
    server = serve(models, *certificates.flags(), "--max-connections=1", launcher=LIMITED)
    with ExitStack() as stack:
        for protocol, port in [("http", server.http_port), ("grpc", server.grpc_port)]:
            crowd(stack, port, count=200)
            assert certificates.client(server, protocol).is_server_ready()


def test_a_check_over_the_limit_is_not_closed_while_it_runs(serve, repository, tmp_path):
    gate = tmp_path / "gate"
    source = "import os, time\n" + python_models.source(EMPTY + GATED.format(gate=str(gate)))
    repository.add_python("m", source, python_models.config())
    server = serve(repository, "--max-connections=1", launcher=LIMITED)
    with ExitStack() as stack:
        assert stack.enter_context(wire.Connection(server, LIVE)).reply().status == 200
        gate.touch()
        check = stack.enter_context(wire.Connection(server, wire.head("GET", "/v2/models/m/ready")))
        server.wait_for_log("asked")
        crowd(stack, server.http_port, count=100)
        assert server.get("/v2/health/live").status == 200
        gate.unlink()
        assert check.reply().headers["Connection"] == "close"


@pytest.mark.parametrize("taken", [0, 250], ids=["by clients", "by something else"])
def test_a_load_still_has_descriptors(serve, repository, taken):
    repository.add_python("m", python_models.source(EMPTY), python_models.config())
    inherit = f'for ((i = 0; i < {taken}; i++)); do exec {{fd}}</dev/null; done; exec "$@"'
    flags = ["--model-control-mode=explicit", "--max-connections=100000"]
    server = serve(repository, *flags, launcher=[*LIMITED, "bash", "-c", inherit, "bash"])
    assert "--max-connections=100000 is lowered to 384" in server.log
    with ExitStack() as stack:
        admin = stack.enter_context(wire.Connection(server))
        crowd(stack, server.http_port)
        assert_healthy(server)
        admin.send(wire.post("/v2/repository/models/m/load", b""))
        assert admin.reply().status == 200
    wait_until(lambda: server.get("/v2/models/m").status == 200)


def test_health_passes_with_no_descriptor_left(serve, models):
    server = serve(models, "--allow-cpu-metrics=false")
    limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    few = len(os.listdir(f"/proc/{server.pid}/fd")) + 4
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (few, limits[1]))
    with ExitStack() as stack:
        for port in (server.http_port, server.grpc_port, server.metrics_port):
            crowd(stack, port, count=100)
        assert_healthy(server)
        assert "ulimit -n" in server.get("/v2").error
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
    wait_until(lambda: server.get("/v2").status == 200)
