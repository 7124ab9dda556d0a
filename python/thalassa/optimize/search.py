"""Judges each format: converts it, verifies it as served, and times it at growing batch sizes."""

from __future__ import annotations

import statistics
import time
from dataclasses import dataclass, field, replace
from functools import partial

from .formats import Converter, config_text
from .rows import batch_sizes, why_rows_mix
from .samples import Tolerance, batch_of
from .server import Client, serving
from .source import Case, Problem, Rejected, Tensors, Unavailable

WARM_UP_CALLS = 2
FEWEST_CALLS = 5
WORTHWHILE_GAIN = 1.05
STATUSES: dict[type, str] = {Unavailable: "skipped", Rejected: "rejected"}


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
            candidate.status = STATUSES.get(type(error), "failed")
            words = str(error) if isinstance(error, Problem) else f"{type(error).__name__}: {error}"
            candidate.reason = words.strip().partition("\n")[0]
        return candidate

    def _profile(self, client: Client, candidate: Candidate) -> None:
        served = [self._verify(client, candidate, case) for case in self.interface.cases]
        for rows in batch_sizes(self.interface.max_batch_size):
            latency_s = self._time(client, batch_of(self.interface.inputs, rows))
            candidate.timings.append(Timing(rows, latency_s * 1000, max(rows, 1) / latency_s))
            if has_levelled_off(candidate.timings):
                break
        # The config that is written allows no larger batch than was timed.
        run = partial(client.infer, like=self.interface.outputs)
        if reason := why_rows_mix(run, served, candidate.timings[-1].batch_size):
            raise Rejected(f"{reason}; --max-batch-size=0 serves each request alone")

    def _verify(self, client: Client, candidate: Candidate, case: Case) -> Case:
        """Returns the case with the server's answer."""
        try:
            outputs = client.infer(case.inputs, case.outputs)
        except Problem as error:
            if case.may_refuse:
                return case
            raise Problem(f"with {case.label}: {error}") from error
        tolerance = replace(self.tolerance, absolute=self.tolerance.absolute * case.slack)
        difference, fault = tolerance.compare(outputs, case.outputs)
        if fault or case.slack == 1:
            candidate.largest_error = max(difference, candidate.largest_error or 0)
        if fault:
            raise Rejected(f"{fault}, with {case.label}")
        return replace(case, outputs=outputs)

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
