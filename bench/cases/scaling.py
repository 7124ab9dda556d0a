"""What one request, byte or model costs when there are ten times as many."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from harness import Repository, Server

from .. import nginx, rivals, usage, wrk
from ..dense import REQUEST, ROW, Dense
from ..load import Client, Post, check
from ..measure import Result, Settings, at_most, interleave, ratio

TARGET = at_most(1.2)
BYTES_A_SAMPLE = 480_000_000


def connections(settings: Settings, model: Dense) -> Iterator[Result]:
    """nginx's constant reply shows what the sockets alone add."""
    with (
        Server(model.repository, launcher=settings.pin) as server,
        nginx.constant_reply(settings, REQUEST.send(server).text) as constant,
    ):
        clients: dict[int, Client] = {
            server.pid: wrk.client(server, REQUEST, model.expected, 640),
            constant.pid: partial(wrk.post, constant.address, REQUEST),
        }
        sides = (
            partial(usage.cpu_us_a_request, pid, partial(client, count, settings.seconds))
            for pid, client in clients.items()
            for count in (640, 64)
        )
        rounds = interleave(settings.pairs, *sides)
    yield ratio("CPU a request at 640 connections, in µs", [r[:2] for r in rounds], "64")
    yield ratio("nginx's at 640 connections, in µs", [r[2:] for r in rounds], "64")
    growths = [(r[0] / r[1], r[2] / r[3]) for r in rounds]
    yield ratio("Growth from 64 to 640 connections", growths, "nginx", at_most(1.05))


def sizes(settings: Settings) -> Result:
    """Binary tensors, echoed by a Python model. Its worker counts."""
    repository = Repository(settings.scratch / "echo")
    rivals.add_python(repository, "echo", "echo", ([-1], [-1]), config="")
    arrays = [
        np.random.default_rng(0).random(n // 4, np.float32) for n in (160 * 10**6, 16 * 10**6)
    ]
    requests = [Post.as_binary("echo", {"INPUT0": array}) for array in arrays]
    with rivals.thalassa(settings, repository) as server:

        def cpu_us_a_megabyte(side: int) -> float:
            request, array = requests[side], arrays[side]
            check(request.send(server), array)  # Warms up after the other size.
            before = usage.cpu_seconds(server.pid)
            for _ in range(BYTES_A_SAMPLE // array.nbytes):
                check(request.send(server), array)
            return (usage.cpu_seconds(server.pid) - before) * 1e12 / BYTES_A_SAMPLE

        pairs = interleave(settings.pairs, *(partial(cpu_us_a_megabyte, side) for side in (0, 1)))
    return ratio("CPU a megabyte at 160 MB, in µs", pairs, "16 MB", TARGET)


def models(settings: Settings, model: Dense) -> Result:
    """What each model adds to a server that has one, once all have answered."""
    repositories = {count: Repository(settings.scratch / str(count)) for count in (1, 100, 1000)}
    for count, repository in repositories.items():
        for n in range(count):
            repository.add_onnx(f"dense{n}", model.file)

    def resident_kib(count: int) -> float:
        with Server(repositories[count], launcher=settings.pin) as server:
            for n in range(count):
                check(Post.as_json(f"dense{n}", ROW).send(server), model.expected)
            return usage.resident_mib(server.pid) * 1024

    def kib_a_model(count: int) -> float:
        return (resident_kib(count) - resident_kib(1)) / (count - 1)

    pairs = interleave(settings.pairs, partial(kib_a_model, 1000), partial(kib_a_model, 100))
    return ratio("Memory a model at 1,000 models, in KiB", pairs, "100", TARGET)


def run(settings: Settings) -> Iterator[Result]:
    model = Dense(settings.scratch)
    yield from connections(settings, model)
    yield sizes(settings)
    yield models(settings, model)
