"""A TensorFlow SavedModel, or a Keras model."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .source import Declared, Interface, Problem, Tensors, require

SIGNATURE = "serving_default"


class _TensorFlowSource:
    formats: tuple[str, ...] = ("savedmodel", "onnx", "openvino", "tensorrt")
    specs: dict[str, Any]

    def __init__(self) -> None:
        self.tf = require("tensorflow")

    def _call(self, inputs: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _save_model(self, path: Path) -> None:
        raise NotImplementedError

    def declare(self, given_count: int) -> dict[str, Declared]:
        def shape_of(spec: Any) -> tuple[int, ...] | None:
            if spec.shape.rank is None:
                return None
            return tuple(-1 if size is None else size for size in spec.shape)

        return {
            name: Declared(shape_of(spec), spec.dtype.name) for name, spec in self.specs.items()
        }

    def run(self, inputs: Tensors) -> Tensors:
        results = self._call({name: self.tf.constant(array) for name, array in inputs.items()})
        return {name: np.asarray(results[name]) for name in sorted(results)}

    def save(self, format_name: str, path: Path, interface: Interface) -> None:
        if format_name == "savedmodel":
            self._save_model(path)
            return
        convert = require("tf2onnx").convert
        specs = [
            self.tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in self.specs.items()
        ]
        function = self.tf.function(lambda *inputs: self._call(dict(zip(self.specs, inputs))))
        convert.from_function(function, specs, opset=17, output_path=str(path))


class SavedModelSource(_TensorFlowSource):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.loaded = self.tf.saved_model.load(str(path))  # It owns the variables.
        signatures = self.loaded.signatures
        if SIGNATURE not in signatures and len(signatures) != 1:
            raise Problem(f"{path} has no signature '{SIGNATURE}'; save it with one")
        self.function = signatures[SIGNATURE if SIGNATURE in signatures else next(iter(signatures))]
        self.specs = dict(sorted(self.function.structured_input_signature[1].items()))

    def _call(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return dict(self.function(**inputs))

    def _save_model(self, path: Path) -> None:
        shutil.copytree(self.path, path)


class KerasSource(_TensorFlowSource):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        if not getattr(model, "inputs", None):
            raise Problem("this Keras model declares no inputs; give what model.export() writes")
        self.structure = model.input if len(model.inputs) > 1 else model.inputs[0]
        named = self.structure
        if not isinstance(named, Mapping):
            named = {tensor.name: tensor for tensor in model.inputs}
        self.specs = {
            name: self.tf.TensorSpec(each.shape, each.dtype, name) for name, each in named.items()
        }

    @classmethod
    def load(cls, path: Path) -> KerasSource:
        return cls(require("keras", "tensorflow").models.load_model(path, compile=False))

    def _call(self, inputs: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(self.structure, Mapping):
            ordered = [inputs[name] for name in self.specs]
            inputs = self.tf.nest.pack_sequence_as(self.structure, ordered)
        results = self.model(inputs, training=False)
        if isinstance(results, Mapping):
            return dict(results)
        return {f"output_{n}": each for n, each in enumerate(self.tf.nest.flatten(results))}

    def _save_model(self, path: Path) -> None:
        archive = require("keras").export.ExportArchive()
        archive.track(self.model)
        archive.add_endpoint(SIGNATURE, self._call, [self.specs])
        archive.write_out(str(path))
