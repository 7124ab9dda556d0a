"""PyTorch's formats: TorchScript, exported programs, AOTInductor packages and classes."""

import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import DEPS, ROOT, Repository, infer, json_input, serve_and_fail, tensor_config
from harness.loading import EXPLICIT, load_every_model
from harness.paths import CACHE, INSTALL, environment_of
from harness.procfs import children
from harness.traffic import enqueue, send

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

MAKER = Path(__file__).with_name("torch_models.py")
CIFAR = [-0.55252016, -1.7675304, 0.6265609, 1.4070208, 0.38794953, 1.3849527, -0.16314837]
CIFAR += [0.85409915, -0.6349715, -0.6840154]
LEFT, RIGHT = np.float32([5, 7]), np.float32([1, 2])
PAIRS = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 3600000000 }\n"
RAGGED = f"""{PAIRS}
{tensor_config("input", "values", "FP32", [-1], "allow_ragged_batch: true")}
batch_input {{ target_name: "counts" source_input: "values" data_type: TYPE_INT32 }}
batch_output {{ target_name: "sums" source_input: "values" }}
"""
SLOPE = """
import torch

class Slope(torch.nn.Module):
    def forward(self, x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad((x**3).sum(), x)[0]
"""
NETWORK = """
import torch
from torch.nn import BatchNorm2d, Conv2d, ReLU

class Block(torch.nn.Module):
    def __init__(self, width): ...

class Network(torch.nn.Sequential):
    def __init__(self):
        super().__init__(Conv2d(3, 4, 3), BatchNorm2d(4), ReLU())
"""


def config(inputs, outputs, extra="", *, types=("FP32", "FP32"), dims=(-1,), **parameters):
    text = f'backend: "pytorch"\n{extra}\n'
    text += "".join(tensor_config("input", name, types[0], dims) for name in inputs.split())
    text += "".join(tensor_config("output", name, types[1], dims) for name in outputs.split())
    for key, value in parameters.items():
        text += f'parameters {{ key: "{key}" value {{ string_value: {json.dumps(value)} }} }}\n'
    return text


def lookup(extra="", **parameters):
    return config("index", "y", extra, types=("INT64", "FP32"), dims=[1], **parameters)


def images(extra="", **parameters):
    return config("image", "features", f"max_batch_size: 4 {extra}", dims=[-1] * 3, **parameters)


# Each lists `right` before `left` where the scheme allows it.
SCHEMES = {
    "arguments": ("right left", "difference double", "left right difference double"),
    "numbers": ("b__1 a__0", "double__1 difference__0", "a__0 b__1 difference__0 double__1"),
    "order": ("z a__0", "difference__1 double", "z a__0 difference__1 double"),
}
SWITCHES = {"INFERENCE_MODE": "false", "DISABLE_OPTIMIZED_EXECUTION": "true"}
SWITCHES |= {"ENABLE_JIT_PROFILING": "true", "ENABLE_CACHE_CLEANING": "on", "DISABLE_CUDNN": "1"}
SCRIPTS = {
    **{name: ("Pair", config(*scheme[:2])) for name, scheme in SCHEMES.items()},
    "keyed": ("Keyed", config("right left", "difference absent")),
    "parts": ("Parts", config("x", "part__1", dims=[-1, 2])),
    "words": (
        "Words",
        config("words", "loud", types=("BYTES", "BYTES"))
        + tensor_config("output", "lengths", "INT64", [-1]),
    ),
    "defaults": (
        "Defaults",
        config("x", "y") + tensor_config("input", "bias", "FP32", [-1], "optional: true"),
    ),
    "traced": ("traced", images(INTRA_OP_THREAD_COUNT="2", INTER_OP_THREAD_COUNT="3", **SWITCHES)),
    "in_place": ("InPlace", lookup(PAIRS)),
    "counter": ("Counter", lookup(PAIRS)),
    "wrong_type": ("Pair", config("left right", "y", types=("FP32", "INT32"))),
    "divide": ("Divide", config("left right", "y", types=("INT32", "INT32"))),
    "training": ("training", config("x", "y", ENABLE_WEIGHT_SHARING="true")),
    "traced_training": ("traced_training", config("x", "y")),
    "slope": ("Slope", config("x", "y")),
    "slope_as_told": ("Slope", config("x", "y", INFERENCE_MODE="false")),
    "accumulator": ("Accumulator", config("x", "y", INFERENCE_MODE="false")),
    "ragged": ("Ragged", config("", "sums", RAGGED)),
}
NAMES = "name the inputs left, right (or INPUT__0, INPUT__1) and the outputs OUTPUT__0, OUTPUT__1"
MISTAKES = {
    "few": (config("left", "y"), "no input for the argument 'right'"),
    "many": (config("a b c", "y"), "input 'c' is at position 2"),
    "twice": (config("a__0 b__0", "y"), "'a__0' and 'b__0' both go to the argument 'left'"),
    "beyond": (config("left right", "y__2"), "output 'y__2' is at position 2"),
    "string": (config("left right", "y", types=("BYTES", "FP32")), "TYPE_STRING needs List[str]"),
    "bare": (None, "config.pbtxt must list each input and output"),
}


