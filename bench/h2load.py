"""gRPC load from h2load."""

import math
import re
import subprocess
import tempfile
from typing import Any

from numpy.typing import NDArray

from harness import Server
from harness.protocols.grpc_wire import SERVICE, framed
from harness.services import debian

from .grpc_load import checked_call
from .load import Client, Load


def client(server: Server, model: str, array: NDArray[Any], expected: NDArray[Any]) -> Client:
    """One call at a time on each connection. It measures no latency.

    h2load reads no gRPC status, but a failed call has no message: so the bytes are counted.
    """
    request, reply = map(framed, checked_call(server, model, array, expected))
    program = debian.program("h2load", "nghttp2-client")

    def run(connections: int, seconds: int) -> Load:
        with tempfile.NamedTemporaryFile() as file:
            file.write(request)
            file.flush()
            command = [*program, f"-c{connections}", "-m1", f"-D{seconds}", "-d", file.name]
            command += ["-Hcontent-type: application/grpc", "-Hte: trailers"]
            command += [f"http://{server.grpc_address}{SERVICE}ModelInfer"]
            output = subprocess.check_output(command, text=True, timeout=seconds + 30)
        counts = re.search(r"(\d+) succeeded, 0 failed, 0 errored.*\((\d+)\) data", output, re.S)
        if not counts or not 0 < int(counts[1]) * len(reply) <= int(counts[2]):
            raise RuntimeError(f"{server.grpc_address} did not answer every call:\n{output}")
        checked_call(server, model, array, expected)
        return Load(int(counts[1]), seconds * 1e6, math.nan, math.nan)

    run(8, 1)
    return run
