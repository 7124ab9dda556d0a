"""A small NumPy model, and an ensemble of three, against Triton with the same files."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from harness import Repository, Server
from harness.models.ensembles import ensemble, step

from .. import grpc_load, rivals, usage, wrk
from ..load import Client, Post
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

ROW = np.arange(16, dtype=np.float32).reshape(1, 16) / 8
STEPS = {"first": ("INPUT0", "a"), "second": ("a", "b"), "third": ("b", "OUTPUT0")}


def make_repository(settings: Settings) -> Repository:
    repository = Repository(settings.scratch / "models")
    for name in ("affine", *STEPS):
        rivals.add_python(repository, name, "affine", ([16], [16]))
    steps = (step(name, *tensors) for name, tensors in STEPS.items())
    repository.add("pipeline", ensemble(*steps, dims=[16], max_batch_size=64))
    return repository


class Sample(NamedTuple):
    requests_per_second: float
    requests_per_cpu_second: float  # Of the server and its workers.
    p99_us: float


def sample(settings: Settings, server: Server, client: Client) -> Sample:
    before = usage.cpu_seconds(server.pid)
    load = client(64, settings.seconds)
    cpu_seconds = usage.cpu_seconds(server.pid) - before
    return Sample(load.requests_per_second, load.requests / cpu_seconds, load.p99_us)


def under_load(
    settings: Settings, name: str, servers: Sequence[Server], clients: Sequence[Client]
) -> Iterator[Result]:
    """Of ours, Triton and perhaps MLServer. The client can limit the rate, so CPU time decides."""
    sides = (partial(sample, settings, *side) for side in zip(servers, clients, strict=True))
    samples = interleave(settings.pairs, *sides)
    rates = figures(samples, "requests_per_second")
    others = dict.fromkeys(["Triton", "MLServer"][: len(servers) - 1])
    yield from ratios(f"{name} requests/s at 64 connections", rates, others)
    rates = figures(samples, "requests_per_cpu_second")
    yield ratio(
        f"{name} requests a CPU second then", [each[:2] for each in rates], "Triton", at_least(8)
    )
    yield from ratios(
        f"{name} p99 then, in µs", figures(samples, "p99_us"), {"Triton": at_most(0.25)}
    )


def alone(settings: Settings, name: str, *clients: Client) -> Result:
    latencies = figures(run_loads(settings, 1, *clients), "p50_us")
    return ratio(f"{name} p50 at 1 connection, in µs", latencies, "Triton", at_most(0.45))


def run(settings: Settings) -> Iterator[Result]:
    repository = make_repository(settings)

    def affine(server: Server) -> Client:
        return wrk.client(server, Post.as_json("affine", ROW), ROW * 2 + 1, 64)

    with (
        rivals.thalassa(settings, repository) as ours,
        rivals.triton(settings, repository) as triton,
    ):
        both = ours, triton
        http = affine(ours), affine(triton)
        with rivals.MLServer(settings, "Affine") as mlserver:
            yield from under_load(settings, "HTTP", [*both, mlserver], [*http, affine(mlserver)])
        yield alone(settings, "HTTP", *http)
        grpc = [grpc_load.client(server, "affine", ROW, ROW * 2 + 1) for server in both]
        yield from under_load(settings, "gRPC", both, grpc)
        yield alone(settings, "gRPC", *grpc)
        request = Post.as_json("pipeline", ROW)
        pipeline = [wrk.client(server, request, ROW * 8 + 7, 64) for server in both]
        yield from under_load(settings, "Ensemble", both, pipeline)
