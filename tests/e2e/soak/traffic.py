"""What clients do. Each action takes a Client."""

import dataclasses
import socket
import struct
import time
from functools import partial

import grpc
import numpy as np

from harness import wait_until
from harness.protocols import encodings, grpc_wire, wire
from harness.protocols.events import EventStream
from harness.reply import send

from . import models
from .client import (
    INFER_ROUTES,
    PATIENCE_S,
    ROUTES,
    STREAMING_ROUTES,
    event_answer,
    generate_body,
    grpc_failure,
    grpc_request,
    http_failure,
    http_request,
)
from .ledger import Outcome, Sequence

# Mostly two widths, so that requests share batches. The largest is read off the loop, reaches a
# worker through shared memory, and congests a stream.
SMALL_WIDTHS = [4] * 60 + [9] * 30
LARGE_WIDTHS = [3000] * 4 + [40_000]


def make_job(client, model, rows=None, width=None, **parameters):
    shape = rows or client.pick([1, 1, 2, 3]), width or client.pick(client.setup.widths)
    if model in models.DECOUPLED:
        parameters.setdefault("count", client.pick([1, 3, 10]))
    job = client.ledger.job(
        model, client.random.integers(1, 1 << 20, shape, np.int32), **parameters
    )
    for vary in client.setup.variations:
        vary(client, job)
    return job


def make_sequence(client, model, length):
    first = make_job(client, model, rows=1)
    arrays = client.random.integers(1, 1 << 20, (length, *first.array.shape), np.int32)
    sequence = Sequence(np.zeros_like(first.array))
    return [
        dataclasses.replace(
            first,
            id=str(client.ledger.next_id()),
            array=arrays[n],
            sequence=sequence,
            parameters={
                **first.parameters,
                "sequence_id": int(first.id),
                "sequence_start": n == 0,
                "sequence_end": n == length - 1,
            },
        )
        for n in range(length)
    ]


def _ask(client, model, **parameters):
    route = client.pick_route(STREAMING_ROUTES if model in models.DECOUPLED else ROUTES)
    rows = 1 if route == "generate_stream" else None
    client.ask(make_job(client, model, rows, **parameters), route)


def single_requests(client):
    for model in client.random.permutation(client.setup.among(models.UNARY + models.DECOUPLED)):
        _ask(client, str(model))


def largest_request(client):
    """Takes each thread's and worker's reused buffers to their full size."""
    job = make_job(client, client.pick_model(models.UNARY), rows=3, width=max(LARGE_WIDTHS))
    client.ask(job, client.pick(INFER_ROUTES))


def failing_request(client):
    names = ["python", "quick", "relay", "pipeline", *models.DECOUPLED]
    _ask(client, client.pick_model(names), fail=True)


def mixed_stream(client):
    names = models.UNARY + models.DECOUPLED
    client.ask_on_one_stream([make_job(client, client.pick_model(names)) for _ in range(16)])


def burst(client, model=None):
    model = model or client.pick_model(models.UNARY)
    client.ask_on_one_stream([make_job(client, model, width=4) for _ in range(32)])


def _end_sequence(client, job):
    """Frees the slot of a sequence that was broken off. Its idle time would depend on speed."""
    (keeper,) = set(models.STAGES[job.model]).intersection(models.KEEPERS)

    def restart_and_end():
        (last,) = make_sequence(client, keeper, 1)
        last.parameters["sequence_id"] = job.parameters["sequence_id"]
        last.sequence.may_have_ended = True  # A cancellation may still be on its way.
        error = client.ask(last, client.pick_route(INFER_ROUTES)).error
        return not error or client.ledger.is_stopping

    wait_until(restart_and_end, f"the end of the sequence of {job}", PATIENCE_S)


def sequence_over_many_routes(client):
    """It goes on after an error, since the later sums show whether that step ran."""
    for job in make_sequence(client, client.pick_model(models.STATEFUL), 5):
        error = client.ask(job, client.pick_route(INFER_ROUTES)).error
    if error:
        _end_sequence(client, job)


def sequence_on_one_stream(client):
    jobs = make_sequence(client, client.pick_model(models.STATEFUL), client.pick([2, 6, 12]))
    if client.ask_on_one_stream(jobs)[-1].error:
        _end_sequence(client, jobs[-1])


def _any_job(client):
    return make_job(client, client.pick_model(models.UNARY))


def _random_pause(client):
    """Varies how far the server has come. Nothing depends on it."""
    time.sleep(client.pick([0, 0, 0.0005, 0.003]))


def cancelled_call(client, job=None):
    job = job or _any_job(client)
    call = client.stub.ModelInfer.future(grpc_request(job), PATIENCE_S)
    _random_pause(client)
    client.ledger.abandon(job, "gRPC call cancelled" if call.cancel() else "gRPC answer unread")


