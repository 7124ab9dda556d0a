"""Runs a server in the background of a notebook or a script.

The server and this process share a socket (--launcher-fd). The server sends its addresses there
once it is serving. It stops when our end closes, which happens however this process ends.
"""

from __future__ import annotations

import os
import re
import socket
import subprocess
import sys
import tempfile
import weakref
from typing import IO, Union

from . import _program

StrPath = Union[str, "os.PathLike[str]"]

FREE_PORTS = ["--http-port=0", "--grpc-port=0", "--metrics-port=0"]
STOP_PATIENCE_S = 60
LOG_TAIL_CHARACTERS = 8000

_lifelines: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _drop_lifelines() -> None:
    """A forked child, as multiprocessing makes, must not keep a server alive."""
    for lifeline in _lifelines:
        lifeline.close()


os.register_at_fork(after_in_child=_drop_lifelines)


class ServerError(RuntimeError):
    """The server did not start, or did not stop cleanly. The message quotes its log."""


def _flags(name: str, value: object) -> list[str]:
    flag = "--" + name.replace("_", "-")
    values = value if isinstance(value, (list, tuple)) else [value]
    return [f"{flag}={str(it).lower() if isinstance(it, bool) else it}" for it in values]


class Server:
    """A running server, which `serve` starts. It runs until `stop`, or until Python ends."""

    def __init__(self, program: str, arguments: list[str], log: IO[bytes]) -> None:
        self._urls: dict[str, str] = {}
        self._log = log  # It stays open, since it is read after `stop` too.
        weakref.finalize(self, self._log.close)
        self._lifeline, theirs = socket.socketpair()
        _lifelines.add(self._lifeline)
        with theirs:
            # In a session of its own: interrupting a cell signals the kernel's process group.
            self._process = subprocess.Popen(
                [program, "serve", f"--launcher-fd={theirs.fileno()}", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        _running.add(self)

    def _wait_until_serving(self, timeout: float | None) -> None:
        self._lifeline.settimeout(timeout)
        try:
            with self._lifeline.makefile() as lines:
                for line in lines:
                    if line == "\n":
                        return
                    label, url = line.split()
                    self._urls[label] = url
        except socket.timeout:
            raise self._fail(f"was not ready in {timeout} s; raise `timeout`") from None
        self._end()
        raise self._fail(f"did not start (exit status {self._process.returncode})")

    def _fail(self, what: str) -> ServerError:
        """Shows the log from its first error on, or else its end."""
        log = self.log
        error = re.search(r"^E\d{4} ", log, re.MULTILINE)
        shown = log[error.start() :] if error else log[-LOG_TAIL_CHARACTERS:]
        return ServerError(f"the server {what}:\n{shown.rstrip()}")

    def _end(self) -> None:
        _running.discard(self)
        self._lifeline.close()
        try:
            self._process.wait(STOP_PATIENCE_S)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _url(self, label: str) -> str:
        if label not in self._urls:
            raise ServerError(f"the server was started with --allow-{label.lower()}=false")
        return self._urls[label]

    @property
    def url(self) -> str:
        """Such as http://127.0.0.1:40123, where the console is too."""
        return self._url("HTTP")

    @property
    def http_address(self) -> str:
        """HOST:PORT, as `tritonclient.http` takes it."""
        return self.url.partition("://")[2]

    @property
    def grpc_address(self) -> str:
        return self._url("gRPC")

    @property
    def metrics_url(self) -> str:
        return self._url("Metrics") + "/metrics"

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log(self) -> str:
        """All that the server and its models have written so far."""
        fd = self._log.fileno()
        return os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="replace")

    def stop(self) -> None:
        """Lets requests finish, and raises if the server failed. A second call does nothing."""
        if self in _running:
            self._end()
            if self._process.returncode != 0:
                raise self._fail(f"ended with status {self._process.returncode}")

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        serving = self._process.poll() is None
        return f"<thalassa.Server {' '.join(self._urls.values()) if serving else 'stopped'}>"


# Keeps each server alive: a cell that drops its result must not thereby stop the server.
_running: set[Server] = set()


def launch(program: str, arguments: list[str], log: IO[bytes], timeout: float | None) -> Server:
    """Starts a server on free ports and waits until it serves. Takes `log`, a read-write file."""
    server = Server(program, [*FREE_PORTS, f"--python={sys.executable}", *arguments], log)
    try:
        server._wait_until_serving(timeout)
    except BaseException:
        server._end()
        raise
    return server


def serve(*arguments: StrPath, timeout: float | None = None, **flags: object) -> Server:
    """Starts `thalassa serve ARGUMENTS...`, and returns once its models are ready.

    A keyword is a flag: `http_port=8000`, `exit_on_error=False`, `load_model=["a", "b"]`. Unless
    flags say otherwise, the ports are free ones on 127.0.0.1 and models run on this Python.
    Raises `ServerError` with the server's own message if it fails, or takes over `timeout` seconds.
    """
    program = _program.find()
    if program is None:
        raise ServerError(_program.MISSING)
    words = [word for name, value in flags.items() for word in _flags(name, value)]
    words += [os.path.expanduser(it) for it in arguments]
    return launch(program, words, tempfile.TemporaryFile(), timeout)
