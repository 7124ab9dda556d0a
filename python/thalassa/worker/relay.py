"""Lets a forked child call other models, log and count, by way of the worker that forked it.

A child must keep off the worker's channels and shared memory. On first use it makes a socket pair,
and passes one end to the worker through a socket that it inherited. It then sends its reports
there, and gets back the events that answer them, with all tensors inside the messages. It numbers
its calls and questions from a random start, so the numbers need no translation.
"""

from __future__ import annotations

import os
import socket
import threading
import weakref
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from . import codec, protocol
from .link import Bulk, Message, frame, messages

if TYPE_CHECKING:
    from .runtime import Runtime

NOT_SERVING = "BLS is only supported during the 'execute' function, also in a forked child"
ABOUT_A_SERIES = (
    protocol.REPORT_SERIES_ADD,
    protocol.REPORT_SERIES_SET,
    protocol.REPORT_SERIES_VALUE,
)


class Relay:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.routes: dict[int, Child] = {}  # By the number of an open call or question.
        self._arrivals, self._entrance = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._sockets = weakref.WeakSet([self._arrivals])  # No further child may hold these open.
        threading.Thread(target=self._accept, name="thalassa-relay", daemon=True).start()

    def _accept(self) -> None:
        while True:
            # With no descriptor to spare, none arrives, and the child finds its socket closed.
            for fd in socket.recv_fds(self._arrivals, 1, 1)[1]:
                os.set_inheritable(fd, False)
                connection = socket.socket(fileno=fd)
                connection.setblocking(True)
                self._sockets.add(connection)
                try:
                    Child(self, connection).start()
                except RuntimeError:  # No thread to spare.
                    connection.close()

    def after_fork(self) -> None:
        for each in list(self._sockets):
            with suppress(OSError):
                each.close()
        self.routes = {}

    def connect(self) -> socket.socket:
        """For a child."""
        ours, theirs = socket.socketpair()
        ours.setblocking(True)  # The model may have set a default timeout.
        self._sockets.add(ours)
        with theirs:
            socket.send_fds(self._entrance, [b"!"], [theirs.fileno()])
        return ours


class Child:
    """The worker's end of one child's socket. Events are queued, so that a child that does not read
    holds up nobody. The server's back-pressure bounds that queue."""

    def __init__(self, relay: Relay, connection: socket.socket) -> None:
        self._routes = relay.routes
        self._runtime = relay.runtime
        self._link = relay.runtime.link
        self._connection = connection
        self._events: SimpleQueue[Message | None] = SimpleQueue()
        self._open: dict[int, int] = {}  # The kind of each report that awaits its last event.
        self._series: set[int] = set()  # The keys of those that it created.
        self._is_gone = False

    def start(self) -> None:
        threading.Thread(target=self._serve, name="thalassa-relay", daemon=True).start()

    def _serve(self) -> None:
        writer = threading.Thread(target=self._write, name="thalassa-relay", daemon=True)
        with self._connection:
            writer.start()
            try:
                with suppress(ConnectionResetError):  # It died with events unread.
                    for report, pieces in messages(self._connection.fileno(), is_vital=False):
                        self._forward(report, Bulk((at, memoryview(data)) for at, data in pieces))
            finally:
                self._connection.shutdown(socket.SHUT_RDWR)
                self._forget()
                self._events.put(None)
                writer.join()

    def _write(self) -> None:
        while event := self._events.get():
            with suppress(OSError):
                self._connection.sendall(frame(event), socket.MSG_NOSIGNAL)

    def _forward(self, report: Message, bulk: Bulk) -> None:
        kind, number = report[:2]
        if kind == protocol.REPORT_CALL:
            if not self._runtime.serving:
                refusal = codec.write_error(protocol.CODE_INTERNAL, NOT_SERVING)
                self._events.put((protocol.EVENT_RESPONSE, number, refusal, True))
                return
            report = (*report[:-1], self._runtime.batch_depth)
        elif kind == protocol.REPORT_SERIES_CLOSE:
            self._close_series(number)
            return
        elif kind in protocol.REPORTS_ABOUT_A_CALL and number not in self._open:
            return
        elif kind == protocol.REPORT_CALL_ABANDON:
            self._end(number)
        if kind in protocol.ANSWERED_REPORTS:
            self._open[number] = kind
            self._routes[number] = self
        if kind in ABOUT_A_SERIES:
            self._forward_about_series(report)
        else:
            self._link.send(report, bulk)

    def _forward_about_series(self, report: Message) -> None:
        """A child names a series by its key, since the worker may have closed it after the fork."""
        items = list(report)
        is_question = report[0] == protocol.REPORT_SERIES_VALUE
        place = 2 if is_question else 1
        with self._link.lock:  # Or its closing could be sent first.
            items[place] = self._runtime.series.get(report[place])
            if items[place] is not None:
                self._link.send(tuple(items))
                return
        if is_question:
            error = protocol.CODE_INTERNAL, "the worker has deleted this metric; keep it there too"
            self.deliver(protocol.EVENT_ANSWER, report[1], error, 0.0)

    def _close_series(self, key: int) -> None:
        if key in self._series:
            self._series.discard(key)
            self._runtime.close_series(key)

    def _end(self, number: int) -> int | None:
        self._routes.pop(number, None)
        return self._open.pop(number, None)

    def deliver(self, kind: int, number: int, body: Any, last: Any) -> None:
        """`body` and `last` are a response and whether it is final, or an error and a value."""
        if kind == protocol.EVENT_RESPONSE:
            try:
                body = body and codec.inline_response(self._link, body)
            except (MemoryError, OSError, ValueError) as error:
                reason = f"cannot take the response: {error!r}"
                body = codec.write_error(protocol.CODE_INTERNAL, reason)
        is_over = kind == protocol.EVENT_ANSWER or last
        if is_over and self._end(number) == protocol.REPORT_SERIES_CREATE and not body:
            self._runtime.series[number] = int(last)
            self._series.add(number)
            if self._is_gone:
                self._close_series(number)
        self._events.put((kind, number, body, last))

    def _forget(self) -> None:
        """As when a worker dies, its calls are cancelled and its metrics go."""
        self._is_gone = True
        for number, kind in self._open.copy().items():
            if kind == protocol.REPORT_CALL:
                self._end(number)
                self._link.send((protocol.REPORT_CALL_CANCEL, number))
                self._link.send((protocol.REPORT_CALL_ABANDON, number))
        for key in self._series.copy():
            self._close_series(key)
