"""Turns texts into token ids, padded so that the encoder can batch them.

A dynamic batcher joins only requests of equal shape. So all texts of one call are padded to the
same length, and that length is rounded up so that it often matches the next call's as well.
"""

from __future__ import annotations  # Triton can import this file before pb_utils has classes.

from itertools import islice
from pathlib import Path

import numpy as np
from tokenizers import Encoding, Tokenizer

import triton_python_backend_utils as pb_utils

MAX_TOKENS = 256  # Where sentence-transformers cuts texts for this model.
LENGTH_STEP = 16


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        self.tokenizer = Tokenizer.from_file(str(Path(__file__).with_name("tokenizer.json")))
        self.tokenizer.enable_truncation(MAX_TOKENS)
        self.tokenizer.enable_padding(pad_to_multiple_of=LENGTH_STEP)

    def execute(
        self, requests: list[pb_utils.InferenceRequest]
    ) -> list[pb_utils.InferenceResponse]:
        groups = [texts_of(request) for request in requests]
        rows = iter(self.tokenizer.encode_batch([text for group in groups for text in group]))
        return [response_of(list(islice(rows, len(group)))) for group in groups]


def texts_of(request: pb_utils.InferenceRequest) -> list[str]:
    (tensor,) = request.inputs()
    # An exception here would fail every request in the batch, not only the one at fault.
    return [text.decode(errors="replace") for text in tensor.as_numpy().flat]


def response_of(rows: list[Encoding]) -> pb_utils.InferenceResponse:
    outputs = {
        "input_ids": [row.ids for row in rows],
        "token_type_ids": [row.type_ids for row in rows],
        "attention_mask": [row.attention_mask for row in rows],
    }
    return pb_utils.InferenceResponse(
        [pb_utils.Tensor(name, np.array(values, np.int64)) for name, values in outputs.items()]
    )
