"""What this package needs from whoever runs the model: the server's worker, or a test."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

    from . import InferenceRequest, InferenceResponse


class Responder(Protocol):
    """The server's end of one request that the model is serving. Thread-safe."""

    decoupled: bool
    closed: bool  # The final flag has been sent.
    answered: bool  # A response has been sent.

    def send(self, response: InferenceResponse | None, final: bool) -> None:
        """Waits while the client is not reading. The caller has checked that this is allowed."""

    def is_cancelled(self) -> bool: ...


class Call(Protocol):
    """A request that the model has made of another."""

    def next(self) -> tuple[InferenceResponse | None, bool]:
        """Waits for a response, and tells whether it is the last. Only the last can be None."""

    async def next_async(self) -> tuple[InferenceResponse | None, bool]: ...

    def cancel(self) -> None: ...

    def abandon(self) -> None:
        """Lets it run on, with its responses dropped. Safe to call from `__del__`."""


class Series(Protocol):
    """One series on the metrics port."""

    def add(self, value: float) -> None:
        """Increments, or observes for a histogram. The caller has checked the value."""

    def set(self, value: float) -> None: ...

    def value(self) -> float: ...

    def close(self) -> None:
        """Safe to call from `__del__`."""


class Runtime(Protocol):
    """Thread-safe. What the server refuses raises TritonModelException."""

    version_directory: str
    serving: bool  # False during auto_complete_config, initialize and finalize.

    def log(self, level: int, message: str) -> None:
        """Levels are 0 error, 1 warning, 2 info and 3 verbose."""

    def call(self, request: InferenceRequest, streaming: bool) -> Call:
        """A refusal, such as an unknown model, arrives as the call's one response."""

    def is_model_ready(self, name: str, version: int) -> bool:
        """Version -1 is the latest."""

    def load_model(self, name: str, config: str, files: Mapping[str, bytes]) -> None: ...

    def unload_model(self, name: str, dependents: bool) -> None: ...

    def create_series(
        self, name: str, help: str, kind: int, labels: Mapping[str, str], buckets: Sequence[float]
    ) -> Series:
        """Kinds are 0 counter, 1 gauge and 2 histogram."""


# Set by the worker, or by thalassa.testing, before the model is imported.
current: Runtime | None = None

# Set instead in a process that a model's `multiprocessing` started afresh: the version's folder.
spawned_for: str | None = None

# Set while the model has several requests in hand. A response or a call then copies its tensors,
# since an array that is filled again for the next request would give this one that request's data.
copies_tensors = False
