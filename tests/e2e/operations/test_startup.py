"""A server's start and end: the table, the ports, the log, signals and exit statuses."""

import re
import resource
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

import numpy as np
import pytest

from harness import THALASSA, Server, infer, json_input, onnx_models, serve_and_fail, wait_until
from harness.ports import reserved_ports
from harness.process import Process, assert_no_sanitizer_report
from harness.server import serve_arguments

FOREVER_MS = 600_000
WARM_UP = """model_warmup { name: "w" batch_size: 1
    inputs { key: "INPUT0" value { data_type: TYPE_FP32 dims: [1] zero_data: true } } }"""
# A lone request waits in this queue until the server stops waiting for a fuller batch.
HOLD = f"dynamic_batching {{ max_queue_delay_microseconds: {FOREVER_MS * 1000} }}"
ROWS = np.arange(3, dtype=np.float32)


@contextmanager
def launch(*arguments):
    """A server that need not start, or end well."""
    process = Process([THALASSA, *serve_arguments(arguments)])
    try:
        yield process
    finally:
        process.kill()
    assert_no_sanitizer_report(process.log)


def pending(server):
    return server.metrics().value("nv_inference_pending_request_count")


def test_the_log_ends_with_models_and_ports(serve, repository):
    repository.add_identity("echo", versions=[1, 12], extra="version_policy { all {} }")
    repository.add_identity("longer_name")
    server = serve(repository)
    server.wait_for_log("/metrics$")
    assert [
        line.strip() for line in server.log.partition("Thalassa is serving")[2].splitlines()
    ] == [
        "2 models",
        "Model        Version  State",
        "echo         1        READY",
        "echo         12       READY",
        "longer_name  1        READY",
        "",
        f"HTTP     http://{server.http_address}",
        f"gRPC     {server.grpc_address}",
        f"Metrics  http://{server.metrics_address}/metrics",
    ]


@pytest.fixture
def half_broken(repository):
    repository.add_identity("good")
    repository.add_identity("bad", extra="max_batch_sise: 1")
    return repository


def test_a_failed_model_ends_the_start_after_the_table(half_broken):
    result = serve_and_fail(half_broken)
    assert result.status == 1
    assert re.search(r"^  bad .*UNAVAILABLE: .*max_batch_sise", result.log, re.MULTILINE)
    assert re.search(r"^  good +1 +READY$", result.log, re.MULTILINE)
    assert "1 model failed to load" in result.log
    assert "--exit-on-error=false" in result.log
    assert "Started" not in result.log


@pytest.mark.parametrize(("strict", "status"), [("true", 400), ("false", 200)])
def test_the_other_models_can_be_served(serve, half_broken, strict, status):
    server = serve(half_broken, "--exit-on-error=false", f"--strict-readiness={strict}")
    server.wait_for_log(r"is serving 1 model\n.*\n  bad .*UNAVAILABLE: .*max_batch_sise")
    assert server.get("/v2/models/good/ready").status == 200
    assert server.get("/v2/health/ready").status == status


def test_a_missing_path_is_named(tmp_path):
    result = serve_and_fail(tmp_path / "absent")
    assert result.status == 1
    assert str(tmp_path / "absent") in result.log


@pytest.fixture
def endless_load(repository):
    repository.add_identity(delay_ms=FOREVER_MS, extra=WARM_UP)
    return repository


