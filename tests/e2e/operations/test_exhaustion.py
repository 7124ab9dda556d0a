"""A machine that runs out of descriptors or disk, and then has them again. Accepting without
descriptors is in test_http_limits.py, and a download to a full disk in test_s3.py."""

import base64
import json
import os
import re
import resource
import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from harness import Server, onnx_models, wait_until
from harness.models import python_models
from harness.procfs import cpu_seconds
from harness.protocols import wire
from harness.services.traces import read_traces, trace_flags

ECHO = "/v2/models/echo/infer"
ECHO_BODY = wire.json_body([1])
PID = """
def execute(self, requests):
    return [answer(np.array([os.getpid()], np.int32)) for request in requests]
"""
INPUTS = {
    "python": {"name": "IN", "datatype": "INT32", "shape": [1], "data": [1]},
    "onnx": {"name": "INPUT0", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]},
}


@contextmanager
def limited(server, kind, value):
    before = resource.prlimit(server.pid, kind)
    resource.prlimit(server.pid, kind, (value, before[1]))
    try:
        yield
    finally:
        resource.prlimit(server.pid, kind, before)


def descriptors(server):
    return {int(name) for name in os.listdir(f"/proc/{server.pid}/fd")}


def leaving_free(server, count):
    taken = descriptors(server)
    free = [number for number in range(len(taken) + count + 1) if number not in taken]
    return limited(server, resource.RLIMIT_NOFILE, free[count])


def add_model(repository, kind):
    if kind == "onnx":
        return repository.add_onnx("m", onnx_models.identity())
    return repository.add_python("m", python_models.source(PID), python_models.config())


def ask(connection, path, body=None):
    """On a connection that the server has already accepted."""
    connection.send(wire.post(path, json.dumps(body or {}).encode()))
    return connection.reply()


def infer(connection, kind):
    return ask(connection, "/v2/models/m/infer", {"inputs": [INPUTS[kind]]})


@pytest.mark.parametrize("kind", ["onnx", "python"])
@pytest.mark.parametrize("reloading", [False, True])
def test_a_load_may_run_out_of_descriptors_at_any_step(serve, repository, kind, reloading):
    folder = add_model(repository, kind)
    flags = ["--load-model=m"] if reloading else []
    server = serve(repository, "--model-control-mode=explicit", *flags)
    for file in (folder / "1").glob("model.*"):
        os.utime(file, (1, 1))
    with wire.Connection(server) as connection:
        ask(connection, "/v2/repository/index").ok()
        for free in range(40):
            with leaving_free(server, free):
                reply = ask(connection, "/v2/repository/models/m/load")
            if reply.status == 200:
                break
            assert "Too many open files" in reply.error, free
            assert (infer(connection, kind).status == 200) == reloading
        assert (free > 0, reply.status) == (True, 200)
        infer(connection, kind).ok()


def test_polling_without_descriptors_unloads_nothing(serve, repository):
    add_model(repository, "onnx")
    server = serve(repository, "--model-control-mode=poll", "--repository-poll-secs=1")
    with wire.Connection(server) as connection:
        infer(connection, "onnx").ok()
        # Only the standard streams fit. A count of descriptors might include a poll's own.
        with limited(server, resource.RLIMIT_NOFILE, 3):
            server.wait_for_log("Too many open files.*ulimit -n")
            infer(connection, "onnx").ok()
        repository.add_identity("new")
        wait_until(lambda: server.get("/v2/models/new/ready").status == 200)
        infer(connection, "onnx").ok()


def test_a_worker_that_cannot_be_restarted_is_once_there_are_descriptors(serve, repository):
    add_model(repository, "python")
    server = serve(repository, "--model-control-mode=explicit")
    with ExitStack() as stack:
        # These take the low numbers, so that the worker's end frees none below the limit.
        for _ in range(20):
            connection = stack.enter_context(wire.Connection(server))
            ask(connection, "/v2/repository/index").ok()
        limit = len(descriptors(server))
        assert ask(connection, "/v2/repository/models/m/load").status == 200
        (worker,) = infer(connection, "python").ok()["outputs"][0]["data"]
        count = len(descriptors(server))
        with limited(server, resource.RLIMIT_NOFILE, limit):
            os.kill(worker, signal.SIGKILL)
            server.wait_for_log(r"Too many open files.*\n.*Restarting .* in 400 ms")
            reply = infer(connection, "python")
            assert (reply.status, "Too many open files" in reply.error) == (503, True)
            before = cpu_seconds(server.pid)
            time.sleep(0.5)  # The subject is that nothing happens.
            assert cpu_seconds(server.pid) - before < 0.1
        wait_until(lambda: infer(connection, "python").status == 200)
        assert len(descriptors(server)) == count


