"""What the search needs of a model, whatever its framework."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Axis = tuple[str, int]  # An input's name, and one of its dimensions.


class Problem(Exception):
    """Its message gives the cause and the fix, and needs no traceback."""


class Unavailable(Problem):
    """This machine lacks a package or a device."""


class Rejected(Problem):
    """The format gives wrong answers, or may give some that the samples could not expose."""


def require(module: str, package: str | None = None) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Unavailable(f"needs `pip install {package or module}` ({error})") from error


@dataclass(frozen=True)
class Declared:
    """An input as the model's file describes it. A size of -1 is variable."""

    shape: tuple[int, ...] | None = None
    dtype: str = "float32"

    def may_vary(self, axis: int) -> bool:
        return not self.shape or self.shape[axis : axis + 1] == (-1,)


@dataclass(frozen=True)
class Case:
    """A request, and the source model's answer."""

    label: str
    inputs: Tensors
    outputs: Tensors
    slack: float = 1  # Inputs that many times larger or longer than the samples round more.
    may_refuse: bool = False  # A format must not answer it wrongly, but need not answer it.

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(array.shape for array in self.inputs.values())


def by_shapes(cases: list[Case]) -> list[list[Case]]:
    groups: dict[object, list[Case]] = {}
    for case in cases:
        groups.setdefault(case.shapes, []).append(case)
    return list(groups.values())


def _dims(examples: list[Tensors]) -> dict[str, list[int]]:
    def sizes(name: str) -> Iterator[set[int]]:
        return map(set, zip(*(each[name].shape for each in examples)))

    return {
        name: [each.pop() if len(each) == 1 else -1 for each in sizes(name)] for name in examples[0]
    }


@dataclass(frozen=True)
class Interface:
    """The tensors that every candidate has, and the cases that it must answer.

    A size is variable, written -1, where it differs between the cases.
    """

    inputs: Tensors  # The samples.
    outputs: Tensors
    max_batch_size: int  # 0 for a model that cannot batch.
    cases: list[Case]
    has_real_samples: bool

    @property
    def input_dims(self) -> dict[str, list[int]]:
        return _dims([case.inputs for case in self.cases])

    @property
    def output_dims(self) -> dict[str, list[int]]:
        return _dims([case.outputs for case in self.cases])

    @property
    def variable_axes(self) -> list[Axis]:
        """Without the batch dimension."""
        return [
            (name, axis)
            for name, dims in self.input_dims.items()
            for axis in range(self.max_batch_size > 0, len(dims))
            if dims[axis] < 0
        ]


class Source(Protocol):
    formats: tuple[str, ...]

    def declare(self, given_count: int) -> dict[str, Declared]:
        """The inputs, in order. A model that does not record them has as many as were given."""

    def run(self, inputs: Tensors) -> Tensors:
        """The answers that candidates are held to."""

    def save(self, format_name: str, path: Path, interface: Interface) -> None:
        """Writes ONNX, or one of the framework's own formats."""
