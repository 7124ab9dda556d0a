"""A request: one that the model serves, or one that it makes of another model."""

from __future__ import annotations

from enum import IntEnum
from operator import index
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _calls
from ._errors import TritonModelException, checked_text
from ._parameters import Parameters, checked_parameters, parameters_json
from ._response import InferenceResponse, InferenceResponseSender, checked_tensors

if TYPE_CHECKING:
    from asyncio import Future
    from collections.abc import Iterable, Mapping, Sequence

    from ._runtime import Responder
    from ._tensor import Tensor

    _Trace = tuple[int, str | None]  # The server's id for it, and the context.

TRITONSERVER_REQUEST_FLAG_SEQUENCE_START = 1
TRITONSERVER_REQUEST_FLAG_SEQUENCE_END = 2
TRITONSERVER_REQUEST_RELEASE_ALL = 1
TRITONSERVER_REQUEST_RELEASE_RESCHEDULE = 2


class MemoryType(IntEnum):
    TRITONSERVER_MEMORY_GPU = 0
    TRITONSERVER_MEMORY_CPU = 1


TRITONSERVER_MEMORY_GPU = MemoryType.TRITONSERVER_MEMORY_GPU
TRITONSERVER_MEMORY_CPU = MemoryType.TRITONSERVER_MEMORY_CPU


class PreferredMemory:
    """Where a caller would like its outputs. They arrive on the CPU, so check `is_cpu()`."""

    __slots__ = ("_device_id", "_memory_type")

    def __init__(self, preferred_memory_type: MemoryType, preferred_device_id: int = 0) -> None:
        self._memory_type = MemoryType(preferred_memory_type)
        self._device_id = preferred_device_id


class InferenceTrace:
    """The trace of a request, to pass on to the calls made for it."""

    __slots__ = ("_trace",)

    def __init__(self, _trace: _Trace | None = None) -> None:
        self._trace = _trace

    def get_context(self) -> str | None:
        """A JSON object with `traceparent`, if OpenTelemetry is tracing the request."""
        return self._trace[1] if self._trace else None


