"""Inputs that differ from the samples in their values or sizes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from .source import Array, Axis, Tensors


@dataclass(frozen=True)
class Variation:
    label: str
    scale: float = 1.0  # Of the floats.
    is_signed: bool = False
    choice: tuple[int | None, int | None] = (None, None)  # A slice of the integers to draw from.
    padding: int | None = None  # -1 stands for the highest integer. Floats are padded with 0.
    pads_start: bool = False


OTHER_VALUES = Variation("other values")
ZERO_PADDING = Variation("padding of 0 at the end", padding=0)
# Neighbours in this list differ widely, since they become neighbours in a batch.
VARIATIONS = [
    Variation("small values", scale=0.02, choice=(None, 2)),
    Variation("large values", scale=50, choice=(-3, None)),
    ZERO_PADDING,
    Variation("values of both signs", is_signed=True),
    Variation("padding of 1 at the end", padding=1),
    OTHER_VALUES,
    Variation("padding at the start", padding=0, pads_start=True),
    Variation("padding of the highest value at the end", padding=-1),
]


def _pad(array: Array, value: int, share: float, variation: Variation, batched: bool) -> None:
    """Any axis but the rows' may be the sequence, so all of them are padded."""
    for axis in range(batched or array.ndim > 1, array.ndim):
        view = np.moveaxis(array, axis, 0)[:: -1 if variation.pads_start else 1]
        view[max(1, round(len(view) * share)) :] = value


def vary(
    inputs: Tensors,
    variation: Variation,
    integers: Tensors,
    batched: bool,
    random: np.random.Generator,
) -> Tensors:
    """`integers` has the sorted values to draw from, for each input that is not a float."""
    share = random.uniform(0.2, 0.7)  # One for all inputs, so that ids and masks end together.
    varied = {}
    for name, array in inputs.items():
        padding = variation.padding
        if name in integers:
            values = random.choice(integers[name][slice(*variation.choice)], array.shape)
            padding = integers[name][-1] if padding == -1 else padding
        else:
            factors = random.normal if variation.is_signed else random.uniform
            values = (array if array.any() else 1) * factors(0.25, 1.25, array.shape)
            values *= variation.scale
            padding = None if padding is None else 0
        result = varied[name] = np.array(values, array.dtype)
        if padding is not None:
            _pad(result, padding, share, variation, batched)
        if name in integers and result.ndim > 1 and result.shape[-1] > 1:
            # A mask that hides a whole row has no defined answer, and runtimes differ on it.
            result[~result.any(-1), 0] = integers[name][-1]
    return varied


def resize(inputs: Tensors, sizes: Mapping[Axis, int]) -> Tensors:
    """Cuts each of those axes short, or repeats its values."""
    resized = dict(inputs)
    for (name, axis), size in sizes.items():
        resized[name] = resized[name].take(np.arange(size), axis, mode="wrap")
    return resized


def other_sizes(size: int, variable_sizes: list[int]) -> list[int]:
    """Doubles at least once, and then until a row holds about 2,048 tokens or pixels."""
    doublings = max(1, (2048 // math.prod(variable_sizes)).bit_length() - 1)
    sizes = {1, size // 2, size - 1, *(size << n for n in range(1, doublings + 1))}
    return sorted(sizes - {0, size})
