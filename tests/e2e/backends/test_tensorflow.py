"""The TensorFlow backend, on conda-forge's library and on the one in PyPI's wheel."""

import os
import subprocess

import numpy as np
import pytest

from harness import DEPS, ROOT, Repository, infer, json_input, tensor_config
from harness.gpus import groups, machine
from harness.models import sequences
from harness.models import tensorflow_models as models
from harness.traffic import enqueue, send

pytestmark = pytest.mark.full

FULL_BATCHES = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 3600000000 }\n"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
SUM = tensor_config("input", "step", "INT32", [1]) + tensor_config("output", "total", "INT32", [1])
X = tensor_config("input", "x", "FP32", [-1, 3])


def parameters(**values):
    entry = 'parameters {{ key: "{}" value {{ string_value: "{}" }} }}\n'
    return "".join(entry.format(*pair) for pair in values.items())


def flags_for(source):
    if source == "wheel":
        return ["--python", models.environment()]
    return [f"--backend-config=tensorflow,library={models.environment()}/lib/libtensorflow.so.2"]


def add_good_models(repository):
    for name in ("mnist", "text", "assets_v1", "assets_v2", "exported", "twice", "quotient"):
        models.add(repository, name)
    models.add(repository, "serving_layout", "mnist", file=".")
    models.add(repository, "serving_platform", "mnist", 'platform: "tensorflow_savedmodel"', ".")
    models.add(repository, "wide")
    models.add(repository, "pick", config=FULL_BATCHES)
    models.add(repository, "counter", config=FULL_BATCHES + "instance_group { count: 1 }")
    models.add(repository, "unranked", config="input { name: 'x' dims: [-1, -1] }")
    models.add(repository, "deep", "unranked", "input { name: 'x' dims: [-1, -1, -1] }")
    choice = parameters(TF_GRAPH_TAG="gpu,serve", TF_SIGNATURE_DEF="thrice")
    models.add(repository, "choices", config=choice)
    models.add(repository, "top", "top.graphdef")
    inner = tensor_config("input", "middle", "FP32", [3])
    inner += tensor_config("output", "top:1", "INT32", [2])
    models.add(repository, "inner", "top.graphdef", "max_batch_size: 4 " + inner, "model.graphdef")
    idle = f"max_sequence_idle_microseconds: {sequences.HOUR_US}"
    slots = "max_batch_size: {} instance_group {{ count: {} }} sequence_batching {{ {} {} }}"
    models.add(repository, "summing", config=slots.format(2, 1, idle, ""))
    models.add(
        repository, "controlled", config=slots.format(1, 2, idle, sequences.control("START"))
    )
    for name, extra in (("shared", {}), ("apart", {"MAX_SESSION_SHARE_COUNT": 1})):
        config = SUM + parameters(TF_INIT_OPS_FILE="init.json", **extra)
        models.add(repository, name, "sum.graphdef", config + WARM_UP)
        repository.write(f"{name}/init.json", '{\n "init_ops" : [ "start" ]\n}')


# Each of three instances adds 1 to the total of its session.
WARM_UP = """instance_group { count: 3 }
model_warmup { inputs { key: "step" value { data_type: TYPE_INT32 dims: 1 input_data_file: "1" } } }
"""

