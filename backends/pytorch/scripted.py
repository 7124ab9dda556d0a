"""TorchScript, with tensors matched to `forward` by name or by number."""

from __future__ import annotations

import importlib
import re
from collections.abc import Sequence
from typing import Any

import torch

from thalassa import torchscript
from thalassa.hosted import ModelError

from .effects import Effects
from .graphs import effects_of_script
from .names import Binding
from .program import Config, Program, Values, device_of

CPU = torch.device("cpu")


def load_script(path: str, device: torch.device | None = CPU) -> Any:
    try:
        return torchscript.load(path, map_location=device)
    except RuntimeError as error:
        # Importing one of these packages registers the operators that the file needs.
        needed = re.search(r"Unknown builtin op: (torchvision|torchaudio)::", str(error))
        if not needed:
            raise
    importlib.import_module(needed[1])
    return torchscript.load(path, map_location=device)


def move_script(module: Any, path: str, device: torch.device | None) -> Any:
    """From the CPU. It loads the file again, because `to` would leave constants behind."""
    return load_script(path, device) if device != CPU and torch.cuda.is_available() else module


class Scripted(Program):
    def __init__(self, path: str, config: Config) -> None:
        self.path = path
        self.module = load_script(path)
        self.binding = Binding(self.module.forward.schema, config)
        self.omitted = {each.name: None for each in self.binding.arguments if not each.has_default}

    def effects(self) -> Effects:
        return effects_of_script(self.module)

    def start(self, device: torch.device | None, config: Config) -> torch.device:
        self.module = move_script(self.module, self.path, device)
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
