"""TorchScript on libtorch and in the worker by the same rules, and the worker's formats."""

import hashlib
import itertools
import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness import DEPS, Repository, infer, json_input, serve_and_fail, tensor_config
from harness.onnx_models import graph, node, tensor
from harness.paths import CACHE, environment_of
from harness.traffic import enqueue, send

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]

MAKER = Path(__file__).with_name("torch_models.py")
CIFAR = [-0.55252016, -1.7675304, 0.6265609, 1.4070208, 0.38794953, 1.3849527, -0.16314837]
CIFAR += [0.85409915, -0.6349715, -0.6840154]
LEFT, RIGHT = np.float32([5, 7]), np.float32([1, 2])
PAIRS = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 3600000000 }\n"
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
    "training": ("training", config("x", "y")),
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
    folder = CACHE / f"torch-{hashlib.sha256(MAKER.read_bytes()).hexdigest()[:12]}"
    if not (folder / "expected.npz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        command = [environment_of("full") / "bin/python", MAKER, folder]
        subprocess.run(command, check=True, env={**os.environ, "CXX": str(DEPS / "bin/g++")})
    return folder


@pytest.fixture(scope="module")
def expected(made):
    return dict(np.load(made / "expected.npz"))


def python_flag():
    return f"--python={environment_of('full')}"


def is_native(server, model):
    return f"model '{model}' runs on libtorch" in server.log


def failure(server, model):
    index = server.post("/v2/repository/index", {}).ok()
    (entry,) = (each for each in index if each["name"] == model)
    assert entry["state"] == "UNAVAILABLE"
    return entry["reason"]


def ask(server, model, outputs=(), **arrays):
    request = {"inputs": [json_input(name, array) for name, array in arrays.items()]}
    request["outputs"] = [{"name": name} for name in outputs]
    return server.post(f"/v2/models/{model}/infer", request)


@pytest.fixture(scope="module", params=["native", "hosted"])
def flags(request):
    native = request.param == "native"
    return python_flag(), f"--backend-config=pytorch,native={str(native).lower()}"


@pytest.fixture(scope="module")
def server(module_serve, tmp_path_factory, made, flags):
    repository = Repository(tmp_path_factory.mktemp("scripts"))
    for name, (file, text) in SCRIPTS.items():
        repository.add(name, text, version_files={"model.pt": made / f"{file}.pt"})
    for name, (text, _) in MISTAKES.items():
        repository.add(name, text, version_files={"model.pt": made / "Pair.pt"})
    server = module_serve(repository, *flags, "--exit-on-error=false")
    assert is_native(server, "order") == flags[1].endswith("true"), "run `make pytorch`"
    return server


def test_cifar_gives_the_published_values(serve, shared_models, flags):
    server = serve(shared_models / "repository/cifar", *flags)
    assert is_native(server, "cifar") == flags[1].endswith("true")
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


def test_a_neighbour_is_run_again_on_its_own_values(server):
    good, bad = as_one_batch(server, "in_place", 3, 99)
    assert good.ok()["outputs"][0]["data"] == [4]
    assert "out of bounds" in bad.error


def test_a_model_with_state_is_never_run_again(server):
    assert [reply.status for reply in as_one_batch(server, "counter", 0, 99)] == [500, 500]
    assert as_one_batch(server, "counter", 0, 0)[0].ok()["outputs"][0]["data"] == [2]


def test_an_output_of_another_type_fails(server):
    assert "write data_type: TYPE_FP32" in ask(server, "wrong_type", left=LEFT, right=RIGHT).error


def test_integer_division_cannot_end_the_server(server):
    lowest = np.int32([np.iinfo(np.int32).min])
    assert "ZeroDivisionError" in ask(server, "divide", left=lowest, right=np.int32([0])).error
    assert ask(server, "divide", left=lowest, right=np.int32([-1])).error
    assert ask(server, "divide", left=lowest, right=lowest).ok()["outputs"][0]["data"] == [1]


def test_each_framework_keeps_its_own_guard_against_division(serve, repository, made):
    text = SCRIPTS["divide"][1]
    repository.add("torch", text, version_files={"model.pt": made / "Divide.pt"})
    left, right, y = (tensor(name, "INT32", [-1]) for name in ("left", "right", "y"))
    divide = graph([node("Div", ["left", "right"], ["y"])], [left, right], [y])
    repository.add_onnx("onnx", divide, "instance_group { count: 1 }" + text.partition("\n")[2])
    server = serve(repository)
    for model, count in itertools.product(("torch", "onnx"), (1, 100_000)):
        lowest = np.full(count, np.iinfo(np.int32).min, np.int32)
        reply = ask(server, model, left=lowest, right=np.full(count, -1, np.int32))
        assert (reply.status, "the lowest integer by -1" in reply.error) == (400, True)


def test_training_mode_is_warned_about(server):
    assert re.findall(r"model '(\w+)' was saved in training mode", server.log) == ["training"]


def test_pickles_and_bad_parameters_get_the_fix(serve, repository, made, flags):
    fix = "pickle from torch.save, such as a state dict; save the model with torch.jit.script"
    pickles = ("eager", "state", "legacy")
    for name in pickles:
        repository.add(name, images(), version_files={"model.pt": made / f"{name}.pt"})
    traced = {"model.pt": made / "traced.pt"}
    repository.add("switch", images(INFERENCE_MODE="maybe"), version_files=traced)
    server = serve(repository, *flags, "--exit-on-error=false")
    for name in pickles:
        assert fix in failure(server, name)
    assert "INFERENCE_MODE is 'maybe'; give true or false" in failure(server, "switch")


def test_instances_share_their_weights(serve, repository, made):
    def resident_mib(**parameters):
        text = lookup("instance_group { count: 4 }", **parameters)
        repository.add("m", text, version_files={"model.pt": made / "Heavy.pt"})
        server = serve(repository)
        assert ask(server, "m", index=np.array([7])).ok()["outputs"][0]["data"] == [1]
        status = Path(f"/proc/{server.pid}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+)", status)[1]) / 1024

    assert resident_mib(ENABLE_WEIGHT_SHARING="false") - resident_mib() > 2.5 * 32


def test_threads_follow_the_servers_cores(serve, repository, made):
    files = {"model.pt": made / "traced.pt"}
    repository.add("default", images(), version_files=files)
    repository.add("own", images(INTRA_OP_THREAD_COUNT="3"), version_files=files)
    server = serve(repository, launcher=["taskset", "-c", str(min(os.sched_getaffinity(0)))])
    assert "model 'default' runs on libtorch with 1 thread" in server.log
    assert "model 'own' runs on libtorch with 3 thread" in server.log


def test_another_libtorch_is_never_opened(serve, repository, made, tmp_path):
    (tmp_path / "libtorch_cpu.so").write_bytes(b"another build")
    repository.add("m", config("left right", "y"), version_files={"model.pt": made / "Pair.pt"})
    flag = f"--backend-config=pytorch,library={tmp_path}/libtorch_cpu.so"
    server = serve(repository, python_flag(), flag)
    assert "is not the libtorch that the plug-in was built for" in server.log
    assert "libtorch" not in Path(f"/proc/{server.pid}/maps").read_text()
    assert ask(server, "m", left=LEFT, right=RIGHT).ok()["outputs"][0]["data"] == [4, 5]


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
    add("script", images(runtime), version_files={"model.pt": made / "traced.pt"})
    flags = python_flag(), "--exit-on-error=false"
    return module_serve(module_repository, *flags, env={"CXX": "/nonexistent/g++"})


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
