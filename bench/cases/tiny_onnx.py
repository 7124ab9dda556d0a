"""A tiny dense ONNX model, against nginx returning the same reply as a constant.

One core of wrk is about as fast as these servers, so rates are judged by the server's CPU time.
"""

from collections.abc import Iterator
from functools import partial

from harness import Server

from .. import h2load, nginx, usage, wrk
from ..dense import REQUEST, ROW, Dense
from ..load import Client
from ..measure import Result, Settings, at_least, at_most, figures, interleave, ratio, run_loads

CONNECTIONS = 64


def cpu_rates(settings: Settings, *sides: tuple[int, Client]) -> list[tuple[float, ...]]:
    """Requests for each second of CPU time. A side is a server's process and its client."""

    def rate(pid: int, client: Client) -> float:
        return 1e6 / usage.cpu_us_a_request(pid, partial(client, CONNECTIONS, settings.seconds))

    return interleave(settings.pairs, *(partial(rate, *side) for side in sides))


def run(settings: Settings) -> Iterator[Result]:
    model = Dense(settings.scratch)
    with Server(model.repository, launcher=settings.pin) as server:
        http = wrk.client(server, REQUEST, model.expected, CONNECTIONS)
        with nginx.constant_reply(settings, REQUEST.send(server).text) as (address, pid):
            constant = partial(wrk.post, address, REQUEST)
            rates = cpu_rates(settings, (server.pid, http), (pid, constant))
            yield ratio("Requests a CPU second at 64 connections", rates, "nginx", at_least(0.8))
            latencies = figures(run_loads(settings, 1, http, constant), "p50_us")
            yield ratio("p50 at 1 connection, in µs", latencies, "nginx", at_most(1.7))
        grpc = h2load.client(server, "dense", ROW, model.expected)
        rates = cpu_rates(settings, (server.pid, grpc), (server.pid, http))
        yield ratio(
            "gRPC requests a CPU second at 64 connections", rates, "our HTTP", at_least(0.7)
        )
