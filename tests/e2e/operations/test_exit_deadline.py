"""--exit-timeout-secs ends each thing that a stopping server may wait for."""

import os
import signal
import socket
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from harness import Server, infer, wait_until
from harness.models import python_models, unruly
from harness.ports import HOST
from harness.process import assert_no_sanitizer_report
from harness.procfs import children
from harness.services.s3 import MockS3, client_environment
from harness.services.traces import NO_PROXY, ROW, trace_flags
from harness.traffic import InFlight

EXPLICIT = "--model-control-mode=explicit"
CLIENTS, MODELS = "clients were still being served", "models were still running or unloading"
HANGS = """
def {}(self, *_):
    import time
    pb_utils.Logger.log_info("now stuck")
    time.sleep(3600)

def execute(self, requests):
    return [answer(value(request)) for request in requests]
"""


@contextmanager
def started(*arguments, **options):
    server = Server(*arguments, "--exit-timeout-secs=1", **options).__enter__()
    try:
        yield server
    finally:
        server.process.kill()


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def assert_expires(server, *stages):
    """An earlier stage may use up the one second on a busy machine."""
    workers = children(server.pid)
    server.process.popen.terminate()
    assert server.process.wait() == 1
    server.wait_for_log(f"Exit timeout expired: ({'|'.join([*stages, CLIENTS, MODELS])})")
    assert_no_sanitizer_report(server.log)
    wait_until(lambda: all(map(has_ended, workers)))


def add_hanging(repository, method):
    repository.add_python("m", python_models.source(HANGS.format(method)), python_models.config())


@pytest.mark.full
@pytest.mark.parametrize("mode", ["explicit", "poll", "demand"])
def test_a_load_in_progress(repository, mode):
    flags = {
        "explicit": [EXPLICIT],
        "poll": ["--model-control-mode=poll", "--repository-poll-secs=1"],
        "demand": [EXPLICIT, "--load-on-demand=true"],
    }[mode]
    with started(repository, *flags) as server:
        add_hanging(repository, "initialize")
        path = {"explicit": "/v2/repository/models/m/load", "demand": "/v2/models/m/infer"}
        request = InFlight(
            server, path.get(mode, "/v2/logging"), {"inputs": []} if mode == "demand" else {}
        )
        server.wait_for_log("now stuck")
        request.hang_up()
        assert_expires(server)


def test_an_unload_in_progress(repository):
    repository.add("m", 'backend: "stuck"')
    with started(repository, EXPLICIT, "--load-model=m") as server:
        server.post("/v2/repository/models/m/unload")
        assert_expires(server)


@pytest.mark.full
def test_a_worker_that_never_finalizes(repository):
    add_hanging(repository, "finalize")
    with started(repository) as server:
        assert_expires(server)


@pytest.mark.full
def test_a_worker_that_is_frozen(repository):
    add_hanging(repository, "unused")
    with started(repository) as server:
        for worker in children(server.pid):
            os.kill(worker, signal.SIGSTOP)
        assert_expires(server)


@pytest.mark.full
def test_a_pool_thread_in_a_readiness_check(repository):
    add_hanging(repository, "is_ready")
    with started(repository) as server, socket.create_connection((HOST, server.http_port)) as probe:
        probe.sendall(b"GET /v2/models/m/ready HTTP/1.1\r\nHost: localhost\r\n\r\n")
        server.wait_for_log("now stuck")
        server.process.popen.terminate()
        assert server.process.wait() == 0 or "Exit timeout expired" in server.log


@pytest.mark.full
def test_a_download_for_a_load_request(tmp_path):
    with MockS3() as store:
        store.objects["models/m/1/model.onnx"] = bytes(1000)
        env = client_environment(store.address, tmp_path, THALASSA_S3_TIMEOUT_SECS="3600")
        with started("s3://bucket/models", EXPLICIT, env=env) as server:
            store.meddle = lambda asked, answer: asked.key and replace(answer, cut_at=1, stall=True)
            request = InFlight(server, "/v2/repository/models/m/load", {})
            wait_until(lambda: any(each.key for each in store.requests))
            assert_expires(server)
            request.hang_up()


def test_a_trace_file_that_takes_nothing(repository, tmp_path):
    repository.add_identity("echo")
    os.mkfifo(tmp_path / "traces")
    flags = trace_flags(f"triton,file={tmp_path}/traces", "rate=1", "level=TIMESTAMPS")
    with started(repository, *flags) as server:
        infer(server.client("http"), "echo", ROW)
        assert_expires(server, "traces were still being written")


@pytest.mark.full
def test_a_collector_that_never_answers(repository):
    repository.add_identity("echo")
    with socket.create_server((HOST, 0)) as listener:
        url = f"opentelemetry,url=http://{HOST}:{listener.getsockname()[1]}/v1/traces"
        flags = trace_flags("mode=opentelemetry", url, "rate=1", "level=TIMESTAMPS")
        with started(repository, *flags, env=NO_PROXY) as server:
            infer(server.client("http"), "echo", ROW)
            assert_expires(server, "traces were still being written")


def test_a_reload_that_stalls(repository, certificates, tmp_path):
    key = tmp_path / "key"
    key.write_bytes(Path(certificates.key("server")).read_bytes())
    with started(repository, *certificates.flags("grpc"), f"--grpc-server-key={key}") as server:
        key.unlink()
        os.mkfifo(key)
        server.process.popen.send_signal(signal.SIGHUP)
        with key.open("w"):  # Returns once the server has opened it too.
            assert server.get("/v2/health/ready").status == 200
            assert_expires(server, "a key, certificate or log file was still being reloaded")


def test_an_exit_handler_of_a_library(repository):
    with started(unruly.add(repository)) as server:
        assert unruly.ask(server, then="hang_at_exit").status == 200
        assert_expires(server, "a library's exit handler was still running")
