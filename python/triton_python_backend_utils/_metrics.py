"""A model's own metrics, which the server publishes beside its own."""

from __future__ import annotations

import weakref
from enum import IntEnum
from threading import Lock
from typing import TYPE_CHECKING

from . import _runtime
from ._errors import TritonModelException, checked_text

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping


class MetricKind(IntEnum):
    COUNTER = 0
    GAUGE = 1
    HISTOGRAM = 2


class LocalSeries:
    """Counts in this process, for when there is no server. A histogram keeps its sum."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._value = 0.0

    def add(self, value: float) -> None:
        with self._lock:
            self._value += value

    def set(self, value: float) -> None:
        with self._lock:
            self._value = value

    def value(self) -> float:
        return self._value

    def close(self) -> None:
        pass


class Metric:
    """One series of a MetricFamily. It is published while both it and its family are alive."""

    __slots__ = ("__weakref__", "_kind", "_name", "_series")

    def __init__(self, name: str, kind: MetricKind, series: _runtime.Series) -> None:
        self._name = name
        self._kind = kind
        self._series: _runtime.Series | None = series

    def increment(self, value: float) -> None:
        series = self._series_for("increment", MetricKind.COUNTER, MetricKind.GAUGE)
        if self._kind == MetricKind.COUNTER and not value >= 0:
            raise TritonModelException(
                f"counter '{self._name}' can only grow, so {value} cannot be added; use a GAUGE"
            )
        series.add(float(value))

    def set(self, value: float) -> None:
        self._series_for("set", MetricKind.GAUGE).set(float(value))

    def observe(self, value: float) -> None:
        self._series_for("observe", MetricKind.HISTOGRAM).add(float(value))

    def value(self) -> float:
        return self._series_for("value", MetricKind.COUNTER, MetricKind.GAUGE).value()

    def _series_for(self, method: str, *kinds: MetricKind) -> _runtime.Series:
        series = self._series
        if series is None:
            raise TritonModelException(
                f"the MetricFamily of '{self._name}' has been deleted; "
                "keep it for as long as its metrics, as in self.family = MetricFamily(...)"
            )
        if self._kind not in kinds:
            raise TritonModelException(
                f"'{self._name}' is a {self._kind.name}; "
                f"{method}() needs a {' or a '.join(kind.name for kind in kinds)}"
            )
        return series

    def _close(self) -> None:
        series, self._series = self._series, None
        if series is not None:
            series.close()

    __del__ = _close


_Metric = Metric  # MetricFamily.Metric hides the class's name.


class MetricFamily:
    """The name, description and kind that several metrics share."""

    __slots__ = ("_description", "_kind", "_metrics", "_name")

    COUNTER = MetricKind.COUNTER
    GAUGE = MetricKind.GAUGE
    HISTOGRAM = MetricKind.HISTOGRAM

    def __init__(self, name: str, description: str, kind: MetricKind) -> None:
        self._metrics: weakref.WeakSet[Metric] = weakref.WeakSet()
        self._name = checked_text(name, "a metric's name")
        self._description = checked_text(description, "a metric's description")
        self._kind = MetricKind(kind)

    def Metric(
        self, labels: Mapping[str, str] | None = None, buckets: Iterable[float] | None = None
    ) -> _Metric:
        """`buckets` are a histogram's upper bounds, in rising order."""
        texts = {
            checked_text(key, "a label's name"): checked_text(value, f"label '{key}'")
            for key, value in (labels or {}).items()
        }
        bounds = self._checked_bounds(buckets)
        runtime = _runtime.current
        series: _runtime.Series = (
            LocalSeries()
            if runtime is None
            else runtime.create_series(
                self._name, self._description, int(self._kind), texts, bounds
            )
        )
        metric = Metric(self._name, self._kind, series)
        self._metrics.add(metric)
        return metric

    def _checked_bounds(self, buckets: Iterable[float] | None) -> list[float]:
        if self._kind != MetricKind.HISTOGRAM:
            if buckets is not None:
                raise TritonModelException(
                    f"'{self._name}' is a {self._kind.name}; only a HISTOGRAM takes buckets"
                )
            return []
        if buckets is None:
            raise TritonModelException(
                f"histogram '{self._name}' needs buckets, as in Metric(buckets=[0.1, 1, 10])"
            )
        bounds = [float(bound) for bound in buckets]
        if not all(low < high for low, high in zip(bounds, bounds[1:])):
            raise TritonModelException(f"the buckets of '{self._name}' must rise: {bounds}")
        return bounds

    def __del__(self) -> None:
        for metric in list(getattr(self, "_metrics", ())):
            metric._close()
