"""Matches a config's tensors with a TorchScript `forward`, by Triton's rules."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import triton_python_backend_utils as pb_utils
from thalassa.hosted import ModelError

from .program import Config, tensors_of

TENSOR_DICT = "Dict[str, Tensor]"


class Slot(NamedTuple):
    """An argument of `forward`, or a value that it returns."""

    name: str
    type: str
    has_default: bool = False

    @property
    def kind(self) -> str:
        return re.sub(r"^Optional\[(.*)\]$", r"\1", self.type)


def _numbered(name: str) -> int | None:
    digits = name.partition("__")[2]
    return int(digits) if re.fullmatch("[0-9]{1,9}", digits) else None


def _place(names: Sequence[str], listed: int, arguments: Sequence[str]) -> dict[str, int]:
    """Each name's position. Only the first `listed`, the config's own, decide the convention."""
    by_name = all(name in arguments for name in names[:listed])
    by_number = all(_numbered(name) is not None for name in names[:listed])
    positions = {}
    for order, name in enumerate(names):
        number = _numbered(name) if by_number or order >= listed else None
        if by_name and name in arguments:
            positions[name] = arguments.index(name)
        else:
            positions[name] = order if number is None else number
    return positions


class Binding:
    """`inputs` and `outputs` give each tensor's position, unless that side is a dict."""

    def __init__(self, schema: Any, config: Config) -> None:
        self.arguments = [
            Slot(each.name, each.type.annotation_str, each.has_default_value())
            for each in schema.arguments[1:]
        ]
        result = schema.returns[0].type
        self.returns_tuple = result.kind() == "TupleType"
        types = result.elements() if self.returns_tuple else [result]
        self.results = [Slot("", each.annotation_str) for each in types]
        self.takes_dict = [each.kind for each in self.arguments] == [TENSOR_DICT]
        whole = "" if self.returns_tuple else self.results[0].kind
        self.returns_dict, self.returns_list = whole == TENSOR_DICT, whole == "List[Tensor]"
        if not config["input"] or not config["output"]:
            raise self._mistake(
                "TorchScript does not record data types and shapes, so config.pbtxt must list "
                'each input and output, as in input { name: "INPUT__0" data_type: TYPE_FP32 '
                "dims: [-1, 4] }"
            )
        inputs, outputs = tensors_of(config, "input"), tensors_of(config, "output")
        self.names = [each.name for each in self.arguments]
        self.inputs = _place(list(inputs), len(config["input"]), self.names)
        self.outputs = _place(list(outputs), len(config["output"]), [])
        for name, data_type in inputs.items():
            self._check_input(name, data_type, config["name"])
        self._check_arguments_are_fed()
        for name, data_type in outputs.items():
            self._check_output(name, data_type)

    def _mistake(self, what: str) -> ModelError:
        def numbered(stem: str, slots: Sequence[Slot]) -> str:
            return ", ".join(f"{stem}__{i}" for i in range(len(slots)))

        arguments = ", ".join(f"{each.name}: {each.type}" for each in self.arguments)
        results = ", ".join(each.type for each in self.results)
        names = ", ".join(each.name for each in self.arguments)
        keys = "after the dict's keys"
        inputs = keys if self.takes_dict else f"{names} (or {numbered('INPUT', self.arguments)})"
        outputs = keys if self.returns_dict else numbered("OUTPUT", self.results)
        return ModelError(
            f"{what}. The model has forward({arguments}) -> "
            f"{f'({results})' if self.returns_tuple else results}; "
            f"name the inputs {inputs} and the outputs {outputs}"
        )

    def _check_kind(self, role: str, name: str, data_type: str | None, slot: Slot) -> None:
        if slot.kind != ("List[str]" if data_type == "TYPE_STRING" else "Tensor"):
            raise self._mistake(
                f"{role} '{name}' meets a value of type {slot.type}, but TYPE_STRING needs "
                "List[str] and the other data types need Tensor"
            )

    def _check_input(self, name: str, data_type: str | None, model_name: str) -> None:
        if self.takes_dict:
            self._check_kind("input", name, data_type, Slot("", "Tensor"))
            return
        position = self.inputs[name]
        if position >= len(self.arguments):
            raise self._mistake(
                f"input '{name}' is at position {position}, where forward has no argument"
            )
        slot = self.arguments[position]
        first = next(each for each, place in self.inputs.items() if place == position)
        if first != name:
            raise self._mistake(
                f"inputs '{first}' and '{name}' both go to the argument '{slot.name}'"
            )
        if name in self.names and name != slot.name:
            pb_utils.Logger.log_warn(
                f"model '{model_name}': input '{name}' goes to the argument '{slot.name}', by the "
                "config's order; to go by name, name every input after an argument of forward"
            )
        self._check_kind("input", name, data_type, slot)

    def _check_arguments_are_fed(self) -> None:
        for position, slot in enumerate(self.arguments):
            is_optional = slot.has_default or slot.kind != slot.type
            if not (self.takes_dict or is_optional or position in self.inputs.values()):
                raise self._mistake(f"the config has no input for the argument '{slot.name}'")

    def _check_output(self, name: str, data_type: str | None) -> None:
        position = self.outputs[name]
        if self.returns_dict or self.returns_list:
            self._check_kind("output", name, data_type, Slot("", "Tensor"))
        elif position < len(self.results):
            self._check_kind("output", name, data_type, self.results[position])
        else:
            raise self._mistake(
                f"output '{name}' is at position {position}, where forward returns nothing"
            )
