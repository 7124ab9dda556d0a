"""The real Triton runs under our harness, and agrees with Thalassa on the same config."""

import numpy as np
import pytest

from harness import Repository, Triton, infer, json_input, tensor_config, triton, wait_until

pytestmark = pytest.mark.full

TENSORS = (
    "max_batch_size: 8\n"
    + tensor_config("input", "INPUT0", "FP32", [-1])
    + tensor_config("output", "OUTPUT0", "FP32", [-1], 'label_filename: "labels.txt"')
)
LABELS = {"labels.txt": "low\nhigh\nmiddle\n"}
ECHO = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        arrays = [pb_utils.get_input_tensor_by_name(r, "INPUT0").as_numpy() for r in requests]
        return [pb_utils.InferenceResponse([pb_utils.Tensor("OUTPUT0", a)]) for a in arrays]
"""
ROWS = np.array([[0.25, 2.5, 1.0], [-3.0, 0.5, 8.0]], np.float32)


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("triton"))
    config = 'backend: "python"\n' + TENSORS
    repository.add("echo", config, version_files={"model.py": ECHO}, files=LABELS)
    with Triton(repository) as server:
        yield server


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    module_repository.add("echo", 'backend: "identity"\n' + TENSORS, files=LABELS)
    return module_serve(module_repository)


def test_oracle_is_the_recorded_version(oracle):
    metadata = oracle.get("/v2").ok()
    assert (metadata["name"], metadata["version"]) == ("triton", triton.VERSION)


def test_oracle_runs_python_models(oracle, protocol):
    before = oracle.stats("echo")["inference_count"]
    outputs = infer(oracle.client(protocol), "echo", {"INPUT0": ROWS})
    np.testing.assert_array_equal(outputs["OUTPUT0"], ROWS)
    # Triton replies first and counts afterwards.
    wait_until(lambda: oracle.stats("echo")["inference_count"] == before + 2)
    wait_until(lambda: oracle.metrics().value("nv_inference_count", model="echo") == before + 2)


@pytest.mark.parametrize("output", [{}, {"parameters": {"classification": 2}}])
def test_json_answers_agree(oracle, server, output):
    inputs = [json_input("INPUT0", ROWS)]
    request = {"id": "7", "inputs": inputs, "outputs": [{"name": "OUTPUT0", **output}]}
    theirs, ours = (each.post("/v2/models/echo/infer", request).ok() for each in (oracle, server))
    assert ours == theirs


def test_metadata_agrees(oracle, server):
    theirs, ours = (each.get("/v2/models/echo").ok() for each in (oracle, server))
    assert ours == theirs | {"platform": "identity"}


def test_statistics_have_the_same_fields(oracle, server):
    theirs, ours = oracle.stats("echo"), server.stats("echo")
    assert ours.keys() >= theirs.keys()
    assert ours["inference_stats"].keys() >= theirs["inference_stats"].keys()
