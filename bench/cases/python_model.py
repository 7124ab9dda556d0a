"""A small NumPy model, and an ensemble of three, against Triton with the same files."""

from collections.abc import Iterator

import numpy as np

from harness import Repository, Server
from harness.models.ensembles import ensemble, step

from .. import grpc_load, rivals, wrk
from ..load import Client, Post
from ..measure import Result, Settings, at_least, at_most, figures, ratio, ratios, run_loads

ROW = np.arange(16, dtype=np.float32).reshape(1, 16) / 8
STEPS = {"first": ("INPUT0", "a"), "second": ("a", "b"), "third": ("b", "OUTPUT0")}


def make_repository(settings: Settings) -> Repository:
    repository = Repository(settings.scratch / "models")
    for name in ("affine", *STEPS):
        rivals.add_python(repository, name, "affine", ([16], [16]))
    steps = (step(name, *tensors) for name, tensors in STEPS.items())
    repository.add("pipeline", ensemble(*steps, dims=[16], max_batch_size=64))
    return repository


def under_load(settings: Settings, name: str, *clients: Client) -> Iterator[Result]:
    """The clients are ours, Triton's and perhaps MLServer's."""
    loads = run_loads(settings, 64, *clients)
    targets = {"Triton": at_least(5)} | dict.fromkeys(["MLServer"][: len(clients) - 2])
    rates = figures(loads, "requests_per_second")
    yield from ratios(f"{name} requests/s at 64 connections", rates, targets)
    yield from ratios(
        f"{name} p99 then, in µs", figures(loads, "p99_us"), {"Triton": at_most(0.25)}
    )


def alone(settings: Settings, name: str, *clients: Client) -> Result:
    latencies = figures(run_loads(settings, 1, *clients), "p50_us")
    return ratio(f"{name} p50 at 1 connection, in µs", latencies, "Triton", at_most(0.25))


def run(settings: Settings) -> Iterator[Result]:
    repository = make_repository(settings)

    def affine(server: Server) -> Client:
        return wrk.client(server, Post.as_json("affine", ROW), ROW * 2 + 1, 64)

    with (
        rivals.thalassa(settings, repository) as ours,
        rivals.triton(settings, repository) as triton,
    ):
        http = affine(ours), affine(triton)
        with rivals.MLServer(settings, "Affine") as mlserver:
            yield from under_load(settings, "HTTP", *http, affine(mlserver))
        yield alone(settings, "HTTP", *http)
        grpc = [grpc_load.client(server, "affine", ROW, ROW * 2 + 1) for server in (ours, triton)]
        yield from under_load(settings, "gRPC", *grpc)
        yield alone(settings, "gRPC", *grpc)
        request = Post.as_json("pipeline", ROW)
        pipeline = [wrk.client(server, request, ROW * 8 + 7, 64) for server in (ours, triton)]
        yield from under_load(settings, "Ensemble", *pipeline)
