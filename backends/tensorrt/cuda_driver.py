"""A stream and memory on one GPU, through the CUDA driver, which needs no Python package."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p
from typing import Any

from numpy.typing import NDArray

from thalassa.hosted import ModelError

# Each returns 0 or the number of an error. test_gpu_abi.py compares them with cuda.h.
CALLS: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorString": [c_uint, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxSetCurrent": [c_void_p],
    "cuStreamCreate": [POINTER(c_void_p), c_uint],
    "cuStreamSynchronize": [c_void_p],
    "cuMemAlloc_v2": [POINTER(c_ulonglong), c_size_t],
    "cuMemFree_v2": [c_ulonglong],
    "cuMemcpyHtoDAsync_v2": [c_ulonglong, c_void_p, c_size_t, c_void_p],
    "cuMemcpyDtoHAsync_v2": [c_void_p, c_ulonglong, c_size_t, c_void_p],
}
CU_STREAM_NON_BLOCKING = 1


class Gpu:
    """Makes the GPU current on this thread, for TensorRT too. It is released with the process."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._library = ctypes.CDLL("libcuda.so.1")
        for name, parameters in CALLS.items():
            getattr(self._library, name).argtypes = parameters
        device, context, stream = c_int(), c_void_p(), c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", byref(device), number)
        self.call("cuDevicePrimaryCtxRetain", byref(context), device)
        self.call("cuCtxSetCurrent", context)
        self.call("cuStreamCreate", byref(stream), CU_STREAM_NON_BLOCKING)
        self.stream = stream.value or 0

    def call(self, name: str, *arguments: Any) -> None:
        error = getattr(self._library, name)(*arguments)
        if error:
            text = c_char_p()
            self._library.cuGetErrorString(error, byref(text))
            reason = (text.value or b"unknown error").decode()
            raise ModelError(f"{name} failed on GPU {self.number}: {reason} (CUDA error {error})")

    def wait(self) -> None:
        self.call("cuStreamSynchronize", self.stream)


class Memory:
    """GPU memory that grows to the largest tensor it has held. Copies end with `Gpu.wait`."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._address = 0
        self._size = 0

    def reserve(self, size: int) -> int:
        """The address. It is never null, which TensorRT would take for a tensor that is unset."""
        size = max(size, 1)
        if size > self._size:
            old, self._address, self._size = self._address, 0, 0
            if old:
                self._gpu.call("cuMemFree_v2", old)
            address = c_ulonglong()
            self._gpu.call("cuMemAlloc_v2", byref(address), size)
            self._address, self._size = address.value, size
        return self._address

    def write(self, array: NDArray[Any]) -> int:
        address = self.reserve(array.nbytes)
        if array.nbytes:
            source = array.ctypes.data
            self._gpu.call("cuMemcpyHtoDAsync_v2", address, source, array.nbytes, self._gpu.stream)
        return address

    def read_into(self, array: NDArray[Any]) -> None:
        if array.nbytes:
            target, stream = array.ctypes.data, self._gpu.stream
            self._gpu.call("cuMemcpyDtoHAsync_v2", target, self._address, array.nbytes, stream)
