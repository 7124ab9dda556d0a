"""`thalassa perf` and NVIDIA's perf_analyzer on a model that takes 10 ms. They must agree."""

import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness import THALASSA, Repository, Server
from harness.perf import nvidia_command, read_csv, target

from ..measure import Result, Settings, Target, interleave, ratio

WITHIN_5_PERCENT = Target(0.95, 1.05)
# The fewest pairs that give the median an interval. A fixed delay does not drift.
PAIRS = 6
LOAD = "-m delay --concurrency-range 4 --percentile 95 -p 400 -s 50".split()


def measure(command: list[str], flags: list[str], path: Path) -> dict[str, float]:
    subprocess.run([*command, *flags, "-f", path], check=True, capture_output=True, timeout=60)
    return read_csv(path)[0]


def run(settings: Settings) -> Iterator[Result]:
    repository = Repository(settings.scratch / "perf_accuracy")
    repository.add_identity("delay", dims=[16], delay_ms=10)
    path = settings.scratch / "perf_accuracy.csv"
    with Server(repository, launcher=settings.pin) as server:
        for protocol in ("http", "grpc"):
            flags = [*target(server, protocol), *LOAD]
            ours = partial(measure, [str(THALASSA), "perf"], flags, path)
            rows = interleave(
                min(PAIRS, settings.pairs), ours, partial(measure, nvidia_command(), flags, path)
            )
            for column in ("Inferences/Second", "p50 latency", "p95 latency"):
                pairs = [(a[column], b[column]) for a, b in rows]
                yield ratio(f"{column}, {protocol}", pairs, "perf_analyzer", WITHIN_5_PERCENT)
