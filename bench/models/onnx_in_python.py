"""Runs the model.onnx beside it once a batch, for a Triton that has no ONNX backend."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(Path(__file__).with_name("model.onnx"), options)

    def execute(self, requests: list[Any]) -> list[Any]:
        """Each request is one row."""
        rows = np.concatenate([request.inputs()[0].as_numpy() for request in requests])
        (outputs,) = self.session.run(None, {"INPUT0": rows})
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", o[None])]) for o in outputs]
