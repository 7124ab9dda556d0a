"""Copies INPUTn to OUTPUTn."""

import triton_python_backend_utils as pb_utils


def echo(request):
    return [
        pb_utils.Tensor(tensor.name().replace("INPUT", "OUTPUT"), tensor.as_numpy())
        for tensor in request.inputs()
    ]


class TritonPythonModel:
    def execute(self, requests):
        return [pb_utils.InferenceResponse(echo(request)) for request in requests]
