"""TorchScript's `load`, `save`, `script` and `trace`, with the arguments that torch documents.

torch 2.16 keeps these functions, but `torch.jit` does not export them. They also warn that
TorchScript is deprecated, which is of no use to someone who is serving a file, so we hide that.
Importing this module does not import torch.
"""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable
from typing import Any


def _function(module: str, name: str) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        function = getattr(importlib.import_module(f"torch.jit.{module}"), name)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`torch\.jit\.\w+` is (deprecated|not supported)")
            return function(*arguments, **keywords)

    return call


load = _function("_serialization", "load")
save = _function("_serialization", "save")
script = _function("_script", "script")
trace = _function("_trace", "trace")
