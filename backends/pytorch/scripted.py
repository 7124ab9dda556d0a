"""TorchScript, as the native plug-in runs it."""

from __future__ import annotations

import contextlib
import importlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

import torch

import triton_python_backend_utils as pb_utils
from thalassa.hosted import ModelError

from .names import Binding
from .program import Config, Program, Values, device_of


def load_script(path: str, device: torch.device | None) -> torch.jit.ScriptModule:
    try:
        return torch.jit.load(path, map_location=device)
    except RuntimeError as error:
        # Importing one of these packages registers the operators that the file needs.
        needed = re.search(r"Unknown builtin op: (torchvision|torchaudio)::", str(error))
        if not needed:
            raise
    importlib.import_module(needed[1])
    return torch.jit.load(path, map_location=device)


def _nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from _nodes(inner)


def _schema(node: Any) -> Any:
    with contextlib.suppress(RuntimeError):
        if "::" in (text := node.schema()):
            return torch._C.parse_schema(text)
    return None


def _is_attribute(value: Any) -> bool:
    """Or a view or an element of one."""
    while (node := value.node()).kind() != "prim::GetAttr":
        schema = _schema(node)
        if not (schema and node.inputsSize() and schema.returns and schema.returns[0].alias_info):
            return False
        value = node.inputsAt(0)
    return True


def _writes_attribute(node: Any) -> bool:
    if node.kind() == "prim::SetAttr":
        return True
    schema = _schema(node)
    return bool(
        schema and schema.is_mutable and node.inputsSize() and _is_attribute(node.inputsAt(0))
    )


def _reads_training(node: Any) -> bool:
    return bool(node.kind() == "prim::GetAttr" and node.s("name") == "training")


class Scripted(Program):
    def __init__(self, path: str, config: Config) -> None:
        self.path = path
        self.module = load_script(path, torch.device("cpu"))
        self.binding = Binding(self.module.forward.schema, config)
        self.omitted = {each.name: None for each in self.binding.arguments if not each.has_default}
        graph = self.module.inlined_graph
        is_training = any(map(_reads_training, _nodes(graph))) and self.module.training
        self.keeps_state = is_training or any(map(_writes_attribute, _nodes(graph)))
        if is_training:
            pb_utils.Logger.log_warn(
                f"model '{config['name']}' was saved in training mode, so its answers may vary; "
                "call eval() before saving it"
            )

    def start(self, device: torch.device | None, config: Config) -> torch.device:
        if device != torch.device("cpu") and torch.cuda.is_available():
            self.module = load_script(self.path, device)  # `to` would leave constants behind.
        return device or device_of(self.module)

    def call(self, inputs: Values, output_names: Sequence[str]) -> Values:
        binding = self.binding
        if binding.takes_dict:
            result = self.module(inputs)
        else:
            given = {binding.names[binding.inputs[name]]: value for name, value in inputs.items()}
            result = self.module(**{**self.omitted, **given})
        return {name: self._pick(result, name) for name in output_names}

    def _pick(self, result: Any, name: str) -> Any:
        binding = self.binding
        if binding.returns_dict:
            if name not in result:
                raise ModelError(
                    f"forward returned no '{name}'; name the output after one of its keys: "
                    + " ".join(map(repr, result))
                )
            return result[name]
        position = binding.outputs[name]
        if binding.returns_list and position >= len(result):
            raise ModelError(
                f"output '{name}' is at position {position}, but forward returned a list of "
                f"{len(result)}"
            )
        return result[position] if binding.returns_tuple or binding.returns_list else result
