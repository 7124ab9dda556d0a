"""Finds what a trace of a PyTorch model would lose.

A trace records operations on tensors. Whatever passes through Python, as in `if x.max() > 1` or
`int(mask.sum())`, stays as it was for the example, and no set of samples is sure to expose that.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import torchscript

READS = {"item", "tolist", "numpy", "equal", "allclose", "is_nonzero"} | {
    f"__{name}__" for name in ("bool", "int", "float", "index", "array", "contains")
}
SIZES = {"size", "shape", "numel", "nelement"}  # Under a trace these are tensors too.
COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
FROM_INPUT = "_thalassa_from_input"


@dataclass
class Losses:
    values: bool = False  # Python read a value that came from an input.
    sizes: bool = False  # The tracer warned, as it also does when Python reads a size.
    limits: set[tuple[int, int]] = field(default_factory=set)  # (size, bound) comparisons.


def flatten(result: Any) -> list[Any]:
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, (list, tuple)):
        return [leaf for part in result for leaf in flatten(part)]
    return [] if result is None else [result]


def find_losses(torch: Any, module: Any, arguments: tuple[Any, ...]) -> Losses:
    losses = Losses()
    compared = []

    def mark(tensors: Any) -> None:
        for each in filter(torch.is_tensor, flatten(tensors)):
            setattr(each, FROM_INPUT, True)

    def is_size_and_number(left: Any = None, right: Any = None) -> bool:
        return torch.is_tensor(left) and not left.dim() and isinstance(right, int)

    class Watch(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(
            self, function: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = function(*args, **(kwargs or {}))
            name = getattr(function, "__name__", "")
            name = function.__self__.__name__ if name == "__get__" else name
            operands = flatten([args, kwargs])
            if name not in SIZES and any(hasattr(each, FROM_INPUT) for each in operands):
                losses.values |= name in READS
                mark(args[0] if name == "__setitem__" else result)
            elif name.strip("_") in COMPARISONS and is_size_and_number(*args):
                compared.append(args)
            return result

    class Watched(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, *inputs: Any) -> Any:
            mark(inputs)
            with Watch():
                return self.module(*inputs)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", torch.jit.TracerWarning)
        torch.jit.TracerWarning.ignore_lib_warnings()
        torchscript.trace(Watched(), tuple(each.clone() for each in arguments), check_trace=False)
    losses.sizes = any(each.category is torch.jit.TracerWarning for each in caught)
    losses.limits = {(size.item(), limit) for size, limit in compared}
    return losses
