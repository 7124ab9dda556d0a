"""Has the interface of a diffusion model, and paints by repeating the prompt's bytes."""

import numpy as np

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def execute(self, requests):
        responses = []
        for request in requests:
            prompt = pb_utils.get_input_tensor_by_name(request, "prompt").as_numpy()[0][0]
            picture = np.resize(np.frombuffer(prompt, np.uint8), (1024, 1024, 3))
            output = pb_utils.Tensor("generated_image", picture)
            responses.append(pb_utils.InferenceResponse(output_tensors=[output]))
        return responses
