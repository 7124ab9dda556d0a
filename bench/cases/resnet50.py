"""ResNet-50, one picture a call, against the same runtime called in-process."""

import subprocess
from collections.abc import Iterator

import numpy as np

from harness import ROOT, tensor_config
from harness.examples import full_python
from harness.paths import CACHE

from ..measure import Result, Settings
from ..runtime_limit import Work, compare

MODELS = CACHE / "resnet-50"
PICTURE = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)
CONFIG = (
    "max_batch_size: 1 instance_group { kind: KIND_CPU count: 1 }\n"
    + tensor_config("input", "pixel_values", "FP32", PICTURE.shape[1:])
    + tensor_config("output", "logits", "FP32", [1000])
)


def run(settings: Settings) -> Iterator[Result]:
    if not (MODELS / "traced.pt").exists():
        subprocess.run([full_python(), ROOT / "scripts/export_resnet50.py", MODELS], check=True)
    batch = {"pixel_values": PICTURE}
    work = Work(MODELS / "batched.onnx", CONFIG, batch, calls=8)
    yield compare(settings, "Pictures/s on ONNX Runtime", work)
    work = Work(MODELS / "traced.pt", CONFIG, batch, 8, full_python())
    yield compare(settings, "Pictures/s on PyTorch", work)
