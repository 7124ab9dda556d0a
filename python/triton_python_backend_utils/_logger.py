"""Messages for the server's log."""

from __future__ import annotations

from enum import IntEnum

from . import _runtime
from ._errors import plain_text


class LogLevel(IntEnum):
    ERROR = 0
    WARNING = 1
    INFO = 2
    VERBOSE = 3


class Logger:
    """Writes to the server's log; with no server, to `logging` under this package's name."""

    ERROR = LogLevel.ERROR
    WARNING = LogLevel.WARNING
    INFO = LogLevel.INFO
    VERBOSE = LogLevel.VERBOSE

    @staticmethod
    def log(message: str, level: LogLevel = LogLevel.INFO) -> None:
        _write(LogLevel(level), message)

    @staticmethod
    def log_error(message: str) -> None:
        _write(LogLevel.ERROR, message)

    @staticmethod
    def log_warn(message: str) -> None:
        _write(LogLevel.WARNING, message)

    @staticmethod
    def log_info(message: str) -> None:
        _write(LogLevel.INFO, message)

    @staticmethod
    def log_verbose(message: str) -> None:
        """Shown with --log-verbose=1."""
        _write(LogLevel.VERBOSE, message)


def _write(level: LogLevel, message: object) -> None:
    runtime = _runtime.current
    write = log_locally if runtime is None else runtime.log
    write(int(level), plain_text(message))


def log_locally(level: int, message: str) -> None:
    import logging

    levels = (logging.ERROR, logging.WARNING, logging.INFO, logging.DEBUG)
    logging.getLogger("triton_python_backend_utils").log(levels[level], "%s", message)
