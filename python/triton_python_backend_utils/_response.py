"""A response, and the sender that delivers one outside the return value of `execute`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _runtime
from ._datatypes import BYTES
from ._errors import TritonError, TritonModelException
from ._parameters import Parameters, checked_parameters, parameters_json
from ._tensor import LARGEST_PACKED, Tensor, unpack

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

    from ._runtime import Responder
    from ._tensor import Packed

TRITONSERVER_RESPONSE_COMPLETE_FINAL = 1


class InferenceResponse:
    """Output tensors, or an error. With an error, the client gets no tensors."""

    __slots__ = ("_error", "_held", "_parameters")

    _held: list[Any]  # Tensors, or copies that stay packed unless the model asks for them.
    _error: TritonError | None
    _parameters: Parameters | None

    def __init__(
        self,
        output_tensors: Iterable[Tensor] = (),
        error: TritonError | None = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> None:
        if _runtime.copies_tensors and type(output_tensors) is list:
            # Packing is the copy that sending would make anyway, and costs a fifth of an array's.
            held: list[Packed | Tensor] = []
            for tensor in output_tensors:
                if type(tensor) is Tensor and tensor._dtype < BYTES:
                    array = tensor._array
                    if array.nbytes <= LARGEST_PACKED:
                        held.append((tensor._name, tensor._dtype, array.shape, array.tobytes()))
                        continue
                held += checked_tensors([tensor], "output_tensors")
            self._held = held
        else:
            self._held = checked_tensors(output_tensors, "output_tensors")
        if error is not None and not isinstance(error, TritonError):
            raise TypeError(
                f"error must be a TritonError, not {type(error).__name__}; "
                "write error=pb_utils.TritonError(str(cause))"
            )
        self._error = error
        self._parameters = None if parameters is None else checked_parameters(parameters)

    @property
    def _outputs(self) -> list[Tensor]:
        if tuple in map(type, self._held):
            self._held = [unpack(*each) if type(each) is tuple else each for each in self._held]
        return self._held

    def output_tensors(self) -> list[Tensor]:
        return list(self._outputs)

    def has_error(self) -> bool:
        return self._error is not None

    def error(self) -> TritonError | None:
        return self._error

    def parameters(self) -> str:
        """A JSON object, as text."""
        return parameters_json(self._parameters)

    def __repr__(self) -> str:
        return f"<InferenceResponse {self._error or self._outputs!r}>"


class InferenceResponseSender:
    """Answers one request. It works from any thread, and after `execute` has returned."""

    __slots__ = ("__weakref__", "_responder")

    def __init__(self, responder: Responder) -> None:
        self._responder = responder

    def send(self, response: InferenceResponse | None = None, flags: int = 0) -> None:
        """`flags` is 0, or TRITONSERVER_RESPONSE_COMPLETE_FINAL on the last call."""
        if response is not None and not isinstance(response, InferenceResponse):
            raise TypeError(f"send needs an InferenceResponse, not {type(response).__name__}")
        refusal = _refusal(self._responder, response, flags)
        if refusal:
            raise TritonModelException(f"Unable to send response. {refusal}")
        self._responder.send(response, flags == TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def is_cancelled(self) -> bool:
        return self._responder.is_cancelled()


def _refusal(responder: Responder, response: InferenceResponse | None, flags: int) -> str | None:
    if flags not in (0, TRITONSERVER_RESPONSE_COMPLETE_FINAL):
        return f"The flags must be 0 or TRITONSERVER_RESPONSE_COMPLETE_FINAL, not {flags!r}."
    if response is None and not flags:
        return "Pass a response, or flags=TRITONSERVER_RESPONSE_COMPLETE_FINAL."
    if not responder.decoupled and response is not None and responder.answered:
        return (
            "Non-decoupled model cannot send more than one response; "
            "add `model_transaction_policy { decoupled: true }` to its config."
        )
    if responder.closed:
        return "Response sender has been closed: the final flag was already sent."
    if not responder.decoupled and response is None and not responder.answered:
        return "Non-decoupled model cannot send complete final before sending a response."
    return None


def checked_tensors(tensors: Iterable[Tensor], what: str) -> list[Tensor]:
    if isinstance(tensors, Tensor):
        raise TypeError(f"{what} must be a list; write [tensor]")
    checked = list(tensors)
    for tensor in checked:
        if not isinstance(tensor, Tensor):
            # None is what a lookup by a wrong name gives.
            failure = TritonModelException if tensor is None else TypeError
            raise failure(f"{what} must hold only pb_utils.Tensor, not {type(tensor).__name__}")
    return [tensor._copy() for tensor in checked] if _runtime.copies_tensors else checked


def get_output_tensor_by_name(inference_response: InferenceResponse, name: str) -> Tensor | None:
    for tensor in inference_response._outputs:
        if tensor._name == name:
            return tensor
    return None
