"""The features that the combination test draws, and what each adds to a run.

To add one, add a row to FEATURES. Its models and client actions, if it has any, go in MODELS and
ACTIONS with the features that they need.
"""

import dataclasses
import random
import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from . import faults, models, traffic
from .client import ROUTES, Setup
from .ledger import TIMED_OUT


@dataclass(frozen=True)
class Feature:
    name: str
    chance: float = 0.4
    needs: str = ""  # Features that are drawn with it. They come earlier in FEATURES.
    excludes: str = ""  # Earlier features that are dropped if this one is drawn.
    flags: tuple = ()
    settings: dict = field(default_factory=dict)  # Text to add to fields of models.Settings.
    routes: tuple = ()
    widths: tuple = ()
    vary: Callable | None = None  # Takes a Client, and changes each new Job.
    fault: Callable | None = None  # Takes the repository and a Client. Runs beside the traffic.
    errors: str = ""  # The pattern of the errors that it may give any request.


def _routes(*prefixes):
    return tuple(route for route in ROUTES if route.startswith(prefixes))


def _sometimes(parameter, *values):
    def vary(client, job):
        if client.random.random() < 0.4:
            job.parameters[parameter] = client.pick(values)

    return vary


def _repeat_input(client, job):
    if client.random.random() < 0.7:
        job.array = np.full_like(job.array, client.pick([1, 2]))


def _swap(repository, client):
    faults.swap(
        repository, client.pick([name for name in client.setup.models if name != "steady"]), client
    )


def _unload(repository, client):
    model = client.pick(client.setup.models)
    with client.ledger.fault("unload", model):
        for verb in ("unload", "load"):
            reply = faults.control(client, model, verb)
            assert reply.status == 200 or client.ledger.is_stopping, reply.body
    client.ledger.count("unloads")


def _kill(_, client):
    faults.kill_at_any_moment(client.pick_model(faults.KILLED), client)


def _hang_up(_, client):
    client.server.process.popen.send_signal(signal.SIGHUP)
    client.ledger.count("SIGHUPs")


def _queue_policy(action):
    policy = f"default_timeout_microseconds: 2000 timeout_action: {action}"
    return {"batcher": f"default_queue_policy {{ {policy} allow_timeout_override: true }}"}


FEATURES = [
    Feature("http", 0.7, routes=_routes("HTTP", "generate")),
    Feature("grpc", 0.7, routes=_routes("gRPC")),
    Feature("native", 0.7),
    Feature("python", 0.3),
    Feature("sequences", 0.6),
    Feature("oldest_first", 0.3, needs="sequences", settings={"strategy": "oldest {}"}),
    Feature("streams", needs="python"),
    Feature("ensembles", 0.6, needs="native"),
    Feature(
        "inflight_limit", 0.2, needs="ensembles", settings={"ensemble": "max_inflight_requests: 2"}
    ),
    Feature("calls", 0.3, needs="python"),
    Feature("model_errors", 0.3, needs="python"),
    Feature("instances", settings={"instances": "count: 2"}),
    Feature("batching", settings={"batcher": "max_queue_delay_microseconds: 1000"}),
    Feature("mixed_shapes", widths=(4, 9, 9, 17)),
    Feature("large_tensors", 0.3, widths=(3000, 40_000)),
    Feature(
        "priorities",
        0.3,
        needs="batching",
        settings={"batcher": "priority_levels: 3 default_priority_level: 2"},
        vary=_sometimes("priority", 1, 2, 3),
    ),
    Feature(
        "preserve_ordering",
        0.3,
        needs="batching",
        excludes="priorities",
        settings={"batcher": "preserve_ordering: true"},
    ),
    Feature(
        "cache",
        flags=("--cache-config=local,size=1M",),
        settings={"unary": "response_cache { enable: true }"},
        vary=_repeat_input,
    ),
    Feature(
        "rate_limit",
        flags=("--rate-limit=execution_count",),
        settings={"limiter": 'rate_limiter { resources { name: "turn" count: 1 } }'},
    ),
    Feature("timeouts", vary=_sometimes("timeout", 1, 300, 3000, 100_000)),
    Feature(
        "queue_timeout", 0.2, needs="batching", settings=_queue_policy("REJECT"), errors=TIMED_OUT
    ),
    Feature(
        "queue_delay",
        0.15,
        needs="batching",
        excludes="queue_timeout preserve_ordering",
        settings=_queue_policy("DELAY"),
    ),
    Feature(
        "queue_limit",
        0.3,
        flags=("--default-max-queue-size=4",),
        errors="Exceeds maximum queue size",
    ),
    Feature(
        "byte_budget",
        0.3,
        needs="large_tensors",
        flags=("--byte-budget=2M",),
        errors="raise --byte-budget",
    ),
    Feature(
        "monitoring",
        0.3,
        flags=(
            "--access-log=access.log",
            "--trace-config=triton,file=trace.json",
            "--trace-config=level=TIMESTAMPS",
            "--trace-config=rate=3",
        ),
    ),
    Feature("deadlines", needs="grpc"),
    Feature("cancellation"),
    Feature("on_demand", flags=("--load-on-demand=true",)),
    Feature("eviction", 0.15, needs="on_demand", flags=("--model-memory-budget=4K",)),
    Feature("swaps", fault=_swap),
    Feature("unloads", 0.25, fault=_unload),
    Feature("kills", 0.15, needs="python", fault=_kill),
    Feature("sighup", 0.2, fault=_hang_up),
    Feature("shutdown", 0.5),
]
# A run has at least one feature of each pair.
PAIRS = [("http", "grpc"), ("native", "python")]

