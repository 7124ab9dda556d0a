"""Keras files, in the Python worker."""

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from harness import infer, serve_and_fail
from harness import tensorflow_models as models


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    models.add(module_repository, "mixed", "mixed.keras")
    models.add(module_repository, "named", "dense.h5", 'platform: "tensorflow_savedmodel"')
    loose = models.exported() / "dense.keras"
    return module_serve(module_repository, loose, "--python", models.environment())


@pytest.mark.full
@pytest.mark.parametrize("name", ["dense", "named", "mixed"])
def test_answers_are_those_of_keras(server, protocol, name):
    inputs, expected = models.example("mixed" if name == "mixed" else "dense")
    models.assert_same(infer(server.client(protocol), name, inputs), expected)


@pytest.mark.full
def test_a_bad_value_is_the_fault_of_its_request(server):
    inputs, _ = models.example("mixed")
    with pytest.raises(InferenceServerException, match=r"INVALID_ARGUMENT.*not in \[0, 3\)"):
        infer(server.grpc_client(), "mixed", inputs | {"item": np.int32([[0], [9]])})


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
