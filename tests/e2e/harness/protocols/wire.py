"""HTTP byte by byte, for what no client library would send."""

import http.client
import json
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from ..reply import Reply
from ..repository import Repository, tensor_config
from ..server import Server
from ..waiting import TIMEOUT_S

JSON_SIZE = "Inference-Header-Content-Length"


def head(method: str, path: str, headers: Mapping[str, object] | None = None) -> bytes:
    lines = [f"{name}: {value}\r\n" for name, value in (headers or {}).items()]
    return f"{method} {path} HTTP/1.1\r\nHost: test\r\n{''.join(lines)}\r\n".encode()


def post(path: str, body: bytes, headers: Mapping[str, object] | None = None) -> bytes:
    return head("POST", path, {"Content-Length": len(body), **(headers or {})}) + body


def json_body(values: list[int], **fields: Any) -> bytes:
    """A request for a model whose INPUT0 is a vector of UINT8."""
    tensor = {"name": "INPUT0", "datatype": "UINT8", "shape": [len(values)], "data": values}
    return json.dumps({"inputs": [tensor], **fields}).encode()


def binary_body(data: bytes, **fields: Any) -> tuple[bytes, dict[str, str]]:
    """The same with the binary extension both ways, and the header that it needs."""
    size = {"binary_data_size": len(data)}
    tensor = {"name": "INPUT0", "datatype": "UINT8", "shape": [len(data)], "parameters": size}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}, **fields})
    return text.encode() + data, {JSON_SIZE: str(len(text))}


def add_models(repository: Repository) -> Repository:
    """`echo`, and `probe` (tests/backends/http_probe.c). Both take those bodies."""
    repository.add_identity("echo", datatype="UINT8")
    tensors = tensor_config("input", "INPUT0", "UINT8", [-1])
    tensors += tensor_config("output", "y", "FP32", [1])
    repository.add("probe", f'backend: "http_probe"\n{tensors}')
    return repository


def budget_used(server: Server) -> float:
    return server.metrics().value("thalassa_byte_budget_used_bytes")


class Connection:
    """One socket, as a context manager, that has sent `data`."""

    def __init__(
        self, server: Server, data: bytes = b"", tls: ssl.SSLContext | None = None
    ) -> None:
        self.socket = socket.create_connection(("127.0.0.1", server.http_port), TIMEOUT_S)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")
        self.file = self.socket.makefile("rb")
        self.send(data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.file.close()
        self.socket.close()

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def reply(self, has_body: bool = True) -> Reply:
        version, status, _ = self.file.readline().split(b" ", 2)
        assert version == b"HTTP/1.1"
        headers = http.client.parse_headers(self.file)
        size = int(headers.get("Content-Length", 0)) if has_body else 0
        return Reply(int(status), headers, self.file.read(size))

    def has_ended(self) -> bool:
        """Waits until the server sends or closes, and returns whether it closed."""
        return self.file.read(1) == b""


@contextmanager
def holding(server: Server, connection: Connection, gate: Path) -> Iterator[None]:
    """Sends a request that `probe` works on for as long as the block lasts."""
    gate.touch()
    try:
        connection.send(
            post("/v2/models/probe/infer", json_body([1], parameters={"hold": str(gate)}))
        )
        server.wait_for_log(f"holding {gate}")
        yield
    finally:
        gate.unlink()
