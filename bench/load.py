"""What the load generators share: a request to send, and what a run of it measured."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from tritonclient.utils import np_to_triton_dtype

from harness import Reply, Server, json_input
from harness.tensors import Arrays

HEAD_LENGTH = "Inference-Header-Content-Length"


@dataclass(frozen=True)
class Load:
    requests: int
    duration_us: float
    p50_us: float
    p99_us: float

    @property
    def requests_per_second(self) -> float:
        return self.requests * 1e6 / self.duration_us


# Takes connections and seconds.
Client = Callable[[int, int], Load]


@dataclass(frozen=True)
class Post:
    """An inference request over HTTP."""

    path: str
    body: bytes
    headers: Mapping[str, str]

    @classmethod
    def as_json(cls, model: str, array: NDArray[Any]) -> Self:
        body = json.dumps({"inputs": [json_input("INPUT0", array)]}).encode()
        return cls(f"/v2/models/{model}/infer", body, {"Content-Type": "application/json"})

    @classmethod
    def as_binary(cls, model: str, arrays: Arrays) -> Self:
        inputs = [
            {
                "name": name,
                "datatype": np_to_triton_dtype(array.dtype),
                "shape": array.shape,
                "parameters": {"binary_data_size": array.nbytes},
            }
            for name, array in arrays.items()
        ]
        head = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        body = b"".join([head, *(array.tobytes() for array in arrays.values())])
        return cls(f"/v2/models/{model}/infer", body, {HEAD_LENGTH: str(len(head))})

    def send(self, server: Server) -> Reply:
        return server.post(self.path, self.body, self.headers)


def check(reply: Reply, expected: NDArray[Any], tolerance: float = 1e-6) -> None:
    """Compares the one FP32 output of a reply, in either encoding."""
    if HEAD_LENGTH in reply.headers and reply.status == 200:
        output = np.frombuffer(reply.body, np.float32, offset=int(reply.headers[HEAD_LENGTH]))
    else:
        output = np.ravel(reply.ok()["outputs"][0]["data"])
    if not np.array_equal(output, expected.ravel()):
        np.testing.assert_allclose(output, expected.ravel(), rtol=tolerance, atol=tolerance)
