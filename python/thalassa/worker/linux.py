"""What needs Linux: moving mapped files onto their copies, a descriptor's path, and trimming."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import NamedTuple

from . import libc

ENTRY = re.compile(
    r"^([0-9a-f]+)-([0-9a-f]+) (\S+) ([0-9a-f]+) \S+ \d+ +(/.*)\n((?:[A-Z].*\n)*)", re.M
)
OWN_PAGES = re.compile(r"^(?:Anonymous|Swap): +[1-9]", re.M)
PROTECTIONS = {"r": mmap.PROT_READ, "w": mmap.PROT_WRITE, "x": mmap.PROT_EXEC}
MREMAP_MAYMOVE_FIXED = 3
CHUNK = 1 << 20


class Mapping(NamedTuple):
    path: str
    address: int
    size: int
    offset: int
    protection: int
    has_own_pages: bool  # The process has written to its private view.
    writes_file: bool  # It is a shared view of a file that is open for writing.


def _entries(table: str, paths: Container[str]) -> list[tuple[str, ...]]:
    with suppress(FileNotFoundError), open(f"/proc/self/{table}", "rb") as file:
        return [each for each in ENTRY.findall(os.fsdecode(file.read())) if each[4] in paths]
    return []


def mappings_of(paths: Container[str]) -> Iterator[Mapping]:
    """The paths have no links in them."""
    if not _entries("maps", paths):  # It is far quicker to read than smaps.
        return
    for start, end, modes, offset, path, details in _entries("smaps", paths):
        yield Mapping(
            path,
            address=int(start, 16),
            size=int(end, 16) - int(start, 16),
            offset=int(offset, 16),
            protection=sum(PROTECTIONS.get(mode, 0) for mode in modes),
            has_own_pages=bool(OWN_PAGES.search(details)) and "r" in modes,
            writes_file="sh" in details.rpartition("VmFlags:")[2].split(),
        )


def move(mapping: Mapping, copy: str) -> None:
    """`copy` has the same bytes as the mapped file. On failure the mapping is as it was."""
    size = mapping.size
    protection = mmap.PROT_READ | mmap.PROT_WRITE if mapping.has_own_pages else mapping.protection
    with open(copy, "rb") as file:
        twin = libc.call(
            "mmap", 0, size, protection, mmap.MAP_PRIVATE, file.fileno(), mapping.offset
        )
        pages = -(-(os.path.getsize(copy) - mapping.offset) // mmap.PAGESIZE)
    try:
        if mapping.has_own_pages:
            _carry_over(mapping.address, twin, min(size, pages * mmap.PAGESIZE))
            libc.call("mprotect", twin, size, mapping.protection)
        libc.call("mremap", twin, size, size, MREMAP_MAYMOVE_FIXED, mapping.address)
    except OSError:
        libc.call("munmap", twin, size)
        raise


def _carry_over(source: int, target: int, size: int) -> None:
    """Writes only what differs, so that the rest stays shared with the file."""
    for start in range(0, size, CHUNK):
        count = min(CHUNK, size - start)
        data = libc.read(source + start, count)
        if data != libc.read(target + start, count):
            libc.write(target + start, data)


def path_of(fd: int) -> str:
    return os.readlink(f"/proc/self/fd/{fd}")


def trim_heap() -> None:
    """Gives the system the pages that `free` has kept. Only glibc has this call."""
    with suppress(AttributeError):
        libc.call("malloc_trim", 0)
