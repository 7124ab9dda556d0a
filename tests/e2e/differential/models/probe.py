"""Answers with all that a model can see, as JSON."""

import json

import numpy as np

import triton_python_backend_utils as pb_utils


def describe(tensor):
    array = tensor.as_numpy()
    return {
        "shape": tensor.shape(),
        "is_cpu": tensor.is_cpu(),
        "array": [array.shape, str(array.dtype), repr(array.tolist()), array.flags.writeable],
    }


class TritonPythonModel:
    def initialize(self, args):
        self.args = args

    def execute(self, requests):
        return [self.report(request, len(requests)) for request in requests]

    def report(self, request, batch_size):
        seen = {
            "args": {**self.args, "model_config": json.loads(self.args["model_config"])},
            "model_dir": pb_utils.get_model_dir(),
            "module": __name__,
            "requests": batch_size,
            "inputs": {tensor.name(): describe(tensor) for tensor in request.inputs()},
            "outputs": sorted(request.requested_output_names()),
            "id": request.request_id(),
            "correlation_id": request.correlation_id(),
            "flags": request.flags(),
            "timeout": request.timeout(),
            "cancelled": request.is_cancelled(),
            "parameters": json.loads(request.parameters()),
        }
        report = np.array([[json.dumps(seen, sort_keys=True)]], object)
        return pb_utils.InferenceResponse([pb_utils.Tensor("REPORT", report)])