@pytest.mark.parametrize("flag", ["--http-port", "--grpc-port", "--metrics-port"])
def test_a_taken_port_is_found_before_the_models_load(endless_load, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = serve_and_fail(endless_load, f"{flag}={port}")
    assert result.status == 1
    assert re.search(rf"127\.0\.0\.1:{port}: the port is already in use.*{flag}", result.log)


def test_one_port_for_two_services_is_refused(endless_load):
    result = serve_and_fail(endless_load, "--http-port=8123", "--metrics-port=8123")
    assert "--http-port and --metrics-port are both 8123" in result.log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_load(endless_load, number):
    with launch(endless_load) as process:
        process.wait_for_log("is starting")
        process.popen.send_signal(number)
        assert process.wait() == 128 + number


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_idle_clients_do_not_hold_up_the_exit(serve, repository, number):
    repository.add_identity()
    server = serve(repository, f"--exit-timeout-secs={FOREVER_MS}")
    assert server.grpc_client().is_server_live()
    with socket.create_connection(("127.0.0.1", server.http_port)):
        server.process.popen.send_signal(number)
        assert server.process.wait() == 0


@pytest.mark.concurrency
def test_requests_in_hand_are_answered_after_sigterm(serve, repository, protocol):
    repository.add_identity(delay_ms=300, max_batch_size=8, extra=HOLD)
    server = serve(repository)

    def ask():
        return infer(server.client(protocol), "identity", {"INPUT0": ROWS[None]})["OUTPUT0"]

    with ThreadPoolExecutor() as pool:
        answer = pool.submit(ask)
        wait_until(lambda: pending(server) == 1)
        server.process.popen.send_signal(signal.SIGTERM)
        np.testing.assert_array_equal(answer.result(), ROWS[None])
    assert server.process.wait() == 0
    assert "Thalassa has stopped" in server.log


@contextmanager
def stuck_in_shutdown(repository, *flags):
    """A server that got SIGTERM while it holds a request which will never be answered."""
    repository.add_identity(delay_ms=FOREVER_MS, max_batch_size=8, extra=HOLD)
    server = Server()

    def ask():
        with suppress(OSError, HTTPException):
            server.post("/v2/models/identity/infer", {"inputs": [json_input("INPUT0", ROWS[None])]})

    with ThreadPoolExecutor() as pool, launch(repository, *flags) as server.process:
        server.wait_for_log("Thalassa is serving")
        pool.submit(ask)
        wait_until(lambda: pending(server) == 1)
        server.process.popen.send_signal(signal.SIGTERM)
        server.wait_for_log("Got SIGTERM")
        yield server


def test_the_exit_timeout_gives_status_1(repository):
    with stuck_in_shutdown(repository, "--exit-timeout-secs=1") as server:
        assert server.process.wait() == 1
    assert re.search("Exit timeout expired.*--exit-timeout-secs", server.log)


def test_the_exit_timeout_covers_unloading(repository):
    repository.add("m", 'backend: "stuck"')
    with launch(repository, "--exit-timeout-secs=1") as process:
        process.wait_for_log("Thalassa is serving")
        process.popen.send_signal(signal.SIGTERM)
        assert process.wait() == 1
    assert "Exit timeout expired: models were still running or unloading" in process.log


def test_a_stopping_server_takes_no_connections_and_a_second_signal_ends_it(repository):
    def is_closed(port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) != 0

    with reserved_ports(2) as (http, grpc):
        flags = f"--http-port={http}", f"--grpc-port={grpc}", f"--exit-timeout-secs={FOREVER_MS}"
        with stuck_in_shutdown(repository, *flags) as server:
            wait_until(lambda: is_closed(http) and is_closed(grpc))
            server.process.popen.send_signal(signal.SIGINT)
            assert server.process.wait() == 128 + signal.SIGINT


def test_sigpipe_is_ignored(serve, repository):
    status = Path(f"/proc/{serve(repository).pid}/status").read_text()
    assert int(re.search(r"SigIgn:\s+(\w+)", status)[1], 16) >> (signal.SIGPIPE - 1) & 1


def test_no_library_comes_from_the_current_directory(serve, repository, tmp_path):
    """The current directory may be a model's folder, fresh from a download."""
    for name in ("libuv.so.1", "libc.so.6", "libdl.so.2", "libstdc++.so.6", "libgcc_s.so.1"):
        (tmp_path / name).write_text("not a library")
    repository.add_onnx("m", onnx_models.dense((2, 2)))
    assert serve(repository, cwd=tmp_path).get("/v2/models/m/ready").status == 200


def test_the_descriptor_limit_is_raised(serve, repository):
    server = serve(repository, launcher=["sh", "-c", 'ulimit -S -n 128 && exec "$@"', "sh"])
    soft, hard = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    assert soft == hard > 128


@pytest.mark.parametrize(
    ("name", "stamp"),
    [("default", r"I\d{4} \d\d:\d\d:\d\d\.\d{6}"), ("ISO8601", r"\d{4}-\d\d-\d\dT[\d:]{8}Z I")],
)
def test_log_format(serve, repository, name, stamp):
    server = serve(repository, f"--log-format={name}")
    assert re.search(rf"^{stamp} {server.pid}\] Thalassa is serving", server.log, re.MULTILINE)


def test_the_log_file_is_appended_to_and_a_failure_still_shows(half_broken, tmp_path):
    path = tmp_path / "server.log"
    path.write_text("earlier\n")
    result = serve_and_fail(half_broken, f"--log-file={path}")
    assert re.fullmatch("thalassa: 1 model failed to load.*\n", result.log)
    assert path.read_text().startswith("earlier\n")
    assert "UNAVAILABLE" in path.read_text()


@pytest.mark.parametrize(("level", "letters"), [("info", "EW"), ("warning", "EI"), ("error", "IW")])
def test_each_log_level_can_be_turned_off(half_broken, level, letters):
    result = serve_and_fail(half_broken, f"--log-{level}=false", "--trace-rate=1")
    assert set(re.findall(r"^([EWI])\d{4} ", result.log, re.MULTILINE)) == set(letters)


def test_verbose_adds_the_limits(serve, repository):
    assert "event loop" not in serve(repository).log
    server = serve(repository, "--log-verbose=1", "--loop-count=2", "--byte-budget=1M")
    assert "2 event loops and a byte budget of 1048576" in server.log
