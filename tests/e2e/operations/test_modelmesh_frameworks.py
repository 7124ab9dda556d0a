"""Four frameworks' models in one ModelMesh pod, within the 1 GiB that its Triton runtime gets."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from tritonclient.utils import triton_to_np_dtype

from harness import tensor_config
from harness.models import tensorflow_models
from harness.models.published import CIFAR, FRAUD_ROW
from harness.paths import environment_of
from harness.procfs import children
from harness.services import modelmesh

pytestmark = pytest.mark.full

FRAUD = "fraud__isvc-3d1c0b7a55"
MNIST = "mnist__isvc-6b2eb0b8bf"
PICTURES = "cifar__isvc-9f77f26bf2"
STRINGS = "simple-string__isvc-04c8d1e7a9"


def peak_bytes(pid):
    """The sum of the peak resident memory of a process and of all below it.

    No cgroup would count more: this has mapped libraries, and shared pages once for each process.
    """
    own = int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) << 10
    return own + sum(map(peak_bytes, children(pid)))


def check_pictures(mesh, shared_models):
    (tensor,) = json.loads((shared_models / "cifar-request.json").read_text())["inputs"]
    picture = np.array(tensor["data"], np.float32).reshape(tensor["shape"])
    scores = mesh.infer(PICTURES, {"INPUT__0": picture})["OUTPUT__0"]
    np.testing.assert_allclose(scores, [CIFAR], rtol=0, atol=1e-5)


def check_answers(mesh, shared_models):
    score = mesh.infer(FRAUD, {"dense_input": np.array([FRAUD_ROW], np.float32)})["dense_3"]
    np.testing.assert_allclose(score, [[0.86280495]], atol=1e-6)

    inputs, expected = tensorflow_models.example("mnist")
    np.testing.assert_array_equal(mesh.infer(MNIST, inputs)["classes"].ravel(), expected["classes"])

    check_pictures(mesh, shared_models)

    first, second = np.arange(16)[None] * 3, np.arange(16)[None] + 7
    inputs = {f"INPUT{n}": a.astype(bytes).astype(object) for n, a in enumerate([first, second])}
    np.testing.assert_array_equal(
        mesh.infer(STRINGS, inputs)["OUTPUT0"].astype(int), first + second
    )


@pytest.mark.timeout(300)
def test_four_models_serve_together_in_one_gibibyte(tmp_path, shared_models):
    models = {
        FRAUD: (shared_models / "loose/card-fraud-detection.onnx", "onnx"),
        MNIST: (tensorflow_models.exported() / "mnist", "tensorflow"),
        PICTURES: (shared_models / "repository/cifar", "pytorch"),
        STRINGS: (shared_models / "repository/simple_string", "tensorflow"),
    }
    # TensorFlow's wheel is in an environment of its own, and no flag of ModelMesh's names it.
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    (wheels / "tensorflow").symlink_to(tensorflow_models.wheel())
    # The image has PyPI's torch.
    env = {"PYTHONPATH": str(wheels), "VIRTUAL_ENV": str(environment_of("torch-wheel"))}
    with modelmesh.pod(tmp_path / "pod", env=env) as mesh:
        with ThreadPoolExecutor(2) as pool:  # As many loads at once as ModelMesh makes.
            list(pool.map(lambda name: mesh.load(name, *models[name]), models))
        for name in models:
            assert mesh.call("ModelMetadata", name=name).name == name
        for _ in range(50):
            check_answers(mesh, shared_models)
        peak = peak_bytes(mesh.server.pid)
        print(f"peak resident memory: {peak >> 20} MiB")
        assert peak < 1 << 30

        for name in models:
            mesh.unload(name)
        assert mesh.start() == []


@pytest.mark.parametrize(
    ("kind", "path"),
    [
        ("xgboost", "repository/mushroom-xgboost/1/xgboost.json"),
        ("lightgbm", "repository/mushroom-lightgbm/1/model.txt"),
        ("sklearn", "loose/mnist-svm.joblib"),
    ],
)
def test_a_file_that_keeps_its_name_needs_no_backend_named(tmp_path, shared_models, kind, path):
    model = f"{kind}__isvc-9f77f26bf2"
    file = shared_models / path
    if kind == "sklearn":  # Only tree models are known under any name.
        file = shutil.copyfile(file, tmp_path / "model.joblib")
    with modelmesh.pod(tmp_path / "pod") as mesh:
        mesh.load(model, file, kind)
        (tensor,) = mesh.call("ModelMetadata", name=model).inputs
        rows = np.zeros((2, tensor.shape[1]), triton_to_np_dtype(tensor.datatype))
        assert {len(output) for output in mesh.infer(model, {tensor.name: rows}).values()} == {2}


def test_a_torchscript_file_serves_with_a_schema(tmp_path, shared_models):
    config = 'backend: "pytorch"' + tensor_config("input", "INPUT__0", "FP32", [1, 3, 32, 32])
    config += tensor_config("output", "OUTPUT__0", "FP32", [1, 10])
    with modelmesh.pod(tmp_path / "pod", f"--python={environment_of('full')}") as mesh:
        file = shared_models / "repository/cifar/1/model.pt"
        mesh.load(PICTURES, file, "pytorch", modelmesh.without_name(config))
        check_pictures(mesh, shared_models)
