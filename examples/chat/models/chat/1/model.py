"""Answers a prompt with a chat model from transformers, sending each token as it is chosen."""

from __future__ import annotations  # Triton can import this file before pb_utils has classes.

import json

import numpy as np
import torch
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream
from transformers import AutoModelForCausalLM, AutoTokenizer

import triton_python_backend_utils as pb_utils

DEFAULT_MAX_TOKENS = 256
FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL


class TokenStream:
    """Sends one request's responses. `generate` calls `put`, `should_stop` and `end`."""

    def __init__(self, request: pb_utils.InferenceRequest, tokenizer: Tokenizer) -> None:
        self.sender = request.get_response_sender()
        self.tokenizer = tokenizer
        self.decoder = DecodeStream(skip_special_tokens=True)
        self.count = 0

    def put(self, tokens: torch.Tensor) -> None:
        if tokens.ndim > 1:  # The prompt, which comes first.
            return
        self.count += 1
        # A token may end in the middle of a character; its text then comes with the next one.
        if text := self.decoder.step(self.tokenizer, tokens.item()):
            output = pb_utils.Tensor("text_output", np.array([text.encode()], dtype=object))
            self.sender.send(pb_utils.InferenceResponse([output]))

    def should_stop(self, *_: object, **__: object) -> bool:
        cancelled = self.sender.is_cancelled()
        if cancelled:
            pb_utils.Logger.log_info(f"cancelled after {self.count} tokens")
        return cancelled

    def end(self) -> None:
        self.sender.send(flags=FINAL)

    def fail(self, message: str) -> None:
        error = pb_utils.TritonError(message, pb_utils.TritonError.INVALID_ARG)
        self.sender.send(pb_utils.InferenceResponse(error=error), flags=FINAL)


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        model_id = json.loads(args["model_config"])["parameters"]["model_id"]["string_value"]
        if args["model_instance_kind"] == "GPU":
            device, dtype = f"cuda:{args['model_instance_device_id']}", "auto"
        else:
            device, dtype = "cpu", "float32"
        self.tokenizer = AutoTokenizer.from_pretrained(model_id)
        self.model = AutoModelForCausalLM.from_pretrained(model_id, dtype=dtype).to(device)

    def execute(self, requests: list[pb_utils.InferenceRequest]) -> None:
        for request in requests:
            stream = TokenStream(request, self.tokenizer.backend_tokenizer)
            try:
                self.answer(request, stream)
            except ValueError as error:
                stream.fail(str(error))

    def answer(self, request: pb_utils.InferenceRequest, stream: TokenStream) -> None:
        inputs = {tensor.name(): tensor.as_numpy().item() for tensor in request.inputs()}
        max_tokens = inputs.get("max_tokens", DEFAULT_MAX_TOKENS)
        prompt = self.tokenizer.apply_chat_template(
            [{"role": "user", "content": inputs["text_input"].decode()}],
            add_generation_prompt=True,
            return_tensors="pt",
        )
        self.check_length(prompt.input_ids.numel(), max_tokens)
        self.model.generate(
            **prompt.to(self.model.device),
            max_new_tokens=max_tokens,
            do_sample=False,
            streamer=stream,
            stopping_criteria=[stream.should_stop],
        )

    def check_length(self, prompt_tokens: int, max_tokens: int) -> None:
        context = self.model.config.max_position_embeddings
        if not 0 < max_tokens <= context - prompt_tokens:
            raise ValueError(
                f"max_tokens is {max_tokens}; it must be at least 1, and fit with the prompt's "
                f"{prompt_tokens} tokens in the model's {context}"
            )
