"""An ONNX model, which ONNX Runtime's Python package answers for.

The session lives in a child process: some releases of ONNX Runtime die of SIGFPE when a model
divides an integer by zero, and the inputs that we try hold zeros.
"""

from __future__ import annotations

import mmap
import multiprocessing
import shutil
import signal
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from .source import Declared, Interface, Problem, Tensors, require

FLOATS = {"float": "float32", "double": "float64"}


def _declared(tensor: Any) -> Declared:
    dtype = tensor.type[len("tensor(") : -1] if tensor.type.startswith("tensor(") else tensor.type
    shape = tuple(size if isinstance(size, int) else -1 for size in tensor.shape)
    return Declared(shape, FLOATS.get(dtype, dtype))


def _keep_session(path: str, parent: Connection) -> None:
    """Sends the inputs that the model declares, then an answer to each request, or a Problem."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    onnxruntime = require("onnxruntime")
    onnxruntime.set_default_logger_severity(4)
    try:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except Exception as error:
        parent.send(Problem(f"ONNX Runtime does not load {path}: {error}"))
        return
    parent.send({each.name: _declared(each) for each in session.get_inputs()})
    names = [each.name for each in session.get_outputs()]
    while True:
        try:
            inputs = parent.recv()
        except EOFError:
            return
        try:
            parent.send(dict(zip(names, map(np.asarray, session.run(names, inputs)))))
        except Exception as error:
            parent.send(Problem(str(error)))


def _may_have_external_data(path: Path) -> bool:
    """Each tensor that is stored in another file names that file under this key."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(b"location") >= 0


class OnnxSource:
    formats: tuple[str, ...] = ("onnx", "openvino", "tensorrt")

    def __init__(self, path: Path) -> None:
        require("onnxruntime")
        self.path = path
        self.inputs = self._start()

    def _start(self) -> dict[str, Declared]:
        context = multiprocessing.get_context("spawn")
        self.child, theirs = context.Pipe()
        with theirs:
            arguments = (str(self.path), theirs)
            context.Process(target=_keep_session, args=arguments, daemon=True).start()
        return dict(self._receive())

    def _receive(self) -> Any:
        try:
            reply = self.child.recv()
        except (EOFError, ConnectionError):
            self.child.close()
            raise Problem("ONNX Runtime crashed") from None
        if isinstance(reply, Problem):
            raise reply
        return reply

    def declare(self, given_count: int) -> dict[str, Declared]:
        return self.inputs

    def run(self, inputs: Tensors) -> Tensors:
        if self.child.closed:
            self._start()
        self.child.send(inputs)
        return dict(self._receive())

    def save(self, format_name: str, path: Path, interface: Interface) -> None:
        if not _may_have_external_data(self.path):
            shutil.copyfile(self.path, path)
            return
        onnx = require("onnx")
        model = onnx.load(str(self.path))
        onnx.save(model, str(path), save_as_external_data=True, location=f"{path.name}.data")
