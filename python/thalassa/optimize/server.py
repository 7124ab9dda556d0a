"""Serves one candidate on a private port, and calls it with binary tensors."""

from __future__ import annotations

import http.client
import json
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from .._serve import ServerError, launch
from .samples import DATATYPES, DTYPES
from .source import Problem, Tensors

PATIENCE_S = 600
JSON_SIZE = "Inference-Header-Content-Length"


def _cause(message: str) -> str:
    """The last line of a traceback, or the first line of any other message."""
    return message.strip().split("\n")[-1 if "Traceback" in message else 0].strip()


class Client:
    def __init__(self, address: str, model: str, batched: bool) -> None:
        self.connection = http.client.HTTPConnection(address, timeout=PATIENCE_S)
        self.path = f"/v2/models/{model}/infer"
        self.batched = batched

    def close(self) -> None:
        self.connection.close()

    def encode(self, inputs: Tensors) -> tuple[bytes, int]:
        """The body, and the size of its JSON. A tensor with no dims travels with a size of 1."""
        described = [
            {
                "name": name,
                "datatype": DATATYPES[array.dtype.name],
                "shape": [*array.shape, 1] if array.ndim == self.batched else array.shape,
                "parameters": {"binary_data_size": array.nbytes},
            }
            for name, array in inputs.items()
        ]
        head = json.dumps(
            {"inputs": described, "parameters": {"binary_data_output": True}}
        ).encode()
        return b"".join([head, *(array.tobytes() for array in inputs.values())]), len(head)

    def send(self, body: bytes, json_size: int) -> tuple[bytes, int]:
        self.connection.request("POST", self.path, body, {JSON_SIZE: str(json_size)})
        response = self.connection.getresponse()
        reply = response.read()
        if response.status != 200:
            raise Problem(_cause(json.loads(reply)["error"]))
        return reply, int(response.getheader(JSON_SIZE, len(reply)))

    def infer(self, inputs: Tensors, like: Tensors) -> Tensors:
        reply, offset = self.send(*self.encode(inputs))
        outputs = {}
        for output in json.loads(reply[:offset])["outputs"]:
            name, shape, size = (
                output["name"],
                output["shape"],
                output["parameters"]["binary_data_size"],
            )
            array = np.frombuffer(reply[offset : offset + size], DTYPES[output["datatype"]])
            outputs[name] = array.reshape(shape[:-1] if like[name].ndim == self.batched else shape)
            offset += size
        return outputs


def _load_failure(log: str) -> str:
    error = re.search(r"^E\d{4} .*?\] (.+?)(?=^[IWE]\d{4} |\Z)", log, re.MULTILINE | re.DOTALL)
    return _cause(error[1]) if error else log.splitlines()[-1]


@contextmanager
def serving(binary: str, folder: Path, batched: bool) -> Iterator[Client]:
    arguments = [str(folder), "--host=127.0.0.1", "--allow-grpc=false", "--allow-metrics=false"]
    log = folder.parent / f"{folder.name}.log"
    try:
        server = launch(binary, arguments, log.open("w+b"), PATIENCE_S)
    except ServerError as error:
        raise Problem(f"the server does not load it: {_load_failure(str(error))}") from None
    try:
        with closing(Client(server.http_address, folder.name, batched)) as client:
            yield client
    finally:
        with suppress(ServerError):  # If the server crashed, a request has already failed.
            server.stop()
