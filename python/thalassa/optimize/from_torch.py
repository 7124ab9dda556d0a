"""A PyTorch model: TorchScript, an exported program, or what a function returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from .. import torchscript
from .samples import answer, batch_of
from .source import Declared, Interface, Problem, Rejected, Tensors, require
from .tracing import find_losses, flatten
from .variations import resize

LONGEST_TRIED = 8192  # Attention over many more tokens could exhaust the memory.


def _flat_module(torch: Any, model: Any) -> Any:
    class Flat(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model
            self.training = False

        def forward(self, *inputs: Any) -> tuple[Any, ...]:
            return tuple(flatten(self.model(*inputs)))

        def train(self, mode: bool = True) -> Any:
            """Exporters call this, and an exported program's module refuses it."""
            return self

    return Flat()


def _open_axes(dims: list[int], interface: Interface) -> list[int]:
    """The variable axes, with the batch's."""
    return [n for n, size in enumerate(dims) if size < 0 or (interface.max_batch_size and not n)]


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
            return cls(torch.export.load(path) if is_program else torchscript.load(path, "cpu"))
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
        example = batch_of(interface.inputs, 2 if interface.max_batch_size else 0)
        # Exporters take a size of 1 for a constant.
        ones = [(name, n) for name, n in interface.variable_axes if example[name].shape[n] == 1]
        arguments = self._arguments(resize(example, dict.fromkeys(ones, 2)))

        def write(module: Any) -> None:
            if format_name == "onnx":
                self._save_onnx(module, path, arguments, interface)
            else:
                torchscript.save(self._traced(module, arguments), str(path))

        if format_name == "onnx":
            require("onnx")
        with self.torch.no_grad():
            if format_name == "torch-export":
                self.torch.export.save(self.program or self._export(arguments, interface), path)
            elif self.is_scripted:
                write(self._flat_script(self.model, arguments))
            else:
                self._write_script_or_trace(write, arguments, interface)

    def _write_script_or_trace(
        self, write: Callable[[Any], None], arguments: tuple[Any, ...], interface: Interface
    ) -> None:
        """Any model can be traced, but only a script keeps the branches and loops of its Python."""
        losses = find_losses(self.torch, self.flat, arguments)
        if losses.values or (losses.sizes and interface.variable_axes):
            with suppress(Exception):
                return write(self._flat_script(torchscript.script(self.model), arguments))
        if losses.values and not interface.has_real_samples:
            raise Rejected(
                "the model reads its inputs' values in Python, which a trace makes constant; give "
                "--input .npy files of real values that take each of its branches"
            )
        for size, limit in losses.limits:
            self._check_limit(size, limit, arguments, interface)
        return write(self.flat)

    def _check_limit(
        self, size: int, limit: int, arguments: tuple[Any, ...], interface: Interface
    ) -> None:
        """Checks a branch on a size above those verified. It is safe only if it raises an error."""
        example = {name: each.numpy() for name, each in zip(interface.inputs, arguments)}
        axes = [(name, n) for name, n in interface.variable_axes if example[name].shape[n] == size]
        verified = [case.inputs[name].shape[n] for case in interface.cases for name, n in axes]
        if not axes or limit < max(verified):
            return
        sizes = {axis: limit + 1 for axis in axes if axis[1] == axes[0][1]}
        row = batch_of(example, min(interface.max_batch_size, 1))
        if limit > LONGEST_TRIED or answer(self, resize(row, sizes)):
            raise Rejected(f"the model branches at a size of {limit}, and a trace keeps one branch")

    def _traced(self, module: Any, arguments: tuple[Any, ...]) -> Any:
        if isinstance(module, self.torch.jit.ScriptModule):
            return module
        return torchscript.trace(module, arguments, check_trace=False)

    def _flat_script(self, script: Any, arguments: tuple[Any, ...]) -> Any:
        """A script keeps its branches even inside the trace that flattens its result."""
        result = script(*arguments)
        parts = result if isinstance(result, (list, tuple)) else [result]
        if all(self.torch.is_tensor(part) for part in parts):
            return script
        return self._traced(_flat_module(self.torch, script), arguments)

    def _export(self, arguments: tuple[Any, ...], interface: Interface) -> Any:
        if self.is_scripted:
            raise Problem("torch.export does not take TorchScript")
        shapes = tuple(
            dict.fromkeys(_open_axes(dims, interface), self.torch.export.Dim.AUTO)
            for dims in interface.input_dims.values()
        )
        return self.torch.export.export(self.flat, arguments, dynamic_shapes=(shapes,))

    def _save_onnx(
        self, module: Any, path: Path, arguments: tuple[Any, ...], interface: Interface
    ) -> None:
        export = self.torch.onnx.export
        # ONNX Runtime relies on sizes of one name being equal, so only the batch's is shared.
        axes = {
            name: {
                axis: "batch" if interface.max_batch_size and not axis else f"{name}_{axis}"
                for axis in _open_axes(dims, interface)
            }
            for name, dims in {**interface.input_dims, **interface.output_dims}.items()
        }
        # The newer exporter takes no TorchScript, and needs another package.
        options = {"dynamo": False} if "dynamo" in inspect.signature(export).parameters else {}
        export(
            module,
            arguments,
            str(path),
            input_names=list(interface.inputs),
            output_names=list(interface.outputs),
            dynamic_axes=axes,
            opset_version=17,
            **options,
        )
