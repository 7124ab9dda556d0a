"""What the search needs of a model, whatever its framework."""

from __future__ import annotations

import importlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]


class Problem(Exception):
    """Its message gives the cause and the fix, and needs no traceback."""


class Unavailable(Problem):
    """This machine lacks a package or a device."""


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


@dataclass(frozen=True)
class Interface:
    """The tensors that every candidate has, by example."""

    inputs: Tensors
    outputs: Tensors
    max_batch_size: int  # 0 for a model that cannot batch.


class Source(Protocol):
    formats: tuple[str, ...]

    def declare(self, given_count: int) -> dict[str, Declared]:
        """The inputs, in order. A model that does not record them has as many as were given."""

    def run(self, inputs: Tensors) -> Tensors:
        """The answers that candidates are held to."""

    def save(self, format_name: str, path: Path, interface: Interface) -> None:
        """Writes ONNX, or one of the framework's own formats."""