def missed_deadline(client, job=None):
    job = job or _any_job(client)
    job.has_short_deadline = True
    try:
        response = client.stub.ModelInfer(grpc_request(job), client.pick([0.001, 0.002, 0.005]))
        outcome = Outcome([encodings.grpc_answer(response)])
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
            return client.ledger.abandon(job, "gRPC deadline passed")
        outcome = grpc_failure(error)
    client.ledger.judge(job, outcome, "gRPC raw")


def _endless_job(client):
    """One that only its cancellation ends, so a server that misses that never comes to rest."""
    return make_job(client, client.pick_model(models.DECOUPLED), rows=1, endless=True)


def cancelled_stream(client):
    jobs = [_endless_job(client), *(_any_job(client) for _ in range(4))]
    stream = client.stub.ModelStreamInfer(map(grpc_request, jobs), PATIENCE_S)
    try:
        next(stream)
    except grpc.RpcError as error:
        if not client.ledger.excuse_for(error.details()):  # The byte budget can refuse a stream.
            raise
    stream.cancel()
    client.ledger.count("abandoned: gRPC stream cancelled")


def _hang_up(client, connection):
    """Makes the coming close a reset, half of the time."""
    linger = struct.pack("ii", client.pick([0, 1]), 0)
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    _random_pause(client)


def dropped_http_request(client, job=None):
    job = job or _any_job(client)
    data = wire.post(f"/v2/models/{job.model}/infer", *http_request(job, binary_in=True))
    end = client.pick([len(data), client.random.integers(1, len(data))])
    with wire.Connection(client.server, data[:end]) as connection:
        _hang_up(client, connection)
    client.ledger.abandon(job, f"HTTP {'request' if end == len(data) else 'upload'} dropped")


def dropped_event_stream(client):
    job = _endless_job(client)
    with EventStream(client.server, job.model, generate_body(job)) as events:
        events.socket.settimeout(PATIENCE_S)
        events.head = events.reply()
        if events.head.body:  # It was refused before it was queued.
            return client.ledger.judge(job, http_failure(events.head), "generate_stream")
        if "error" in (event := next(events)):
            return client.ledger.judge(job, Outcome(error=event["error"]), "generate_stream")
        client.ledger.check_answers(job, [event_answer(event)])
        _hang_up(client, events)
    client.ledger.count("abandoned: event stream dropped")


def dropped_grpc_connection(client):
    with grpc_wire.Connection(client.server) as connection:
        endless = make_job(client, client.pick_model(models.DECOUPLED), width=4, endless=True)
        stream = connection.open("ModelStreamInfer")
        connection.send(stream, grpc_wire.framed(grpc_request(endless)))
        for whole in (True, True, False):
            data = grpc_wire.framed(
                grpc_request(make_job(client, client.pick_model(models.UNARY), width=9))
            )
            connection.send(connection.open(), data if whole else data[:-7], end=whole)
        _hang_up(client, connection)
    client.ledger.count("abandoned: gRPC connection dropped")


def abandoned_sequence(abandon, client):
    """The third step finds the second applied once or not at all, or the sequence ended."""
    first, second, third, _ = make_sequence(client, client.pick_model(models.STATEFUL), 4)
    client.ask(first, client.pick_route(INFER_ROUTES))
    abandon(client, second)
    client.ask(third, client.pick_route(INFER_ROUTES))
    _end_sequence(client, first)
    client.ledger.count("abandoned: sequence")


def scrape(client):
    assert client.server.get("/v2/health/live").status == 200
    stats = client.server.get("/v2/models/stats").ok()["model_stats"]
    page = send(client.server.metrics_address, "GET", "/metrics").body
    assert client.setup.may_have_no_model or (stats and b"nv_inference_count{" in page)
    client.ledger.count("scrapes")


ACTIONS = [
    *[single_requests] * 4,
    failing_request,
    mixed_stream,
    burst,
    sequence_over_many_routes,
    sequence_on_one_stream,
    cancelled_call,
    missed_deadline,
    cancelled_stream,
    dropped_http_request,
    dropped_event_stream,
    dropped_grpc_connection,
    partial(abandoned_sequence, cancelled_call),
    partial(abandoned_sequence, dropped_http_request),
]
# These go on while the other clients wait for a worker to restart.
NATIVE = [
    partial(action, model=model) for action in (_ask, burst) for model in ("onnx", "fleeting")
]
# An interpreter's own tables grow for some thousands of requests.
WARM_UP = [largest_request, partial(burst, model="relay")]
EVENTS = [
    *(f"answered by route: {route}" for route in ROUTES),
    "abandoned: gRPC call cancelled",
    "abandoned: gRPC deadline passed",
    "abandoned: gRPC stream cancelled",
    "abandoned: gRPC connection dropped",
    "abandoned: HTTP request dropped",
    "abandoned: HTTP upload dropped",
    "abandoned: event stream dropped",
    "abandoned: sequence",
    "errors: asked for",
    "scrapes",
]
