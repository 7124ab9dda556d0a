"""A pretrained ResNet-50 gives what onnxruntime's Python package gives, and knows a mug."""

import subprocess

import numpy as np
import onnxruntime
import pytest
import tritonclient.grpc
import tritonclient.http
from PIL import Image, ImageOps

from harness import ROOT, infer, json_input, make_inputs
from harness.commands import run_tool
from harness.paths import CACHE, environment_of

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

BATCHED_CONFIG = """
backend: "onnxruntime"
max_batch_size: 8
input { name: "pixel_values" data_type: TYPE_FP32 dims: [3, 224, 224] }
output { name: "logits" data_type: TYPE_FP32 dims: [1000] label_filename: "labels.txt" }
dynamic_batching {}
"""
# No batching: the client sends one picture, and `reshape` adds and removes the model's 1s.
QUICK_START_CONFIG = """
name: "single"
platform: "onnxruntime_onnx"
max_batch_size: 0
input {
  name: "data_0" data_type: TYPE_FP32 format: FORMAT_NCHW
  dims: [3, 224, 224] reshape { shape: [1, 3, 224, 224] }
}
output {
  name: "fc6_1" data_type: TYPE_FP32 label_filename: "labels.txt"
  dims: [1000] reshape { shape: [1, 1000, 1, 1] }
}
"""
TOLERANCE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(scope="module")
def exported():
    folder = CACHE / "resnet-50"
    if not (folder / "single.onnx").exists():
        python = environment_of("full") / "bin/python"
        subprocess.run([python, ROOT / "scripts/export_resnet50.py", folder], check=True)
    return folder


@pytest.fixture(scope="module")
def reference(exported):
    session = onnxruntime.InferenceSession(exported / "batched.onnx")
    return lambda pictures: session.run(None, {"pixel_values": pictures})[0]


@pytest.fixture(scope="module")
def server(module_serve, module_repository, shared_models, exported):
    files = {"labels.txt": shared_models / "images/imagenet-labels.txt"}
    module_repository.add_onnx("batched", exported / "batched.onnx", BATCHED_CONFIG, files=files)
    module_repository.add_onnx("single", exported / "single.onnx", QUICK_START_CONFIG, files=files)
    return module_serve(module_repository)


@pytest.fixture(scope="module")
def mug(shared_models):
    """The photograph as the model was trained to see it: cropped, normalised, channels first."""
    with Image.open(shared_models / "images/mug.jpg") as photograph:
        square = ImageOps.fit(photograph.convert("RGB"), (256, 256)).crop((16, 16, 240, 240))
    pixels = (np.asarray(square) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)


def classify(server, protocol, model, inputs, output):
    client = server.client(protocol)
    module = tritonclient.http if protocol == "http" else tritonclient.grpc
    outputs = [module.InferRequestedOutput(output, class_count=3)]
    return client.infer(model, make_inputs(client, inputs), outputs=outputs).as_numpy(output)


def assert_a_mug(classes, logits):
    scores, indices, labels = zip(*(each.decode().split(":") for each in classes), strict=True)
    best = np.argsort(-logits)[:3]
    assert (indices[0], labels[0]) == ("504", "COFFEE MUG")
    assert [int(index) for index in indices] == best.tolist()
    np.testing.assert_allclose([float(score) for score in scores], logits[best], **TOLERANCE)


def test_a_batch_matches_onnxruntime(server, protocol, mug, reference):
    pictures = np.stack([mug, mug[:, ::-1], -mug])
    outputs = infer(server.client(protocol), "batched", {"pixel_values": pictures})
    np.testing.assert_allclose(outputs["logits"], reference(pictures), strict=True, **TOLERANCE)


def test_json_matches_onnxruntime(server, mug, reference):
    request = {"inputs": [json_input("pixel_values", mug[None])]}
    (output,) = server.post("/v2/models/batched/infer", request).ok()["outputs"]
    np.testing.assert_allclose(output["data"], reference(mug[None])[0], **TOLERANCE)


def test_the_mug_is_classified(server, protocol, mug, reference):
    classes = classify(server, protocol, "batched", {"pixel_values": mug[None]}, "logits")
    assert classes.shape == (1, 3)
    assert_a_mug(classes[0], reference(mug[None])[0])


def test_quick_start_config_matches_onnxruntime(server, protocol, mug, reference):
    outputs = infer(server.client(protocol), "single", {"data_0": mug})
    np.testing.assert_allclose(outputs["fc6_1"], reference(mug[None])[0], strict=True, **TOLERANCE)


def test_quick_start_config_classifies_the_mug(server, protocol, mug, reference):
    classes = classify(server, protocol, "single", {"data_0": mug}, "fc6_1")
    assert classes.shape == (3,)
    assert_a_mug(classes, reference(mug[None])[0])


def test_quick_start_config_tells_an_image_client_what_to_send(server):
    metadata = server.get("/v2/models/single").ok()
    assert metadata["inputs"] == [{"name": "data_0", "datatype": "FP32", "shape": [3, 224, 224]}]
    assert metadata["outputs"] == [{"name": "fc6_1", "datatype": "FP32", "shape": [1000]}]
    assert server.get("/v2/models/single/config").ok()["input"][0]["format"] == "FORMAT_NCHW"


@pytest.mark.parametrize("model", ["single", "batched"])
def test_thalassa_infer_knows_the_mug(server, protocol, shared_models, model):
    path = shared_models / "images/mug.jpg"
    where = ["-i", protocol, "-u", getattr(server, f"{protocol}_address")]
    result = run_tool("infer", *where, "-m", model, "-c", 3, "-s", "INCEPTION", path)
    request, image, best, _, _ = result.stdout.splitlines()
    assert (request, image) == ("Request 0, batch size 1", f"Image '{path}':")
    assert best.endswith(("(504) = COFFEE MUG", "(968) = CUP"))