BAD_CONFIGS = {
    "no_choice": ("choices", "", ["TF_SIGNATURE_DEF", "'twice'", "'thrice'"]),
    "bad_signature": ("mnist", parameters(TF_SIGNATURE_DEF="x"), ["'x'", "'predict_images'"]),
    "bad_tag": ("mnist", parameters(TF_GRAPH_TAG="train"), ["'train'", "'serve'"]),
    "bad_threads": ("mnist", parameters(TF_NUM_INTRA_THREADS="many"), ["whole number"]),
    "bad_key": ("mnist", tensor_config("input", "x", "FP32", [784]), ['write name: "inputs"']),
    "no_rank": ("unranked", "", ["does not declare the shape of input 'x'"]),
    "bad_node": ("top.graphdef", X + "output { name: 'top:2' }", ["'top:2'", "are 'top'"]),
    "bad_type": ("top.graphdef", X.replace("FP32", "FP64"), ["TYPE_FP32 in the graph"]),
    "no_init_file": ("sum.graphdef", SUM + parameters(TF_INIT_OPS_FILE="no"), ["in neither"]),
}
# A model, the file in it, what becomes of that, and words of the error.
DAMAGE = {
    "cut": ("mnist", "saved_model.pb", lambda data: data[: len(data) // 2], "cut short"),
    "empty": ("mnist", "saved_model.pb", lambda data: b"", "is empty"),
    "lfs": ("mnist", "saved_model.pb", lambda data: LFS_POINTER, "git lfs pull"),
    "gone": ("mnist", "saved_model.pb", None, "has no saved_model.pb"),
    "no_weights": ("wide", "variables/variables.index", None, "weights are missing"),
    "lfs_weights": (
        "wide",
        "variables/variables.data-00000-of-00001",
        lambda data: LFS_POINTER,
        "cannot restore the weights",
    ),
    "no_asset": ("assets_v2", "assets/vocabulary.txt", None, "cannot initialize the model"),
    "cut_graph": ("top.graphdef", "", lambda data: data[:-9], "cut short"),
    "text_graph": ("top.graphdef", "", lambda data: b'node { name: "x" }', "as_text=False"),
    "new_op": ("top.graphdef", "", lambda data: data.replace(b"TopKV2", b"TopKV9"), "TopKV9"),
}


def add_bad_models(repository):
    for name, (source, config, _) in BAD_CONFIGS.items():
        models.add(repository, name, source, config)
    for name, (source, file, change, _) in DAMAGE.items():
        path = models.add(repository, name, source) / file
        path.write_bytes(change(path.read_bytes())) if change else path.unlink()


@pytest.fixture(scope="module", params=["conda", "wheel"])
def server(request, module_serve, tmp_path_factory):
    repository = Repository(tmp_path_factory.mktemp("models"))
    add_good_models(repository)
    add_bad_models(repository)
    for name in ("shared", "apart"):
        repository.write(f"{name}/warmup/1", np.int32(1).tobytes())
    return module_serve(repository, "--exit-on-error=false", *flags_for(request.param))


def reason(server, name):
    (entry,) = (each for each in server.post("/v2/repository/index").ok() if each["name"] == name)
    assert entry["state"] == "UNAVAILABLE"
    return entry["reason"]


def test_our_declarations_agree_with_the_headers():
    command = [DEPS / "bin/gcc", "-fsyntax-only", "-isystem", models.wheel() / "include"]
    command += ["-I", ROOT / "backends/tensorflow", ROOT / "tests/tensorflow/api_check.c"]
    subprocess.run(command, check=True)


@pytest.mark.parametrize("name", ["mnist", "text", "serving_layout", "serving_platform"])
def test_mnist_from_version_1_needs_no_config(server, protocol, name):
    metadata = server.get(f"/v2/models/{name}").ok()
    assert metadata["platform"] == "tensorflow_savedmodel"
    assert metadata["inputs"] == [{"name": "inputs", "datatype": "FP32", "shape": [-1, 784]}]
    assert metadata["outputs"] == [{"name": "classes", "datatype": "INT64", "shape": [-1, 1]}]
    inputs, expected = models.example("mnist")
    for rows in (1, 4):
        outputs = infer(server.client(protocol), name, {"inputs": inputs["inputs"][:rows]})
        models.assert_same(outputs, {"classes": expected["classes"][:rows, None]})


@pytest.mark.parametrize("name", ["assets_v1", "assets_v2", "twice", "exported", "wide"])
def test_answers_are_those_of_the_python_package(server, protocol, name):
    inputs, expected = models.example(name)
    inputs = {key: np.atleast_1d(array) for key, array in inputs.items()}
    for _ in range(8):  # Some of them happen to be aligned, and are then not copied.
        models.assert_same(infer(server.client(protocol), name, inputs), expected)


def test_an_unknown_rank_takes_the_dims_of_the_config(server):
    outputs = infer(server.grpc_client(), "unranked", {"x": np.float32([[1, 2]])})
    assert outputs["y"].tolist() == [[-1, -2]]


def test_an_empty_tensor_with_huge_dimensions_is_refused(server):
    tensor = {"name": "x", "datatype": "FP32", "shape": [0, 2**40, 2**40], "data": []}
    assert server.post("/v2/models/deep/infer", {"inputs": [tensor]}).status == 400


def test_parameters_choose_the_graph_and_the_signature(server):
    assert infer(server.grpc_client(), "choices", {"x": np.float32([[2]])})["y"].tolist() == [[6]]


def test_a_graphdef_needs_no_config_and_one_can_name_any_tensor(server):
    client, row = server.grpc_client(), np.float32([[5, 1, 9]])
    assert infer(client, "top", {"x": row})["top"].tolist() == [[10, 6]]
    assert infer(client, "inner", {"middle": row})["top:1"].tolist() == [[2, 0]]


@pytest.mark.parametrize(("name", "total"), [("shared", 103), ("apart", 101)])
def test_init_ops_run_once_in_a_session_that_instances_share(server, name, total):
    assert infer(server.grpc_client(), name, {"step": np.int32([0])})["total"].tolist() == [total]


def test_an_input_can_be_the_only_output_asked_for(server):
    words = {"name": "words", "datatype": "BYTES", "shape": [1, 2], "data": ["row", "17"]}
    body = {"inputs": [words], "outputs": [{"name": "key"}]}
    assert server.post("/v2/models/twice/infer", body).ok()["outputs"] == [words | {"name": "key"}]


def test_a_division_by_zero_is_the_fault_of_its_request(server):
    def divide(a, b):
        inputs = [json_input("a", np.int32([[a]])), json_input("b", np.int32([[b]]))]
        return server.post("/v2/models/quotient/infer", {"inputs": inputs})

    assert divide(9, 0).status == 400
    assert divide(-(2**31), -1).status in (
        200,
        400,
    )  # It traps, unless TensorFlow looks out for it.
    assert [each["data"] for each in divide(9, 2).ok()["outputs"]] == [[4], [1]]


@pytest.mark.parametrize(("name", "initial"), [("summing", 100), ("controlled", 0)])
def test_each_sequence_has_its_own_variables(server, name, initial):
    def add(id, value, **flags):
        return sequences.add(server, name, id, value, **flags) - initial

    assert [add(1, 1, start=True), add(2, 20, start=True)] == [1, 20]
    assert [add(1, 2), add(2, 30, end=True), add(3, 7, start=True)] == [3, 50, 7]
    assert [add(1, 4), add(1, 5, start=True), add(3, 1)] == [7, 5, 8]


def test_a_new_sequence_starts_from_the_variables_that_were_loaded(serve, repository):
    folder = models.add(repository, "summing", config="sequence_batching {}")
    server = serve(repository, *flags_for("wheel"))
    for file in (folder / "variables").iterdir():
        file.write_bytes(b"overwritten")
    assert sequences.add(server, "summing", 1, 5, start=True) == 105


def as_one_batch(server, name, first, second):
    waiting = enqueue(server, name, [json_input("index", np.int32([[first]]))])
    last = send(server, name, [json_input("index", np.int32([[second]]))])
    return waiting.reply(), last.reply()


def test_a_failed_batch_runs_again_singly(server):
    good, bad = as_one_batch(server, "pick", 1, 7)
    assert good.ok()["outputs"][0]["data"] == [20]
    assert bad.status == 400 and "is not in [0, 3)" in bad.error


def test_but_not_in_a_model_with_side_effects(server):
    assert "model 'counter' has side effects (AssignAddVariableOp)" in server.log
    assert [reply.status for reply in as_one_batch(server, "counter", 1, 7)] == [500, 500]
    calls, _ = as_one_batch(server, "counter", 0, 0)[0].ok()["outputs"]
    assert (calls["name"], calls["data"]) == ("calls", [2])


def test_only_models_that_write_count_as_having_side_effects(server):
    found = [line.split("'")[1] for line in server.log.splitlines() if "has side effects" in line]
    assert sorted(found) == ["apart", "controlled", "counter", "shared", "summing"]


@pytest.mark.parametrize("name", BAD_CONFIGS)
def test_a_mistaken_config_is_told_what_would_work(server, name):
    for words in BAD_CONFIGS[name][-1]:
        assert words in reason(server, name)


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_model_fails_with_the_cause(server, name):
    assert DAMAGE[name][-1] in reason(server, name)


@pytest.mark.parametrize("source", ["conda", "wheel"])
def test_the_simple_string_sample(serve, shared_models, source):
    server = serve(shared_models / "repository/simple_string", *flags_for(source))

    def text(numbers):
        return np.array([[b"%d" % number for number in row] for row in numbers], object)

    a, b = np.arange(32).reshape(2, 16), np.full((2, 16), 7)
    for protocol in ("http", "grpc"):
        inputs = {"INPUT0": text(a), "INPUT1": text(b)}
        outputs = infer(server.client(protocol), "simple_string", inputs)
        models.assert_same(outputs, {"OUTPUT0": text(a + b), "OUTPUT1": text(a - b)})


def test_a_savedmodel_folder_is_served_as_it_is(serve):
    server = serve(models.exported() / "exported", *flags_for("wheel"))
    inputs, expected = models.example("exported")
    models.assert_same(infer(server.grpc_client(), "exported", inputs), expected)


def test_thread_counts(serve, tmp_path):
    def start(intra, inter, own):
        repository = Repository(tmp_path / str(intra))
        counts = parameters(TF_NUM_INTRA_THREADS=intra, TF_NUM_INTER_THREADS=inter)
        models.add(repository, "a", "mnist", counts)
        models.add(repository, "b", "mnist", parameters(TF_NUM_INTRA_THREADS=3))
        counts = parameters(TF_USE_PER_SESSION_THREADS="true", TF_NUM_INTER_THREADS=own)
        models.add(repository, "c", "mnist", counts)
        return serve(repository, "--model-load-thread-count=1", *flags_for("wheel"))

    few, many = start(1, 1, 1), start(21, 41, 81)
    added = len(os.listdir(f"/proc/{many.pid}/task")) - len(os.listdir(f"/proc/{few.pid}/task"))
    assert added == pytest.approx(20 + 40 + 80, abs=9)  # Some threads of the load may linger.
    assert "model 'b' sets TF_NUM_INTRA_THREADS to 3, but" in many.log


def test_a_build_without_cuda_declines_a_visible_gpu(serve, repository):
    models.add(repository, "auto", "mnist")
    models.add(repository, "insists", "mnist", "instance_group { kind: KIND_GPU }")
    server = serve(repository, "--exit-on-error=false", *flags_for("wheel"), env=machine("8.6"))
    assert groups(server, "auto") == [("KIND_CPU", 2, [])]
    assert "tensorflow[and-cuda]" in reason(server, "insists")
