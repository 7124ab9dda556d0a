"""Regions made by tritonclient's own helpers, and requests that use them."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tritonclient.utils import shared_memory


class Region(NamedTuple):
    name: str
    key: str
    handle: Any

    @property
    def path(self) -> Path:
        return Path("/dev/shm") / self.name


@contextmanager
def create_region(size: int) -> Iterator[Region]:
    """System shared memory under a name of its own. It is not registered."""
    name = f"thalassa-test-{uuid.uuid4().hex}"
    handle = shared_memory.create_shared_memory_region(name, f"/{name}", size)
    try:
        yield Region(name, f"/{name}", handle)
    finally:
        shared_memory.destroy_shared_memory_region(handle)


def placed(name: str, size: int, offset: int = 0) -> dict[str, Any]:
    """The parameters of a tensor in shared memory."""
    return {
        "shared_memory_region": name,
        "shared_memory_byte_size": size,
        "shared_memory_offset": offset,
    }
