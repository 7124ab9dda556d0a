"""Serves .keras and .h5 files with the Keras of the model's Python environment."""

from __future__ import annotations

import contextlib
import os
import zipfile
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thalassa.hosted import Device, Framework, ModelError, Signature, Spec

INSTALL = "pip install tensorflow"
DATA_TYPES = {
    "bfloat16": "TYPE_BF16",
    "float16": "TYPE_FP16",
    "float32": "TYPE_FP32",
    "float64": "TYPE_FP64",
}


class TritonPythonModel(Framework):
    def gpu_obstacle(self) -> str | None:
        keras = import_keras(hide_gpus=False)
        if sees_gpu(keras.backend.backend()):
            return None
        return (
            f"{keras.backend.backend()}, on which Keras runs, does not see a GPU; install its CUDA "
            "build, as with `pip install 'tensorflow[and-cuda]'`"
        )

    def load(self, path: str, config: dict[str, Any]) -> None:
        check_file(path)
        self.keras = import_keras(hide_gpus=self.device.kind == "CPU")
        with self.placed():
            self.model = read_model(self.keras, path)
        layers = self.model._flatten_layers()
        self.repeatable = not any(getattr(layer, "stateful", False) is True for layer in layers)
        self.inputs, self.outputs = name_tensors(self.model)

    def placed(self) -> Any:
        if self.device.kind == "MODEL":
            return contextlib.nullcontext()
        # Keras 2 has no scope of its own.
        scope = getattr(self.keras, "device", None) or import_module("tensorflow").device
        return scope(f"{self.device.kind.lower()}:{self.device.number}")

    def signature(self) -> Signature | None:
        if not self.inputs:
            return None
        inputs = [describe(name, tensor) for name, tensor in self.inputs.items()]
        return Signature(inputs, [describe(name, tensor) for name, tensor in self.outputs.items()])

    def start(self, device: Device, config: dict[str, Any]) -> None:
        # A subclassed model does not declare its tensors, so the config's order stands.
        self.input_names = list(self.inputs) or [each["name"] for each in config["input"]]
        self.output_names = list(self.outputs) or [each["name"] for each in config["output"]]
        self.bf16 = {each["name"] for each in config["input"] if each["data_type"] == "TYPE_BF16"}

    def run(
        self, inputs: dict[str, NDArray[Any]], output_names: Sequence[str]
    ) -> Mapping[str, NDArray[Any]]:
        values = [to_keras(inputs[name], name in self.bf16) for name in self.input_names]
        if isinstance(structure(self.model, "input"), dict):
            arguments: Any = dict(zip(self.input_names, values))
        else:
            arguments = values[0] if len(values) == 1 else values
        try:
            with self.placed():
                result = self.model.predict_on_batch(arguments)
        except Exception as error:
            if type(error).__name__ in ("InvalidArgumentError", "OutOfRangeError"):
                raise ValueError(last_part(str(error))) from error
            raise
        if not isinstance(result, dict):
            results = result if isinstance(result, (list, tuple)) else [result]
            result = dict(zip(self.output_names, results))
        return {name: from_keras(result[name]) for name in output_names}


def check_file(path: str) -> None:
    if not os.path.isfile(path):
        raise ModelError(
            f"there is no file '{path}'; put the model there, or name it in the config's "
            "default_model_filename"
        )
    if path.endswith(".weights.h5"):
        raise ModelError(f"'{path}' holds only weights; write the whole model with model.save")
    if path.endswith(".keras") and not zipfile.is_zipfile(path):
        with open(path, "rb") as file:
            fix = "rename it to model.h5" if file.read(4) == b"\x89HDF" else "copy it again"
        raise ModelError(f"'{path}' is cut short, or is not a .keras archive; {fix}")


def import_keras(hide_gpus: bool) -> Any:
    if not find_spec("keras"):
        raise ModelError(f"this Python has no Keras; run `{INSTALL}`, which brings it")
    if hide_gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    if not find_spec("tensorflow"):
        other = next((name for name in ("jax", "torch") if find_spec(name)), None)
        if not other:
            raise ModelError(f"Keras needs TensorFlow, JAX or PyTorch to run on; run `{INSTALL}`")
        os.environ.setdefault("KERAS_BACKEND", other)
    return import_module("keras")


def sees_gpu(framework: str) -> bool:
    module = import_module(framework)
    if framework == "tensorflow":
        return bool(module.config.list_physical_devices("GPU"))
    if framework == "torch":
        return bool(module.cuda.is_available())
    return framework == "jax" and module.default_backend() == "gpu"


def read_model(keras: Any, path: str) -> Any:
    try:
        return keras.models.load_model(path, compile=False)
    except Exception as error:
        if find_spec("tf_keras"):
            with contextlib.suppress(Exception):  # The first error is the one to report.
                return import_module("tf_keras").models.load_model(path, compile=False)
        raise ModelError(
            f"Keras {keras.__version__} cannot read '{path}': {str(error)[:500]}\n"
            "If the file is cut short, copy it again. If Keras 2 wrote it, run `pip install "
            "tf-keras`. If it has custom or Lambda layers, write it with "
            "model.export('model.savedmodel') instead"
        ) from error


def structure(model: Any, side: str) -> Any:
    """A model's `input` or `output`: one tensor, a list or a dict. None if it has none."""
    try:
        return getattr(model, side)
    except (AttributeError, ValueError):
        return None


def name_tensors(model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """A dict's keys, or else the names of the layers."""
    if not structure(model, "inputs"):
        return {}, {}
    inputs, outputs = structure(model, "input"), structure(model, "output")
    if not isinstance(inputs, dict):
        inputs = {tensor.name.partition(":")[0]: tensor for tensor in model.inputs}
    if not isinstance(outputs, dict):
        outputs = {}
        for index, tensor in enumerate(model.outputs):
            name = tensor._keras_history[0].name
            outputs[f"{name}_{index}" if name in outputs else name] = tensor
    if not all(hasattr(each, "dtype") for each in (*inputs.values(), *outputs.values())):
        raise ModelError(
            "the model's inputs or outputs are nested; make each a tensor, a list of tensors or a "
            "dict of tensors"
        )
    return inputs, outputs


def describe(name: str, tensor: Any) -> Spec:
    dtype = getattr(tensor.dtype, "name", tensor.dtype)
    shape = [-1 if size is None else size for size in tensor.shape]
    return Spec(name, DATA_TYPES.get(dtype, f"TYPE_{dtype.upper()}"), shape)


def to_keras(array: NDArray[Any], is_bf16: bool) -> Any:
    if array.dtype == object:
        return import_module("tensorflow").constant(array, "string")
    return array.view(import_module("ml_dtypes").bfloat16) if is_bf16 else array


def from_keras(value: Any) -> NDArray[Any]:
    array = np.asarray(value)
    return array.view(np.uint16) if array.dtype.name == "bfloat16" else array


def last_part(message: str) -> str:
    """TensorFlow puts a whole Python stack before what went wrong."""
    return message.rpartition("\n\n")[2].strip() or message
