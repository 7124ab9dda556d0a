"""A PyTorch model: TorchScript, an exported program, or what a function returns."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .samples import batch_of
from .source import Declared, Interface, Problem, Tensors, require


def _flatten(result: Any) -> list[Any]:
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, (list, tuple)):
        return [leaf for part in result for leaf in _flatten(part)]
    return [] if result is None else [result]


def _flat_module(torch: Any, model: Any) -> Any:
    class Flat(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model
            self.training = False

        def forward(self, *inputs: Any) -> tuple[Any, ...]:
            return tuple(_flatten(self.model(*inputs)))

        def train(self, mode: bool = True) -> Any:
            """Exporters call this, and an exported program's module refuses it."""
            return self

    return Flat()


class TorchSource:
    formats: tuple[str, ...] = ("torchscript", "torch-export", "onnx", "openvino", "tensorrt")

    def __init__(self, model: Any) -> None:
        self.torch = require("torch")
        self.program = model if isinstance(model, self.torch.export.ExportedProgram) else None
        self.model = model.module() if self.program else model.cpu().eval()
        self.is_scripted = isinstance(model, self.torch.jit.ScriptModule)
        self.flat = _flat_module(self.torch, self.model)

    @classmethod
    def load(cls, path: Path) -> TorchSource:
        torch = require("torch")
        try:
            is_program = path.suffix == ".pt2"
            return cls(torch.export.load(path) if is_program else torch.jit.load(path, "cpu"))
        except Exception as error:
            raise Problem(
                f"{path} is neither TorchScript nor an exported program; for weights alone, give "
                f"FILE.py:FUNCTION, which returns the model ({error})"
            ) from error

    def declare(self, given_count: int) -> dict[str, Declared]:
        if not self.program:
            return {f"INPUT__{n}": Declared() for n in range(given_count)}
        values = {node.name: node.meta.get("val") for node in self.program.graph.nodes}
        return {
            f"INPUT__{n}": Declared(
                tuple(size if isinstance(size, int) else -1 for size in values[name].shape),
                str(values[name].dtype).removeprefix("torch."),
            )
            for n, name in enumerate(self.program.graph_signature.user_inputs)
        }

    def _arguments(self, inputs: Tensors) -> tuple[Any, ...]:
        return tuple(self.torch.tensor(array) for array in inputs.values())

    def run(self, inputs: Tensors) -> Tensors:
        with self.torch.no_grad():
            results = self.flat(*self._arguments(inputs))
        return {f"OUTPUT__{n}": tensor.detach().numpy() for n, tensor in enumerate(results)}

    def save(self, format_name: str, path: Path, interface: Interface) -> None:
        # Exporters take a size of 1 for a constant.
        arguments = self._arguments(
            batch_of(interface.inputs, 2 if interface.max_batch_size else 0)
        )
        with self.torch.no_grad():
            if format_name == "torchscript":
                self._script(arguments).save(str(path))
            elif format_name == "torch-export":
                self.torch.export.save(self.program or self._export(arguments, interface), path)
            else:
                self._save_onnx(path, arguments, interface)

    def _script(self, arguments: tuple[Any, ...]) -> Any:
        """A script keeps its branches, unless it needs a trace to flatten its result."""
        if self.is_scripted:
            result = self.model(*arguments)
            parts = result if isinstance(result, (list, tuple)) else [result]
            if all(self.torch.is_tensor(part) for part in parts):
                return self.model
        return self.torch.jit.trace(self.flat, arguments, check_trace=False)

    def _export(self, arguments: tuple[Any, ...], interface: Interface) -> Any:
        if self.is_scripted:
            raise Problem("torch.export does not take TorchScript")
        rows = {0: self.torch.export.Dim.AUTO} if interface.max_batch_size else None
        shapes = (tuple(rows for _ in arguments),)
        return self.torch.export.export(self.flat, arguments, dynamic_shapes=shapes)

    def _save_onnx(self, path: Path, arguments: tuple[Any, ...], interface: Interface) -> None:
        require("onnx")
        export = self.torch.onnx.export
        names = [*interface.inputs, *interface.outputs] if interface.max_batch_size else []
        # The newer exporter takes no TorchScript, and needs another package.
        options = {"dynamo": False} if "dynamo" in inspect.signature(export).parameters else {}
        export(
            self._script(arguments) if self.is_scripted else self.flat,
            arguments,
            str(path),
            input_names=list(interface.inputs),
            output_names=list(interface.outputs),
            dynamic_axes={name: {0: "batch"} for name in names},
            opset_version=17,
            **options,
        )
