"""A running server on ports of the kernel's choice, and ways to talk to it."""

import signal
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from re import Match
from typing import Any, NamedTuple, Self

import tritonclient.grpc
import tritonclient.http

from .metrics import Metrics
from .paths import DEPS, INSTALL, TEST_BACKENDS, THALASSA, TRITONSERVER
from .ports import HOST
from .process import Process, assert_no_sanitizer_report
from .reply import Reply, send
from .repository import Repository
from .waiting import TIMEOUT_S

START_TIMEOUT_S = 90.0  # Each Python model costs two starts of an interpreter.
DEFAULT_FLAGS = {
    "--host": HOST,
    "--http-port": "0",
    "--grpc-port": "0",
    "--metrics-port": "0",
    "--backend-directory": str(TEST_BACKENDS),
}
# A fresh install has this ONNX Runtime, while the tests' Python has a wheel that would come first.
# A later setting wins, so SEARCH_FOR_ONNX_RUNTIME undoes this one.
OUR_ONNX_RUNTIME = f"--backend-config=onnxruntime,library={DEPS}/lib/libonnxruntime.so.1"
SEARCH_FOR_ONNX_RUNTIME = "--backend-config=onnxruntime,library="

# Put last, these keep any command line on this machine and off its usual ports.
LOCAL_PORTS = [f"--{each}-address={HOST}" for each in ("http", "grpc", "metrics")]
LOCAL_PORTS += [f"--{each}-port=0" for each in ("http", "grpc", "metrics")]

Argument = str | Path | Repository


def serve_arguments(arguments: Sequence[Argument], loop_count: int | None = None) -> list[str]:
    """`serve`, the paths and flags given, then each default flag that they do not set."""
    given = [str(argument) for argument in arguments]
    named = {argument.partition("=")[0] for argument in given}
    defaults = DEFAULT_FLAGS | ({"--loop-count": str(loop_count)} if loop_count else {})
    added = [word for flag in defaults.items() if flag[0] not in named for word in flag]
    return ["serve", SEARCH_FOR_ONNX_RUNTIME if INSTALL else OUR_ONNX_RUNTIME, *given, *added]


class Server:
    """`thalassa serve ARGUMENTS...` as a context manager. Leaving it checks for a clean exit.

    `launcher` goes in front of the command, as in `["taskset", "-c", "0"]`.
    """

    def __init__(
        self,
        *arguments: Argument,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        launcher: Sequence[str] = (),
        loop_count: int | None = None,
    ) -> None:
        self.command = [*launcher, str(THALASSA), *serve_arguments(arguments, loop_count)]
        self._env = env
        self._cwd = cwd
        self._clients = ExitStack()

    def __enter__(self) -> Self:
        self.process = Process(self.command, self._env, self._cwd)
        try:
            self._wait_until_serving()
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _wait_until_serving(self) -> None:
        self.wait_for_log("Thalassa is serving", timeout=START_TIMEOUT_S)

    def stop(self, signal_number: int = signal.SIGTERM) -> None:
        """Ends the server, if it still runs. It must exit with 0 and no sanitizer report."""
        try:
            self._clients.close()
        finally:
            self.process.popen.send_signal(signal_number)
            status = self.process.wait()
        assert_no_sanitizer_report(self.log)
        assert status == 0, f"the server ended with status {status}:\n{self.log}"

    @property
    def pid(self) -> int:
        return self.process.popen.pid

    @property
    def log(self) -> str:
        return self.process.log

    def wait_for_log(self, pattern: str, since: int = 0, timeout: float = TIMEOUT_S) -> Match[str]:
        """Waits for a match after `since`, which is an earlier `len(log)`."""
        return self.process.wait_for_log(pattern, since, timeout)

    def _port(self, service: str) -> int:
        return int(self.wait_for_log(rf"Started {service} at \S+:(\d+)", timeout=0)[1])

    @property
    def http_port(self) -> int:
        return self._port("HTTPService")

    @property
    def grpc_port(self) -> int:
        return self._port("GRPCInferenceService")

    @property
    def metrics_port(self) -> int:
        return self._port("Metrics Service")

    @property
    def http_address(self) -> str:
        return f"{HOST}:{self.http_port}"

    @property
    def grpc_address(self) -> str:
        return f"{HOST}:{self.grpc_port}"

    @property
    def metrics_address(self) -> str:
        return f"{HOST}:{self.metrics_port}"

    def http_client(self, **options: Any) -> Any:
        """A new tritonclient. It is built on gevent: use it only on the thread that made it."""
        return tritonclient.http.InferenceServerClient(self.http_address, **options)

    def grpc_client(self, **options: Any) -> Any:
        """A new tritonclient, closed with the server."""
        client = tritonclient.grpc.InferenceServerClient(self.grpc_address, **options)
        self._clients.callback(client.close)
        return client

    def client(self, protocol: str) -> Any:
        """A tritonclient for "http" or "grpc"."""
        return {"http": self.http_client, "grpc": self.grpc_client}[protocol]()

    def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Reply:
        """Sends bytes and text as they are, and any other body as JSON."""
        return send(self.http_address, method, path, body, headers)

    def get(self, path: str, headers: Mapping[str, str] | None = None) -> Reply:
        return self.request("GET", path, None, headers)

    def post(self, path: str, body: Any = b"", headers: Mapping[str, str] | None = None) -> Reply:
        return self.request("POST", path, body, headers)

    def stats(self, model: str, version: int | str | None = None) -> Any:
        """The statistics of one version, which may go unnamed when only one is loaded."""
        suffix = "" if version is None else f"/versions/{version}"
        (stats,) = self.get(f"/v2/models/{model}{suffix}/stats").ok()["model_stats"]
        return stats

    def metrics(self) -> Metrics:
        reply = send(self.metrics_address, "GET", "/metrics")
        assert reply.status == 200, reply.body
        return Metrics(reply.text)


def tritonserver(*arguments: Argument, env: Mapping[str, str] | None = None) -> Server:
    """The binary under Triton's name, with exactly these arguments."""
    server = Server(env=env)
    server.command = [str(TRITONSERVER), *map(str, arguments)]
    return server


class Exit(NamedTuple):
    status: int
    log: str  # Both stdout and stderr.


def run_thalassa(*arguments: Argument, env: Mapping[str, str] | None = None) -> Exit:
    """Runs `thalassa ARGUMENTS...` to its end, with no flag added."""
    process = Process([THALASSA, *map(str, arguments)], env)
    status = process.wait()
    assert_no_sanitizer_report(process.log)
    assert status >= 0, f"killed by signal {-status}:\n{process.log}"
    return Exit(status, process.log)


def serve_and_fail(*arguments: Argument, env: Mapping[str, str] | None = None) -> Exit:
    """Starts a server that must refuse to serve, without crashing."""
    result = run_thalassa(*serve_arguments(arguments), env=env)
    assert result.status != 0, f"expected a failure, but the exit status is 0:\n{result.log}"
    return result
