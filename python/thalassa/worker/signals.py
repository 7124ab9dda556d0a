"""How a worker survives signals that its child processes must not."""

from __future__ import annotations

import os
import signal
import threading
from typing import Any

# These may be sent to the whole container, and the server needs the worker while it drains.
# Each has the handler that it would have in any other Python program.
SURVIVED: dict[signal.Signals, Any] = {
    signal.SIGHUP: signal.SIG_DFL,
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


def _survive(*_: object) -> None:
    """A handler, unlike ignoring, is not passed on to the programs that the model runs."""


def survive() -> None:
    for number in SURVIVED:
        signal.signal(number, _survive)


def expose_forks() -> None:
    """Gives forks the usual handlers. Call it after the worker's other at-fork hooks are set.

    Python forgets a signal that reaches a child before its hooks have run, and `Pool.terminate`
    would then wait for ever. So the signals stay blocked across a fork.
    """
    worker = os.getpid()
    forking = threading.local()

    def block() -> None:
        forking.is_worker = os.getpid() == worker
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, SURVIVED)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def reset() -> None:
        pending = signal.sigpending()
        for number, usual in SURVIVED.items() if forking.is_worker else ():
            # SIGTERM is how a pool ends its processes, so not even the model's handler stays.
            if number == signal.SIGTERM or signal.getsignal(number) is _survive:
                # A KeyboardInterrupt that is raised in this hook would be swallowed.
                signal.signal(number, signal.SIG_DFL if number in pending else usual)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=reset)
