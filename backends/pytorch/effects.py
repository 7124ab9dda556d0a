"""Reads from a model's graph what a run does besides computing its outputs.

A model is pure if no operator writes to memory that outlives the run. To show that, we follow the
model's weights and attributes into every value that may be a view of one or may hold one, through
lists, branches and loops. Any doubt counts as a side effect.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

STATE = "the model's own memory"
# The namespaces whose schemas we trust to mark what an operator writes. Custom ones may keep state.
KNOWN_NAMESPACES = frozenset(
    "aten prim prims quantized quantized_decomposed mkldnn mkldnn_prepacked prepacked "
    "torchvision".split()
)
HIDDEN_WRITERS = frozenset(
    f"aten::{name}"
    for name in "_backward backward batch_norm_update_stats manual_seed save".split()
)
TENSOR_REPLACERS = frozenset(("aten::set_", "aten::set_data"))
DIFFERENTIATORS = frozenset(("aten::grad", "aten::backward"))
GRADIENT_READERS = frozenset(("aten::is_grad_enabled", "prim::requires_grad", "prim::grad"))
TRAINING_SWITCHES = ("train", "training", "use_input_stats")
DROPOUT_RATES = ("p", "dropout", "dropout_p")


class Effects(NamedTuple):
    """The defaults are for a model whose code cannot be read."""

    is_pure: bool = False
    is_training: bool = False
    takes_gradients: bool | None = None  # None if unknown.


class Operand(NamedTuple):
    values: Sequence[Hashable]  # The graph's values in it that hold tensors or containers.
    constant: Any = ...  # Its value, where that is known before the run.


def _sources(schema: Any, given: Mapping[str, Operand]) -> list[Operand]:
    """The arguments whose memory an operator's results may share."""
    if any(each.type.containedTypes() for each in schema.returns):
        return list(given.values())
    if marked := [given[each.name] for each in schema.arguments if each.alias_info]:
        return marked
    name = f"{schema.name}.{schema.overload_name}".rstrip(".")
    try:
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
        is_composite = has_kernel(name, "CompositeImplicitAutograd")
    except RuntimeError:  # It is the TorchScript interpreter's own, such as a dict's `get`.
        return list(given.values())
    # These may return their first tensor although the schema does not say so, as dropout does.
    if is_composite or "unsafe_" in name:
        return [each for each in given.values() if each.values][:1]
    return []


def _targets(schema: Any, given: Mapping[str, Operand]) -> list[Operand]:
    """The arguments that it writes. We lose track of what it stores in one, so that counts too."""
    written = [each for each in schema.arguments if each.alias_info and each.alias_info.is_write]
    if schema.name.startswith("aten::_no_grad_"):  # These work in place, unmarked.
        written = schema.arguments[:1]
    if schema.name in TENSOR_REPLACERS or any(each.type.containedTypes() for each in written):
        return list(given.values())
    return [given[each.name] for each in written]


class Analysis:
    """Collects the effects of a graph's nodes, which may be given in any order."""

    def __init__(self) -> None:
        self.is_training = False
        self._derived: defaultdict[Hashable, list[Hashable]] = defaultdict(list)
        self._written: set[Hashable] = set()
        self._operators: set[str] = set()
        self._calls_unknown_code = False

    def derive(self, results: Sequence[Hashable], sources: Iterable[Hashable]) -> None:
        """Each result may share memory with each source."""
        for source in sources:
            self._derived[source] += results

    def write(self, values: Iterable[Hashable]) -> None:
        self._written.update(values)

    def call_unknown_code(self) -> None:
        self._calls_unknown_code = True

    def call(self, schema: Any, given: Mapping[str, Operand], results: Sequence[Hashable]) -> None:
        """`given` has every argument of the schema, by name."""
        self._operators.add(schema.name)
        if schema.name.partition("::")[0] not in KNOWN_NAMESPACES:
            self.call_unknown_code()
        if schema.name in HIDDEN_WRITERS:
            self.write([STATE])
        for operand in _targets(schema, given):
            self.write(operand.values)
        for operand in _sources(schema, given):
            self.derive(results, operand.values)
        self._check_mode(given)

    def _check_mode(self, given: Mapping[str, Operand]) -> None:
        """In training, normalisation updates its statistics, which its schema does not say."""
        switches = [given[name].constant for name in TRAINING_SWITCHES if name in given]
        if False in switches:
            return
        if "running_mean" in given:
            statistics = given["running_mean"].values
            self.write(statistics if switches else [])
            self.is_training |= bool(statistics) and True in switches
        elif True in switches or "dropout_p" in given:
            rate = next((given[name].constant for name in DROPOUT_RATES if name in given), 0)
            self.is_training |= rate is not ... and rate > 0

    def _writes_state(self) -> bool:
        reached: set[Hashable] = {STATE}
        pending = list(reached)
        while pending:
            found = set(self._derived[pending.pop()]) - reached
            reached |= found
            pending += found
        return bool(reached & self._written)

    def effects(self) -> Effects:
        takes_gradients: bool | None = bool(self._operators & DIFFERENTIATORS)
        if not takes_gradients and (self._calls_unknown_code or self._operators & GRADIENT_READERS):
            takes_gradients = None
        is_pure = not (self._calls_unknown_code or self._writes_state())
        return Effects(is_pure, self.is_training, takes_gradients)
