"""Keeps a process from outliving this one, on any POSIX system."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Its input ends when we do, however that happens.
GUARD = "import os, sys; os.read(0, 1); os.kill(int(sys.argv[1]), 9)"


@contextmanager
def tethered(pid: int) -> Iterator[None]:
    """Has that process killed if this one dies inside the block."""
    command = [sys.executable, "-I", "-S", "-c", GUARD, str(pid)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as guard:
        try:
            yield
        finally:
            guard.kill()
