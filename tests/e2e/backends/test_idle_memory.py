"""A native model's peak memory goes back to the system once the model is idle."""

import os

import numpy as np
import pytest

from harness import infer, procfs, wait_until
from harness.models.onnx_models import graph, node, tensor

SIDE = 7000
PEAK_MIB = SIDE * SIDE * 4 >> 20
# AddressSanitizer keeps freed memory for a while, to catch its use.
NO_QUARANTINE = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"}


def outer_product():
    """Its first allocation is its largest: the square of the length of `x`."""
    nodes = [
        node("Gemm", ["x", "x"], ["square"], transB=1),
        node("ReduceMax", ["square"], ["y"]),
    ]
    return graph(nodes, [tensor("x", "FP32", ["n", 1])], [tensor("y", "FP32", [1, 1])])


@pytest.mark.concurrency
@pytest.mark.parametrize(
    "backend", ["onnxruntime", pytest.param("openvino", marks=pytest.mark.full)]
)
def test_an_idle_model_gives_back_its_peak(serve, repository, backend):
    config = f'backend: "{backend}" default_model_filename: "model.onnx"'
    repository.add_onnx("m", outer_product(), config)
    server = serve(repository, env=NO_QUARANTINE)
    client = server.client("grpc")

    def resident_mib():
        return procfs.status_number(server.pid, "VmRSS") >> 10

    def run(length):
        assert infer(client, "m", {"x": np.full((length, 1), 3, np.float32)})["y"] == 9

    before = resident_mib()
    run(SIDE)
    assert procfs.status_number(server.pid, "VmHWM") >> 10 > before + PEAK_MIB * 0.4
    wait_until(lambda: resident_mib() < before + PEAK_MIB * 0.3, "the memory to go back")
    run(10)
    run(SIDE)
    assert "ONNX Runtime:" not in server.log
