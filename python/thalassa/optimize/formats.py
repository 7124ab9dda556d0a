"""Each format's file and config, and the conversions that start from another format."""

from __future__ import annotations

import ctypes
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from .samples import DATATYPES
from .source import Array, Interface, Problem, Source, Unavailable, require


@dataclass(frozen=True)
class Format:
    backend: str
    file: str
    settings: str = ""


# Left alone, OpenVINO computes in BF16 on some processors, and the answers would not carry over.
_FULL_PRECISION = 'parameters { key: "HINT_BF16" value { string_value: "NO" } }\n'

FORMATS = {
    "torchscript": Format("pytorch", "model.pt"),
    "torch-export": Format("pytorch", "model.pt2"),
    "savedmodel": Format("tensorflow", "model.savedmodel"),
    "onnx": Format("onnxruntime", "model.onnx"),
    "openvino": Format("openvino", "model.xml", _FULL_PRECISION),
    "tensorrt": Format("tensorrt", "model.plan"),
}


def _tensor_config(kind: str, name: str, example: Array, dims: list[int]) -> str:
    shape = f"dims: {dims}" if dims else "dims: [1] reshape { shape: [] }"
    datatype = DATATYPES[example.dtype.name]
    quoted = json.dumps(name, ensure_ascii=False)
    return f"{kind} {{ name: {quoted} data_type: TYPE_{datatype} {shape} }}\n"


def config_text(format_name: str, interface: Interface, max_batch_size: int) -> str:
    form = FORMATS[format_name]
    text = f'backend: "{form.backend}"\nmax_batch_size: {max_batch_size}\n'
    for kind, tensors, dims in [
        ("input", interface.inputs, interface.input_dims),
        ("output", interface.outputs, interface.output_dims),
    ]:
        for name, example in tensors.items():
            text += _tensor_config(kind, name, example, dims[name][max_batch_size > 0 :])
    return text + ("dynamic_batching {}\n" if max_batch_size > 1 else "") + form.settings


def _has_gpu() -> bool:
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int()
    return not cuda.cuInit(0) and not cuda.cuDeviceGetCount(ctypes.byref(count)) and count.value > 0


class Converter:
    """Writes each format once, as the model folder `workspace`/FORMAT."""

    def __init__(self, source: Source, interface: Interface, workspace: Path) -> None:
        self.source = source
        self.interface = interface
        self.workspace = workspace
        self.written: set[str] = set()

    def convert(self, format_name: str) -> Path:
        """Returns the model's file."""
        path = self.workspace / format_name / "1" / FORMATS[format_name].file
        if format_name in self.written:
            return path
        shutil.rmtree(path.parent, ignore_errors=True)  # What an earlier attempt left.
        path.parent.mkdir(parents=True)
        if format_name == "openvino":
            self._save_openvino(path)
        elif format_name == "tensorrt":
            self._save_tensorrt(path)
        else:
            self.source.save(format_name, path, self.interface)
        self.written.add(format_name)
        return path

    def _save_openvino(self, path: Path) -> None:
        openvino = require("openvino")
        origin = self.convert("savedmodel" if "savedmodel" in self.source.formats else "onnx")
        # Unlike convert_model, this sends no usage statistics.
        model = openvino.Core().read_model(str(origin))
        openvino.save_model(model, str(path), compress_to_fp16=False)

    def _save_tensorrt(self, path: Path) -> None:
        if not _has_gpu():
            raise Unavailable("needs an NVIDIA GPU")
        tensorrt = require("tensorrt")
        logger = tensorrt.Logger(tensorrt.Logger.WARNING)
        builder = tensorrt.Builder(logger)
        network = builder.create_network(0)
        parser = tensorrt.OnnxParser(network, logger)
        if not parser.parse_from_file(str(self.convert("onnx"))):
            raise Problem(f"TensorRT cannot read the ONNX model: {parser.get_error(0)}")
        profile = builder.create_optimization_profile()
        rows = self.interface.max_batch_size
        for name, example in self.interface.inputs.items():
            sizes = list(zip(*(case.inputs[name].shape for case in self.interface.cases)))
            least, usual, most = list(map(min, sizes)), list(example.shape), list(map(max, sizes))
            if rows:
                usual[0] = most[0] = rows
            profile.set_shape(name, least, usual, most)
        config = builder.create_builder_config()
        config.add_optimization_profile(profile)
        engine = builder.build_serialized_network(network, config)
        if engine is None:
            raise Problem("TensorRT built no engine; its log above says why")
        path.write_bytes(bytes(engine))