@pytest.fixture(scope="module")
def made():
    """Kept between runs, because AOTInductor takes long."""
    (package,) = environment_of("full").glob("lib/python3.??/site-packages/torch-*-info")
    digest = hashlib.sha256(MAKER.read_bytes() + package.name.encode())
    folder = CACHE / f"torch-{digest.hexdigest()[:12]}"
    if not (folder / "expected.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [environment_of("full") / "bin/python", MAKER, folder]
        variables = {"CXX": str(DEPS / "bin/g++"), "PYTHONPATH": str(ROOT / "python")}
        subprocess.run(command, check=True, env={**os.environ, **variables})
    return folder


@pytest.fixture(scope="module")
def expected(made):
    return dict(np.load(made / "expected.npz"))


def python_flag():
    return f"--python={INSTALL or environment_of('full')}"


def failure(server, model):
    index = server.post("/v2/repository/index", {}).ok()
    (entry,) = (each for each in index if each["name"] == model)
    assert entry["state"] == "UNAVAILABLE"
    return entry["reason"]


def ask(server, model, outputs=(), **arrays):
    request = {"inputs": [json_input(name, array) for name, array in arrays.items()]}
    request["outputs"] = [{"name": name} for name in outputs]
    return server.post(f"/v2/models/{model}/infer", request)


@pytest.fixture(scope="module")
def server(module_serve, tmp_path_factory, made):
    repository = Repository(tmp_path_factory.mktemp("scripts"))
    for name, (file, text) in SCRIPTS.items():
        repository.add(name, text, version_files={"model.pt": made / f"{file}.pt"})
    for name, (text, _) in MISTAKES.items():
        repository.add(name, text, version_files={"model.pt": made / "Pair.pt"})
    for name in ("in_place", "counter"):
        text = config("index", "RESULT", PAIRS, types=("INT64", "FP32"), dims=[1])
        repository.add(f"{name}_exported", text, version_files={"model.pt2": made / f"{name}.pt2"})
    repository.add("training_exported", version_files={"model.pt2": made / "training.pt2"})
    return load_every_model(module_serve(repository, python_flag(), EXPLICIT))


def test_cifar_gives_the_published_values(serve, shared_models):
    """These two settings are accepted, and have no effect."""
    flags = [f"--backend-config=pytorch,{it}" for it in ("native=true", "library=libtorch_cpu.so")]
    server = serve(shared_models / "repository/cifar", python_flag(), *flags)
    request = json.loads((shared_models / "cifar-request.json").read_text())
    (output,) = server.post("/v2/models/cifar/infer", request).ok()["outputs"]
    np.testing.assert_allclose(output["data"], CIFAR, rtol=0, atol=1e-5)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_naming_schemes(server, scheme):
    left, right, difference, double = SCHEMES[scheme][2].split()
    outputs = infer(server.http_client(), scheme, {right: RIGHT, left: LEFT})
    assert (outputs[difference].tolist(), outputs[double].tolist()) == ([4, 5], [10, 14])


@pytest.mark.parametrize("model", MISTAKES)
def test_a_mistake_prints_the_names_that_would_work(server, model):
    assert MISTAKES[model][1] in failure(server, model)
    assert NAMES in failure(server, model)


def test_dicts_go_by_name(server):
    (output,) = ask(server, "keyed", ["difference"], left=LEFT, right=RIGHT).ok()["outputs"]
    assert output["data"] == [4, 5]
    assert "keys: 'difference'" in ask(server, "keyed", left=LEFT, right=RIGHT).error


def test_a_list_of_tensors_goes_by_position(server):
    assert ask(server, "parts", x=np.stack([LEFT, RIGHT])).ok()["outputs"][0]["data"] == [1, 2]
    assert "returned a list of 1" in ask(server, "parts", x=LEFT[None]).error


def test_strings(server, protocol):
    words = np.array([b"", "θάλασσα".encode(), b"a\0b"], object)
    outputs = infer(server.client(protocol), "words", {"words": words})
    assert outputs["loud"].tolist() == [word + b"!" for word in words]
    assert outputs["lengths"].tolist() == [0, 14, 3]


def test_arguments_may_be_left_to_their_defaults(server):
    assert ask(server, "defaults", x=LEFT).ok()["outputs"][0]["data"] == [15, 21]
    assert ask(server, "defaults", x=LEFT, bias=RIGHT).ok()["outputs"][0]["data"] == [16, 23]


def test_several_variable_dims_match_torch(server, protocol, expected):
    for size in (5, 9):
        inputs = {"image": expected["image"][:, :, :size]}
        features = infer(server.client(protocol), "traced", inputs)["features"]
        np.testing.assert_allclose(features, expected["features"][:, :, : size - 2], atol=1e-5)
    assert "does not act on parameter" not in server.log


def as_one_batch(server, model, *indices):
    first, second = ([json_input("index", np.array([[index]]))] for index in indices)
    waiting = enqueue(server, model, first)
    last = send(server, model, second)
    return waiting.reply(), last.reply()


@pytest.mark.parametrize("model", ["in_place", "in_place_exported"])
def test_a_neighbour_is_run_again_on_its_own_values(server, model):
    good, bad = as_one_batch(server, model, 3, 99)
    assert good.ok()["outputs"][0]["data"] == [4]
    assert "out of bounds" in bad.error


@pytest.mark.parametrize("model", ["counter", "counter_exported"])
def test_a_model_with_state_is_never_run_again(server, model):
    assert all(reply.error for reply in as_one_batch(server, model, 0, 99))
    assert as_one_batch(server, model, 0, 0)[0].ok()["outputs"][0]["data"] == [2]


def test_a_ragged_batch(server):
    waiting = enqueue(server, "ragged", [json_input("values", np.float32([[1, 2, 3]]))])
    last = send(server, "ragged", [json_input("values", LEFT[None])])
    sums = [each.reply().ok()["outputs"][0]["data"] for each in (waiting, last)]
    assert sums == [[1, 3, 6], [5, 12]]


@pytest.mark.parametrize("model", ["slope", "slope_as_told"])
def test_a_model_may_take_gradients(server, model):
    assert ask(server, model, x=LEFT).ok()["outputs"][0]["data"] == [75, 147]


def test_a_model_that_takes_no_gradients_records_none(server):
    totals = [ask(server, "accumulator", x=LEFT).ok()["outputs"][0]["data"] for _ in range(2)]
    assert totals == [[5, 7], [10, 14]]


def test_an_output_of_another_type_fails(server):
    assert "write data_type: TYPE_FP32" in ask(server, "wrong_type", left=LEFT, right=RIGHT).error


def test_integer_division_cannot_end_the_server(server):
    lowest = np.int32([np.iinfo(np.int32).min])
    assert "ZeroDivisionError" in ask(server, "divide", left=lowest, right=np.int32([0])).error
    assert ask(server, "divide", left=lowest, right=np.int32([-1])).error
    assert ask(server, "divide", left=lowest, right=lowest).ok()["outputs"][0]["data"] == [1]


def test_training_mode_is_warned_about(server):
    warned = set(re.findall(r"model '(\w+)' was saved in training mode", server.log))
    assert warned == {"training", "traced_training", "training_exported"}


def test_weight_sharing_is_accepted_with_a_warning(server):
    assert server.get("/v2/models/training/ready").status == 200
    assert re.findall(r"model '(\w+)': ENABLE_WEIGHT_SHARING has no", server.log) == ["training"]


def test_pickles_and_bad_parameters_get_the_fix(serve, repository, made):
    fix = "pickle from torch.save, such as a state dict; save the model with torch.export.save"
    pickles = ("eager", "state", "legacy")
    for name in pickles:
        repository.add(name, images(), version_files={"model.pt": made / f"{name}.pt"})
    traced = {"model.pt": made / "traced.pt"}
    repository.add("switch", images(INFERENCE_MODE="maybe"), version_files=traced)
    server = serve(repository, python_flag(), "--exit-on-error=false")
    for name in pickles:
        assert fix in failure(server, name)
    assert "INFERENCE_MODE is 'maybe'; give true or false" in failure(server, "switch")


def test_threads_follow_the_servers_cores(serve, repository, made):
    """An OpenMP team starts with the first large operator, and its threads stay."""
    counts = []
    for parameters in ({}, {"INTRA_OP_THREAD_COUNT": "3"}):
        text = config("left right", "y", **parameters)
        repository.add("m", text, version_files={"model.pt": made / "Pair.pt"})
        one_core = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
        server = serve(repository, python_flag(), launcher=one_core)
        (worker,) = children(server.pid)
        large = np.ones(1 << 18, np.float32)
        before = len(os.listdir(f"/proc/{worker}/task"))
        infer(server.grpc_client(), "m", {"left": large, "right": large})
        counts.append(len(os.listdir(f"/proc/{worker}/task")) - before)
    assert counts == [0, 2]


def test_a_missing_torch_names_the_line_that_installs_it(repository, made):
    repository.add("m", version_files={"model.pt2": made / "nested.pt2"})
    assert "pip install torch" in serve_and_fail(repository, f"--python={DEPS}").log


def nested(inputs, outputs):
    *wide, narrow = inputs.split()
    text = config(" ".join(wide), "", "max_batch_size: 4", dims=[4])
    text += tensor_config("input", narrow, "FP32", [-1])
    return text + "".join(tensor_config("output", name, "FP32", [2]) for name in outputs.split())


NUMBERED = ("INPUT__0 INPUT__1 INPUT__2", "OUTPUT__0 OUTPUT__1")
PATHS = ("ARGS[0] ARGS[1][offset] KWARGS[shift]", "RESULT[y] RESULT[more][0]")
EXPORTS = {"bare": NUMBERED, "paths": PATHS, "aoti_numbers": NUMBERED, "aoti_paths": PATHS}


@pytest.fixture(scope="module")
def worker_server(module_serve, module_repository, made):
    add = module_repository.add
    exported, compiled = ({"model.pt2": made / f"{name}.pt2"} for name in ("nested", "compiled"))
    add("bare", version_files=exported)
    add("paths", nested(*PATHS).replace("[-1]", "[2]"), version_files=exported)
    add("misnamed", nested("x y z", "OUTPUT__0"), version_files=exported)
    add("aoti_numbers", nested(*NUMBERED) + 'platform: "torch_aoti"', version_files=compiled)
    add("aoti_paths", nested(*PATHS), version_files=compiled)
    add("aoti_bare", version_files=compiled)
    runtime = 'runtime: "model.py"'
    source = {"model.py": NETWORK, "model.pt": made / "state.pt"}
    options = {"TORCH_COMPILE_OPTIONAL_PARAMETERS": '{"backend": "aot_eager"}', "NUM_THREADS": "2"}
    add("class", images(runtime, **options), version_files=source)
    add("no_compiler", images(runtime), version_files=source)
    parameters = {
        "INFERENCE_MODE": "false",
        "TORCH_COMPILE_OPTIONAL_PARAMETERS": '{"disable": true}',
    }
    add("slope", config("x", "y", runtime, **parameters), version_files={"model.py": SLOPE})
    add("script", images(runtime), version_files={"model.pt": made / "traced.pt"})
    env = {"CXX": "/nonexistent/g++"}
    return load_every_model(module_serve(module_repository, python_flag(), EXPLICIT, env=env))


@pytest.mark.parametrize("model", EXPORTS)
def test_pt2_matches_torch(worker_server, model, expected):
    inputs, outputs = (names.split() for names in EXPORTS[model])
    arrays = dict(zip(inputs, (expected[name] for name in ("x", "offset", "shift")), strict=True))
    answers = infer(worker_server.grpc_client(), model, dict(reversed(arrays.items())))
    for name, key in zip(outputs, ("y", "shifted"), strict=True):
        np.testing.assert_allclose(answers[name], expected[key], atol=1e-6, strict=True)


def test_an_exported_program_completes_its_config(worker_server):
    completed = worker_server.get("/v2/models/bare/config").ok()
    assert completed["max_batch_size"] == 4
    assert [each["dims"] for each in completed["input"]] == [[4], [4], [2]]


def test_pt2_mistakes_print_the_names_that_would_work(worker_server):
    assert "no input 'y'" in failure(worker_server, "misnamed")
    for model in ("misnamed", "aoti_bare"):
        assert "INPUT__1 (or ARGS[1][offset]" in failure(worker_server, model)


def test_compiled_code_refuses_an_input_that_is_too_small(worker_server, expected):
    arrays = {"INPUT__0": expected["x"], "INPUT__1": expected["x"], "INPUT__2": LEFT[[0] * 3, None]}
    assert ask(worker_server, "aoti_numbers", **arrays).status == 500
    assert ask(worker_server, "aoti_numbers", **arrays | {"INPUT__2": expected["shift"]}).ok()


@pytest.mark.parametrize("model", ["class", "no_compiler", "script"])
def test_runtime_model_py_matches_torch(worker_server, model, expected):
    answers = infer(worker_server.grpc_client(), model, {"image": expected["image"]})
    np.testing.assert_allclose(answers["features"], expected["features"], atol=1e-5, strict=True)
    if model == "no_compiler":
        worker_server.wait_for_log("no_compiler/1/model.py' runs uncompiled")


def test_a_class_may_take_gradients(worker_server):
    assert ask(worker_server, "slope", x=LEFT).ok()["outputs"][0]["data"] == [75, 147]


def run_script(*arguments):
    command = [environment_of("full") / "bin/python", "-B", *arguments]
    variables = {**os.environ, "PYTHONPATH": f"{ROOT}/python:{ROOT}/backends"}
    return json.loads(subprocess.check_output(command, env=variables))


def test_a_graph_shows_whether_a_run_changes_the_model_and_whether_it_is_training():
    found = run_script(MAKER.with_name("torch_effects.py"))
    for mode, claim, meaning in (("eval", "is_pure", False), ("train", "is_training", True)):
        assert {each["varies"] for each in found[mode].values()} == {False, True}
        claimed = {name for name, each in found[mode].items() if each[claim]}
        assert claimed == {name for name, each in found[mode].items() if each["varies"] == meaning}
    pure = [each for each in found["eval"].values() if each["is_pure"]]
    assert not any(each["is_training"] for each in pure)


OBSTACLES = {
    "apart": None,
    "selects": "the first dimension of output 'OUTPUT__0' depends on the data",
    "stacks": "the first dimension of output 'OUTPUT__0' is not that of input 'INPUT__0'",
    "two_counts": "the first dimension of input 'INPUT__1' is not that of input 'INPUT__0'",
    "pairwise": "a later dimension of output 'OUTPUT__0' depends on the first",
    "total": "output 'OUTPUT__0' is a scalar",
}
READ_OBSTACLES = """
import json, sys
from pytorch.exported import Exported
config = {"input": [], "output": [], "batch_input": []}
print(json.dumps([Exported(path, config).signature().batching_obstacle for path in sys.argv[1:]]))
"""


def test_an_exported_programs_shapes_show_what_is_no_batch(made):
    found = run_script("-c", READ_OBSTACLES, *(made / f"{name}.pt2" for name in OBSTACLES))
    assert found == list(OBSTACLES.values())


def test_with_no_config_the_server_neither_tries_state_nor_joins_what_is_no_batch(
    serve, repository, made
):
    for name in ("counter", "pairwise"):
        repository.add(name, version_files={"model.pt2": made / f"{name}.pt2"})
    server = serve(repository, python_flag())
    rows = np.arange(21, dtype=np.float32).reshape(7, 3)
    answers = infer(server.grpc_client(), "pairwise", {"INPUT__0": rows, "INPUT__1": rows})
    np.testing.assert_array_equal(answers["OUTPUT__0"], 2 * rows @ rows.T)
    server.wait_for_log(f"'pairwise'.*{OBSTACLES['pairwise']}")
    counts = infer(server.grpc_client(), "counter", {"INPUT__0": np.zeros((7, 1), np.int64)})
    assert counts["OUTPUT__0"].tolist() == [[1]] * 7
