"""Finds out whether rounding to FP32 may have changed an answer, by scoring nearby values."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

INTEGER_LIMIT = 2**24  # From here up, FP32 cannot hold every integer.
# These steps are smooth: a tiny change of input moves their output as little. An encoder's
# categories are checked apart.
SMOOTH = (
    "sklearn.calibration",
    "sklearn.compose",
    "sklearn.decomposition",
    "sklearn.linear_model",
    "sklearn.model_selection",
    "sklearn.neural_network",
    "sklearn.pipeline",
    "sklearn.preprocessing._encoders",
    "sklearn.svm",
)
# These round their input to FP32 themselves.
ROUNDING = ("sklearn.tree", "sklearn.ensemble._forest", "sklearn.ensemble._gb", "xgboost")


def is_smooth(parts: Iterable[Any]) -> bool:
    return all(
        type(part).__module__.startswith(SMOOTH) or type(part).__name__.endswith("Scaler")
        for part in parts
    )


def rounds_by_itself(estimator: Any) -> bool:
    return type(estimator).__module__.startswith(ROUNDING)


@np.errstate(all="ignore")
def bounds(array: NDArray[Any], exact_below: Sequence[float]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The least and the greatest double that each FP32 value may stand for.

    A small integer or a decimal of up to six digits stands for just that. So does any value
    that is smaller than its column's `exact_below`.
    """
    exact = array.astype(float)
    is_small = np.abs(exact) < INTEGER_LIMIT
    is_plain = ~np.isfinite(exact) | (np.abs(exact) < exact_below)
    is_plain |= is_small & (exact == np.trunc(exact))
    scale = 10.0 ** (5 - np.floor(np.log10(np.abs(exact))))
    decimal = np.round(exact * scale) / scale
    is_decimal = is_small & (decimal.astype(np.float32) == array)

    def bound(direction: float) -> NDArray[Any]:
        edge = (exact + np.nextafter(array, np.float32(direction))) / 2
        edge = np.where(edge.astype(np.float32) == array, edge, np.nextafter(edge, exact))
        return np.where(is_plain, exact, np.where(is_decimal, decimal, edge))

    return bound(-np.inf), bound(np.inf)


def first_difference(answer: NDArray[Any], other: NDArray[Any]) -> int | None:
    """The first row in which two answers differ by more than FP32 arithmetic explains."""
    if answer.dtype.kind == "f":
        same = np.isclose(answer, other, rtol=1e-4, atol=1e-4, equal_nan=True)
    else:
        same = answer == other
    return None if same.all() else int(np.argwhere(~same)[0, 0])
