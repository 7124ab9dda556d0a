"""`thalassa.serve` runs a server in the background of a notebook."""

import json
import os
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

import thalassa
from harness import BUILD, ROOT, infer, serve_and_fail, wait_until
from harness.environments import add_model
from harness.models import python_models
from harness.ports import reserved_ports
from harness.process import Process, assert_no_sanitizer_report, environment

ROWS = np.ones((2, 4), np.float32)
KERNEL = """
import os, signal, sys, thalassa
server = thalassa.serve(sys.argv[1])
pid, url = server.pid, server.url
del server
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
if child := os.fork():
    print("started", pid, url, child, flush=True)
    signal.sigwait([signal.SIGINT])
    print("interrupted", flush=True)
signal.alarm(100)
signal.pause()
"""


@pytest.fixture(autouse=True)
def the_build_is_on_the_path(monkeypatch):
    for name, value in environment({"PATH": f"{BUILD}/bin:{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def echo(repository):
    repository.add_identity("echo", dims=[4], max_batch_size=8)
    return str(repository)


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as reply:
        return reply.read().decode()


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_it_is_ready_at_once_and_stops_cleanly(echo):
    with thalassa.serve(Path(echo)) as server, thalassa.serve(echo) as second:
        assert server.url != second.url
        assert server.url == f"http://{server.http_address}" in repr(server)
        with tritonclient.grpc.InferenceServerClient(server.grpc_address) as grpc:
            for client in (grpc, tritonclient.http.InferenceServerClient(server.http_address)):
                outputs = infer(client, "echo", {"INPUT0": ROWS})
                np.testing.assert_array_equal(outputs["OUTPUT0"], ROWS)
        assert "nv_inference_count" in get(server.metrics_url)
    assert not is_running(server.pid)
    assert "Thalassa has stopped" in server.log
    assert_no_sanitizer_report(server.log)
    server.stop()


def test_keywords_are_flags_and_no_log_is_needed(echo, repository):
    repository.add_identity("other")
    flags = {"model_control_mode": "explicit", "load_model": ["echo", "other"]}
    with (
        reserved_ports(1) as (port,),
        thalassa.serve(echo, "--log-info=0", http_port=port, allow_grpc=False, **flags) as server,
    ):
        assert server.url == f"http://127.0.0.1:{port}"
        assert json.loads(get(f"{server.url}/v2/models/other"))["name"] == "other"
        with pytest.raises(thalassa.ServerError, match="--allow-grpc=false"):
            print(server.grpc_address)


def test_models_run_on_the_notebooks_python(repository, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", "/elsewhere")
    add_model(repository)
    with thalassa.serve(str(repository)) as server:
        assert f"at {sys.executable} (from --python)" in server.log


def test_the_load_error_is_shown(repository):
    repository.add_python("broken", "import no_such_package", python_models.config())
    with pytest.raises(thalassa.ServerError, match="did not start") as caught:
        thalassa.serve(str(repository))
    assert "No module named 'no_such_package'" in str(caught.value)
    assert "is starting" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "words"), [(["/nowhere"], "'/nowhere'"), (["--exampel"], "--example")]
)
def test_a_refusal_is_shown(arguments, words):
    with pytest.raises(thalassa.ServerError, match=words):
        thalassa.serve(*arguments)


def test_a_start_that_takes_too_long_leaves_no_process(repository):
    repository.add_python("slow", "import signal; signal.pause()", python_models.config())
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    before = children.read_text()
    with pytest.raises(thalassa.ServerError, match="not ready in 0.3 s"):
        thalassa.serve(str(repository), timeout=0.3)
    assert children.read_text() == before


def test_a_server_that_died_is_reported(echo):
    with pytest.raises(thalassa.ServerError, match="status -9"), thalassa.serve(echo) as server:
        os.kill(server.pid, signal.SIGKILL)


def test_it_outlives_an_interrupt_and_dies_with_the_kernel_despite_a_fork(echo):
    kernel = Process([sys.executable, "-c", KERNEL, echo], {"PYTHONPATH": str(ROOT / "python")})
    try:
        pid, url, child = kernel.wait_for_log(r"^started (\d+) (\S+) (\d+)\n").groups()
        os.killpg(kernel.popen.pid, signal.SIGINT)
        kernel.wait_for_log("interrupted")
        assert get(f"{url}/v2/health/ready") == ""
        os.kill(kernel.popen.pid, signal.SIGKILL)
        wait_until(lambda: not is_running(pid), "the server to stop")
        assert is_running(child)
    finally:
        kernel.kill()


def test_the_flag_refuses_what_is_no_socket(echo):
    assert "descriptor 99 is not a socket" in serve_and_fail(echo, "--launcher-fd=99").log


def test_a_worker_does_not_pay_for_it():
    command = [sys.executable, "-X", "importtime", "-c", "import thalassa"]
    imports = subprocess.run(command, cwd=ROOT / "python", capture_output=True, text=True).stderr
    assert re.findall(r"thalassa\S*", imports) == ["thalassa"]
