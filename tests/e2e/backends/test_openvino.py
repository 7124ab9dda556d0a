"""The OpenVINO backend, compared with its Python package. See also conformance/."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import infer, json_input, onnx_models, tensor_config
from harness.models.openvino_models import openvino, ops, parameter, run, save
from harness.models.sequences import HOUR_US, flags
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
IDLE = f"max_sequence_idle_microseconds: {HOUR_US}"
STATEFUL = {
    "direct": config(3) + f"sequence_batching {{ {IDLE} }}",
    "oldest": config() + f"sequence_batching {{ {IDLE} oldest {{ max_candidate_sequences: 3 }} }}",
    "instances": config(2) + f"sequence_batching {{ {IDLE} }} instance_group {{ count: 2 }}",
    "impatient": config() + "sequence_batching { max_sequence_idle_microseconds: 1000 }",
    "forgetful": None,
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
    for name, text in STATEFUL.items():
        save_digits(module_repository.add(name, text) / "1/model.xml", [1, -1])
    for datatype in ("int64", "uint64", "uint32", "float64"):
        x = parameter("x", [1, -1], np.dtype(datatype))
        backwards = ops.slice(x, *np.int64([[-1], [-9], [-1], [1]]))
        save(module_repository.add(datatype) / "1/model.xml", [x], {"y": backwards})
    x = parameter("x", [1, 2], np.int32)
    save(module_repository.add("quotient") / "1/model.xml", [x], {"y": ops.divide(np.int32(9), x)})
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


@pytest.mark.parametrize(
    ("datatype", "held", "refused"),
    [
        ("int64", [-(2**31), 2**31 - 1], [2**31, -(2**31) - 1, 2**40 + 5]),
        ("uint64", [0, 2**31 - 1], [2**31, 2**63]),
        ("uint32", [0, 2**31 - 1], [2**31]),
        ("float64", [0.0, -0.25, 2.0**40], [1e39, -1e-60, 1_700_000_001.0]),
    ],
)
def test_a_value_that_openvino_would_change_is_refused(server, datatype, held, refused):
    x = np.array([held], datatype)
    np.testing.assert_array_equal(ask(server, datatype, x)["y"], x[:, ::-1], strict=True)
    for value in refused:
        x = np.array([[1, value]], datatype)
        assert re.search("input 'x' holds .* cannot hold", refusal(server, datatype, x))


def test_fp64_is_otherwise_rounded(server):
    x = np.array([[0.1, 1e30, np.nan]])
    np.testing.assert_allclose(ask(server, "float64", x)["y"], x[:, ::-1], rtol=1e-7)


def test_a_division_by_zero_gives_openvinos_own_result(server, module_repository):
    x = np.int32([[4, 0]])
    expected = run(module_repository.path / "quotient/1/model.xml", {"x": x})["y"]
    np.testing.assert_array_equal(ask(server, "quotient", x)["y"], expected)


def save_digits(path, shape):
    """Appends x to the digits that it has seen, after a 9. Fails unless x has an even length."""
    x = parameter("x", shape)
    seen = ops.read_value(ops.constant(np.float32([[9]])), "seen", np.float32, [1, 1])
    digit = ops.reduce_max(ops.reshape(x, np.int64([2, -1]), False), np.int64([0, 1]), True)
    y = seen * np.float32([10]) + digit
    y.output(0).set_names({"y"})
    model = openvino.Model([ops.result(y)], [ops.assign(y, "seen")], [x])
    openvino.save_model(model, path, compress_to_fp16=False)


def append(server, model, digit, sequence=None, length=2, **which):
    body = {"inputs": [json_input("x", np.full((1, length), digit, np.float32))]}
    body["parameters"] = flags(sequence, **which) if sequence else {}
    reply = server.post(f"/v2/models/{model}/infer", body)
    return reply.json()["outputs"][0]["data"][0] if reply.status == 200 else reply.error


@pytest.mark.parametrize("model", ["direct", "oldest", "instances"])
def test_each_sequence_has_its_own_state(server, model):
    ids = [1, "two", 3]
    assert [append(server, model, n, id, start=True) for n, id in enumerate(ids)] == [90, 91, 92]
    assert [append(server, model, 5, id) for id in ids[::-1]] == [925, 915, 905]
    assert append(server, model, 7, 1, start=True) == 97
    assert append(server, model, 6, "two", end=True) == 9156
    assert append(server, model, 4, 4, start=True) == 94
    assert [append(server, model, 8, id, end=True) for id in (1, 3, 4)] == [978, 9258, 948]


def test_sequences_that_run_at_once_keep_their_state(server):
    def spell(id):
        steps = [{"start": True}, {}, {"end": True}]
        return [append(server, "instances", id % 10, id, **each) for each in steps][-1]

    with ThreadPoolExecutor(8) as pool:
        ids = range(100, 140)
        assert list(pool.map(spell, ids)) == [9000 + id % 10 * 111 for id in ids]


def test_a_sequence_that_times_out_takes_its_state_with_it(server):
    assert [append(server, "impatient", id, id, start=True) for id in (1, 2)] == [91, 92]


def test_a_failure_inside_the_graph_spoils_only_its_sequence(server):
    assert [append(server, "oldest", id, id, start=True) for id in (7, 8)] == [97, 98]
    assert "Reshape" in append(server, "oldest", 1, 7, length=3)
    assert "start the sequence again" in append(server, "oldest", 1, 7)
    assert append(server, "oldest", 1, 8, end=True) == 981
    assert append(server, "oldest", 2, 7, start=True, end=True) == 92


def test_without_sequences_each_request_starts_afresh(server):
    assert [append(server, "forgetful", digit) for digit in (1, 2, 3)] == [91, 92, 93]
    assert re.findall(r"model '(\w+)' keeps state", server.log) == ["forgetful"]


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
