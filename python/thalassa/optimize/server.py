"""Serves one candidate on a private port, and calls it with binary tensors."""

from __future__ import annotations

import http.client
import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from .samples import DATATYPES, DTYPES
from .source import Problem, Tensors

PATIENCE_S = 600
JSON_SIZE = "Inference-Header-Content-Length"


def _cause(message: str) -> str:
    """A traceback ends with it."""
    return message.strip().split("\n")[-1 if "Traceback" in message else 0].strip()


class Client:
    def __init__(self, port: int, model: str, batched: bool) -> None:
        self.connection = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_S)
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


def _wait_for_port(process: subprocess.Popen[bytes], log: Path) -> int:
    deadline = time.monotonic() + PATIENCE_S
    while process.poll() is None and time.monotonic() < deadline:
        if found := re.search(rb"Started HTTPService at \S+:(\d+)\s", log.read_bytes()):
            return int(found[1])
        time.sleep(0.02)
    text = log.read_text(errors="replace").strip() or "it said nothing"
    error = re.search(r"^E\d{4} .*?\] (.+?)(?=^[IWE]\d{4} |\Z)", text, re.MULTILINE | re.DOTALL)
    cause = _cause(error[1]) if error else text.splitlines()[-1]
    raise Problem(f"the server does not load it: {cause}")


@contextmanager
def serving(binary: str, folder: Path, batched: bool) -> Iterator[Client]:
    command = [binary, "serve", str(folder), f"--python={sys.executable}", "--host=127.0.0.1"]
    command += ["--http-port=0", "--allow-grpc=false", "--allow-metrics=false"]
    log = folder.parent / f"{folder.name}.log"
    # The server stops when our end closes, as it does however this process ends.
    lifeline, theirs = socket.socketpair()
    command.append(f"--launcher-fd={theirs.fileno()}")
    with theirs, log.open("wb") as stream:
        process = subprocess.Popen(
            command, stdout=stream, stderr=stream, pass_fds=[theirs.fileno()]
        )
    try:
        with closing(Client(_wait_for_port(process, log), folder.name, batched)) as client:
            yield client
    finally:
        lifeline.close()
        try:
            process.wait(10)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
