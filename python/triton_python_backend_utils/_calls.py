"""Calls from one model to another, which Triton names business logic scripting (BLS)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._errors import TritonModelException
from ._response import InferenceResponse
from ._server import require_runtime

if TYPE_CHECKING:
    from asyncio import Future

    from ._request import InferenceRequest
    from ._runtime import Call


class ResponseIterator:
    """The responses of a decoupled call, for `for` or `async for`. The last may have no tensors.

    It keeps them all, so that a second loop over a drained iterator sees them again.
    """

    __slots__ = ("_call", "_finished", "_position", "_responses")

    def __init__(self, call: Call) -> None:
        self._call = call
        self._finished = False
        self._position = 0
        self._responses: list[InferenceResponse] = []

    def cancel(self) -> None:
        """Asks the other model to stop. Responses still arrive until it does."""
        if not self._finished:
            self._call.cancel()

    def __iter__(self) -> ResponseIterator:
        if self._finished and self._position == len(self._responses):
            self._position = 0
        return self

    __aiter__ = __iter__

    def __next__(self) -> InferenceResponse:
        if self._position == len(self._responses):
            if self._finished:
                raise StopIteration
            self._keep(*self._call.next())
        self._position += 1
        return self._responses[self._position - 1]

    async def __anext__(self) -> InferenceResponse:
        if self._position == len(self._responses):
            if self._finished:
                raise StopAsyncIteration
            self._keep(*await self._call.next_async())
        return next(self)

    def __del__(self) -> None:
        if not self._finished:
            self._call.abandon()

    def _keep(self, response: InferenceResponse | None, last: bool) -> None:
        self._responses.append(response or InferenceResponse())
        self._finished = last


def _start(request: InferenceRequest, streaming: bool) -> ResponseIterator:
    runtime = require_runtime("calling another model")
    if not runtime.serving:
        raise TritonModelException(
            "BLS is only supported during the 'execute' function: "
            "a model cannot call another from auto_complete_config, initialize or finalize"
        )
    return ResponseIterator(runtime.call(request, streaming))


def run(request: InferenceRequest, streaming: bool) -> InferenceResponse | ResponseIterator:
    responses = _start(request, streaming)
    return responses if streaming else next(responses)


def run_async(
    request: InferenceRequest, streaming: bool
) -> Future[InferenceResponse | ResponseIterator]:
    import asyncio

    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        raise TritonModelException(
            "async_exec needs a running event loop; write `async def execute`, or use exec()"
        ) from None
    responses = _start(request, streaming)

    async def first_response() -> InferenceResponse | ResponseIterator:
        responses._keep(*await responses._call.next_async())
        return responses if streaming else next(responses)

    def pass_on_cancellation(task: Future[InferenceResponse | ResponseIterator]) -> None:
        if task.cancelled():
            responses.cancel()

    task = loop.create_task(first_response())
    task.add_done_callback(pass_on_cancellation)
    return task
