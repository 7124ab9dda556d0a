"""What a model can ask of the server: its folder, and the state of other models."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import _runtime
from ._errors import TritonModelException, checked_text

if TYPE_CHECKING:
    from collections.abc import Mapping


def require_runtime(action: str) -> _runtime.Runtime:
    if _runtime.spawned_for:
        raise TritonModelException(
            f"{action} needs the worker or a fork of it; "
            'start this process with multiprocessing.get_context("fork")'
        )
    if _runtime.current is None:
        raise TritonModelException(
            f"{action} needs a server; in a test, load the model with thalassa.testing.load_model"
        )
    return _runtime.current


def get_model_dir() -> str:
    """The folder of the model's version, such as `models/name/1`."""
    return _runtime.spawned_for or require_runtime("get_model_dir").version_directory


def load_model(
    model_name: str, config: str | None = "", files: Mapping[str, bytes] | None = None
) -> None:
    """Needs --model-control-mode=explicit. `config` is JSON; `files` maps "file:PATH" to bytes."""
    require_runtime("load_model").load_model(
        checked_text(model_name, "model_name"),
        checked_text(config or "", "config (JSON)"),
        {
            checked_text(path, "a file's path"): _content(data)
            for path, data in (files or {}).items()
        },
    )


def _content(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(memoryview(data))


def unload_model(model_name: str, unload_dependents: bool = False) -> None:
    """Needs --model-control-mode=explicit."""
    name = checked_text(model_name, "model_name")
    require_runtime("unload_model").unload_model(name, bool(unload_dependents))


def is_model_ready(model_name: str, model_version: str | int = "") -> bool:
    """With no version, asks about the latest."""
    try:
        version = int(model_version or -1)
    except ValueError:
        raise TritonModelException(
            f"model_version must be a number such as '1', not {model_version!r}"
        ) from None
    name = checked_text(model_name, "model_name")
    return require_runtime("is_model_ready").is_model_ready(name, version)
