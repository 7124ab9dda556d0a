"""Judges each format: converts it, then verifies and times it at growing batch sizes."""

from __future__ import annotations

import statistics
import time
from dataclasses import dataclass, field
from functools import cache

from .formats import Converter, config_text
from .samples import Tolerance, batch_of, varied
from .server import Client, serving
from .source import Problem, Tensors, Unavailable

WARM_UP_CALLS = 2
FEWEST_CALLS = 5
WORTHWHILE_GAIN = 1.05


@dataclass(frozen=True)
class Timing:
    batch_size: int  # 0 for a model that does not batch.
    latency_ms: float
    throughput: float


@dataclass
class Candidate:
    format: str
    status: str = "verified"  # Or skipped, failed or rejected, with a reason.
    reason: str | None = None
    largest_error: float | None = None
    timings: list[Timing] = field(default_factory=list)


@dataclass(frozen=True)
class Goal:
    objective: str
    latency_budget_ms: float

    def allowed(self, candidate: Candidate) -> list[Timing]:
        timings = candidate.timings if candidate.status == "verified" else []
        return [timing for timing in timings if timing.latency_ms <= self.latency_budget_ms]

    def score(self, timing: Timing) -> float:
        return timing.throughput if self.objective == "throughput" else -timing.latency_ms

    def winner(self, candidates: list[Candidate]) -> Candidate | None:
        able = filter(self.allowed, candidates)
        return max(able, key=lambda each: max(map(self.score, self.allowed(each))), default=None)


def batch_sizes(largest: int) -> list[int]:
    return [*(1 << n for n in range(max(largest - 1, 0).bit_length())), largest]


def has_levelled_off(timings: list[Timing]) -> bool:
    """Whether the last two batch sizes both brought too little."""
    rates = [timing.throughput for timing in timings]
    return len(rates) > 2 and max(rates[-2:]) < max(rates[:-2]) * WORTHWHILE_GAIN


class Search:
    def __init__(
        self, binary: str, converter: Converter, tolerance: Tolerance, measure_s: float
    ) -> None:
        self.binary = binary
        self.converter = converter
        self.interface = converter.interface
        self.tolerance = tolerance
        self.measure_s = measure_s
        self.expected = cache(
            lambda rows: converter.source.run(batch_of(self.interface.inputs, rows))
        )

    def judge(self, format_name: str) -> Candidate:
        candidate = Candidate(format_name)
        largest = self.interface.max_batch_size
        try:
            folder = self.converter.convert(format_name).parents[1]
            (folder / "config.pbtxt").write_text(config_text(format_name, self.interface, largest))
            with serving(self.binary, folder, largest > 0) as client:
                self._profile(client, candidate)
        except Exception as error:
            # A converter may raise anything, and the other formats still get their turn.
            candidate.status = "skipped" if isinstance(error, Unavailable) else "failed"
            words = str(error) if isinstance(error, Problem) else f"{type(error).__name__}: {error}"
            candidate.reason = words.strip().partition("\n")[0]
        return candidate

    def _profile(self, client: Client, candidate: Candidate) -> None:
        if not self._verify_every_sample(client, candidate):
            return
        # A trace may have recorded the samples' values as constants.
        unseen = varied(batch_of(self.interface.inputs, min(self.interface.max_batch_size, 1)))
        if not self._verify(client, candidate, unseen, self.converter.source.run(unseen)):
            return
        for rows in batch_sizes(self.interface.max_batch_size):
            inputs = batch_of(self.interface.inputs, rows)
            if not self._verify(client, candidate, inputs, self.expected(rows)):
                return
            latency_s = self._time(client, inputs)
            candidate.timings.append(Timing(rows, latency_s * 1000, max(rows, 1) / latency_s))
            if has_levelled_off(candidate.timings):
                return

    def _verify_every_sample(self, client: Client, candidate: Candidate) -> bool:
        step, inputs, outputs = (
            self.interface.max_batch_size,
            self.interface.inputs,
            self.interface.outputs,
        )
        for start in range(0, len(next(iter(inputs.values()))), step) if step else []:
            given, wanted = (
                {name: array[start : start + step] for name, array in tensors.items()}
                for tensors in (inputs, outputs)
            )
            if not self._verify(client, candidate, given, wanted):
                return False
        return True

    def _verify(
        self, client: Client, candidate: Candidate, inputs: Tensors, wanted: Tensors
    ) -> bool:
        error, candidate.reason = self.tolerance.compare(client.infer(inputs, wanted), wanted)
        candidate.largest_error = max(error, candidate.largest_error or 0)
        if candidate.reason:
            candidate.status = "rejected"
        return not candidate.reason

    def _time(self, client: Client, inputs: Tensors) -> float:
        """The median seconds of a call."""
        request = client.encode(inputs)
        for _ in range(WARM_UP_CALLS):
            client.send(*request)
        durations: list[float] = []
        end = time.perf_counter() + self.measure_s
        while (start := time.perf_counter()) < end or len(durations) < FEWEST_CALLS:
            client.send(*request)
            durations.append(time.perf_counter() - start)
        return statistics.median(durations)
