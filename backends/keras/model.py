"""Serves .keras and .h5 files with the Keras of the model's Python environment."""

from __future__ import annotations

import contextlib
import itertools
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

import triton_python_backend_utils as pb_utils
from thalassa.hosted import Device, Framework, ModelError, Signature, Spec

INSTALL = "pip install tensorflow"
DATA_TYPES = {
    "bfloat16": "TYPE_BF16",
    "float16": "TYPE_FP16",
    "float32": "TYPE_FP32",
    "float64": "TYPE_FP64",
}
# These run code or graphs that Keras knows nothing of.
OPAQUE_LAYERS = {"Lambda", "TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}
# The server keeps the bytes of a sequence's states, and begins with a single zero.
STATE = {
    "input_name": "keras_state",
    "output_name": "keras_next_state",
    "data_type": "TYPE_UINT8",
    "dims": [-1],
}
STATE_IN, STATE_OUT = str(STATE["input_name"]), str(STATE["output_name"])

# The keys and indices that lead to a tensor in nested dicts and lists.
Path = tuple[Any, ...]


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
        self.repeatable = all(map(is_known, layers))
        self.states = States(layers)
        self.carries_state = bool(self.states.variables) and "sequence_batching" in config
        if self.states.variables and not self.carries_state:
            pb_utils.Logger.log_warn(
                f"model '{config['name']}' keeps state, and each request will start from the saved "
                "state; add sequence_batching to its config to carry state through a sequence"
            )
        self.arguments = structure(self.model, "input")
        self.inputs = name_tensors(self.arguments, lambda each: each.name.partition(":")[0])
        self.outputs = name_tensors(
            structure(self.model, "output"), lambda each: each._keras_history[0].name
        )

    def amend(self, config: dict[str, Any]) -> dict[str, Any]:
        if not self.carries_state or lists_state(config):
            return {}
        batching = config["sequence_batching"]
        return {"sequence_batching": {**batching, "state": [*batching["state"], STATE]}}

    def placed(self) -> Any:
        if self.device.kind == "MODEL":
            return contextlib.nullcontext()
        # Keras 2 has no scope of its own.
        scope = getattr(self.keras, "device", None) or import_module("tensorflow").device
        return scope(f"{self.device.kind.lower()}:{self.device.number}")

    def signature(self) -> Signature | None:
        if not self.inputs:
            return None
        inputs = [describe(name, tensor) for name, (_, tensor) in self.inputs.items()]
        outputs = [describe(name, tensor) for name, (_, tensor) in self.outputs.items()]
        if self.carries_state:
            inputs.append(Spec(STATE_IN, "TYPE_UINT8", None, optional=True))
            outputs.append(Spec(STATE_OUT, "TYPE_UINT8", None, optional=True))
        return Signature(inputs, outputs)

    def start(self, device: Device, config: dict[str, Any]) -> None:
        if self.carries_state and not lists_state(config):
            raise ModelError(
                "the model has stateful layers, and auto-complete is off; add this to its "
                f'sequence_batching: state {{ input_name: "{STATE_IN}" output_name: "{STATE_OUT}" '
                "data_type: TYPE_UINT8 dims: [-1] }"
            )
        # A subclassed model does not declare its tensors, so the config's order stands.
        self.listed_inputs = [each["name"] for each in config["input"]]
        self.listed_outputs = [each["name"] for each in config["output"]]
        self.bf16 = {each["name"] for each in config["input"] if each["data_type"] == "TYPE_BF16"}

    def run(
        self, inputs: dict[str, NDArray[Any]], output_names: Sequence[str]
    ) -> Mapping[str, NDArray[Any]]:
        arguments = self.arrange(inputs)
        try:
            with self.placed():
                self.states.restore(inputs[STATE_IN] if self.carries_state else None)
                results = self.name_results(self.model.predict_on_batch(arguments))
        except Exception as error:
            if type(error).__name__ in ("InvalidArgumentError", "OutOfRangeError"):
                raise ValueError(last_part(str(error))) from error
            raise
        if self.carries_state:
            results[STATE_OUT] = self.states.pack().reshape(*inputs[STATE_IN].shape[:-1], -1)
        if missing := [name for name in output_names if name not in results]:
            raise ModelError(
                f"the model gave no output '{missing[0]}', only {list(results)}; list those in "
                "the config"
            )
        return {name: from_keras(results[name]) for name in output_names}

    def arrange(self, inputs: dict[str, NDArray[Any]]) -> Any:
        names = self.inputs or self.listed_inputs
        values = {name: to_keras(inputs[name], name in self.bf16) for name in names}
        if self.inputs:
            return fill(self.arguments, {self.inputs[name][0]: values[name] for name in names})
        return alone_or_list(list(values.values()))

    def name_results(self, result: Any) -> dict[str, Any]:
        found = dict(leaves(result))
        if self.outputs:
            # Keras may reorder a dict or unwrap a list of one; neither changes this order.
            names = sorted(self.outputs, key=lambda name: self.outputs[name][0])
            return dict(zip(names, map(found.get, sorted(found))))
        listed = iter(self.listed_outputs)
        return {key_name(path) or next(listed, ""): value for path, value in found.items()}


class States:
    """The variables in which stateful layers remember one call for the next."""

    def __init__(self, layers: Sequence[Any]) -> None:
        stateful = [layer for layer in layers if getattr(layer, "stateful", False) is True]
        found = leaves([getattr(layer, "states", None) for layer in stateful])
        self.variables = list({id(each): each for _, each in found}.values())
        self.saved = [np.array(each.numpy()) for each in self.variables]

    def pack(self) -> NDArray[np.uint8]:
        return np.frombuffer(b"".join(each.numpy().tobytes() for each in self.variables), np.uint8)

    def restore(self, packed: NDArray[Any] | None) -> None:
        if packed is not None and packed.size != packed.shape[-1]:
            raise ModelError("a stateful model runs one sequence at a time; set max_batch_size: 0")
        offset = 0
        for variable, value in zip(self.variables, self.saved):
            if packed is not None and packed.size > 1:
                value = np.frombuffer(packed, value.dtype, value.size, offset).reshape(value.shape)
            variable.assign(value.copy())
            offset += value.nbytes


def lists_state(config: dict[str, Any]) -> bool:
    return any(each["input_name"] == STATE_IN for each in config["sequence_batching"]["state"])


def is_known(layer: Any) -> bool:
    """Whether it keeps nothing between calls, but for what `States` restores."""
    kind = type(layer)
    is_builtin = kind.__module__.partition(".")[0] in ("keras", "tf_keras")
    return is_builtin and kind.__name__ not in OPAQUE_LAYERS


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
    """A model's `input` or `output`: a tensor, or lists and dicts of them. None if it has none."""
    if not getattr(model, "inputs", None):
        return None
    try:
        return getattr(model, side)
    except (AttributeError, ValueError):
        return alone_or_list(getattr(model, f"{side}s"))


def alone_or_list(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values


def leaves(nested: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(nested, (Mapping, list, tuple)):
        for key, item in nested.items() if isinstance(nested, Mapping) else enumerate(nested):
            yield from leaves(item, (*path, key))
    elif nested is not None:
        yield path, nested


def fill(nested: Any, values: Mapping[Path, Any], path: Path = ()) -> Any:
    """A copy of `nested` with `values` for its leaves."""
    if isinstance(nested, Mapping):
        return {key: fill(item, values, (*path, key)) for key, item in nested.items()}
    if isinstance(nested, (list, tuple)):
        items = [fill(item, values, (*path, index)) for index, item in enumerate(nested)]
        return tuple(items) if isinstance(nested, tuple) else items
    return values.get(path)


def key_name(path: Path) -> str:
    """The path from its first key on, as in "box.corners.0". Empty outside any dict."""
    return ".".join(map(str, itertools.dropwhile(lambda step: isinstance(step, int), path)))


def name_tensors(nested: Any, layer_name: Callable[[Any], str]) -> dict[str, tuple[Path, Any]]:
    named: dict[str, tuple[Path, Any]] = {}
    for index, (path, tensor) in enumerate(leaves(nested)):
        name = key_name(path) or layer_name(tensor)
        while name in named:
            name = f"{name}_{index}"
        named[name] = path, tensor
    return named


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
