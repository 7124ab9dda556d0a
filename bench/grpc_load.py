"""gRPC load from programs/grpc_load.c."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tritonclient.grpc import service_pb2

from harness import BUILD, Server
from harness.protocols.grpc_wire import SERVICE, Connection, framed, infer_request

from .load import Client, Load


def infer(port: int, request: bytes, reply: bytes, connections: int, seconds: int) -> Load:
    """Calls ModelInfer. Fails unless every call ends with OK and exactly `reply`."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("request", "reply")]
        for file, message in zip(files, (request, reply), strict=True):
            file.write_bytes(framed(message))
        words = [BUILD / "bench/grpc_load", port, f"{SERVICE}ModelInfer", *files]
        command = list(map(str, [*words, connections, seconds]))
        result = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 30)
    if result.returncode:
        raise RuntimeError(f"port {port} did not answer every call correctly: {result.stderr}")
    return Load(**json.loads(result.stdout))


def checked_call(
    server: Server, model: str, array: NDArray[Any], expected: NDArray[Any]
) -> tuple[bytes, bytes]:
    """A request's message and that of its reply, which is checked."""
    request = infer_request(model, array).SerializeToString()
    with Connection(server) as connection:
        reply = bytes(connection.call(framed(request), headers={"te": "trailers"}).body[5:])
    (output,) = service_pb2.ModelInferResponse.FromString(reply).raw_output_contents
    np.testing.assert_allclose(np.frombuffer(output, np.float32), expected.ravel(), atol=1e-6)
    return request, reply


def client(server: Server, model: str, array: NDArray[Any], expected: NDArray[Any]) -> Client:
    """Warms the server up. Every answer of every run is checked."""
    run = partial(infer, server.grpc_port, *checked_call(server, model, array, expected))
    run(8, 1)
    return run
