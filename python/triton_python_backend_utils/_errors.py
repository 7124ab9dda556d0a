"""The error that a response carries, and the exception that the API raises."""

from __future__ import annotations

from enum import IntEnum


class TritonModelException(Exception):
    """What this package raises. Models may raise it too."""

    def message(self) -> str:
        return str(self)


class ErrorCode(IntEnum):
    """Numbered as on Triton: one less than thal_code, whose 0 is success."""

    UNKNOWN = 0
    INTERNAL = 1
    NOT_FOUND = 2
    INVALID_ARG = 3
    UNAVAILABLE = 4
    UNSUPPORTED = 5
    ALREADY_EXISTS = 6
    CANCELLED = 7


class TritonError:
    """Why a request failed. A value to put in an InferenceResponse, not an exception."""

    __slots__ = ("_code", "_message")

    UNKNOWN = ErrorCode.UNKNOWN
    INTERNAL = ErrorCode.INTERNAL
    NOT_FOUND = ErrorCode.NOT_FOUND
    INVALID_ARG = ErrorCode.INVALID_ARG
    UNAVAILABLE = ErrorCode.UNAVAILABLE
    UNSUPPORTED = ErrorCode.UNSUPPORTED
    ALREADY_EXISTS = ErrorCode.ALREADY_EXISTS
    CANCELLED = ErrorCode.CANCELLED

    def __init__(self, message: str | bytes, code: int = ErrorCode.INTERNAL) -> None:
        self._message = plain_text(message)
        self._code = ErrorCode(code)

    def message(self) -> str:
        return self._message

    def code(self) -> ErrorCode:
        return self._code

    def __repr__(self) -> str:
        return f"TritonError({self._message!r}, TritonError.{self._code.name})"


def plain_text(value: object) -> str:
    """An exact `str`. Triton takes bytes wherever it takes text, and models rely on that."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str.__str__(value if isinstance(value, str) else str(value))


def checked_text(value: object, what: str) -> str:
    if not isinstance(value, (str, bytes)):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    return plain_text(value)
