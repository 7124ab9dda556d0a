"""Triton's datatypes as NumPy's, and the wire form of BYTES tensors."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, Any

import numpy as np

from ._errors import TritonModelException

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

BOOL = 1
BYTES = 13
BF16 = 14

# In the order of Triton's numbers, from 1.
TRITON_STRING_TO_NUMPY: dict[str, type[Any]] = {
    "TYPE_BOOL": bool,
    "TYPE_UINT8": np.uint8,
    "TYPE_UINT16": np.uint16,
    "TYPE_UINT32": np.uint32,
    "TYPE_UINT64": np.uint64,
    "TYPE_INT8": np.int8,
    "TYPE_INT16": np.int16,
    "TYPE_INT32": np.int32,
    "TYPE_INT64": np.int64,
    "TYPE_FP16": np.float16,
    "TYPE_FP32": np.float32,
    "TYPE_FP64": np.float64,
    "TYPE_STRING": np.object_,
}
_NUMPY_TYPES = dict(enumerate(TRITON_STRING_TO_NUMPY.values(), 1))
NUMBERS = {np.dtype(each): number for number, each in _NUMPY_TYPES.items()}
NAMES = dict(enumerate([*TRITON_STRING_TO_NUMPY, "TYPE_BF16"], 1))

_LENGTH = struct.Struct("<I")


def triton_string_to_numpy(triton_type_string: str) -> type[Any]:
    """The NumPy type for a config's `data_type`, such as "TYPE_FP32". BF16 has none."""
    return TRITON_STRING_TO_NUMPY[triton_type_string]


def triton_to_numpy_type(data_type: int) -> type[Any] | None:
    return np.bool_ if data_type == BOOL else _NUMPY_TYPES.get(data_type)


def numpy_to_triton_type(data_type: DTypeLike) -> int | None:
    dtype = np.dtype(data_type)
    return BYTES if dtype.kind == "S" else NUMBERS.get(dtype)


def serialize_bytes(array: NDArray[Any]) -> bytes:
    """`bytes` go as they are, and any other element as the UTF-8 of its `str`."""
    pack = _LENGTH.pack
    parts = []
    for element in array.ravel().tolist():
        data = element if isinstance(element, bytes) else str(element).encode()
        parts.append(pack(len(data)))
        parts.append(data)
    return b"".join(parts)


def deserialize_bytes(buffer: bytes | bytearray | memoryview | NDArray[Any]) -> NDArray[Any]:
    """A flat object array of `bytes`, which keeps no reference to `buffer`."""
    data = bytes(buffer)
    unpack = _LENGTH.unpack_from
    elements = []
    size = len(data)
    end = 0
    while end + 4 <= size:
        start = end + 4
        end = start + unpack(data, end)[0]
        elements.append(data[start:end])
    if end != size:
        raise TritonModelException(
            f"these {size} bytes are not a BYTES tensor: the last element is cut short"
        )
    return np.array(elements, dtype=object)


def serialize_byte_tensor(input_tensor: NDArray[Any]) -> bytes | None:
    """Each element as a little-endian uint32 length and its bytes. None unless it holds bytes."""
    if input_tensor.size and input_tensor.dtype.kind not in "OS":
        return None
    return serialize_bytes(input_tensor)


def deserialize_bytes_tensor(encoded_tensor: bytes | NDArray[Any]) -> NDArray[Any]:
    """The reverse of serialize_byte_tensor, as a flat array."""
    return deserialize_bytes(encoded_tensor)
