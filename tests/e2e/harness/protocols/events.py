"""Server-sent events from generate_stream, read from a bare socket and only when asked."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from ..reply import Reply
from ..server import Server
from .wire import Connection, post


def parse_events(body: bytes) -> list[Any]:
    *events, rest = body.split(b"\n\n")
    assert rest == b""
    assert all(event.startswith(b"data: ") and b"\n" not in event for event in events)
    return [json.loads(event.removeprefix(b"data: ").decode()) for event in events]


def generate_request(model: str, body: Any, route: str = "generate_stream") -> bytes:
    return post(f"/v2/models/{model}/{route}", json.dumps(body).encode())


class EventStream(Connection):
    """A request to generate_stream. Iterating reads its events as they come."""

    def __init__(self, server: Server, model: str, body: Any) -> None:
        super().__init__(server, generate_request(model, body))
        self.head: Reply | None = None

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        self.head = self.head or self.reply()
        assert self.head.headers["Transfer-Encoding"] == "chunked", self.head.body
        chunk = self.file.read(int(self.file.readline(), 16))
        assert self.file.readline() == b"\r\n"
        if not chunk:
            self.head = None
            raise StopIteration
        (event,) = parse_events(chunk)
        return event


def resting_count(count: Callable[[], float], make_progress: Callable[[], object]) -> float:
    """The value of a rising count, once other work has gone through the server without it."""
    for _ in range(1000):
        before = count()
        make_progress()
        if 0 < before == count():
            return before
    raise AssertionError(f"the count is still rising at {count()}")
