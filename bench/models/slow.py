"""Echoes its input after a fixed time for each batch, so its capacity is known."""

import time
from typing import Any

import triton_python_backend_utils as pb_utils

BATCH_SECONDS = 0.05


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        time.sleep(BATCH_SECONDS)
        inputs: list[Any] = [pb_utils.get_input_tensor_by_name(r, "INPUT0") for r in requests]
        outputs = (pb_utils.Tensor("OUTPUT0", each.as_numpy()) for each in inputs)
        return [pb_utils.InferenceResponse(output_tensors=[output]) for output in outputs]
