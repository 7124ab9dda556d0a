"""The OpenVINO backend, compared with its Python package. See also conformance/."""

import re
import subprocess

import numpy as np
import pytest

from harness import infer, json_input, onnx_models, tensor_config
from harness.openvino_models import ops, parameter, run, save
from harness.paths import environment_of

X = np.arange(12, dtype=np.float32).reshape(4, 3)
BIAS = np.float32([[1, 2, 3]])


def config(max_batch_size=0, dims=None, output="y", **parameters):
    text = f'backend: "openvino"\nmax_batch_size: {max_batch_size}\n'
    if dims:
        text += tensor_config("input", "x", "FP32", dims)
        text += tensor_config("output", output, "FP32", dims)
    for key, value in parameters.items():
        text += f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'
    return text


TUNING = {"PERFORMANCE_HINT": "throughput", "NUM_STREAMS": 1, "INFERENCE_NUM_THREADS": 1}
# For a graph whose input is [1, 3].
CONFIGS = {
    "batched": config(4, [3]) + "instance_group [{ count: 3 }]",
    "padded": config(4, [3], ENABLE_BATCH_PADDING="YES"),
    "exact": config(4, [3], SKIP_OV_DYNAMIC_BATCHSIZE="YES"),
    "reshaped": config(0, [2, -1, 3], RESHAPE_IO_LAYERS="YES"),
    "alias": config(0, [1, 3], output="z"),
    "tuned": config(**TUNING, HINT_BF16="NO", COMPILATION_NUM_THREADS=1, TARGET_DEVICE="CPU"),
    "bf16": config(HINT_BF16="YES"),
}
MISTAKES = {
    "dims": (config(0, [1, 4]), r"write dims: \[1, ?3\]"),
    "reshape": (config(0, [1, 4], RESHAPE_IO_LAYERS="YES"), "does not work with the config's dims"),
    "device": (config(TARGET_DEVICE="ABACUS"), "ABACUS"),
    "hint": (config(PERFORMANCE_HINT="FAST"), "PERFORMANCE_HINT"),
    "switch": (config(HINT_BF16="true"), 'write "YES" or "NO"'),
    "extension": (config(CPU_EXTENSION_PATH="/no/such.so"), "CPU_EXTENSION_PATH.*such.so"),
}
DAMAGE = {
    "no_weights": ("model.bin", None, "put its weights beside it"),
    "short_weights": ("model.bin", b"123", "truncated"),
    "pointer": ("model.xml", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "half": ("model.xml", b'<?xml version="1.0"?>\n<net name="m" version="11"><lay', "truncated"),
}


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    def add(name, text=None, names="y z", shape=(1, 3)):
        x = parameter("x", shape)
        return save(module_repository.add(name, text) / "1/model.xml", [x], {names: x + BIAS})

    for name, text in (CONFIGS | {name: text for name, (text, _) in MISTAKES.items()}).items():
        add(name, text, names="y z" if name == "alias" else "y")
    for name, (file, content, _) in DAMAGE.items():
        path = add(name).with_name(file)
        path.write_bytes(content) if content else path.unlink()
    path = add("nameless", names="y", shape=(-1, 3))
    path.write_text(re.sub(r' (output_)?names="y"', "", path.read_text()))
    x = parameter("x", [])
    save(module_repository.add("scalar") / "1/model.xml", [x], {"y": ops.negative(x)})
    x = parameter("x", [-1])
    pairs = ops.reshape(x, np.int64([2, -1]), special_zero=False)
    save(module_repository.add("pairs") / "1/model.xml", [x], {"y": pairs})
    nodes = [onnx_models.node("Neg", ["x"], ["y"])]
    sides = [[onnx_models.tensor(name, "FP32", [-1, 3])] for name in "xy"]
    text = 'backend: "openvino" default_model_filename: "model.onnx"'
    module_repository.add_onnx("onnx", onnx_models.graph(nodes, *sides), text)
    return module_serve(module_repository, "--exit-on-error=false", "--log-verbose=1")


def ask(server, model, x):
    return infer(server.grpc_client(), model, {"x": x})


def refusal(server, model, x):
    return server.post(f"/v2/models/{model}/infer", {"inputs": [json_input("x", x)]}).error


@pytest.mark.parametrize("model", ["batched", "padded"])
def test_a_graph_with_a_fixed_first_dimension_batches(server, model):
    for rows in (4, 1, 3):
        np.testing.assert_array_equal(
            ask(server, model, X[:rows])["y"], X[:rows] + BIAS, strict=True
        )


def test_without_padding_a_fixed_batch_must_be_full(server):
    np.testing.assert_array_equal(ask(server, "exact", X)["y"], X + BIAS)
    assert "exactly 4 rows, not 2; set ENABLE_BATCH_PADDING" in refusal(server, "exact", X[:2])


def test_the_config_can_reshape_the_graph(server):
    x = X.reshape(2, 2, 3)
    np.testing.assert_array_equal(ask(server, "reshaped", x)["y"], x + BIAS)


def test_names_scalars_and_onnx(server):
    np.testing.assert_array_equal(ask(server, "alias", X[:1])["z"], X[:1] + BIAS)
    np.testing.assert_array_equal(ask(server, "nameless", X)["output__0"], X + BIAS)
    np.testing.assert_array_equal(ask(server, "scalar", np.float32([2]))["y"], [-2])
    np.testing.assert_array_equal(ask(server, "onnx", X)["y"], -X)


def test_parameters_reach_the_one_compiled_model(server):
    for name, value in (TUNING | {"INFERENCE_PRECISION_HINT": "f32"}).items():
        assert f"'tuned': openvino runs with {name}={value}".lower() in server.log.lower()
    assert "'bf16': OpenVINO runs with INFERENCE_PRECISION_HINT" in server.log
    assert server.log.count("'batched': OpenVINO runs with INFERENCE_NUM_THREADS") == 1
    assert "does not act on parameter" not in server.log


def test_an_error_fails_only_its_request(server):
    assert "Reshape" in refusal(server, "pairs", X[0])
    np.testing.assert_array_equal(ask(server, "pairs", X.ravel())["y"], X.reshape(2, 6))


def test_mistakes_fail_the_load_with_the_cause(server):
    reasons = {e["name"]: e.get("reason", "") for e in server.post("/v2/repository/index", {}).ok()}
    for name, (*_, expected) in (MISTAKES | DAMAGE).items():
        assert re.search(expected, reasons[name]), name


def test_weights_may_be_overwritten_while_serving(server, module_repository):
    with open(f"/proc/{server.pid}/maps") as maps:
        assert str(module_repository.path) not in maps.read()


@pytest.mark.parametrize(
    ("files", "names"),
    [
        (["mnist.bin"], ["mnist"]),
        (["mnist.bin", "mnist.xml"], ["mnist"]),
        (["mnist.bin", "mnist.onnx", "mnist.xml"], ["mnist.onnx", "mnist.xml"]),
    ],
)
def test_the_mnist_files_need_no_config(serve, shared_models, files, names):
    server = serve(*(shared_models / "loose" / file for file in files))
    assert [each["name"] for each in server.post("/v2/repository/index", {}).ok()] == names
    inputs = {"Input3": np.random.default_rng(0).random((1, 1, 28, 28), np.float32)}
    (expected,) = run(shared_models / "loose/mnist.xml", inputs).values()
    (answer,) = infer(server.http_client(), names[-1], inputs).values()
    np.testing.assert_allclose(answer, expected, rtol=1e-5, atol=1e-5)


SAVE_TENSORFLOW = """
import pathlib, tensorflow as tf
module = tf.Module()
module.f = tf.function(lambda x: {"y": x * 2}, input_signature=[tf.TensorSpec([1, 3], name="x")])
tf.saved_model.save(module, "saved/1/model.saved_model", signatures=module.f)
lite = tf.lite.TFLiteConverter.from_saved_model("saved/1/model.saved_model").convert()
pathlib.Path("lite/1/model.tflite").write_bytes(lite)
"""


@pytest.mark.full
def test_tensorflow_formats(serve, repository):
    repository.add("saved", 'backend: "openvino" default_model_filename: "model.saved_model"')
    repository.add("lite")
    python = environment_of("tensorflow") / "bin/python"
    subprocess.run([python, "-c", SAVE_TENSORFLOW], cwd=repository.path, check=True)
    server = serve(repository)
    for model in ("saved", "lite"):
        (described,) = server.get(f"/v2/models/{model}").ok()["inputs"]
        (answer,) = infer(server.http_client(), model, {described["name"]: X[:1]}).values()
        np.testing.assert_array_equal(answer, X[:1] * 2)
