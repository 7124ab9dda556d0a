"""What /proc says of a process whose threads and descriptors come and go meanwhile."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def of_each_thread(pid: int, file: str) -> Iterator[str]:
    for thread in os.listdir(f"/proc/{pid}/task"):
        with suppress(FileNotFoundError, ProcessLookupError):
            yield Path(f"/proc/{pid}/task/{thread}/{file}").read_text().strip()


def children(pid: int) -> list[int]:
    return [int(child) for text in of_each_thread(pid, "children") for child in text.split()]


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def open_paths(pid: int) -> Iterator[Path]:
    """What each descriptor leads to."""
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            yield descriptor.readlink()


def status_number(pid: int, field: str) -> int:
    """A field of the process's status, such as VmRSS, which is in KiB."""
    return int(Path(f"/proc/{pid}/status").read_text().split(f"\n{field}:")[1].split()[0])
