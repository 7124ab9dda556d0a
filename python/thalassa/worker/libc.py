"""The C library's calls on memory at a given address, which Python's mmap does not offer."""

from __future__ import annotations

import ctypes
import mmap
import os

MAP_FIXED = 0x10

_library = ctypes.PyDLL(None, use_errno=True)


def call(name: str, *arguments: int) -> int:
    """For a function that takes words, and fails with -1."""
    function = _library[name]
    function.restype = ctypes.c_ssize_t if name in ("mmap", "mremap") else ctypes.c_int
    result: int = function(*map(ctypes.c_ssize_t, arguments))
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def read(address: int, size: int) -> bytes:
    return ctypes.string_at(address, size)


def write(address: int, data: bytes) -> None:
    ctypes.memmove(address, data, len(data))


def make_private(mapping: mmap.mmap) -> None:
    """Replaces its pages with zeros that only this process sees."""
    address = ctypes.addressof(ctypes.c_char.from_buffer(mapping))
    flags = MAP_FIXED | mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    call("mmap", address, len(mapping), mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
