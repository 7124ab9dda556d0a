"""The tiny dense model that benchmarks share. It has no config, so every default is in force."""

from pathlib import Path

import numpy as np
import onnxruntime

from harness import Repository, onnx_models

from .load import Post

WIDTHS = (7, 32, 32, 32, 1)
ROW = np.array([[0.57, 0.31, 1.94, 1, 1, 0, 0]], np.float32)
REQUEST = Post.as_json("dense", ROW)


class Dense:
    def __init__(self, scratch: Path) -> None:
        self.repository = Repository(scratch / "models")
        self.file = self.repository.add_onnx("dense", onnx_models.dense(WIDTHS)) / "1/model.onnx"
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Leaves no thread of ours on the server's core.
        session = onnxruntime.InferenceSession(self.file, options)
        (self.expected,) = session.run(None, {"INPUT0": ROW})
