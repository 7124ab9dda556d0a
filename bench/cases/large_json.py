"""150,528 floats as JSON, against simdjson alone on the same bytes, and the rivals."""

import subprocess
from collections.abc import Iterator
from functools import partial

import numpy as np

from harness import BUILD, Repository

from .. import rivals, usage, wrk
from ..load import Post
from ..measure import (
    Result,
    Settings,
    at_least,
    at_most,
    figures,
    interleave,
    ratio,
    ratios,
    run_loads,
)

PICTURE = np.random.default_rng(0).normal(size=(1, 3 * 224 * 224)).astype(np.float32)
REQUEST = Post.as_json("largest", PICTURE)
CONNECTIONS = 2  # The server never waits for the client, and little is unanswered as a run ends.


def bare_cpu_us(settings: Settings) -> float:
    body = settings.scratch / "body.json"
    body.write_bytes(REQUEST.body)
    command = [*settings.pin, f"{BUILD}/bench/bare_json", str(body), str(settings.seconds)]
    cpu_us, largest = subprocess.check_output(command, text=True).split()
    assert np.float32(largest) == PICTURE.max()
    return float(cpu_us)


def run(settings: Settings) -> Iterator[Result]:
    repository = Repository(settings.scratch / "models")
    rivals.add_python(repository, "largest", "largest", (PICTURE.shape[1:], [1]))
    with (
        rivals.thalassa(settings, repository) as ours,
        rivals.triton(settings, repository) as triton,
        rivals.MLServer(settings, "Largest") as mlserver,
    ):
        servers = ours, triton, mlserver
        clients = [wrk.client(server, REQUEST, PICTURE.max(1), CONNECTIONS) for server in servers]
        our_run = partial(clients[0], CONNECTIONS, settings.seconds)
        our_cpu_us = partial(usage.cpu_us_a_request, ours.pid, our_run)
        costs = interleave(settings.pairs, our_cpu_us, partial(bare_cpu_us, settings))
        yield ratio("CPU a request, in µs", costs, "bare simdjson", at_most(1.5))
        rates = figures(run_loads(settings, CONNECTIONS, *clients), "requests_per_second")
    yield from ratios("Requests/s", rates, {"Triton": at_least(2), "MLServer": None})
