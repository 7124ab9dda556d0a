"""Has no config but what it adds itself."""

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    @staticmethod
    def auto_complete_config(config):
        config.add_input({"name": "A", "data_type": "TYPE_FP32", "dims": [4]})
        config.add_input({"name": "B", "data_type": "TYPE_STRING", "dims": [-1], "optional": True})
        config.add_output({"name": "C", "data_type": "TYPE_INT8", "dims": [2, -1]})
        config.set_max_batch_size(4)
        config.set_dynamic_batching()
        return config

    def execute(self, requests):
        return [pb_utils.InferenceResponse([]) for _ in requests]
