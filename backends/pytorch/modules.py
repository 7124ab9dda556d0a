"""`runtime: "model.py"`: an nn.Module class or TorchScript, with tensors in the config's order."""

from __future__ import annotations

import inspect
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch

import triton_python_backend_utils as pb_utils
from thalassa.hosted import ModelError
from thalassa.worker.loading import import_model

from .effects import Effects
from .graphs import effects_of_script
from .program import Config, Parameters, Program, Values, device_of, tensors_of
from .scripted import load_script, move_script


def _accepts(function: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _find_class(path: str) -> Any:
    """The first nn.Module class by name, as on Triton, that takes no arguments."""
    folder = os.path.dirname(path)
    source = import_model(path, [folder, os.path.dirname(folder)])
    for _, found in inspect.getmembers(source, inspect.isclass):
        is_module = issubclass(found, torch.nn.Module) and not found.__module__.startswith("torch.")
        if is_module and _accepts(found.__init__, 1):
            return found
    raise ModelError(
        f"'{path}' has no subclass of torch.nn.Module that can be made without arguments; add "
        'one, or for a TritonPythonModel write backend: "python"'
    )


def _build(path: str) -> torch.nn.Module:
    module = _find_class(path)()
    weights = os.path.splitext(path)[0] + ".pt"
    if os.path.exists(weights):
        module.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
    else:
        pb_utils.Logger.log_info(f"there is no '{weights}', so the class keeps its own weights")
    return module


def _compile_options(config: Config) -> dict[str, Any]:
    key = "TORCH_COMPILE_OPTIONAL_PARAMETERS"
    text = Parameters(config).texts.get(key, "{}")
    try:
        options = json.loads(text)
    except ValueError:
        options = None
    if not isinstance(options, dict) or "model" in options:
        raise ModelError(
            f"{key} is '{text}'; give a JSON object of torch.compile's options, such as "
            '{"disable": true}'
        )
    return options


class Module(Program):
    checks_data_types = False

    def __init__(self, path: str, config: Config) -> None:
        self.path = path
        self.inputs = list(tensors_of(config, "input"))
        self.outputs = list(tensors_of(config, "output"))
        self.script = None if path.endswith(".py") else load_script(path).eval()

    def effects(self) -> Effects:
        return Effects() if self.script is None else effects_of_script(self.script)

    def start(self, device: torch.device | None, config: Config) -> torch.device:
        is_class = self.script is None
        self.module = _build(self.path) if is_class else move_script(self.script, self.path, device)
        device = device or device_of(self.module)
        self.forward = self.module.to(device).eval()
        if is_class:
            if not _accepts(self.module.forward, len(self.inputs)):
                raise ModelError(
                    f"the config has {len(self.inputs)} inputs, which do not fit forward"
                    f"{inspect.signature(self.module.forward)}; list its arguments, in order"
                )
            self.forward = torch.compile(self.module, **_compile_options(config))
        return device

    def _run(self, arguments: list[Any]) -> Any:
        try:
            return self.forward(*arguments)
        except Exception as error:
            if "InvalidCxxCompiler" not in f"{type(error).__name__} {error}":
                raise
        pb_utils.Logger.log_warn(
            f"'{self.path}' runs uncompiled: torch.compile needs a C++ compiler; install g++"
        )
        self.forward = self.module
        return self.forward(*arguments)

    def call(self, inputs: Values, output_names: Sequence[str]) -> Values:
        result = self._run([inputs.get(name) for name in self.inputs])
        values = result if isinstance(result, (tuple, list)) else [result]
        if len(values) < len(self.outputs):
            raise ModelError(
                f"the config has {len(self.outputs)} outputs, but forward returned {len(values)}"
            )
        return {name: values[self.outputs.index(name)] for name in output_names}
