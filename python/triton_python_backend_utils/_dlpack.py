"""DLPack capsules to and from NumPy arrays, including the types that NumPy cannot export."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np

from ._datatypes import BF16, BOOL, NUMBERS
from ._errors import TritonModelException

if TYPE_CHECKING:
    from numpy.typing import NDArray

CPU = 1
CUDA = 2
_CUDA_PINNED_HOST = 3

# DLPack's (type code, bits) for each of Triton's numbers, and the array type that holds it.
_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}
_TYPES: dict[tuple[int, int], tuple[int, np.dtype[Any]]] = {
    (_CODES[dtype.kind], dtype.itemsize * 8): (number, dtype)
    for dtype, number in NUMBERS.items()
    if dtype.kind in _CODES
}
_TYPES[4, 16] = (BF16, np.dtype(np.uint16))
_CODE_OF = {number: code for (code, _), (number, _) in _TYPES.items()}

_FRESH = b"dltensor"
_USED = b"used_dltensor"
# A capsule borrows its name, and may outlive this module.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_USED))


class ManagedTensor(ctypes.Structure):
    """DLManagedTensor of dlpack.h, with its nested structs written out."""

    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.PYFUNCTYPE(None, ctypes.c_void_p)),
    )


def _capsule_function(name: str, result: type[Any]) -> Any:
    """A private prototype: those of ctypes.pythonapi are shared with every other library."""
    return ctypes.PYFUNCTYPE(result, ctypes.py_object, ctypes.c_char_p)((name, ctypes.pythonapi))


_is_valid = _capsule_function("PyCapsule_IsValid", ctypes.c_int)
_get_pointer = _capsule_function("PyCapsule_GetPointer", ctypes.c_void_p)
_set_name = _capsule_function("PyCapsule_SetName", ctypes.c_int)


class _Memory:
    """The base of an imported array. Returns the memory to its producer with the last view."""

    def __init__(self, managed: ManagedTensor, shape: list[int], dtype: np.dtype[Any]) -> None:
        self._deleter = managed.deleter
        self._address = ctypes.addressof(managed)
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(shape),
            "typestr": dtype.str,
            "data": (managed.data + managed.byte_offset, False),
        }

    def __del__(self) -> None:
        if self._deleter:
            self._deleter(self._address)


def peek(capsule: object) -> ManagedTensor:
    """Valid while `capsule` is alive and not consumed."""
    if _is_valid(capsule, _USED):
        raise TritonModelException("this DLPack capsule has been consumed; it can be used once")
    if not _is_valid(capsule, _FRESH):
        raise TritonModelException(
            "from_dlpack needs a DLPack capsule or an object with __dlpack__, "
            f"not {type(capsule).__name__}"
        )
    return ManagedTensor.from_address(_get_pointer(capsule, _FRESH))


def device_type(source: Any) -> int:
    if hasattr(source, "__dlpack_device__"):
        return int(source.__dlpack_device__()[0])
    return int(peek(source).device_type)


def describe(managed: ManagedTensor) -> tuple[int, np.dtype[Any], list[int]]:
    """Triton's number, the array type and the shape. Raises for what cannot be served."""
    types = _TYPES.get((managed.code, managed.bits)) if managed.lanes == 1 else None
    if types is None:
        raise TritonModelException(
            f"DLPack type {managed.code} of {managed.bits} bits has no Triton datatype; "
            "convert the tensor first"
        )
    shape = managed.shape[: managed.ndim] if managed.ndim else []
    if managed.strides and not _is_contiguous(shape, managed.strides[: managed.ndim]):
        raise TritonModelException(
            "DLPack tensor is not contiguous; use x.contiguous() or np.ascontiguousarray(x)"
        )
    return (*types, shape)


def _is_contiguous(shape: list[int], strides: list[int]) -> bool:
    expected = 1
    for size, stride in zip(reversed(shape), reversed(strides)):
        if size != 1 and stride != expected:
            return 0 in shape
        expected *= size
    return True


def consume(source: Any) -> tuple[int, NDArray[Any]]:
    """Triton's number for a tensor in host memory, and an array that shares that memory."""
    if isinstance(source, np.ndarray) and not source.flags.writeable:
        source = source.copy()
    capsule = source.__dlpack__() if hasattr(source, "__dlpack__") else source
    managed = peek(capsule)
    if managed.device_type not in (CPU, _CUDA_PINNED_HOST):
        raise TritonModelException(
            f"DLPack device type {managed.device_type} is not supported; "
            "move the tensor to the CPU or to CUDA"
        )
    number, dtype, shape = describe(managed)
    if 0 in shape:
        return number, np.empty(shape, dtype)
    _set_name(capsule, _USED)
    return number, np.asarray(_Memory(managed, shape, dtype))


def produce(number: int, array: NDArray[Any]) -> Any:
    """NumPy makes the capsule and owns its memory; only the type code is ours."""
    if not hasattr(array, "__dlpack__"):
        raise TritonModelException(f"DLPack needs NumPy 1.22 or newer, not {np.__version__}")
    if not (array.flags.writeable and array.flags.aligned):
        array = array.copy()
    capsule = (array.view(np.uint8) if number == BOOL else array).__dlpack__()
    peek(capsule).code = _CODE_OF[number]
    return capsule
