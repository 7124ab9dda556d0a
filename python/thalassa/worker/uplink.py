"""A forked child's end of its socket to the worker. relay.py describes the design."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import TYPE_CHECKING

from . import protocol
from .link import Bulk, Message, frame

if TYPE_CHECKING:
    import socket

# The rest concern requests and memory, which stay the worker's.
RELAYED = {
    *protocol.ANSWERED_REPORTS,
    *protocol.REPORTS_ABOUT_A_CALL,
    protocol.REPORT_LOG,
    protocol.REPORT_SERIES_ADD,
    protocol.REPORT_SERIES_SET,
    protocol.REPORT_SERIES_CLOSE,
}


class Uplink:
    """Connects on first use, so that a child that asks nothing gets no threads."""

    def __init__(self, connect: Callable[[], socket.socket], listen: Callable[[int], None]) -> None:
        self._connect = connect
        self._listen = listen
        self._connection: socket.socket | None = None
        self._lock = threading.Lock()
        self._later: SimpleQueue[Message] = SimpleQueue()

    def send(self, message: Message, bulk: Bulk | None = None) -> None:
        if message[0] not in RELAYED:
            return
        data = frame((message, [(offset, bytes(piece)) for offset, piece in bulk or ()]))
        with self._lock:
            if self._connection is None:
                self._connection = self._connect()
                fd = self._connection.fileno()
                threading.Thread(target=self._listen, args=[fd], daemon=True).start()
                threading.Thread(target=self._send_queued, daemon=True).start()
            from socket import MSG_NOSIGNAL  # The relay has imported it, before the fork.

            self._connection.sendall(data, MSG_NOSIGNAL)

    def send_later(self, message: Message | None) -> None:
        """Safe to call from a finalizer. An unconnected child has nothing of its own to release."""
        if message and self._connection:
            self._later.put(message)

    def _send_queued(self) -> None:
        with suppress(OSError):
            while True:
                self.send(self._later.get())
