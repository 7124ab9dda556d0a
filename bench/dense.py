"""The tiny dense model that benchmarks share. It has no config, so every default is in force."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnxruntime

from harness import Repository, Server, json_input, onnx_models

WIDTHS = (7, 32, 32, 32, 1)
ROW = np.array([[0.57, 0.31, 1.94, 1, 1, 0, 0]], np.float32)
INFER_PATH = "/v2/models/dense/infer"
REQUEST = {"inputs": [json_input("INPUT0", ROW)]}


class Dense:
    def __init__(self, scratch: Path) -> None:
        self.repository = Repository(scratch / "models")
        self.file = self.repository.add_onnx("dense", onnx_models.dense(WIDTHS)) / "1/model.onnx"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Leaves no thread of ours on the server's core.
        session = onnxruntime.InferenceSession(self.file, options)
        self.expected: float = session.run(None, {"INPUT0": ROW})[0].item()

    def check(self, values: Sequence[float]) -> None:
        np.testing.assert_allclose(values, [self.expected], atol=1e-6)

    def ask(self, server: Server) -> str:
        """One inference, checked against onnxruntime's Python package. Returns the body."""
        reply = server.post(INFER_PATH, REQUEST)
        self.check(reply.ok()["outputs"][0]["data"])
        return reply.text
