"""The processor time of a server that has a model loaded, clients connected and nothing to do."""

import time
from collections.abc import Iterator

from harness import Server, infer

from ..dense import REQUEST, ROW, Dense
from ..load import check
from ..measure import Result, Settings, at_most
from ..usage import cpu_seconds


def percent_of_a_core(pid: int, seconds: int) -> float:
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / seconds * 100


def run(settings: Settings) -> Iterator[Result]:
    model = Dense(settings.scratch)
    with Server(model.repository, launcher=settings.pin) as server:
        clients = [server.http_client(), server.grpc_client()]
        for client in clients:
            infer(client, "dense", {"INPUT0": ROW})
        shares = [percent_of_a_core(server.pid, settings.seconds) for _ in range(settings.pairs)]
        check(REQUEST.send(server), model.expected)
    yield Result("Share of one core", shares, "%", at_most(1))
