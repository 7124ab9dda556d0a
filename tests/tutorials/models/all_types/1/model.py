"""Returns its inputs, with the liberties that tutorials take."""

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    async def execute(self, requests):
        responses = []
        for request in requests:
            first = {tensor.name(): tensor.as_numpy()[0] for tensor in request.inputs()}
            arrays = {
                "prompt": np.array([first["prompt"].decode().upper().encode()], dtype=np.bytes_),
                "style": np.array([first["style"]], dtype=np.bytes_),
                "language": np.array([first["language"]], dtype=np.bytes_),
                "temperature": np.array([first["temperature"]], dtype=np.float),
                "steps": np.array([first["steps"]], dtype=np.int16),
            }
            tensors = [pb_utils.Tensor(name, array) for name, array in arrays.items()]
            responses.append(pb_utils.InferenceResponse(output_tensors=tensors))
        return responses
