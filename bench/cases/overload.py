"""Answers that arrive in time when a model gets more than it can answer, beside Triton's.

Requests arrive at random, whether or not earlier ones were answered, and each client waits half a
second: as a gRPC deadline, or by closing its HTTP connection. Capacity is the server's own rate for
patient clients. Each run is measured once the queue has had time to build up.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import partial

import aiohttp
import grpc
import numpy as np
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from harness import Repository, Server
from harness.protocols.grpc_wire import infer_request

from .. import rivals
from ..load import Post
from ..measure import Result, Settings, at_least, interleave

PATIENCE_S = 0.5
BUILD_UP_S = 4 * PATIENCE_S
BATCH_ROWS = 4
ROW = np.ones((1, 1), np.float32)

# Sends one request, waits at most that many seconds, and tells whether it was answered.
Ask = Callable[[float], Awaitable[bool]]
Traffic = Callable[[Ask], Awaitable[float]]
Protocol = Callable[[Server, Traffic], Coroutine[None, None, float]]


async def over_grpc(server: Server, traffic: Traffic) -> float:
    request = infer_request("slow", ROW)
    async with grpc.aio.insecure_channel(server.grpc_address) as channel:
        infer = GRPCInferenceServiceStub(channel).ModelInfer

        async def ask(seconds: float) -> bool:
            try:
                reply = await infer(request, timeout=seconds)
            except grpc.aio.AioRpcError as error:
                if error.code().name not in ("DEADLINE_EXCEEDED", "UNAVAILABLE", "CANCELLED"):
                    raise
                return False
            assert reply.raw_output_contents[0] == ROW.tobytes()
            return True

        return await traffic(ask)


async def over_http(server: Server, traffic: Traffic) -> float:
    request = Post.as_json("slow", ROW)
    url = f"http://{server.http_address}{request.path}"
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

        async def ask(seconds: float) -> bool:
            try:
                async with asyncio.timeout(seconds), session.post(url, data=request.body) as reply:
                    assert (await reply.json())["outputs"][0]["data"] == [1]
            except TimeoutError:
                return False
            return True

        return await traffic(ask)


def rate_of(answer_times: list[float], start: float, seconds: float) -> float:
    """Answers come a batch at a time, so a plain count in a short window is off by up to a batch.

    The window is therefore moved to begin and end just after an answer, where one is near.
    """

    def edge(moment: float) -> float:
        return max((t for t in answer_times if moment - PATIENCE_S < t <= moment), default=moment)

    first, last = edge(start), edge(start + seconds)
    return sum(first < t <= last for t in answer_times) / (last - first)


async def patient(seconds: int, ask: Ask) -> float:
    start = time.monotonic() + PATIENCE_S
    answer_times: list[float] = []

    async def keep_asking() -> None:
        while time.monotonic() < start + seconds:
            assert await ask(60)
            answer_times.append(time.monotonic())

    await asyncio.gather(*(keep_asking() for _ in range(4 * BATCH_ROWS)))
    return rate_of(answer_times, start, seconds)


async def impatient(rate: float, seconds: int, ask: Ask) -> float:
    arrival = time.monotonic()
    start = arrival + BUILD_UP_S
    answer_times: list[float] = []

    async def ask_once() -> None:
        if await ask(PATIENCE_S):
            answer_times.append(time.monotonic())

    async with asyncio.TaskGroup() as clients:
        while (arrival := arrival + random.expovariate(rate)) < start + seconds:
            await asyncio.sleep(arrival - time.monotonic())
            clients.create_task(ask_once())
    return rate_of(answer_times, start, seconds)


def sampler(
    start: Callable[[], Server], protocol: Protocol, load: int, seconds: int
) -> Callable[[], float]:
    """Each sample has a new server: ours must learn anew, and Triton's backlog would take long."""
    with start() as server:
        capacity = asyncio.run(protocol(server, partial(patient, seconds)))

    def percent_of_capacity() -> float:
        server = start().__enter__()
        try:
            answers = asyncio.run(protocol(server, partial(impatient, load * capacity, seconds)))
        finally:
            server.process.kill()
        return 100 * answers / capacity

    return percent_of_capacity


def run(settings: Settings) -> Iterator[Result]:
    repository = Repository(settings.scratch / "models")
    config = f"max_batch_size: {BATCH_ROWS} dynamic_batching {{}}\n"
    rivals.add_python(repository, "slow", "slow", ([1], [1]), config)
    starts = [partial(start, settings, repository) for start in (rivals.thalassa, rivals.triton)]
    for clients, protocol in ("gRPC deadlines", over_grpc), ("HTTP hang-ups", over_http):
        for load in (2, 10):
            samplers = (sampler(start, protocol, load, settings.seconds) for start in starts)
            ours, triton = zip(*interleave(settings.pairs, *samplers), strict=True)
            name = f"{clients} at {load}x capacity, answers in time"
            yield Result(name, ours, "% of capacity", at_least(90))
            yield Result(f"{name}, on Triton", triton, "% of capacity", None)
