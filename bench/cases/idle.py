"""The processor time of a server that has a model loaded, clients connected and nothing to do."""

import ctypes
import time
from collections.abc import Iterator

from harness import Server, infer

from ..dense import ROW, Dense
from ..measure import Result, Settings, at_most


def percent_of_a_core(pid: int, seconds: int) -> float:
    # /proc counts in ticks of 10 ms, which is as much as the whole target.
    clock = ctypes.c_int()
    if ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) != 0:
        raise ProcessLookupError(f"the server, process {pid}, has ended")
    before = time.clock_gettime(clock.value)
    time.sleep(seconds)
    return (time.clock_gettime(clock.value) - before) / seconds * 100


def run(settings: Settings) -> Iterator[Result]:
    model = Dense(settings.scratch)
    with Server(model.repository, launcher=settings.pin) as server:
        clients = [server.http_client(), server.grpc_client()]
        for client in clients:
            model.check(infer(client, "dense", {"INPUT0": ROW})["OUTPUT0"][0].tolist())
        shares = [percent_of_a_core(server.pid, settings.seconds) for _ in range(settings.pairs)]
        model.ask(server)
    yield Result("Share of one core", shares, "%", at_most(1))
