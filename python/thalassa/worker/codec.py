"""Turns the API's objects into the tuples of protocol.py, and back."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy import ndarray

import triton_python_backend_utils as pb_utils
from triton_python_backend_utils import Tensor

from . import protocol
from .link import Bulk, Link, Message

new = object.__new__

UINT8 = 2
BYTES = 13
DTYPES = [
    np.dtype(code) for code in "u1 ? u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8 O u2".split()
]  # By datatype. BF16 is held as its bits.


def _view_block(link: Link, offset: int, size: int, block: int) -> Any:
    """A view of an inbound block, which is released when the last array made from it is freed."""
    owner = np.frombuffer(link.inbound.hold(offset, size), np.uint8, size, offset)
    weakref.finalize(owner, _release_block, link, offset, block).atexit = False
    return owner


def _release_block(link: Link, offset: int, block: int) -> None:
    link.inbound.drop(offset)
    link.send_later((protocol.REPORT_RELEASE, block))


def read_tensors(link: Link, tensors: Iterable[Message]) -> list[pb_utils.Tensor]:
    result = []
    for name, datatype, shape, data in tensors:
        buffer = bytearray(data) if type(data) is bytes else _view_block(link, *data)
        tensor = new(Tensor)  # As `_from_wire` does, without the cost of calling it.
        tensor._name = name
        tensor._dtype = datatype
        if datatype == BYTES:
            tensor._array = pb_utils._deserialize_bytes(buffer).reshape(shape)
        else:
            tensor._array = ndarray(shape, DTYPES[datatype], buffer)
        result.append(tensor)
    return result


def write_bytes(data: bytes, bulk: Bulk) -> Any:
    return data if len(data) <= protocol.LARGEST_INLINE_TENSOR else bulk.place(memoryview(data))


def write_tensors(tensors: Iterable[Any], bulk: Bulk) -> list[Message]:
    result = []
    for tensor in tensors:
        if type(tensor) is tuple:  # A response has packed it already.
            result.append(tensor)
            continue
        array = tensor._host_array()
        if tensor._dtype == BYTES:
            data = write_bytes(pb_utils._serialize_bytes(array), bulk)
        elif array.nbytes <= protocol.LARGEST_INLINE_TENSOR:
            data = array.tobytes()
        else:
            data = bulk.place(array.reshape(-1).view(np.uint8).data)
        result.append((tensor._name, tensor._dtype, array.shape, data))
    return result


def _checked(value: Any, what: str, lowest: int = 0, highest: int = 2**64 - 1) -> Any:
    """Refuses integers that the server cannot hold; it would treat one as a malformed message."""
    if type(value) is int and not lowest <= value <= highest:
        raise pb_utils.TritonModelException(f"{what} is {value}, which is out of range")
    return value


def _write_parameters(parameters: Mapping[str, Any] | None) -> list[Message]:
    return [
        (name, _checked(value, f"parameter '{name}'", -(2**63)))
        for name, value in (parameters or {}).items()
    ]


def write_error(code: int, message: str) -> Message:
    return (code, message), (), ()


def write_response(response: pb_utils.InferenceResponse, bulk: Bulk) -> Message:
    parameters = _write_parameters(response._parameters) if response._parameters else ()
    error = response._error
    if error is not None:
        return (int(error.code()) + 1, str(error.message())), (), parameters
    return None, write_tensors(response._held, bulk), parameters


def read_response(link: Link, response: Message) -> pb_utils.InferenceResponse:
    error, tensors, parameters = response
    result = pb_utils.InferenceResponse(
        read_tensors(link, tensors), error and pb_utils.TritonError(error[1], error[0] - 1)
    )
    result._parameters = dict(parameters) or None
    return result


def inline_response(link: Link, response: Message) -> Message:
    """The same response for a process that does not share inbound memory. Releases its blocks."""
    error, tensors, parameters = response
    views = [data if type(data) is bytes else _view_block(link, *data) for *_, data in tensors]
    return error, [(*each[:-1], bytes(view)) for each, view in zip(tensors, views)], parameters


def write_call(request: pb_utils.InferenceRequest, bulk: Bulk) -> Message:
    return (
        request._model_name,
        _checked(request._model_version, "model_version", -(2**63), 2**63 - 1),
        request._request_id,
        write_tensors(request._inputs, bulk),
        list(request._output_names),
        _write_parameters(request._parameters),
        _checked(request._correlation_id, "correlation_id"),
        _checked(int(request._flags), "flags"),
        _checked(request._timeout, "timeout"),
        request._trace[0] if request._trace else 0,
    )
