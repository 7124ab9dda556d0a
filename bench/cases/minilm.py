"""MiniLM, a sentence a request in dynamic batches of 8, against ONNX Runtime given such batches."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness.examples import full_python, output_of

from ..measure import Result, Settings
from ..runtime_limit import Work, compare

FETCH = """from huggingface_hub import hf_hub_download
print(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))"""
TOKENS = np.random.default_rng(0).integers(1000, 30000, size=(8, 32))
BATCH = {
    "input_ids": TOKENS,
    "attention_mask": np.ones_like(TOKENS),
    "token_type_ids": np.zeros_like(TOKENS),
}
CONFIG = """max_batch_size: 8 instance_group { kind: KIND_CPU count: 1 }
dynamic_batching { max_queue_delay_microseconds: 1000000 }"""


def fetch_model() -> Path:
    return Path(output_of(full_python(), "-c", FETCH).strip())


def run(settings: Settings) -> Iterator[Result]:
    model = fetch_model()
    yield compare(settings, "Sentences/s of 32 tokens", Work(model, CONFIG, BATCH, calls=12))
