"""What is said about a file that is not the model it should be.

The conformance suite damages each backend's own files. These are the other kinds of file.
"""

import gzip
import io
import pickle
import zipfile

import numpy as np
import pytest
from onnx import external_data_helper

from conformance.deployment import LFS_POINTER
from harness import onnx_models, serve_and_fail
from harness.models import python_models


def zip_archive():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("model/data.pkl", "x")
    return file.getvalue()


def numpy_file():
    np.save(file := io.BytesIO(), np.ones(3))
    return file.getvalue()


FILES = {
    "page": (b"\n\n<!DOCTYPE html>\n<html></html>", "is a web page"),
    "zip": (zip_archive(), "a zip archive"),
    "gzip": (gzip.compress(onnx_models.dense().SerializeToString()), "gzip, not an ONNX model"),
    "pickle": (pickle.dumps({"weights": [1]}), "a Python pickle"),
    "numpy": (numpy_file(), "a NumPy array"),
    "json": (b'{"learner": {}}', 'backend: "fil"'),
    "safetensors": (b'\x09\0\0\0\0\0\0\0{"a": {}}', "safetensors"),
    "text": (b"Access denied", "may not be an ONNX model"),
    "one_byte": (b"\x08", "is truncated"),
    "huge_length": (b"\x08\x01\x3a" + b"\xff" * 9 + b"\x01", "is truncated"),
}


@pytest.fixture(scope="module")
def reasons(module_serve, module_repository):
    for name, (content, _) in FILES.items():
        module_repository.add_onnx(name, content)
    model = onnx_models.dense((64, 64))
    external_data_helper.set_external_data(model.graph.initializer[0], "model.onnx.data")
    model.graph.initializer[0].ClearField("raw_data")
    module_repository.add_onnx("external", model, files={"1/model.onnx.data": LFS_POINTER})
    config = python_models.config("FP32", "FP32")
    files = {"weights/all.bin": LFS_POINTER}
    module_repository.add_python("python", "raise OSError('bad')", config, version_files=files)
    module_repository.add_onnx("misconfigured", onnx_models.dense(), "max_batch_size: -1")
    server = module_serve(module_repository, "--exit-on-error=false")
    return {row["name"]: row["reason"] for row in server.post("/v2/repository/index").ok()}


@pytest.mark.parametrize("name", FILES)
def test_the_message_says_what_the_file_is(reasons, name):
    assert f"{name}/1/model.onnx'" in reasons[name]
    assert FILES[name][1] in reasons[name]


def test_weights_that_are_a_pointer_are_named(reasons):
    assert "1/model.onnx.data' is a Git LFS pointer" in reasons["external"]
    assert "1/weights/all.bin' is a Git LFS pointer" in reasons["python"]
    assert "OSError: bad" in reasons["python"]


def test_a_sound_file_is_not_blamed(reasons):
    assert "model.onnx" not in reasons["misconfigured"]


@pytest.mark.parametrize(("content", "words"), [(b"", "is empty"), (LFS_POINTER, "is a Git LFS")])
def test_a_file_that_only_its_content_could_identify(repository, content, words):
    folder = repository.add("forest", version_files={"forest.json": content})
    for path in (repository, folder / "1/forest.json"):
        assert f"forest.json' {words}" in serve_and_fail(path).log
