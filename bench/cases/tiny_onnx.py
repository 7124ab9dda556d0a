"""A tiny dense ONNX model, against nginx returning the same reply as a constant, and the rivals.

Both rivals run it through Python: this Triton has no ONNX backend, and MLServer no ONNX runtime.
"""

import shutil
from collections.abc import Iterator
from functools import partial

from harness import Repository, Server

from .. import h2load, nginx, rivals, wrk
from ..dense import REQUEST, ROW, WIDTHS, Dense
from ..measure import Result, Settings, at_least, at_most, figures, ratio, ratios, run_loads


def against_nginx(settings: Settings, model: Dense, server: Server) -> Iterator[Result]:
    http = wrk.client(server, REQUEST, model.expected, 64)
    with nginx.constant_reply(settings, REQUEST.send(server).text) as (address, _):
        constant = partial(wrk.post, address, REQUEST)
        rates = figures(run_loads(settings, 64, http, constant), "requests_per_second")
        yield ratio("Requests/s at 64 connections", rates, "nginx", at_least(0.7))
        latencies = figures(run_loads(settings, 1, http, constant), "p50_us")
        yield ratio("p50 at 1 connection, in µs", latencies, "nginx", at_most(2.2))
    grpc = h2load.client(server, "dense", ROW, model.expected)
    rates = figures(run_loads(settings, 64, grpc, http), "requests_per_second")
    yield ratio("gRPC requests/s at 64 connections", rates, "our HTTP", at_least(0.7))


def against_rivals(settings: Settings, model: Dense, server: Server) -> Iterator[Result]:
    repository = Repository(settings.scratch / "triton")
    folder = rivals.add_python(repository, "dense", "onnx_in_python", (WIDTHS[:1], WIDTHS[-1:]))
    shutil.copy(model.file, folder / "1")
    with (
        rivals.triton(settings, repository) as triton,
        rivals.MLServer(settings, "Dense", parameters={"uri": str(model.file)}) as mlserver,
    ):
        clients = [wrk.client(s, REQUEST, model.expected, 64) for s in (server, triton, mlserver)]
        rates = figures(run_loads(settings, 64, *clients), "requests_per_second")
    yield from ratios("Requests/s at 64 connections", rates, {"Triton": None, "MLServer": None})


def run(settings: Settings) -> Iterator[Result]:
    model = Dense(settings.scratch)
    with Server(model.repository, launcher=settings.pin) as server:
        yield from against_nginx(settings, model, server)
        yield from against_rivals(settings, model, server)
