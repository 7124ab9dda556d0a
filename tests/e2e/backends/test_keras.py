"""Keras files, in the Python worker."""

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from harness import infer, json_input, serve_and_fail, tensor_config
from harness.models import tensorflow_models as models
from harness.models.sequences import HOUR_US, flags

SEQUENCES = f"""sequence_batching {{
  max_sequence_idle_microseconds: {HOUR_US} oldest {{ max_candidate_sequences: 2 }}
}}"""


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    models.add(module_repository, "mixed", "mixed.keras")
    models.add(module_repository, "named", "dense.h5", 'platform: "tensorflow_savedmodel"')
    for name in ("nested", "lists", "stateful"):
        models.add(module_repository, name, f"{name}.keras")
    models.add(module_repository, "sequences", "stateful.keras", SEQUENCES)
    loose = models.exported() / "dense.keras"
    return module_serve(module_repository, loose, "--python", models.environment())


@pytest.mark.full
@pytest.mark.parametrize("name", ["dense", "named", "mixed", "nested", "lists"])
def test_answers_are_those_of_keras(server, protocol, name):
    inputs, expected = models.example("dense" if name == "named" else name)
    models.assert_same(infer(server.client(protocol), name, inputs), expected)


@pytest.mark.full
def test_a_bad_value_is_the_fault_of_its_request(server):
    inputs, _ = models.example("mixed")
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*not in \[0, 3\)"):
        infer(server.grpc_client(), "mixed", inputs | {"item": np.int32([[0], [9]])})


@pytest.mark.full
def test_each_sequence_has_its_own_state(server):
    inputs, expected = models.example("stateful")
    for step in (0, 1, 0, 1, 2):
        for id in (0, 1):
            body = {
                "inputs": [json_input("x", inputs["x"][id, step])],
                "parameters": flags(id + 1, start=step == 0, end=step == 2),
            }
            (output,) = server.post("/v2/models/sequences/infer", body).ok()["outputs"]
            np.testing.assert_allclose(output["data"], expected["y"][id, step, 0], atol=1e-6)


@pytest.mark.full
def test_without_sequences_each_request_starts_afresh(server):
    inputs, expected = models.example("stateful")
    for id in (0, 1, 0):
        outputs = infer(server.http_client(), "stateful", {"x": inputs["x"][id, 0]})
        models.assert_same(outputs, {"y": expected["y"][id, 0]})


@pytest.mark.full
def test_sequences_without_auto_complete_are_told_the_state_to_add(repository):
    tensors = tensor_config("input", "x", "FP32", [1, 2, 3]) + tensor_config(
        "output", "y", "FP32", [1, 2]
    )
    models.add(repository, "m", "stateful.keras", f'backend: "keras" {tensors} {SEQUENCES}')
    options = ["--python", models.environment(), "--disable-auto-complete-config"]
    assert 'state { input_name: "keras_state"' in serve_and_fail(repository, *options).log


def test_failures_name_their_cause(repository):
    files = {
        "empty/1/model.h5": (b"", "is empty"),
        "lfs/1/model.keras": (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        "cut/1/model.keras": (b"PK\x03\x04", "is cut short"),
        "renamed/1/model.keras": (b"\x89HDF\r\n", "rename it to model.h5"),
        "no_keras/1/model.h5": (b"\x89HDF\r\n", "pip install"),
    }
    for path, (content, _) in files.items():
        repository.write(path, content)
    repository.write("cut/config.pbtxt", 'backend: "tensorflow"')
    log = serve_and_fail(repository).log
    for _, words in files.values():
        assert words in log
