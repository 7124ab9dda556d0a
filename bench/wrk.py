"""HTTP load from wrk."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from harness import DEPS, Server

from .load import Client, Load, Post, check

SCRIPT = Path(__file__).with_name("wrk.lua")
PATIENCE_S = 30


def post(
    address: str, request: Post, connections: int, seconds: int, expected: bytes | None = None
) -> Load:
    """Fails on any error status or broken connection.

    With `expected`, every reply's body is compared too. That slows wrk, so do not time such a run.
    """
    command = [f"{DEPS}/bin/wrk", "-t1", f"-c{connections}", f"-d{seconds}s", f"-s{SCRIPT}"]
    command += [f"--timeout={PATIENCE_S}s", *(f"-H{k}: {v}" for k, v in request.headers.items())]
    command += [f"http://{address}{request.path}", "--"]
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (("request", request.body), ("reply", expected)):
            if content:
                Path(folder, name).write_bytes(content)
                command.append(f"{folder}/{name}")
        output = subprocess.check_output(command, text=True, timeout=seconds + PATIENCE_S)
    summary = json.loads(output.splitlines()[-1])
    if summary.pop("errors") or summary.pop("wrong") or not summary["requests"]:
        raise RuntimeError(f"{address} did not answer every request correctly:\n{output}")
    return Load(**summary)


def client(server: Server, request: Post, expected: NDArray[Any], connections: int) -> Client:
    """Warms the server up, and checks every answer under this load.

    Each later run ends with a checked request, which also waits out the work that wrk left queued.
    """
    reply = request.send(server)
    check(reply, expected)
    run = partial(post, server.http_address, request)
    run(connections, 1, reply.body)

    def run_and_check(connections: int, seconds: int) -> Load:
        load = run(connections, seconds)
        check(request.send(server), expected)
        return load

    return run_and_check
