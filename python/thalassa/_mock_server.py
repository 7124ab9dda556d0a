"""The mock server that thalassa.testing gives a model."""

from __future__ import annotations

import asyncio
import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Optional

from triton_python_backend_utils import (
    InferenceRequest,
    InferenceResponse,
    TritonError,
    TritonModelException,
)
from triton_python_backend_utils._logger import log_locally
from triton_python_backend_utils._metrics import LocalSeries

# Runs a request, and returns its responses. The responder tells it of a cancellation.
Target = Callable[[InferenceRequest, "Responder"], Iterator[InferenceResponse]]
_Sent = tuple[Optional[InferenceResponse], bool]


class Responder:
    """Collects what a model sends for one request."""

    def __init__(self, decoupled: bool) -> None:
        self.decoupled = decoupled
        self.closed = False
        self.answered = False
        self.cancelled = False
        self._sent: queue.SimpleQueue[_Sent | BaseException] = queue.SimpleQueue()

    def send(self, response: InferenceResponse | None, final: bool) -> None:
        self.answered |= response is not None
        self.closed |= final
        self._sent.put((response, final))

    def fail(self, error: BaseException) -> None:
        self._sent.put(error)

    def is_cancelled(self) -> bool:
        return self.cancelled

    def responses(self, timeout: float) -> Iterator[InferenceResponse]:
        """Stopping early cancels the request, as a client that hangs up does."""
        final = False
        try:
            while not final:
                response, final = self._next(timeout)
                if response is not None:
                    final |= not self.decoupled
                    yield response
        finally:
            self.cancelled |= not final

    def _next(self, timeout: float) -> _Sent:
        try:
            sent = self._sent.get(timeout=timeout)
        except queue.Empty:
            raise TimeoutError(
                f"the model sent nothing for {timeout} s; end each request with "
                "TRITONSERVER_RESPONSE_COMPLETE_FINAL, or raise load_model's timeout"
            ) from None
        if isinstance(sent, BaseException):
            raise sent
        return sent


class _Call:
    def __init__(self, target: Target, request: InferenceRequest, streaming: bool) -> None:
        self._responder = Responder(streaming)
        self._responses = target(request, self._responder)
        self._streaming = streaming

    def next(self) -> _Sent:
        try:
            response = next(self._responses, None)
        except Exception as cause:
            return InferenceResponse(error=TritonError(f"{type(cause).__name__}: {cause}")), True
        return response, response is None or not self._streaming

    async def next_async(self) -> _Sent:
        return await asyncio.to_thread(self.next)

    def cancel(self) -> None:
        self._responder.cancelled = True

    def abandon(self) -> None:
        pass


def _unknown_model(request: InferenceRequest, _: Responder) -> Iterator[InferenceResponse]:
    name = request._model_name
    message = f"unknown model '{name}'; load it too, or pass fakes={{'{name}': function}}"
    yield InferenceResponse(error=TritonError(message, TritonError.NOT_FOUND))


class Server:
    """One for the process, so that the models of a test can call each other by name."""

    def __init__(self) -> None:
        self.version_directory = ""
        self.serving = True
        self.tables: list[dict[str, Target]] = []  # One for each open model; the newest wins.
        self.series: dict[tuple[str, frozenset[tuple[str, str]]], LocalSeries] = {}
        self.unloaded: set[str] = set()

    def _find(self, name: str) -> Target | None:
        return next((table[name] for table in reversed(self.tables) if name in table), None)

    def log(self, level: int, message: str) -> None:
        log_locally(level, message)

    def call(self, request: InferenceRequest, streaming: bool) -> _Call:
        name = request._model_name
        target = None if name in self.unloaded else self._find(name)
        return _Call(target or _unknown_model, request, streaming)

    def is_model_ready(self, name: str, version: int) -> bool:
        return name not in self.unloaded and self._find(name) is not None

    def load_model(self, name: str, config: str, files: Mapping[str, bytes]) -> None:
        if self._find(name) is None:
            raise TritonModelException(f"cannot load '{name}': pass fakes={{'{name}': function}}")
        self.unloaded.discard(name)

    def unload_model(self, name: str, dependents: bool) -> None:
        self.unloaded.add(name)

    def create_series(
        self, name: str, help: str, kind: int, labels: Mapping[str, str], buckets: Sequence[float]
    ) -> LocalSeries:
        return self.series.setdefault((name, frozenset(labels.items())), LocalSeries())
