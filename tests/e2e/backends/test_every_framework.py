"""Models that others made, of every framework, side by side in one server."""

import importlib
import importlib.metadata
import json
import re
from pathlib import Path

import numpy as np
import pytest

from harness import DEPS, infer, run_thalassa
from harness.models.published import CIFAR, FRAUD_ROW
from harness.paths import INSTALL, environment_of

pytestmark = pytest.mark.full

PICTURE = np.random.default_rng(0).random((1, 1, 28, 28), np.float32)


@pytest.fixture(scope="module")
def server(module_serve, shared_models):
    paths = shared_models / "repository", *sorted((shared_models / "loose").iterdir())
    return module_serve(*paths, *([] if INSTALL else pinned_frameworks()))


def pinned_frameworks():
    """They lie in three environments. That of the workers has torch and scikit-learn."""
    yield f"--python={environment_of('full')}"
    for setting, prefix, file in (
        ("tensorflow,library", environment_of("tensorflow"), "tensorflow/libtensorflow_cc.so.2"),
        ("openvino,library", DEPS, "openvino/libs/libopenvino_c.so*"),
        ("fil,xgboost", DEPS, "xgboost/lib/libxgboost.so"),
        ("fil,lightgbm", DEPS, "lightgbm/lib/lib_lightgbm.so"),
    ):
        library = min(prefix.glob(f"lib/python3.??/site-packages/{file}"))
        yield f"--backend-config={setting}={library}"


def ask(server, model, array):
    """Sends `array` as the model's only input, and returns its outputs in order."""
    metadata = server.get(f"/v2/models/{model}").ok()
    (tensor,) = metadata["inputs"]
    array = array.astype({"FP32": np.float32, "FP64": np.float64}[tensor["datatype"]])
    outputs = infer(server.client("grpc"), model, {tensor["name"]: array})
    return [outputs[each["name"]] for each in metadata["outputs"]]


def test_every_model_is_ready_and_the_native_runtimes_share_the_process(server, shared_models):
    ready = {row["name"] for row in server.post("/v2/repository/index", {"ready": True}).ok()}
    loose = {"card-fraud-detection", "mnist-svm", "mnist.onnx", "mnist.xml"}
    assert ready == {path.name for path in (shared_models / "repository").iterdir()} | loose
    maps = Path(f"/proc/{server.pid}/maps").read_text()
    for name in "onnxruntime tensorflow_cc openvino_c xgboost _lightgbm".split():
        assert f"/lib{name}.so" in maps


def test_the_listing_has_the_versions_that_are_installed():
    log = run_thalassa("backends", f"--python={DEPS}").log
    packages = {"XGBoost": "xgboost-cpu", "LightGBM": "lightgbm", "OpenVINO": "openvino"}
    for title, package in (packages | {"scikit-learn": "scikit-learn"}).items():
        assert re.search(rf" {title} +{importlib.metadata.version(package)} +{DEPS}/", log), log
    log = run_thalassa("backends", f"--python={environment_of('full')}").log
    assert re.findall(r"^pytorch +(\w+) +2\.\d+\.\d+\S* +/\S+/torch$", log, re.M) == ["torch"]
    log = run_thalassa("backends", f"--python={environment_of('tensorflow')}").log
    assert re.search(r" TensorFlow +2\.\d+\.\d+ +/\S+/libtensorflow_cc.so", log), log


def test_cifar_gives_the_published_values(server, shared_models):
    request = json.loads((shared_models / "cifar-request.json").read_text())
    (output,) = server.post("/v2/models/cifar/infer", request).ok()["outputs"]
    np.testing.assert_allclose(output["data"], CIFAR, rtol=0, atol=1e-5)


def test_the_graph_adds_and_subtracts_strings(server):
    first, second = np.arange(16)[None] * 3, np.arange(16)[None] + 7
    inputs = {f"INPUT{n}": a.astype(bytes).astype(object) for n, a in enumerate([first, second])}
    outputs = infer(server.client("http"), "simple_string", inputs)
    np.testing.assert_array_equal(outputs["OUTPUT0"].astype(int), first + second)
    np.testing.assert_array_equal(outputs["OUTPUT1"].astype(int), first - second)


@pytest.mark.parametrize("package", ["xgboost", "lightgbm"])
def test_the_trees_agree_with_their_packages(server, shared_models, package):
    folder = shared_models / f"repository/mushroom-{package}"
    (file,) = (folder / "1").iterdir()
    rows = (np.random.default_rng(0).random((16, 126)) < 0.3).astype(np.float32)
    booster = importlib.import_module(package).Booster(model_file=file)
    scores = booster.inplace_predict(rows) if package == "xgboost" else booster.predict(rows)
    answers = [ask(server, folder.name, row[None])[0].item() for row in rows]
    np.testing.assert_allclose(answers, scores, atol=1e-6)


def test_the_fraud_model_gives_the_published_value(server):
    (score,) = ask(server, "card-fraud-detection", np.array([FRAUD_ROW]))
    np.testing.assert_allclose(score, [[0.86280495]], atol=1e-6)


def test_mnist_on_onnx_runtime(server, shared_models):
    import onnxruntime

    session = onnxruntime.InferenceSession(shared_models / "loose/mnist.onnx")
    expected = session.run(None, {"Input3": PICTURE})
    np.testing.assert_allclose(ask(server, "mnist.onnx", PICTURE), expected, atol=1e-5)


def test_mnist_on_openvino(server, shared_models):
    from harness.models.openvino_models import openvino

    model = openvino.Core().compile_model(shared_models / "loose/mnist.xml", "CPU")
    np.testing.assert_allclose(ask(server, "mnist.xml", PICTURE)[0], model(PICTURE)[0], atol=1e-5)


def test_the_svm_reads_the_last_two_digits(server):
    from sklearn.datasets import load_digits

    assert ask(server, "mnist-svm", load_digits().data[-2:])[0].flatten().tolist() == [9, 8]
