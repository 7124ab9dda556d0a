"""Tries the source model on many inputs, to learn its interface and the answers to verify.

Any input beyond the samples is a guess, and is dropped if the model refuses it or answers with NaN.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .rows import batch_sizes, why_rows_mix
from .samples import DATATYPES, HIGHEST_INVENTED, Samples, Tolerance, answer, batch_of
from .source import Axis, Case, Interface, Problem, Source, Tensors, by_shapes
from .variations import (
    OTHER_VALUES,
    VARIATIONS,
    ZERO_PADDING,
    Variation,
    other_sizes,
    resize,
    vary,
)

GIVE_REAL_SAMPLES = "give --input a .npy file of real values"


def _is_constant(tensors: list[Tensors], name: str) -> bool:
    return all(np.array_equal(each[name], tensors[0][name]) for each in tensors)


def _answers_alike(cases: list[Case]) -> bool:
    """Whether no change of values changed the answer."""
    groups = [[case.outputs for case in group] for group in by_shapes(cases)]
    return all(_is_constant(outputs, name) for outputs in groups for name in outputs[0])


class _Cases:
    """Makes cases of one row if `batched`, and otherwise of the samples' whole shapes."""

    def __init__(self, source: Source, samples: Samples, batched: bool) -> None:
        self.source = source
        self.samples = samples
        self.batched = batched
        self.random = np.random.default_rng(0)
        self.first = batch_of(samples.tensors, int(batched))
        self.ranks = {name: array.ndim for name, array in source.run(self.first).items()}

    def _case(self, label: str, inputs: Tensors, slack: float = 1) -> list[Case]:
        """One case, or none if no config could describe its answer along with the samples'."""
        outputs = answer(self.source, inputs)
        if not outputs or {name: array.ndim for name, array in outputs.items()} != self.ranks:
            return []
        if self.batched and any(len(array) != 1 for array in outputs.values()):
            return []
        return [Case(label, inputs, outputs, slack)]

    def _varied(self, label: str, inputs: Tensors, how: Variation, slack: float = 1) -> list[Case]:
        """Integers such as indices may have a structure, so the floats are also varied alone."""
        integers = self.samples.integers
        varied = vary(inputs, how, integers, self.batched, self.random)
        slack *= max(how.scale, 1)
        cases = self._case(label, varied, slack)
        if cases or not 0 < len(integers) < len(inputs):
            return cases
        return self._case(label, {**varied, **{name: inputs[name] for name in integers}}, slack)

    def of_values(self, count: int) -> list[Case]:
        """Up to `count` of the samples' rows, and as many variations of them."""
        tensors = self.samples.tensors
        origins = list(itertools.islice(_parts(tensors, 1), count)) if self.batched else [tensors]
        cases = [case for each in origins for case in self._case("the samples", each)]
        for n in range(count):
            how = VARIATIONS[n % len(VARIATIONS)]
            cases += self._varied(how.label, origins[n % len(origins)], how)
        return cases + self._of_large_integers(cases)

    def _of_large_integers(self, others: list[Case]) -> list[Case]:
        """Runtimes that compute INT64 in 32 bits overflow on these.

        An input that may be a count or a size gets none: the model might never finish.
        """
        if len({tuple(array.shape for array in case.outputs.values()) for case in others}) > 1:
            return []
        cases = []
        for name in self.samples.invented:
            array = self.first[name]
            is_unbounded = HIGHEST_INVENTED in self.samples.integers.get(name, ())
            if is_unbounded and array.dtype == np.int64 and array.size > 1:
                large = self.random.integers(1 << 30, 1 << 31, array.shape)
                cases += self._case(f"large integers in {name}", {**self.first, name: large})
        return cases

    def _size(self, axis: Axis) -> int:
        return int(self.first[axis[0]].shape[axis[1]])

    def _resized(self, group: tuple[Axis, ...], size: int) -> Tensors:
        return resize(self.first, dict.fromkeys(group, size))

    def _is_variable(self, group: tuple[Axis, ...]) -> bool:
        """Tries half and double the size: pooling lets a fixed-size model take a pixel more."""
        size = self._size(group[0])
        sizes = [other for other in (size // 2, size * 2) if other > 1]
        return all(self.samples.declared[name].shape for name, _ in group) or any(
            self._case("", self._resized(group, other)) for other in sizes
        )

    def _variable_groups(self) -> list[tuple[Axis, ...]]:
        """Axes that can change alone, or only together, as those of ids and their mask do."""
        axes = [
            (name, axis)
            for name, array in self.first.items()
            for axis in range(self.batched, array.ndim)
            if array.shape[axis] and self.samples.declared[name].may_vary(axis)
        ]
        groups: list[tuple[Axis, ...]] = []
        for axis in axes:
            equal = tuple(other for other in axes if self._size(other) == self._size(axis))
            groups += [(axis,), tuple(other for other in equal if other[1] == axis[1]), equal]
        return list(filter(self._is_variable, dict.fromkeys(groups)))

    def _of_size(self, group: tuple[Axis, ...], size: int) -> list[Case]:
        inputs = self._resized(group, size)
        names = dict.fromkeys(name for name, _ in group)
        label = ", ".join(f"{name} of shape {list(inputs[name].shape)}" for name in names)
        slack = max(size / self._size(group[0]), 1)
        cases = self._case(label, inputs, slack)
        for how in (OTHER_VALUES, ZERO_PADDING) if cases and size > 1 else ():
            cases += self._varied(label, inputs, how, slack)
        return cases

    def of_sizes(self) -> list[Case]:
        groups = self._variable_groups()
        variable = {axis: self._size((name, axis)) for group in groups for name, axis in group}
        tied = [set(group) for group in groups if len({axis for _, axis in group}) == 1]
        cases = []
        for group in groups:
            # Broadcasting lets some models take a mask that does not fit its ids. No client would.
            is_lopsided = any(set(group) < other for other in tied)
            for size in other_sizes(self._size(group[0]), list(variable.values())):
                cases += [
                    replace(each, may_refuse=is_lopsided) for each in self._of_size(group, size)
                ]
        return cases


def _parts(tensors: Tensors, rows: int) -> Iterator[Tensors]:
    for start in range(0, len(next(iter(tensors.values()))), rows):
        yield {name: array[start : start + rows] for name, array in tensors.items()}


class _CannotBatch(Exception):
    pass


def _largest_batch(source: Source, tensors: Tensors, wanted: int) -> int:
    """The most rows, up to `wanted`, that the model takes."""
    if len({array.shape[:1] for array in tensors.values()}) != 1 or not all(
        array.ndim and len(array) for array in tensors.values()
    ):
        raise _CannotBatch("its inputs share no first dimension")
    largest = 0
    for rows in batch_sizes(max(wanted, 2)):
        outputs = answer(source, batch_of(tensors, rows))
        if outputs is None:
            break
        if any(array.shape[:1] != (rows,) for array in outputs.values()):
            raise _CannotBatch("an output has no row for each input row")
        largest = rows
    if largest < 2:
        raise _CannotBatch("it refuses another number of rows")
    return min(largest, wanted)


def _check_coverage(samples: Samples, cases: list[Case]) -> None:
    """Invented values that were refused, or that made no difference, would verify nothing."""
    for name in samples.invented:
        if all(_is_constant([case.inputs for case in group], name) for group in by_shapes(cases)):
            raise Problem(
                f"the model takes no varied values for {name} that could be invented, so nothing "
                f"can be verified; {GIVE_REAL_SAMPLES}"
            )
    if samples.invented and _answers_alike(cases):
        raise Problem(
            "the model gives one answer to all invented values, so nothing can be verified; "
            + GIVE_REAL_SAMPLES
        )


def _cases(source: Source, samples: Samples, max_batch_size: int, fix_sizes: bool) -> list[Case]:
    maker = _Cases(source, samples, max_batch_size > 0)
    cases = maker.of_values(max(2 * len(VARIATIONS), max_batch_size))
    if not fix_sizes:
        cases += maker.of_sizes()
    if reason := why_rows_mix(source.run, cases, max_batch_size):
        raise _CannotBatch(reason)
    _check_coverage(samples, cases)
    if not max_batch_size:
        return cases
    if _answers_alike(cases):
        raise _CannotBatch("all rows that it takes get one answer; give samples that differ more")
    for part in _parts(samples.tensors, max_batch_size):
        if not (outputs := answer(source, part)):
            raise _CannotBatch("it refuses some of the samples' rows without the others")
        cases.append(Case("the samples", part, outputs))
    return cases


def _answer_samples(source: Source, inputs: Tensors, tolerance: Tolerance) -> Tensors:
    try:
        outputs = source.run(inputs)
    except Exception as error:
        raise Problem(f"the model fails on the samples; check --input: {error}") from error
    if not outputs:
        raise Problem("the model returns no tensor, so there is nothing to serve")
    for name, array in outputs.items():
        if array.dtype.name not in DATATYPES:
            raise Problem(f"{name} is {array.dtype}; only numbers can be compared")
        if not np.isfinite(array).all():
            raise Problem(f"{name} holds NaN or an infinity for the samples; check --input")
    if fault := tolerance.compare(source.run(inputs), outputs)[1]:
        raise Problem(
            f"the model does not repeat its own answers, so none can be verified: {fault}"
        )
    return outputs


def examine(
    source: Source, samples: Samples, max_batch_size: int, tolerance: Tolerance, fix_sizes: bool
) -> Interface:
    inputs, is_real = samples.tensors, not samples.invented
    outputs = _answer_samples(source, inputs, tolerance)
    if max_batch_size:
        try:
            largest = _largest_batch(source, inputs, max_batch_size)
            cases = _cases(source, samples, largest, fix_sizes)
            return Interface(inputs, outputs, largest, cases, is_real)
        except _CannotBatch as reason:
            print(f"The model will not batch: {reason}")
    return Interface(inputs, outputs, 0, _cases(source, samples, 0, fix_sizes), is_real)
