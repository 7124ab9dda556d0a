"""Bounded waits. The bound is generous: it ends a hung test and measures nothing."""

import time
from collections.abc import Callable

TIMEOUT_S = 30.0


def wait_until[T](predicate: Callable[[], T], what: str = "", timeout: float = TIMEOUT_S) -> T:
    """Polls until the predicate gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s in vain for {what or predicate}")
        time.sleep(pause)
        pause = min(pause * 2, 0.05)
    return value
