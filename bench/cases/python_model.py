"""A small NumPy model over HTTP and gRPC, against the real Triton with the same model.py."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from tritonclient.grpc import service_pb2

from harness import Server, Triton, json_input
from harness.grpc_wire import Connection, framed, infer_request
from harness.paths import environment_of

from .. import grpc_load, wrk
from ..measure import Result, Settings, at_least, at_most, interleave, ratio

MODELS = Path(__file__).parents[1] / "models"
INFER_PATH = "/v2/models/affine/infer"
ROW = np.arange(16, dtype=np.float32).reshape(1, 16) / 8
EXPECTED = ROW * 2 + 1

# Takes connections and seconds.
Client = Callable[[int, int], wrk.Load]


def check(output: object) -> None:
    if not np.array_equal(np.ravel(np.asarray(output)), EXPECTED.ravel()):
        raise RuntimeError(f"the answer is {output}, not {EXPECTED}")


def http_client(server: Server, connections: int) -> Client:
    """Warms the server up, and checks every answer under this load."""
    body = json.dumps({"inputs": [json_input("INPUT0", ROW)]})
    reply = server.post(INFER_PATH, body)
    check(reply.ok()["outputs"][0]["data"])
    client = partial(wrk.post, f"http://{server.http_address}{INFER_PATH}", body)
    client(connections, 1, expected=reply.text)
    return client


def grpc_client(server: Server, connections: int) -> Client:
    """The same, and it goes on checking in the timed runs."""
    request = infer_request("affine", ROW).SerializeToString()
    with Connection(server) as connection:
        reply = bytes(connection.call(framed(request), headers={"te": "trailers"}).body[5:])
    (output,) = service_pb2.ModelInferResponse.FromString(reply).raw_output_contents
    check(np.frombuffer(output, np.float32))
    client = partial(grpc_load.infer, server.grpc_port, request, reply)
    client(connections, 1)
    return client


def run(settings: Settings) -> Iterator[Result]:
    models = shutil.copytree(MODELS, settings.scratch / "models")
    same_python = f"--python={environment_of('triton')}/bin/python"
    with (
        Server(models, same_python, launcher=settings.pin) as ours,
        Triton(models, launcher=settings.pin) as theirs,
    ):

        def pairs(
            make_client: Callable[[Server, int], Client], connections: int
        ) -> list[tuple[wrk.Load, wrk.Load]]:
            clients = [make_client(server, connections) for server in (ours, theirs)]
            runs = [partial(client, connections, settings.seconds) for client in clients]
            return interleave(settings.pairs, *runs)

        for name, client in (("HTTP", http_client), ("gRPC", grpc_client)):
            rates = [(a.requests_per_second, b.requests_per_second) for a, b in pairs(client, 64)]
            yield ratio(f"{name} requests/s at 64 connections", rates, "Triton", at_least(5))
            latencies = [(a.p50_us, b.p50_us) for a, b in pairs(client, 1)]
            yield ratio(f"{name} p50 at 1 connection, in µs", latencies, "Triton", at_most(0.25))
