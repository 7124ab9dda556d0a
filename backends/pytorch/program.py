"""What every kind of PyTorch model offers to model.py, and what they have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from thalassa.hosted import ModelError, Signature

from .effects import Effects

Config = dict[str, Any]
Values = Mapping[str, Any]  # Tensors, or lists of strings, by their names in the config.

MAX_THREADS = 4096
DATA_TYPES = {
    "torch.bool": "TYPE_BOOL",
    "torch.bfloat16": "TYPE_BF16",
    **{f"torch.uint{bits}": f"TYPE_UINT{bits}" for bits in (8, 16, 32, 64)},
    **{f"torch.int{bits}": f"TYPE_INT{bits}" for bits in (8, 16, 32, 64)},
    **{f"torch.float{bits}": f"TYPE_FP{bits}" for bits in (16, 32, 64)},
}


class Program(ABC):
    checks_data_types = True  # An output unlike the config's data type fails its request.

    def signature(self) -> Signature | None:
        return None

    def effects(self) -> Effects:
        return Effects()

    @abstractmethod
    def start(self, device: torch.device | None, config: Config) -> torch.device:
        """Moves to `device`, if there is one. Returns where the inputs must be."""

    @abstractmethod
    def call(self, inputs: Values, output_names: Sequence[str]) -> Values:
        """Runs one batch."""


class Parameters:
    def __init__(self, config: Config) -> None:
        self.texts: dict[str, str] = {
            key: value["string_value"] for key, value in config["parameters"].items()
        }

    def switch(self, key: str) -> bool | None:
        if key not in self.texts:
            return None
        text = self.texts[key]
        if text.lower() not in ("true", "on", "1", "false", "off", "0"):
            raise ModelError(f"{key} is '{text}'; give true or false")
        return text.lower() in ("true", "on", "1")

    def count(self, key: str, default: int) -> int:
        text = self.texts.get(key, "0")
        if text != "-1" and not (text.isdecimal() and int(text) <= MAX_THREADS):
            raise ModelError(f"{key} is '{text}'; give a whole number from 1 to {MAX_THREADS}")
        return int(text) if int(text) > 0 else default


def tensors_of(config: Config, role: str) -> dict[str, str | None]:
    """Each input or output and any data type: those listed, then those that the schedulers add."""
    found: dict[str, str | None] = {each["name"]: each["data_type"] for each in config[role]}
    sequence = config.get("sequence_batching") or {}
    if role == "input":
        for each in config["batch_input"]:
            found.update(dict.fromkeys(each["target_name"], each["data_type"]))
        found.update((each["name"], None) for each in sequence.get("control_input", []))
    for state in sequence.get("state", []):
        found.setdefault(state[f"{role}_name"], state["data_type"])
    return found


def device_of(module: torch.nn.Module) -> torch.device:
    return next((each.device for each in module.parameters()), torch.device("cpu"))
