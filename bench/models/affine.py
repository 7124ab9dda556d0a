"""Doubles each value and adds one, a request at a time, as most models are written."""

from typing import Any

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        responses = []
        for request in requests:
            values: Any = pb_utils.get_input_tensor_by_name(request, "INPUT0")
            output = pb_utils.Tensor("OUTPUT0", values.as_numpy() * 2 + 1)
            responses.append(pb_utils.InferenceResponse(output_tensors=[output]))
        return responses
