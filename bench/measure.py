"""Interleaved pairs, the median's confidence interval, and the verdict.

A machine's speed drifts between runs, so a figure alone says little. A ratio of two runs taken
back to back cancels the drift, and an interval from ranks assumes nothing about the noise.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from pathlib import Path
from statistics import median

from .load import Client, Load

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Settings:
    pairs: int
    seconds: int
    server_core: int
    scratch: Path

    @property
    def pin(self) -> list[str]:
        """Goes in front of a server's command. Everything else runs on the client's core."""
        return ["taskset", "-c", str(self.server_core)]


class Verdict(StrEnum):
    PASS = "pass"
    MISS = "miss"
    INCONCLUSIVE = "inconclusive"
    NO_TARGET = "no target"


def interleave[T](count: int, *sides: Callable[[], T]) -> list[tuple[T, ...]]:
    """Takes rounds of one sample a side, ours first in each tuple. The order flips each round."""
    rounds = []
    for n in range(count):
        step = -1 if n % 2 else 1
        rounds.append(tuple([side() for side in sides[::step]][::step]))
    return rounds


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """The narrowest pair of ranks that holds the true median with CONFIDENCE.

    Of ten samples those are the second and the ninth. Fewer than six bound nothing.
    """
    ordered, count = sorted(samples), len(samples)
    interval = (-math.inf, math.inf)
    tail = 0.0
    for rank in range(count // 2):
        tail += math.comb(count, rank) / 2**count
        if 1 - 2 * tail < CONFIDENCE:
            break
        interval = (ordered[rank], ordered[-1 - rank])
    return interval


@dataclass(frozen=True)
class Target:
    low: float = -math.inf
    high: float = math.inf

    def __str__(self) -> str:
        if math.isfinite(self.low) and math.isfinite(self.high):
            return f"{self.low:g} to {self.high:g}"
        return f"at least {self.low:g}" if self.high == math.inf else f"at most {self.high:g}"


def at_least(bound: float) -> Target:
    return Target(low=bound)


def at_most(bound: float) -> Target:
    return Target(high=bound)


@dataclass(frozen=True)
class Result:
    name: str
    samples: Sequence[float]
    unit: str
    target: Target | None
    detail: str = ""

    @property
    def verdict(self) -> Verdict:
        if not self.target:
            return Verdict.NO_TARGET
        low, high = median_interval(self.samples)
        if self.target.low <= low and high <= self.target.high:
            return Verdict.PASS
        if high < self.target.low or self.target.high < low:
            return Verdict.MISS
        return Verdict.INCONCLUSIVE

    def __str__(self) -> str:
        low, high = median_interval(self.samples)
        interval = f"{low:.2f} to {high:.2f}" if math.isfinite(low) else "too few samples"
        target = f"target {self.target}{self.unit}: " if self.target else ""
        return (
            f"  {self.name}: {median(self.samples):.2f}{self.unit} ({interval}); "
            f"{target}{self.verdict.upper()}" + (f"\n    {self.detail}" if self.detail else "")
        )


def ratio(
    name: str, pairs: Sequence[Sequence[float]], rival: str, target: Target | None = None
) -> Result:
    ours, theirs = (median(side) for side in zip(*pairs, strict=True))
    detail = f"medians of {len(pairs)} pairs: {ours:,.1f} and {theirs:,.1f}"
    return Result(f"{name}, against {rival}", [a / b for a, b in pairs], "x", target, detail)


def ratios(
    name: str, rounds: Sequence[Sequence[float]], rivals: Mapping[str, Target | None]
) -> Iterator[Result]:
    """Each round holds our figure, then one for each rival in turn."""
    for n, (rival, target) in enumerate(rivals.items(), 1):
        yield ratio(name, [(each[0], each[n]) for each in rounds], rival, target)


def run_loads(settings: Settings, connections: int, *clients: Client) -> list[tuple[Load, ...]]:
    runs = (partial(client, connections, settings.seconds) for client in clients)
    return interleave(settings.pairs, *runs)


def figures(rounds: Sequence[Sequence[object]], field: str) -> list[list[float]]:
    return [[getattr(sample, field) for sample in samples] for samples in rounds]
