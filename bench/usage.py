"""What a server costs the machine, with the processes that it started."""

import ctypes
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harness.procfs import children

from .load import Load


def family(pid: int) -> list[int]:
    return [pid, *(member for child in children(pid) for member in family(child))]


def cpu_seconds(pid: int) -> float:
    """From the processes' clocks, since /proc counts in ticks of 10 ms."""
    total, clock = 0.0, ctypes.c_int()
    for member in family(pid):
        if ctypes.CDLL(None).clock_getcpuclockid(member, ctypes.byref(clock)) != 0:
            raise ProcessLookupError(f"process {member} has ended")
        total += time.clock_gettime(clock.value)
    return total


def cpu_us_a_request(pid: int, run: Callable[[], Load]) -> float:
    before = cpu_seconds(pid)
    requests = run().requests
    return (cpu_seconds(pid) - before) * 1e6 / requests


def resident_mib(pid: int) -> float:
    """A page of a file that several of the processes map counts once."""
    anonymous_kb, files_kb = 0, dict[str, int]()
    mapping = r"^\S+ \S+ (\w+ \S+ \d+) .*?^Rss: +(\d+).*?^Anonymous: +(\d+)"
    for member in family(pid):
        text = Path(f"/proc/{member}/smaps").read_text()
        for place, resident, anonymous in re.findall(mapping, text, re.MULTILINE | re.DOTALL):
            anonymous_kb += int(anonymous)
            files_kb[place] = max(files_kb.get(place, 0), int(resident) - int(anonymous))
    return (anonymous_kb + sum(files_kb.values())) / 1024


class Cost(NamedTuple):
    milliseconds: float
    resident_mib: float


def cost_since(start: float, pid: int) -> Cost:
    """`start` is from time.perf_counter."""
    return Cost((time.perf_counter() - start) * 1000, resident_mib(pid))
