"""Rounds of traffic and faults. After each, the server must come to rest where it began."""

import os
import time
from contextlib import closing, suppress
from functools import partial

import numpy as np
import pytest

from harness import wait_until

from . import faults, models, traffic, usage
from .actors import Actor, run_round
from .client import PATIENCE_S, ROUTES, Client, Setup
from .ledger import Ledger

SECONDS = float(os.environ.get("THALASSA_SOAK_SECONDS", "10"))
ROUNDS = int(np.clip(SECONDS // 5, 1, 20))
IS_LONG = SECONDS >= 60  # A shorter run is all warm-up.
CLIENTS = 6
MODELS = "onnx fleeting python quick relay pipeline tokens token_pipeline sums tally".split()
RELOADED = [name for name in MODELS if name != "relay"]  # So that a leak in its worker adds up.
SETUP = Setup(
    MODELS,
    models.Settings(batcher="max_queue_delay_microseconds: 1000", instances="count: 2"),
    list(ROUTES),
    traffic.SMALL_WIDTHS + traffic.LARGE_WIDTHS,
)
EVENTS = [
    *traffic.EVENTS,
    *faults.EVENTS,
    *(f"answered by model: {model}" for model in MODELS),
    *(f"reloads: {model}" for model in RELOADED),
]
FAULT_PAUSE_S = 0.5 if IS_LONG else 0.05
MEMORY_TOLERANCE = 0.05
FLAGS = [
    "--model-control-mode=explicit",
    "--load-model=*",
    "--model-drain-timeout-secs=3600",  # A version that is never let go must show.
]


def ask_once(server, ledger, model):
    with closing(Client(server, ledger, SETUP, np.random.default_rng(0))) as client:
        job = traffic.make_job(client, model, count=1)
        return client.ask(job, "gRPC stream").answers[0].parameters


def come_to_rest(server, ledger, level):
    wait_until(lambda: ask_once(server, ledger, "tokens")["open"] == 1, "cancelled streams to end")
    with suppress(AssertionError):
        return wait_until(lambda: usage.counts(server) == level, timeout=PATIENCE_S / 3)
    assert usage.counts(server) == level, usage.list_descriptors(server)


def trim_heap(server, repository, ledger):
    """The server returns its free heap at each unload, so readings are alike just after one."""
    since = len(server.log)
    faults.write(repository, "pipeline", ledger, SETUP)
    assert server.post("/v2/repository/models/pipeline/load").status == 200
    server.wait_for_log("successfully unloaded 'pipeline'", since)


def growth(samples):
    """From the second quarter of the rounds to the last. The first is the warm-up."""
    quarter = len(samples) // 4
    early = np.median(samples[quarter : 2 * quarter], axis=0)
    late = np.median(samples[-quarter:], axis=0)
    for name, before, after in zip(usage.Memory._fields, early, late, strict=True):
        print(f"{name}: {before:.1f} MiB, then {after:.1f} MiB ({after / before - 1:+.1%})")
    return late / early - 1


@pytest.mark.concurrency
@pytest.mark.timeout(2 * SECONDS + 5 * PATIENCE_S)
def test_soak(serve, repository, tmp_path):
    ledger = Ledger()
    for model in MODELS:
        faults.write(repository, model, ledger, SETUP)
    server = serve(repository, *FLAGS)
    level, first_threads = usage.counts(server), usage.threads(server)
    gauge = usage.Gauge(server, oldest_worker=ask_once(server, ledger, "relay")["pid"])
    ask_once(server, ledger, "tokens")
    level[usage.WORKER_FILES] = usage.counts(server)[usage.WORKER_FILES]  # Now with event loops.
    actors = [Actor(seed, traffic.ACTIONS) for seed in range(CLIENTS)]
    actors += [
        Actor(99, traffic.NATIVE, 0.005),
        Actor(100, faults.reloads(repository, RELOADED), FAULT_PAUSE_S),
        Actor(101, faults.kills(tmp_path / "victim"), 2 * FAULT_PAUSE_S),
        Actor(102, [traffic.scrape], 0.2),
    ]
    warmers = [Actor(seed, traffic.WARM_UP) for seed in (103, 104, 105)]

    def missing_events():
        return [event for event in EVENTS if not ledger.events[event]]

    print(f"\nAt rest: {level}\nResident MiB after each round: {', '.join(usage.Memory._fields)}")
    started, samples = time.monotonic(), []
    try:
        for number in range(1, ROUNDS + 1):
            end = started + SECONDS * number / ROUNDS
            # A slow machine gets the time that it needs for everything to happen.
            run_round(
                partial(Client, server, ledger, SETUP),
                actors + (warmers if number <= ROUNDS // 4 else []),
                lambda end=end, is_last=number == ROUNDS: (
                    time.monotonic() > end and not (is_last and missing_events())
                ),
                SECONDS + PATIENCE_S,
            )
            come_to_rest(server, ledger, level)
            trim_heap(server, repository, ledger)
            samples.append(gauge.read())
            print(f"{time.monotonic() - started:6.0f} s", *(f"{mib:8.1f}" for mib in samples[-1]))
    finally:
        for event, count in sorted(ledger.events.items()):
            print(f"{count:10,} {event}")
        print(f"{ledger.next_id():10,} requests in all; what never happened: {missing_events()}")

    if IS_LONG:
        wait_until(lambda: usage.threads(server) <= first_threads, "the pools' threads to leave")
        print(f"threads: {first_threads.total()}, then {usage.threads(server).total()}")
    if IS_LONG and not usage.is_sanitized(server):
        assert (growth(samples) <= MEMORY_TOLERANCE).all()
