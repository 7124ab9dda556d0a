"""From exec to a Python model's first answer, and the memory then held, against the rivals."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from harness import Repository, Server
from harness.paths import environment_of
from harness.process import Process

from .. import rivals
from ..load import Post, check
from ..measure import Result, Settings, at_most, figures, interleave, ratios
from ..usage import Cost, cost_since

ROW = np.ones((1, 16), np.float32)


def start(server: Server) -> Cost:
    request = Post.as_json("affine", ROW)
    began = time.perf_counter()
    with server:
        reply = request.send(server)
        cost = cost_since(began, server.pid)
    check(reply, ROW * 2 + 1)
    return cost


def start_bare_python(settings: Settings) -> Cost:
    """The least that any server of this model needs."""
    code = "import numpy, signal; print('ready', flush=True); signal.pause()"
    began = time.perf_counter()
    process = Process([*settings.pin, environment_of("triton") / "bin/python", "-c", code])
    try:
        process.wait_for_log("ready")
        return cost_since(began, process.popen.pid)
    finally:
        process.kill()


def run(settings: Settings) -> Iterator[Result]:
    repository = Repository(settings.scratch / "models")
    rivals.add_python(repository, "affine", "affine", ([16], [16]))
    servers = (
        rivals.thalassa(settings, repository),
        rivals.triton(settings, repository),
        rivals.MLServer(settings, "Affine"),
    )
    sides = [*(partial(start, server) for server in servers), partial(start_bare_python, settings)]
    # The first round only fills the page cache.
    _, *costs = interleave(settings.pairs + 1, *sides)
    targets = {"Triton": at_most(1 / 3), "MLServer": None, "Python with NumPy": None}
    yield from ratios("Time to the first answer, in ms", figures(costs, "milliseconds"), targets)
    targets |= {"Triton": None, "Python with NumPy": at_most(1.2)}
    yield from ratios("Memory with workers, in MiB", figures(costs, "resident_mib"), targets)
