"""Opens a serialized engine, and reads its tensors and optimization profiles."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorrt as trt

import triton_python_backend_utils as pb_utils
from thalassa.hosted import ModelError

OLDEST_VERSION = 10
MAGIC_TAGS = (b"ftrt", b"ptrt")
# TensorRT's name for each type; the config's; NumPy's.
TYPES = {
    "BOOL": ("TYPE_BOOL", "bool"),
    "UINT8": ("TYPE_UINT8", "uint8"),
    "INT8": ("TYPE_INT8", "int8"),
    "INT32": ("TYPE_INT32", "int32"),
    "INT64": ("TYPE_INT64", "int64"),
    "HALF": ("TYPE_FP16", "float16"),
    "BF16": ("TYPE_BF16", "uint16"),
    "FLOAT": ("TYPE_FP32", "float32"),
}
Shape = tuple[int, ...]


class Tensor(NamedTuple):
    name: str
    data_type: str
    dtype: str
    shape: Shape
    is_input: bool
    on_host: bool  # A shape tensor: its values are sizes, which TensorRT keeps on the CPU.


class Range(NamedTuple):
    least: Shape
    best: Shape
    most: Shape


class Log(trt.ILogger):  # type: ignore[misc]
    """TensorRT returns only None or False from a call that fails, and logs the reason."""

    def __init__(self) -> None:
        trt.ILogger.__init__(self)
        self._errors: list[str] = []

    def log(self, severity: Any, msg: str) -> None:
        if severity in (trt.ILogger.Severity.INTERNAL_ERROR, trt.ILogger.Severity.ERROR):
            self._errors = [*self._errors[-7:], msg]
        elif severity == trt.ILogger.Severity.WARNING:
            pb_utils.Logger.log_warn(f"TensorRT: {msg}")

    def take_errors(self) -> str:
        errors, self._errors = self._errors, []
        return "; ".join(errors) or "TensorRT gave no reason"


def _read(path: str) -> bytes:
    if not os.path.isfile(path):
        raise ModelError(
            f"there is no '{path}'; put the engine there, or name its file in the config's "
            "default_model_filename"
        )
    with open(path, "rb") as file:
        return file.read()


def _explain(content: bytes, errors: str) -> str:
    rebuild = "trtexec --onnx=model.onnx --saveEngine=model.plan"
    if not content.startswith(MAGIC_TAGS):
        return f"is not a TensorRT engine; build one with: {rebuild}"
    if re.search("version tag|this version of|serialization version", errors, re.IGNORECASE):
        return (
            f"was built by another version of TensorRT than this one, {trt.__version__}, and an "
            "engine runs only on the version that built it; install that version, or rebuild "
            f"the engine with this one: {rebuild}"
        )
    if "incompatible device" in errors:
        return (
            "was built for another kind of GPU; rebuild it on this one, or give each compute "
            "capability its own file in cc_model_filenames"
        )
    if re.search("lean runtime|host code", errors, re.IGNORECASE):
        return (
            "is version-compatible, and so holds code to run; if you trust it, start the server "
            "with --backend-config=tensorrt,version-compatible=true"
        )
    if "plugin" in errors.lower():
        return "needs a plugin; name its library with --backend-config=tensorrt,plugins=PATH"
    return "cannot be loaded; check that it was copied whole, and that the GPU has memory free"


def _load_plugins(log: Log, paths: str) -> None:
    trt.init_libnvinfer_plugins(log, "")
    for path in filter(None, paths.split(";")):
        try:
            ctypes.CDLL(path)
        except OSError as error:
            raise ModelError(f"{error}; check --backend-config=tensorrt,plugins") from None


class Plan:
    """An engine on the current GPU. `settings` is the backend's --backend-config."""

    def __init__(self, path: str, settings: Mapping[str, str]) -> None:
        if int(trt.__version__.partition(".")[0]) < OLDEST_VERSION:
            raise ModelError(
                f"TensorRT {trt.__version__} is too old; install {OLDEST_VERSION} or later"
            )
        content = _read(path)
        self.log = Log()
        _load_plugins(self.log, settings.get("plugins", ""))
        self._runtime = trt.Runtime(self.log)
        if settings.get("version-compatible", "").lower() in ("true", "on", "1"):
            self._runtime.engine_host_code_allowed = True
        self.engine = self._runtime.deserialize_cuda_engine(content)
        if self.engine is None:
            errors = self.log.take_errors()
            raise ModelError(f"'{path}' {_explain(content, errors)} ({errors})")
        names = map(self.engine.get_tensor_name, range(self.engine.num_io_tensors))
        self.tensors = [self._read_tensor(name) for name in names]
        self.inputs = [each for each in self.tensors if each.is_input]
        self.outputs = [each for each in self.tensors if not each.is_input]

    def _read_tensor(self, name: str) -> Tensor:
        engine = self.engine
        kind, layout = engine.get_tensor_dtype(name).name, engine.get_tensor_format(name).name
        if kind not in TYPES or layout != "LINEAR":
            raise ModelError(
                f"the engine's tensor '{name}' is {kind} in the format {layout}, which cannot be "
                f"served; rebuild it with LINEAR inputs and outputs of: {', '.join(TYPES)}"
            )
        return Tensor(
            name,
            *TYPES[kind],
            tuple(engine.get_tensor_shape(name)),
            engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT,
            engine.get_tensor_location(name) == trt.TensorLocation.HOST,
        )

    def profile_index(self, name: str) -> int:
        count = self.engine.num_optimization_profiles
        if name not in map(str, range(count)):
            raise ModelError(
                f"the engine has no profile '{name}'; in instance_group, give a number from 0 to "
                f"{count - 1}"
            )
        return int(name)

    def ranges(self, profile: int) -> dict[str, Range]:
        """The shapes that each input may have."""
        return {
            each.name: Range(*map(tuple, self.engine.get_tensor_profile_shape(each.name, profile)))
            if -1 in each.shape
            else Range(each.shape, each.shape, each.shape)
            for each in self.inputs
        }
