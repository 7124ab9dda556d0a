"""The iris classifier, a logistic regression, in NumPy. train_iris.py writes its constants."""

from __future__ import annotations

import json
from pathlib import Path

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        constants = json.loads(Path(__file__).with_name("constants.json").read_text())
        self.mean, self.deviation, self.weights, self.bias = (
            np.array(constants[name], np.float32)
            for name in ("mean", "deviation", "weights", "bias")
        )

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [self.classify(request) for request in requests]

    def classify(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        (measurements,) = request.inputs()
        scores = (measurements.as_numpy() - self.mean) / self.deviation @ self.weights + self.bias
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        return pb_utils.InferenceResponse([pb_utils.Tensor("probabilities", probabilities)])
