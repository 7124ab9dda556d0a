"""Averages the vectors of a text's tokens, padding aside, into one vector of length 1."""

from __future__ import annotations  # Triton can import this file before pb_utils has classes.

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [pool(request) for request in requests]


def pool(request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
    inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
    vectors = inputs["token_vectors"]  # [texts, tokens, 384]
    is_token = inputs["attention_mask"][:, :, np.newaxis] == 1
    mean = vectors.mean(axis=1, where=is_token)
    embedding = mean / np.linalg.norm(mean, axis=1, keepdims=True)
    return pb_utils.InferenceResponse([pb_utils.Tensor("embedding", embedding)])
