"""The memory that the server writes: requests' flags, and then blocks for large tensors."""

from __future__ import annotations

import mmap
import os
import threading

from . import protocol


class Inbound:
    """The server fills a block again once this process has dropped it, whoever else still views it.
    So a forked child gets private memory at the same addresses, holding what was in use."""

    def __init__(self) -> None:
        self.first_mapping = mmap.mmap(protocol.FD_INBOUND, 0)
        self._mappings = [self.first_mapping]  # The file only ever doubles, so these are few.
        self._held: dict[int, tuple[mmap.mmap, int]] = {}  # The mapping and the size, by offset.
        self._copies_for_child: list[tuple[mmap.mmap, int, bytes]] = []
        self._forking = threading.RLock()
        os.register_at_fork(
            before=self._before_fork,
            after_in_parent=self._end_fork,
            after_in_child=self._go_private,
        )

    def hold(self, offset: int, size: int) -> mmap.mmap:
        """A mapping that has that block."""
        with self._forking:
            if len(self._mappings[-1]) < offset + size:
                self._mappings.append(mmap.mmap(protocol.FD_INBOUND, 0))
            self._held[offset] = self._mappings[-1], size
            return self._mappings[-1]

    def drop(self, offset: int) -> None:
        """Safe to call from a finalizer."""
        del self._held[offset]

    def _before_fork(self) -> None:
        self._forking.acquire()
        for offset, (mapping, size) in self._held.copy().items():
            self._copies_for_child.append((mapping, offset, mapping[offset : offset + size]))

    def _end_fork(self) -> None:
        self._copies_for_child = []
        self._forking.release()

    def _go_private(self) -> None:
        from . import libc

        for mapping in self._mappings:
            libc.make_private(mapping)
        for mapping, offset, data in self._copies_for_child:
            mapping[offset : offset + len(data)] = data
        # The child's memory is private now, so its own forks need no such care.
        self._mappings = []
        self._copies_for_child = []
        self._forking = threading.RLock()
