"""Plain HTTP requests that add nothing and hide nothing: no retries, no decompression."""

import http.client
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .waiting import TIMEOUT_S


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage  # Looks names up in any case.
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)

    def ok(self) -> Any:
        """The JSON body of a reply that must be a 200."""
        assert self.status == 200, f"{self.status}: {self.body!r}"
        return self.json()

    @property
    def error(self) -> str:
        """The message of a reply that must be a failure."""
        assert self.status >= 400, f"expected a failure, got {self.status}: {self.body!r}"
        return str(self.json()["error"])


def send(
    address: str, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
) -> Reply:
    """Sends bytes and text as they are, and anything else as JSON, on a new connection."""
    if body is not None and not isinstance(body, bytes):
        body = (body if isinstance(body, str) else json.dumps(body)).encode()
    connection = http.client.HTTPConnection(address, timeout=TIMEOUT_S)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()
