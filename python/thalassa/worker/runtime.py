"""What a model can ask of the server: the worker's side of the API's `Runtime`."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Optional

import triton_python_backend_utils as pb_utils

from . import codec, protocol
from .link import Bulk, Link, messages
from .uplink import Uplink

if TYPE_CHECKING:
    import socket

    from .relay import Relay

Item = tuple[Optional[pb_utils.InferenceResponse], bool]

# How deep in a chain of calls the running batch is, so that the server can stop a cycle.
call_depth = ContextVar("call_depth", default=0)


class Call:
    def __init__(self, link: Link, number: int, calls: dict[int, Call]) -> None:
        self._link = link
        self._number = number
        self._calls = calls
        self._items: SimpleQueue[Item] = SimpleQueue()
        self._wakers: list[Callable[[], object]] = []

    def arrive(self, item: Item) -> None:
        self._items.put(item)
        for wake in self._wakers[:]:
            with suppress(RuntimeError):  # Its loop has closed.
                wake()

    def _taken(self, item: Item) -> Item:
        if not item[1]:
            self._link.send((protocol.REPORT_CALL_READ, self._number))
        return item

    def next(self) -> Item:
        return self._taken(self._items.get())

    async def next_async(self) -> Item:
        import asyncio

        loop, arrived = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(arrived.set)

        self._wakers.append(wake)
        try:
            while True:
                with suppress(Empty):
                    return self._taken(self._items.get_nowait())
                await arrived.wait()
                arrived.clear()
        finally:
            self._wakers.remove(wake)

    def cancel(self) -> None:
        self._link.send((protocol.REPORT_CALL_CANCEL, self._number))

    def abandon(self) -> None:
        if self._calls.pop(self._number, None):
            self._link.send_later((protocol.REPORT_CALL_ABANDON, self._number))


class Series:
    def __init__(self, runtime: Runtime, key: int) -> None:
        self._runtime = runtime
        self._key = key

    def _number(self) -> int:
        return self._runtime.series[self._key]

    def add(self, value: float) -> None:
        self._runtime.link.send((protocol.REPORT_SERIES_ADD, self._number(), float(value)))

    def set(self, value: float) -> None:
        self._runtime.link.send((protocol.REPORT_SERIES_SET, self._number(), float(value)))

    def value(self) -> float:
        return self._runtime.ask(protocol.REPORT_SERIES_VALUE, self._number())

    def close(self) -> None:
        self._runtime.close_series(self._key)


class Runtime:
    def __init__(self, link: Link, version_directory: str) -> None:
        self.link = link
        self.version_directory = version_directory
        self.serving = False
        self.batch_depth = 0  # The latest batch's call depth, for the calls of forked children.
        self.check_readiness: Callable[[], bool] = lambda: True
        # The server's number for each open series. It reuses numbers, but a key is never reused.
        self.series: dict[int, int] = {}
        self._numbers = itertools.count()
        self._calls: dict[int, Call] = {}
        self._questions: dict[int, SimpleQueue[tuple[Any, float]]] = {}
        self._relay: Relay | None = None
        self._relay_lock = threading.Lock()
        os.register_at_fork(before=self._start_relay, after_in_child=self._after_fork)
        threading.Thread(target=self._listen, name="thalassa-listener", daemon=True).start()

    def _start_relay(self) -> None:
        """At the first fork: most models never fork, and sockets cost most of a megabyte."""
        if self._relay or self.link.uplink:
            return
        from .relay import Relay

        with self._relay_lock:
            self._relay = self._relay or Relay(self)

    def _connect_to_worker(self) -> socket.socket:
        if self._relay is None:
            raise pb_utils.TritonModelException(
                "this child process cannot reach the server, because the worker was short of "
                "descriptors or threads when it forked"
            )
        return self._relay.connect()

    def _after_fork(self) -> None:
        if self._relay:
            self._relay.after_fork()
        self.link.divert(Uplink(self._connect_to_worker, self._listen_to_worker))
        self._fail_open("this call was made before a fork, so only the parent gets its responses")
        self._numbers = itertools.count(1 << 62 | int.from_bytes(os.urandom(7), "little"))
        self.series = {key: key for key in self.series}
        self.serving = True  # The worker decides, since a child may outlast `initialize`.

    def _fail_open(self, reason: str) -> None:
        for number in list(self._calls):
            self._on_response(number, codec.write_error(protocol.CODE_INTERNAL, reason), True)
        while self._questions:
            self._questions.popitem()[1].put(((protocol.CODE_INTERNAL, reason), 0))

    def _listen_to_worker(self, fd: int) -> None:
        with suppress(OSError):
            self._listen(fd)
        self._fail_open("the worker could not serve this child process; fork fewer at a time")

    def _listen(self, fd: int = protocol.FD_EVENTS) -> None:
        for kind, *items in messages(fd, is_vital=not self.link.uplink):
            if kind == protocol.EVENT_PROBE:
                threading.Thread(target=self._probe, name="thalassa-probe", daemon=True).start()
            elif self._relay and (child := self._relay.routes.get(items[0])):
                child.deliver(kind, *items)
            elif kind == protocol.EVENT_RESPONSE:
                self._on_response(*items)
            else:
                self._questions.pop(items[0]).put((items[1], items[2]))

    def _on_response(self, number: int, body: Any, final: bool) -> None:
        # Read even for an abandoned call: dropping the arrays is what frees their blocks.
        try:
            response = body and codec.read_response(self.link, body)
        except (MemoryError, OSError, ValueError) as error:
            failure = pb_utils.TritonError(f"cannot take the response: {error!r}")
            response = pb_utils.InferenceResponse(error=failure)
        call = self._calls.pop(number, None) if final else self._calls.get(number)
        if call:
            call.arrive((response, final))

    def _probe(self) -> None:
        self.link.send((protocol.REPORT_PROBED, self.check_readiness()))

    def ask(self, kind: int, *items: Any, bulk: Bulk | None = None) -> float:
        return self._ask_as(next(self._numbers), kind, items, bulk)

    def _ask_as(self, number: int, kind: int, items: Sequence[Any], bulk: Bulk | None) -> float:
        answer = self._questions[number] = SimpleQueue()
        self.link.send((kind, number, *items), bulk)
        error, value = answer.get()
        if error:
            raise pb_utils.TritonModelException(error[1])
        return value

    def log(self, level: int, message: str) -> None:
        self.link.log(int(level), str(message))

    def call(self, request: pb_utils.InferenceRequest, streaming: bool) -> Call:
        bulk = Bulk()
        body = codec.write_call(request, bulk)
        number = next(self._numbers)
        call = self._calls[number] = Call(self.link, number, self._calls)
        self.link.send(
            (protocol.REPORT_CALL, number, body, bool(streaming), call_depth.get()), bulk
        )
        return call

    def is_model_ready(self, name: str, version: int) -> bool:
        return bool(self.ask(protocol.REPORT_IS_READY, str(name), min(version, 2**63 - 1)))

    def load_model(self, name: str, config: str, files: Mapping[str, bytes]) -> None:
        bulk = Bulk()
        tensors = [
            (
                str(path).removeprefix("file:"),
                codec.UINT8,
                (len(data),),
                codec.write_bytes(bytes(data), bulk),
            )
            for path, data in files.items()
        ]
        self.ask(protocol.REPORT_LOAD, str(name), str(config), tensors, bulk=bulk)

    def unload_model(self, name: str, dependents: bool) -> None:
        self.ask(protocol.REPORT_UNLOAD, str(name), int(bool(dependents)))

    def create_series(
        self, name: str, help: str, kind: int, labels: Mapping[str, str], buckets: Sequence[float]
    ) -> Series:
        pairs = [(str(key), str(value)) for key, value in labels.items()]
        spec = str(name), str(help), int(kind), pairs, [float(bound) for bound in buckets]
        key = next(self._numbers)
        number = int(self._ask_as(key, protocol.REPORT_SERIES_CREATE, spec, None))
        self.series[key] = key if self.link.uplink else number
        return Series(self, key)

    def close_series(self, key: int) -> None:
        """Safe to call from a finalizer."""
        with suppress(KeyError):
            self.link.send_later((protocol.REPORT_SERIES_CLOSE, self.series.pop(key)))
