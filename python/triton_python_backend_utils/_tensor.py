"""A named array. `_dlpack` is imported where it is used, since few models need it."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray  # Python cannot cache `np.ndarray`, since NumPy has a `__getattr__`.

from ._datatypes import BF16, BYTES, NAMES, NUMBERS, numpy_to_triton_type, triton_to_numpy_type
from ._errors import TritonModelException, checked_text

if TYPE_CHECKING:
    from numpy.typing import NDArray

    # A copy of a small tensor of numbers, as the worker sends it: name, datatype, shape and bytes.
    Packed = tuple[str, int, tuple[int, ...], bytes]

LARGEST_PACKED = 32 << 10
IMMUTABLE = frozenset((bytes, str))


class Tensor:
    """An input or an output. It shares a C-contiguous array of numbers, and copies any other."""

    __slots__ = ("_array", "_dtype", "_name")

    _name: str
    _dtype: int
    _array: NDArray[Any]  # C-contiguous and native-endian. BF16 is held as uint16.

    def __init__(self, name: str, numpy_array: NDArray[Any]) -> None:
        self._name = name if type(name) is str and name else _checked_name(name)
        if type(numpy_array) is ndarray and numpy_array.flags.c_contiguous:
            dtype = NUMBERS.get(numpy_array.dtype)
            if dtype is not None and dtype != BYTES:
                self._dtype = dtype
                self._array = numpy_array
                return
        self._dtype, self._array = _converted(self._name, numpy_array)

    @classmethod
    def _from_wire(cls, name: str, dtype: int, array: NDArray[Any]) -> Tensor:
        tensor = object.__new__(cls)
        tensor._name = name
        tensor._dtype = dtype
        tensor._array = array
        return tensor

    @staticmethod
    def from_dlpack(name: str, dlpack: object) -> Tensor:
        """Shares the memory of a DLPack capsule, or of any object that has `__dlpack__`."""
        from . import _dlpack

        name = _checked_name(name)
        if _dlpack.device_type(dlpack) == _dlpack.CUDA:
            return CudaTensor(name, dlpack)
        return Tensor._from_wire(name, *_dlpack.consume(dlpack))

    def name(self) -> str:
        return self._name

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def triton_dtype(self) -> int:
        return self._dtype

    def is_cpu(self) -> bool:
        return True

    def as_numpy(self) -> NDArray[Any]:
        """The array itself, not a copy. BYTES inputs are object arrays of `bytes`."""
        if self._dtype == BF16:
            raise TritonModelException(
                f"tensor '{self._name}' is BF16, which NumPy cannot hold; "
                "use DLPack, as in torch.from_dlpack(tensor)"
            )
        return self._array

    def to_dlpack(self) -> Any:
        """A DLPack capsule, which can be consumed once."""
        from . import _dlpack

        return _dlpack.produce(self._dlpack_dtype(), self._array)

    def __dlpack__(
        self,
        stream: object = None,
        *,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        from . import _dlpack

        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError(f"tensor '{self._name}' is on the CPU; move it after converting it")
        return _dlpack.produce(self._dlpack_dtype(), self._array.copy() if copy else self._array)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (1, 0)

    def __repr__(self) -> str:
        return f"<Tensor {self._name!r} {NAMES[self._dtype]} {self.shape()}>"

    def _dlpack_dtype(self) -> int:
        if self._dtype == BYTES:
            raise TritonModelException(
                f"tensor '{self._name}' is BYTES, which DLPack cannot hold; use as_numpy()"
            )
        return self._dtype

    def _copy(self) -> Tensor:
        return Tensor._from_wire(self._name, self._dtype, self._array.copy())

    def _host_array(self) -> NDArray[Any]:
        return self._array


class CudaTensor(Tensor):
    """A tensor in GPU memory, held through the framework that made it. Not yet run on a GPU."""

    __slots__ = ("_shape", "_source")

    _source: Any

    def __init__(self, name: str, source: Any) -> None:
        from . import _dlpack

        if isinstance(source, CudaTensor):
            source = source._source
        elif not hasattr(source, "cpu") and not hasattr(source, "get"):
            source = _adopt(name, source)
        capsule = source.__dlpack__()
        self._dtype, _, self._shape = _dlpack.describe(_dlpack.peek(capsule))
        self._name = name
        self._source = source

    def shape(self) -> list[int]:
        return list(self._shape)

    def is_cpu(self) -> bool:
        return False

    def as_numpy(self) -> NDArray[Any]:
        raise TritonModelException(
            f"tensor '{self._name}' is stored in GPU memory, which NumPy cannot read; "
            "use DLPack, as in torch.from_dlpack(tensor).cpu()"
        )

    def to_dlpack(self) -> Any:
        return self._source.__dlpack__()

    def __dlpack__(self, stream: object = None, **options: Any) -> Any:
        return self._source.__dlpack__(stream=stream, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        from . import _dlpack

        return (_dlpack.CUDA, int(self._source.__dlpack_device__()[1]))

    def _copy(self) -> Tensor:
        source = self._source
        return CudaTensor(self._name, source.clone() if hasattr(source, "cpu") else source.copy())

    def _host_array(self) -> NDArray[Any]:
        from . import _dlpack

        source = self._source
        return _dlpack.consume(source.cpu() if hasattr(source, "cpu") else source.get())[1]


def unpack(name: str, dtype: int, shape: tuple[int, ...], data: bytes) -> Tensor:
    array: NDArray[Any] = np.ndarray(shape, triton_to_numpy_type(dtype), bytearray(data))
    return Tensor._from_wire(name, dtype, array)


def _adopt(name: str, source: object) -> Any:
    """Hands a capsule or a foreign array to a framework that can copy it to the host."""
    for framework in ("torch", "cupy"):
        if framework in sys.modules:
            return sys.modules[framework].from_dlpack(source)
    raise TritonModelException(
        f"tensor '{name}' is in GPU memory; import torch or cupy in the model, "
        "or copy the tensor to the CPU first"
    )


def _checked_name(name: object) -> str:
    text = checked_text(name, "a tensor's name")
    if not text:
        raise TritonModelException("a tensor's name cannot be empty")
    return text


def _converted(name: str, array: object) -> tuple[int, NDArray[Any]]:
    if not isinstance(array, np.ndarray):
        fix = "Tensor.from_dlpack(name, x)" if hasattr(array, "__dlpack__") else "np.array(x)"
        raise TypeError(
            f"tensor '{name}' needs a NumPy array, not {type(array).__name__}; use {fix}"
        )
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    dtype = numpy_to_triton_type(native)
    if dtype is None:
        fix = "object" if native.kind in "UT" else "np.float32"
        raise TritonModelException(
            f"tensor '{name}' has the NumPy type {array.dtype}, which cannot be served; "
            f"convert it, as in array.astype({fix})"
        )
    if native.kind == "O":
        return BYTES, _frozen_strings(array)
    convert = np.array if dtype == BYTES else np.asarray
    return dtype, convert(array, dtype=native, order="C")


def _frozen_strings(array: NDArray[Any]) -> NDArray[Any]:
    """A copy, in which an element that could change, such as a list, is the text that is sent."""
    copy = np.array(array, order="C")
    flat = copy.reshape(-1)
    if not IMMUTABLE.issuperset(map(type, flat.tolist())):
        flat[:] = [
            each if isinstance(each, (bytes, str, int, float)) else str(each) for each in flat
        ]
    return copy
