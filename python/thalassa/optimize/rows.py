"""Finds out whether a model keeps the rows of a batch apart.

The server joins different clients' requests when a config asks for dynamic batching. That is right
only if no row's answer depends on the other rows, or on its place among them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from .source import Array, Case, Tensors, by_shapes

# The share of a row's largest value by which rounding may move it, by the bytes of its floats.
# --atol and --rtol do not apply: they allow for conversion, not for another client's data.
ROUNDING = {2: 1e-2, 4: 1e-4, 8: 1e-4}


def batch_sizes(largest: int) -> list[int]:
    return [*(1 << n for n in range(max(largest - 1, 0).bit_length())), largest]


def _batches(count: int, largest: int) -> Iterator[Array]:
    """Every row in full batches, in order and shuffled; then one batch of each smaller size."""
    random = np.random.default_rng(0)
    order = np.resize(np.arange(count), (-(-count // largest), largest))
    yield from order
    yield from np.resize(random.permutation(count), order.shape)
    for size in sorted({3, *batch_sizes(largest)}):
        if 1 < size < largest:
            yield np.resize(random.permutation(count), size)


def _is_same(together: Array, alone: Array, typical: float) -> bool:
    if alone.dtype.kind != "f":
        return np.array_equal(together, alone)
    allowed = ROUNDING[alone.itemsize] * max(typical, _peak(alone))
    return together.shape == alone.shape and _peak(together.astype(float) - alone) <= allowed


def _peak(array: Array) -> float:
    return float(np.abs(array.astype(float)).max(initial=0))


def _why_these_mix(
    run: Callable[[Tensors], Tensors], cases: list[Case], largest: int
) -> str | None:
    rows, alone = [case.inputs for case in cases], [case.outputs for case in cases]
    # An answer near zero still carries the rounding of the larger numbers that it came from.
    typical = {name: float(np.median([_peak(each[name]) for each in alone])) for name in alone[0]}
    for batch in _batches(len(rows), largest):
        inputs = {name: np.concatenate([rows[n][name] for n in batch]) for name in rows[0]}
        try:
            together = run(inputs)
        except Exception:
            return f"it refuses {len(batch)} rows together that it takes alone"
        for name, array in together.items():
            if array.shape[:1] != batch.shape:
                return f"{name} has no row for each input row"
            for place, n in enumerate(batch):
                if not _is_same(array[place : place + 1], alone[n][name], typical[name]):
                    return f"a row's answer depends on the other rows, in {name}"
    return None


def why_rows_mix(
    run: Callable[[Tensors], Tensors], cases: list[Case], max_batch_size: int
) -> str | None:
    """Joins the cases of one row, whose outputs `run` gave for each alone, and reorders them."""
    if max_batch_size < 2:
        return None
    joinable = [case for case in cases if not case.may_refuse and case.shapes[0][0] == 1]
    for position, group in enumerate(by_shapes(joinable)):
        # The first group has the samples' sizes. A full batch of the longest may not fit in memory.
        largest = min(max_batch_size, len(group)) if position else max_batch_size
        if largest > 1 and (reason := _why_these_mix(run, group, largest)):
            return reason
    return None
