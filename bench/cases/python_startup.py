"""From exec to a Python model's first answer, and the memory then held, against the rivals."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from harness import Repository, Server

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


def run(settings: Settings) -> Iterator[Result]:
    repository = Repository(settings.scratch / "models")
    rivals.add_python(repository, "affine", "affine", ([16], [16]))
    servers = (
        rivals.thalassa(settings, repository),
        rivals.triton(settings, repository),
        rivals.MLServer(settings, "Affine"),
    )
    # The first round only fills the page cache.
    _, *costs = interleave(settings.pairs + 1, *(partial(start, server) for server in servers))
    targets = {"Triton": at_most(1 / 3), "MLServer": None}
    yield from ratios("Time to the first answer, in ms", figures(costs, "milliseconds"), targets)
    yield from ratios("Memory with workers, in MiB", figures(costs, "resident_mib"), targets)
