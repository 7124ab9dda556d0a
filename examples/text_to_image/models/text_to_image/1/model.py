"""Draws a picture of a prompt with a pipeline from diffusers."""

from __future__ import annotations  # Triton can import this file before pb_utils has classes.

import json
import random

import numpy as np
import torch
from diffusers import DiffusionPipeline

import triton_python_backend_utils as pb_utils


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        parameters = json.loads(args["model_config"])["parameters"]
        model_id = parameters["model_id"]["string_value"]
        self.steps = int(parameters["steps"]["string_value"])
        if args["model_instance_kind"] == "GPU":
            device, dtype = f"cuda:{args['model_instance_device_id']}", torch.float16
        else:
            device, dtype = "cpu", torch.float32
        self.pipeline = DiffusionPipeline.from_pretrained(model_id, torch_dtype=dtype).to(device)
        self.pipeline.set_progress_bar_config(disable=True)

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        return [self.draw(request) for request in requests]

    def draw(self, request: pb_utils.InferenceRequest) -> pb_utils.InferenceResponse:
        inputs = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        prompt = b", ".join(inputs["prompt"].flat).decode()
        seed = inputs["seed"].item() if "seed" in inputs else random.getrandbits(63)
        (image,) = self.pipeline(
            prompt, num_inference_steps=self.steps, generator=torch.Generator().manual_seed(seed)
        ).images
        return pb_utils.InferenceResponse([pb_utils.Tensor("image", np.asarray(image))])
