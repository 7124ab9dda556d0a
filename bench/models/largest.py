"""Answers with the largest value of each row, which costs little beside reading the request."""

from typing import Any

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        peaks = (request.inputs()[0].as_numpy().max(1, keepdims=True) for request in requests)
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", peak)]) for peak in peaks]