# What each model needs, beside what its stages do.
MODELS = {
    "onnx": "native",
    "fleeting": "native ensembles",
    "steady": "native ensembles sequences",
    "python": "python",
    "quick": "python",
    "relay": "calls",
    "tokens": "streams",
    "sums": "native sequences",
    "tally": "python sequences",
    **dict.fromkeys(models.ENSEMBLES, "ensembles"),
}
ACTIONS = [
    (traffic.single_requests, ""),
    (traffic.failing_request, "model_errors"),
    (traffic.scrape, "monitoring"),
    (traffic.mixed_stream, "grpc"),
    (traffic.burst, "grpc"),
    (traffic.sequence_over_many_routes, "sequences"),
    (traffic.sequence_on_one_stream, "sequences grpc"),
    (traffic.missed_deadline, "deadlines"),
    (partial(traffic.abandoned_sequence, traffic.missed_deadline), "deadlines sequences"),
    (traffic.cancelled_call, "cancellation grpc"),
    (partial(traffic.abandoned_sequence, traffic.cancelled_call), "cancellation grpc sequences"),
    (traffic.cancelled_stream, "cancellation grpc streams"),
    (traffic.dropped_grpc_connection, "cancellation grpc streams"),
    (traffic.dropped_http_request, "cancellation http"),
    (
        partial(traffic.abandoned_sequence, traffic.dropped_http_request),
        "cancellation http sequences",
    ),
    (traffic.dropped_event_stream, "cancellation http streams"),
]


def draw(seed):
    """Each feature has its own generator, so a new one leaves the rest of a seed's draw alone."""
    names = {each.name for each in FEATURES if _generator(seed, each.name).random() < each.chance}
    for each in reversed(FEATURES):
        if each.name in names:
            names.difference_update(each.excludes.split())
    for pair in PAIRS:
        if names.isdisjoint(pair):
            names.add(_generator(seed, pair).choice(pair))
    return Combination(names)


def _generator(seed, subject):
    return random.Random(f"{seed} {subject}")


class Combination:
    """The named features and those that they need."""

    def __init__(self, names):
        self.names = set(names)
        unknown = self.names - {each.name for each in FEATURES}
        assert not unknown, f"there is no feature {unknown}"
        for each in reversed(FEATURES):
            if each.name in self.names:
                self.names.update(each.needs.split())
        for pair in PAIRS:
            assert self.names.intersection(pair), f"name one of {pair} too"
        self.features = [each for each in FEATURES if each.name in self.names]

    def __str__(self):
        return " ".join(each.name for each in self.features)

    def has(self, needs):
        return self.names.issuperset(needs.split())

    def flags(self):
        flags = [flag for each in self.features for flag in each.flags]
        return flags if self.has("on_demand") else [*flags, "--load-model=*"]

    def excuses(self):
        return {each.name: each.errors for each in self.features if each.errors}

    def actions(self):
        return [action for action, needs in ACTIONS if self.has(needs)]

    def faults(self, repository):
        return [partial(each.fault, repository) for each in self.features if each.fault]

    def setup(self):
        settings = {
            place.name: " ".join(
                each.settings.get(place.name, "") for each in self.features
            ).strip()
            for place in dataclasses.fields(models.Settings)
        }
        return Setup(
            [
                name
                for name, stages in models.STAGES.items()
                if all(self.has(MODELS[each]) for each in (name, *stages))
            ],
            models.Settings(**settings),
            [route for each in self.features for route in each.routes],
            [4] * 4 + [width for each in self.features for width in each.widths],
            [each.vary for each in self.features if each.vary],
            self.has("on_demand") or self.has("unloads") or self.has("shutdown"),
        )
