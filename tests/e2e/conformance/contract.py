"""What a backend gives the conformance suite.

A file in providers/ lists its `Provider`s as PROVIDERS. pytest imports it, and so does the Python
that has the framework: import the framework, and `harness`, only inside functions.

`build(role, datatype, path)` saves a model at `path` and returns a `Model`. Any computation will
do in which rows do not affect each other. The first dimension of each tensor is -1, for the rows.

    typed      Takes `datatype`. Built once for each of the provider's datatypes.
    rows       Has no other variable dimension. Give it two inputs and two outputs if possible.
    variable   Has as many variable dimensions as possible. Each is also tried at size 0.
    picky      The framework raises an error for the row `bad`, and not for the row `good`.

For the last three, `datatype` is the provider's first. The suite writes the configs, makes the
inputs, and compares what the server answers with what `reference` returns.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import providers

# Strings are object arrays of `bytes`. BF16 is float32, with values that BF16 can hold.
Arrays = Mapping[str, NDArray[Any]]

FLOATS = ("FP32", "FP64", "FP16")
INTEGERS = ("INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64")
EVERY_DATATYPE = (*FLOATS, "BF16", *INTEGERS, "BOOL", "BYTES")
FEATURES = ("variable", "empty", "picky", "no_config")


class Tensor(NamedTuple):
    name: str
    datatype: str
    shape: Sequence[int]


@dataclass(frozen=True)
class Model:
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    reference: Callable[[Arrays], Arrays]  # The framework's own Python package, on the saved file.
    config: str = ""  # Any more config text that it needs.
    good: Arrays | None = None  # For "picky": one row each.
    bad: Arrays | None = None
    error: str = ""  # For "picky": a regex for the framework's words in the server's answer.


@dataclass(frozen=True)
class Provider:
    name: str  # Letters, digits and underscores.
    backend: str
    file_name: str  # In the version folder. It is also the config's default_model_filename.
    build: Callable[[str, str, Path], Model]
    datatypes: Sequence[str]
    # A group of deps/ with an environment of its own, or None for .deps. Its Python builds the
    # models, and is the server's --python.
    environment: str | None = None
    full: bool = False
    flags: Sequence[str] = ()  # For the server. {environment} and {deps} stand for those folders.
    log: str = ""  # A regex for the server's log, which shows that the intended runtime was used.
    lacks: Mapping[str, str] = field(default_factory=dict)  # Of FEATURES, each with the reason.
    inner_file: str = ""  # If the model is a folder: the file in it that the suite damages.
    # Datatypes that the framework computes in 32 bits, and whose samples must therefore fit INT32.
    narrowed: Sequence[str] = ()
    tolerance: float = 1e-6

    @property
    def is_pinned_only(self) -> bool:
        """Its name says that it tests one build in .deps, so `make test-newest` leaves it out."""
        return self.name.endswith(("_conda", "_pinned_wheel"))

    def __post_init__(self) -> None:
        assert set(self.lacks) <= set(FEATURES), f"{self.name} lacks an unknown feature"


def all_providers() -> dict[str, Provider]:
    names = (module.name for module in pkgutil.iter_modules(providers.__path__))
    modules = (importlib.import_module(f"{providers.__name__}.{name}") for name in names)
    return {provider.name: provider for module in modules for provider in module.PROVIDERS}