def room_for(server, path, size):
    """No file may grow past `size` bytes more than this one has."""
    return limited(server, resource.RLIMIT_FSIZE, path.stat().st_size + size)


class LoggingToFile(Server):
    def __init__(self, path, *arguments):
        super().__init__(*arguments, f"--log-file={path}")
        self.path = path

    def _wait_until_serving(self):
        wait_until(lambda: self.path.exists() and "is serving" in self.path.read_text())

    @property
    def http_port(self):
        return int(re.search(r"HTTPService at \S+:(\d+)", self.path.read_text())[1])


def test_a_log_without_room_says_so_and_then_what_it_lost(repository, tmp_path):
    path = tmp_path / "log"

    def log_a_line():
        body = wire.json_body([1], parameters={"hold": str(tmp_path / "absent")})
        server.post("/v2/models/probe/infer", body).ok()

    with LoggingToFile(path, wire.add_models(repository)) as server:
        with room_for(server, path, 10):
            for _ in range(3):
                log_a_line()
        server.wait_for_log(f"cannot write the log file '{path}'.*File too large")
        log_a_line()
        torn, notice, line = path.read_text().splitlines()[-3:]
    assert len(torn) == 10
    assert re.fullmatch(r"E.*\] the log could not be written, and lost 3 messages", notice)
    assert "holding" in line
    assert server.log.count("cannot write the log file") == 1


def test_an_access_log_without_room_goes_on_afterwards(serve, repository, tmp_path):
    path = tmp_path / "access"
    server = serve(wire.add_models(repository), f"--access-log={path}")
    with room_for(server, path, 10):
        server.post(ECHO, ECHO_BODY).ok()
        server.wait_for_log("cannot write the access log.*File too large")
    server.get("/v2").ok()
    server.stop()
    torn, line = path.read_text().splitlines()
    assert (len(torn), json.loads(line)["path"]) == (10, "/v2")


def test_a_trace_file_without_room_stays_whole_and_goes_on(serve, repository, tmp_path):
    path = tmp_path / "traces"
    flags = trace_flags(f"triton,file={path}", "rate=1", "level=TIMESTAMPS")
    server = serve(wire.add_models(repository), *flags)

    def traced():
        try:
            return [trace["request_id"] for trace in read_traces(path)]
        except (FileNotFoundError, json.JSONDecodeError):
            return None

    server.post(ECHO, wire.json_body([1], id="before")).ok()
    wait_until(lambda: traced() == ["before"])
    with room_for(server, path, 10):
        server.post(ECHO, wire.json_body([1], id="lost")).ok()
        server.wait_for_log("cannot write traces.*File too large")
        wait_until(lambda: traced() == ["before"])
    server.post(ECHO, wire.json_body([1], id="after")).ok()
    server.stop()
    assert traced() == ["before", "after"]


def test_an_upload_without_room_fails_and_leaves_nothing(serve, repository, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    server = serve(repository, "--model-control-mode=explicit", env={"TMPDIR": str(scratch)})
    model = base64.b64encode(onnx_models.identity().SerializeToString()).decode()
    body = {"parameters": {"config": '{"backend": "onnxruntime"}', "file:1/model.onnx": model}}
    with limited(server, resource.RLIMIT_FSIZE, 10):
        reply = server.post("/v2/repository/models/m/load", body)
    assert "no room for the file '1/model.onnx'; set TMPDIR" in reply.error
    assert not list(scratch.glob("thalassa-*"))
    assert server.post("/v2/repository/models/m/load", body).status == 200
