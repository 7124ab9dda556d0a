"""The worker's end of its channels to the server."""

from __future__ import annotations

import marshal
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from . import protocol
from .inbound import Inbound

if TYPE_CHECKING:
    from .uplink import Uplink

READ_SIZE = 64 << 10
BULK_ALIGNMENT = 64
TRIM_AFTER_S = 5

Message = tuple[Any, ...]


def frame(message: Message) -> bytes:
    body = marshal.dumps(message, protocol.MARSHAL_VERSION)
    return len(body).to_bytes(4, "little") + body


def messages(fd: int, is_vital: bool = True) -> Iterator[Message]:
    """Yields what arrives on a channel. The end of a vital channel ends the process."""
    read, loads, from_bytes = os.read, marshal.loads, int.from_bytes
    pending = bytearray()
    while True:
        data = read(fd, READ_SIZE)
        if not data:
            if is_vital:
                os._exit(1)
            return
        if not pending and len(data) > 4 and from_bytes(data[:4], "little") == len(data) - 4:
            yield loads(data[4:])
            continue
        pending += data
        while len(pending) >= 4 and len(pending) >= (end := 4 + from_bytes(pending[:4], "little")):
            message = loads(pending[4:end])
            del pending[:end]
            yield message


class Bulk(list[tuple[int, memoryview]]):
    """The large tensors of one message, each with its place in outbound memory."""

    __slots__ = ()

    def place(self, data: memoryview) -> tuple[int, int]:
        end = self[-1][0] + len(self[-1][1]) if self else 0
        offset = -(-end // BULK_ALIGNMENT) * BULK_ALIGNMENT
        self.append((offset, data))
        return offset, len(data)


class Link:
    """Sends reports from any thread, and maps the memory that the server writes."""

    def __init__(self) -> None:
        for fd in range(protocol.FD_WORK, protocol.FD_LIFELINE + 1):
            os.set_inheritable(fd, False)
        _close_strays()
        self.uplink: Uplink | None = None  # Only in a forked child.
        self.inbound = Inbound()
        self.flags = self.inbound.first_mapping
        self.lock = threading.RLock()
        self.is_slow_to_answer = False  # The server says so of each batch.
        self._has_reported = False  # Since the last batch ended.
        self._bulk_unread = False
        self._bulk_extent = 0  # Of the outbound memory that has pages.
        self._later: SimpleQueue[Message | None] = SimpleQueue()
        # Finalizers send this way, since they can interrupt a thread that holds the lock.
        self.send_later: Callable[[Message | None], None] = self._later.put
        threading.Thread(target=self._send_queued, name="thalassa-sender", daemon=True).start()

    def send(self, message: Message, bulk: Bulk | None = None) -> None:
        if self.uplink:
            self.uplink.send(message, bulk)
            return
        data = frame(message)
        with self.lock:
            if bulk:
                self._write_bulk(bulk)
            self._has_reported = True
            _write(protocol.FD_REPORTS, data)

    def answer(self, message: Message, bulk: Bulk) -> None:
        """Sends the report that ends a batch, straight to an event loop if it can.

        It must not overtake what was reported before it, so it then follows that instead. The
        server has read all of it by the time that it sends another batch.
        """
        if bulk or self.uplink or self.is_slow_to_answer:
            self.send(message, bulk)
            return
        data = frame(message)
        is_small = len(data) <= protocol.LARGEST_QUICK_ANSWER
        with self.lock:
            is_quick = is_small and not self._has_reported
            self._has_reported = not is_small  # No loop is to wait while a large one is passed on.
            _write(protocol.FD_ANSWERS if is_quick else protocol.FD_REPORTS, data)

    def divert(self, uplink: Uplink) -> None:
        """In a forked child, which would hide the worker's death if it kept the channels open."""
        if not self.uplink:
            nothing = os.open(os.devnull, os.O_RDWR)
            for fd in range(protocol.FD_WORK, protocol.FD_LIFELINE):
                os.dup2(nothing, fd, inheritable=False)
            os.close(nothing)
        self.uplink = uplink
        self.send_later = uplink.send_later

    def log(self, level: int, message: str) -> None:
        self.send((protocol.REPORT_LOG, level, message))

    def _await_outbound(self) -> None:
        if self._bulk_unread:
            os.read(protocol.FD_REPORTS, 1)
            self._bulk_unread = False

    def _write_bulk(self, bulk: Bulk) -> None:
        self._await_outbound()
        was_trimmed = not self._bulk_extent
        for offset, data in bulk:
            done = 0
            while done < len(data):
                done += os.pwrite(protocol.FD_OUTBOUND, data[done:], offset + done)
            self._bulk_extent = max(self._bulk_extent, offset + done)
        self._bulk_unread = True
        if was_trimmed:
            self._later.put(None)  # Wakes the sender, so that it starts its trim timer.

    def _trim_outbound(self) -> None:
        with self.lock:
            self._await_outbound()
            _write(protocol.FD_REPORTS, frame((protocol.REPORT_TRIM, self._bulk_extent)))
            self._bulk_extent = 0
            self._bulk_unread = True

    def _send_queued(self) -> None:
        while True:
            try:
                message = self._later.get(timeout=TRIM_AFTER_S if self._bulk_extent else None)
            except Empty:
                self._trim_outbound()
            else:
                if message:
                    self.send(message)


def _write(fd: int, data: bytes) -> None:
    sent = os.write(fd, data)
    while sent < len(data):
        sent += os.write(fd, memoryview(data)[sent:])


def _close_strays() -> None:
    """A library in the server may have had a file open, without close-on-exec, as this process
    began. Holding it would keep a deleted model on the disk. Python's own are not inheritable."""
    with suppress(OSError):
        for fd in map(int, os.listdir("/dev/fd")):
            with suppress(OSError):  # The listing's own descriptor is closed by now.
                if fd > protocol.FD_LIFELINE and os.get_inheritable(fd):
                    os.close(fd)