class InferenceRequest:
    """Build one to call another model: `inputs`, `requested_output_names` and `model_name`."""

    __slots__ = (
        "__weakref__",
        "_correlation_id",
        "_flags",
        "_inputs",
        "_inputs_by_name",
        "_model_name",
        "_model_version",
        "_output_names",
        "_parameters",
        "_release_flags",
        "_request_id",
        "_responder",
        "_timeout",
        "_trace",
    )

    _responder: Responder | None
    _inputs_by_name: dict[str, Tensor]  # Set by the first search among many inputs.
    _output_names: Sequence[str]
    _parameters: Parameters | None
    _correlation_id: int | str

    def __init__(
        self,
        request_id: str = "",
        correlation_id: int | str = 0,
        inputs: Iterable[Tensor] | None = None,
        requested_output_names: Iterable[str] | None = None,
        model_name: str | None = None,
        model_version: int = -1,
        flags: int = 0,
        timeout: int = 0,
        preferred_memory: PreferredMemory | None = None,
        trace: InferenceTrace | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        if inputs is None or requested_output_names is None or model_name is None:
            raise TypeError("InferenceRequest needs inputs, requested_output_names and model_name")
        if isinstance(requested_output_names, str):
            raise TypeError(f"requested_output_names is a list; write [{requested_output_names!r}]")
        self._responder = None
        self._request_id = checked_text(request_id, "request_id")
        self._inputs = checked_tensors(inputs, "inputs")
        names = (checked_text(name, "an output's name") for name in requested_output_names)
        self._output_names = sorted(set(names))
        self._model_name = checked_text(model_name, "model_name")
        self._model_version = _checked_int(model_version, "model_version", -1, 2**63)
        self._parameters = None if parameters is None else checked_parameters(parameters)
        if isinstance(correlation_id, (str, bytes)):
            self._correlation_id = checked_text(correlation_id, "correlation_id")
        else:
            self._correlation_id = _checked_int(correlation_id, "correlation_id", 0, 2**64)
        self._flags = _checked_int(flags, "flags", 0, 2**32)
        self._timeout = _checked_int(timeout, "timeout", 0, 2**64)
        if trace is not None and not isinstance(trace, InferenceTrace):
            raise TypeError(f"trace must be a request's trace(), not {type(trace).__name__}")
        self._trace = trace._trace if trace else None
        self._release_flags = TRITONSERVER_REQUEST_RELEASE_ALL

    @classmethod
    def _from_wire(
        cls,
        responder: Responder,
        request_id: str,
        inputs: list[Tensor],
        output_names: Sequence[str],
        model_name: str,
        model_version: int,
        parameters: Parameters | None,
        correlation_id: int | str,
        flags: int,
        timeout: int,
        trace: _Trace | None = None,
    ) -> InferenceRequest:
        request = object.__new__(cls)
        request._responder = responder
        request._request_id = request_id
        request._inputs = inputs
        request._output_names = output_names
        request._model_name = model_name
        request._model_version = model_version
        request._parameters = parameters
        request._correlation_id = correlation_id
        request._flags = flags
        request._timeout = timeout
        request._trace = trace
        request._release_flags = TRITONSERVER_REQUEST_RELEASE_ALL
        return request

    def inputs(self) -> list[Tensor]:
        return list(self._inputs)

    def request_id(self) -> str:
        return self._request_id

    def correlation_id(self) -> int | str:
        return self._correlation_id

    def flags(self) -> int:
        return self._flags

    def set_flags(self, flags: int) -> None:
        self._flags = _checked_int(flags, "flags", 0, 2**32)

    def timeout(self) -> int:
        """In microseconds; 0 is none."""
        return self._timeout

    def parameters(self) -> str:
        """A JSON object, as text."""
        return parameters_json(self._parameters)

    def trace(self) -> InferenceTrace:
        return InferenceTrace(self._trace)

    def requested_output_names(self) -> set[str]:
        """Every output of the model, if the client named none."""
        return set(self._output_names)

    def get_response_sender(self) -> InferenceResponseSender:
        if self._responder is None:
            raise TritonModelException(
                "only a request that was passed to execute has a response sender; "
                "in a test, call the model through thalassa.testing"
            )
        return InferenceResponseSender(self._responder)

    def is_cancelled(self) -> bool:
        return self._responder is not None and self._responder.is_cancelled()

    def set_release_flags(self, flags: int) -> None:
        self._release_flags = _checked_int(flags, "flags", 0, 2**32)

    @overload
    def exec(self, decoupled: Literal[False] = False) -> InferenceResponse: ...
    @overload
    def exec(self, decoupled: Literal[True]) -> _calls.ResponseIterator: ...
    @overload
    def exec(self, decoupled: bool) -> InferenceResponse | _calls.ResponseIterator: ...
    def exec(self, decoupled: bool = False) -> InferenceResponse | _calls.ResponseIterator:
        """Calls the model and waits. A failure is a response for which `has_error()` is true."""
        return _calls.run(self, bool(decoupled))

    @overload
    def async_exec(self, decoupled: Literal[False] = False) -> Future[InferenceResponse]: ...
    @overload
    def async_exec(self, decoupled: Literal[True]) -> Future[_calls.ResponseIterator]: ...
    @overload
    def async_exec(self, decoupled: bool) -> Future[Any]: ...
    def async_exec(self, decoupled: bool = False) -> Future[Any]:
        """Starts the call now, and gives a future of what `exec` would return."""
        return _calls.run_async(self, bool(decoupled))

    def __repr__(self) -> str:
        return f"<InferenceRequest for {self._model_name!r} {self._inputs!r}>"


def _checked_int(value: Any, what: str, low: int, limit: int) -> int:
    try:
        number = int(index(value))
    except TypeError:
        raise TypeError(f"{what} must be an int, not {type(value).__name__}") from None
    if not low <= number < limit:
        raise TritonModelException(f"{what} must be from {low} to {limit - 1}, not {number}")
    return number


def get_input_tensor_by_name(inference_request: InferenceRequest, name: str) -> Tensor | None:
    """None if the request has no such input, as when an optional one was left out."""
    inputs = inference_request._inputs
    if len(inputs) > 16:
        if not hasattr(inference_request, "_inputs_by_name"):
            inference_request._inputs_by_name = {each._name: each for each in reversed(inputs)}
        return inference_request._inputs_by_name.get(name)
    for tensor in inputs:
        if tensor._name == name:
            return tensor
    return None
