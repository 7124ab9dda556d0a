"""Holds a server's threads at their next log entry, with tests/mocks/log-gate.c."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .paths import BUILD
from .process import environment


class LogGate:
    """Start the server with `env`."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "log-gate"
        self.env = {
            "LD_PRELOAD": str(BUILD / "tests/mocks/liblog-gate.so.1"),
            "LOG_GATE": str(self._path),
            "ASAN_OPTIONS": environment()["ASAN_OPTIONS"] + ":verify_asan_link_order=0",
        }

    @contextmanager
    def closed(self) -> Iterator[None]:
        with self._path.open("w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield
