"""Opens what the command line names."""

from __future__ import annotations

import importlib.util
import sys
from pathlib import Path

from .from_onnx import OnnxSource
from .from_tensorflow import KerasSource, SavedModelSource
from .from_torch import TorchSource
from .source import Problem, Source

KINDS = "a .pt, .pt2, .onnx, .keras or .h5 file, FILE.py:FUNCTION, or a SavedModel's folder"


def split(text: str) -> tuple[Path, str | None]:
    file, separator, function = text.rpartition(".py:")
    return (Path(f"{file}.py"), function) if separator else (Path(text), None)


def _call(path: Path, function: str) -> Source:
    sys.path.insert(0, str(path.resolve().parent))
    spec = importlib.util.spec_from_file_location(f"_optimized_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    if not hasattr(module, function):
        raise Problem(f"{path} has no function '{function}'; name one that returns the model")
    model = getattr(module, function)()
    torch, keras = sys.modules.get("torch"), sys.modules.get("keras")
    if torch and isinstance(model, (torch.nn.Module, torch.export.ExportedProgram)):
        return TorchSource(model)
    if keras and isinstance(model, keras.Model):
        return KerasSource(model)
    raise Problem(
        f"{function}() returned {type(model).__name__}; return an nn.Module or a Keras model"
    )


def load(text: str) -> Source:
    path, function = split(text)
    if not path.exists():
        raise Problem(f"{path} does not exist; give {KINDS}")
    if function is not None:
        return _call(path, function)
    if path.suffix in {".pt", ".pth", ".pt2"}:
        return TorchSource.load(path)
    if path.suffix == ".onnx":
        return OnnxSource(path)
    if path.suffix in {".keras", ".h5"}:
        return KerasSource.load(path)
    if (path / "saved_model.pb").exists():
        return SavedModelSource(path)
    raise Problem(f"cannot tell what {path} is; give {KINDS}")
