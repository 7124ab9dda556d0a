"""What the server and its workers hold, as the kernel reports it."""

import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness import procfs

# These start when they are needed, and leave after ten idle seconds.
POOL_THREADS = {"executor", "compute", "calls", "loader", "unloader", "row-check"}
WORKER_FILES = "workers' open files"


def workers(server):
    return procfs.children(server.pid)


def threads(server):
    return Counter(procfs.of_each_thread(server.pid, "comm"))


def is_sanitized(server):
    libraries = Path(f"/proc/{server.pid}/maps").read_text()
    return "libasan" in libraries or "libtsan" in libraries


def _open_files(pid):
    """Not descriptors: Python keeps a second one for a file once it has mapped it."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return len({path.stat().st_ino for path in Path(f"/proc/{pid}/fd").iterdir()})
    return 0


def list_descriptors(server):
    pids = server.pid, *workers(server)
    return "\n".join(f"{pid}: {[path.name for path in procfs.open_paths(pid)]}" for pid in pids)


def in_flight(server):
    metrics = server.metrics()
    return {
        "pending requests": int(sum(metrics.values("nv_inference_pending_request_count"))),
        "budgeted bytes": int(metrics.value("thalassa_byte_budget_used_bytes")),
    }


def counts(server):
    """What must be the same whenever the server is at rest."""
    descriptors = len(os.listdir(f"/proc/{server.pid}/fd"))  # Before these questions add theirs.
    # Each loop gets a poller (an epoll and a timer) when it first awaits a worker. One is shared.
    pollers = sum("timerfd" in path.name for path in procfs.open_paths(server.pid))
    descriptors -= 2 * min(pollers, 1 + threads(server)["loop"])
    children = workers(server)
    states = [row.get("state") for row in server.post("/v2/repository/index").ok()]
    return {
        **in_flight(server),
        "versions not ready": len(states) - states.count("READY"),
        "workers": len(children),
        WORKER_FILES: sum(map(_open_files, children)),
        "threads outside pools": sum(
            count for name, count in threads(server).items() if name not in POOL_THREADS
        ),
        "descriptors": descriptors,
    }


class Memory(NamedTuple):
    """Resident MiB."""

    server: float
    all_workers: float
    oldest_worker: float


def _mib(pids, *fields):
    lines = [line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
    return sum(int(line.split()[1]) for line in lines if line.startswith(fields)) / 1024


class Gauge:
    """Pages of files count as at the first reading: the kernel drops them when it likes, which
    could hide a leak."""

    def __init__(self, server, oldest_worker):
        self._server, self._oldest_worker = server, oldest_worker
        self._files = None

    def read(self):
        groups = [self._server.pid], workers(self._server), [self._oldest_worker]
        self._files = self._files or [_mib(pids, "RssFile") for pids in groups]
        own = [_mib(pids, "RssAnon", "RssShmem", "VmSwap") for pids in groups]
        return Memory(*map(sum, zip(own, self._files, strict=True)))
