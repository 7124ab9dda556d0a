"""A server whose log the harness does not read, because the test decides where it goes."""

import os
import signal
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from .paths import THALASSA
from .ports import reserved_ports
from .process import environment
from .server import START_TIMEOUT_S, Argument, Server, serve_arguments
from .waiting import TIMEOUT_S, wait_until


class Detached(Server):
    def __init__(self, popen: subprocess.Popen[Any], port: int) -> None:
        super().__init__()
        self.popen, self._http_port = popen, port

    @property
    def http_port(self) -> int:
        return self._http_port

    def is_live(self) -> bool:
        with suppress(ConnectionError):
            return self.get("/v2/health/live").status == 200
        return False

    def terminate(self) -> int:
        """Returns the exit status."""
        self.popen.terminate()
        return self.popen.wait(TIMEOUT_S)


@contextmanager
def detached(
    *arguments: Argument, output: Any, launcher: Sequence[str] = (), **options: Any
) -> Iterator[Detached]:
    """Serves HTTP in a session of its own. `output` gets both streams; `options` go to Popen."""
    with reserved_ports(1) as (port,):
        command = [*launcher, str(THALASSA), *serve_arguments([*arguments, f"--http-port={port}"])]
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output} | options
        with subprocess.Popen(
            command, env=environment(), start_new_session=True, **options
        ) as popen:
            try:
                server = Detached(popen, port)
                wait_until(server.is_live, timeout=START_TIMEOUT_S)
                yield server
            finally:
                if popen.returncode is None:
                    os.killpg(popen.pid, signal.SIGKILL)
