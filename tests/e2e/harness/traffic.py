"""HTTP requests that stay in flight, so that a test can build up a queue in a known order."""

import json
import select
from http.client import HTTPConnection
from typing import Any

from .reply import Reply
from .server import Server
from .waiting import TIMEOUT_S, wait_until

FOREVER_MS = 3_600_000


class InFlight:
    """A POST that has been sent, and whose reply has not been read."""

    def __init__(self, server: Server, path: str, body: Any) -> None:
        self._connection = HTTPConnection(server.http_address, timeout=TIMEOUT_S)
        self._connection.request("POST", path, json.dumps(body))

    def reply(self) -> Reply:
        try:
            response = self._connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            self.hang_up()

    def is_answered(self) -> bool:
        return bool(select.select([self._connection.sock], [], [], 0)[0])

    def hang_up(self) -> None:
        self._connection.close()


def pending(server: Server, model: str) -> int:
    return int(server.metrics().value("nv_inference_pending_request_count", model=model))


def send(server: Server, model: str, inputs: list[Any], **parameters: Any) -> InFlight:
    body = {"inputs": inputs, "parameters": parameters}
    return InFlight(server, f"/v2/models/{model}/infer", body)


def enqueue(server: Server, model: str, inputs: list[Any], **parameters: Any) -> InFlight:
    """Returns once the request waits in the model's queue."""
    before = pending(server, model)
    request = send(server, model, inputs, **parameters)
    wait_until(lambda: pending(server, model) > before)
    return request


def occupy(server: Server, model: str, inputs: list[Any]) -> InFlight:
    """Keeps one instance of a `script` model busy until the request hangs up."""
    before = server.stats(model)["execution_count"]

    def attempt() -> InFlight | None:
        """The request may time out before an idle instance wakes, if the timeout is short."""
        request = send(server, model, inputs, hold=True, delay_ms=FOREVER_MS)
        wait_until(lambda: request.is_answered() or server.stats(model)["execution_count"] > before)
        if not request.is_answered():
            return request
        assert "Request timeout expired" in request.reply().error
        return None

    request = wait_until(attempt)
    assert request
    return request
