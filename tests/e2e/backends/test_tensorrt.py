"""model.plan, on the mock tensorrt module and the mock driver."""

import json
import re

import numpy as np
import pytest

from harness import ROOT, infer, json_input, serve_and_fail, tensor_config
from harness.gpus import machine, make_library


def gpus(*capabilities, **variables):
    return machine(*capabilities, PYTHONPATH=str(ROOT / "tests/mocks"), **variables)


def plan(expression="x * 2", shape=(-1, 2), profiles=(([1, 2], [4, 2], [8, 2]),), **others):
    """y = `expression` of x, in FP32."""
    content = {
        "inputs": {"x": ["FLOAT", shape]},
        "outputs": {"y": ["FLOAT", shape, expression]},
        "profiles": [dict.fromkeys(others.get("inputs", "x"), each) for each in profiles],
        **others,
    }
    return b"ftrt" + json.dumps(content).encode()


def add(repository, name, engine, config=""):
    repository.add(name, config, version_files={"model.plan": engine})


def post(server, model, **arrays):
    inputs = [json_input(name, array) for name, array in arrays.items()]
    return server.post(f"/v2/models/{model}/infer", {"inputs": inputs})


def run(server, model, x):
    return infer(server.client("http"), model, {"x": np.asarray(x, np.float32)})["y"]


def config_of(server, model):
    return server.get(f"/v2/models/{model}/config").ok()


LENGTHS = [([1, 0], [1, 2], [2, 8]), ([1, 4], [1, 8], [6, 1 << 20])]
TYPES = {"BOOL": "?", "INT32": "i4", "INT64": "i8", "HALF": "f2"}
PAIR = {"x": ["FLOAT", [-1]], "z": ["FLOAT", [-1]]}


@pytest.fixture(scope="module")
def server(module_serve, module_repository, tmp_path_factory):
    plugin = tmp_path_factory.mktemp("plugins") / "libextra.so"
    make_library(plugin)
    engines = {
        "bare": (plan(faults_on=666, plugin="libextra.so", has_host_code=True), ""),
        "profiles": (
            plan("x + profile", [-1, -1], LENGTHS),
            'instance_group { profile: ["0", "1"] }',
        ),
        "one_row": (plan(shape=[1, 2]), "max_batch_size: 1"),
        "unbatched": (
            plan(
                inputs={**PAIR, "n": ["INT32", []]},
                outputs={"y": ["FLOAT", [-1], "(x + z)[x > n]"], "size": ["INT64", [1], "x.shape"]},
                late=["y"],
                on_host=["n", "size"],
                profiles=[([1], [1], [9])],
            ),
            "",
        ),
        "types": (
            plan(
                inputs={name: [name, [-1, 2]] for name in TYPES},
                outputs={f"{name}_": [name, [-1, 2], name] for name in TYPES},
            ),
            tensor_config("input", "BOOL", "BOOL", [-1, 2]),
        ),
    }
    for name, (engine, config) in engines.items():
        add(module_repository, name, engine, config)
    return module_serve(
        module_repository,
        f"--backend-config=tensorrt,plugins={plugin}",
        "--backend-config=tensorrt,version-compatible=true",
        env=gpus("8.6"),
    )


def test_the_config_comes_from_the_engines_profile(server):
    config = config_of(server, "bare")
    assert (config["platform"], config["max_batch_size"]) == ("tensorrt_plan", 8)
    assert [(each["name"], each["dims"]) for each in config["input"]] == [("x", [2])]
    assert "dynamic_batching" in config
    for rows in (1, 8, 3):
        x = np.arange(rows * 2).reshape(rows, 2)
        np.testing.assert_array_equal(run(server, "bare", x), x * 2)


def test_an_engine_for_one_row_serves_batches_of_one(server):
    assert run(server, "one_row", [[1, 2]]).tolist() == [[2, 4]]


def test_a_batch_runs_on_the_nearest_profile_that_takes_it(server):
    assert config_of(server, "profiles")["max_batch_size"] == 6
    for shape, profile in {(1, 0): 0, (1, 4): 0, (1, 7): 1, (3, 4): 1, (1, 99): 1}.items():
        y = run(server, "profiles", np.zeros(shape))
        np.testing.assert_array_equal(y, np.full(shape, profile, np.float32), strict=True)
    reply = post(server, "profiles", x=np.zeros((3, 2), np.float32))
    assert reply.status == 400
    assert "'x' has shape [3, 2], but the engine's profile takes [1, 0] to [2, 8]" in reply.error


def test_running_out_of_gpu_memory_fails_one_request(server):
    with pytest.raises(Exception, match="GPU 0: out of memory"):
        run(server, "profiles", np.zeros((1, 1 << 19)))
    assert run(server, "profiles", [[5]]).tolist() == [[5]]


def test_datatypes_and_a_config_that_lists_the_first_dimension(server):
    assert config_of(server, "types")["max_batch_size"] == 0
    inputs = {name: np.array([[0, 7]], dtype) for name, dtype in TYPES.items()}
    outputs = infer(server.client("grpc"), "types", inputs)
    for name, array in inputs.items():
        np.testing.assert_array_equal(outputs[f"{name}_"], array, strict=True)


def test_shape_tensors_and_outputs_sized_by_the_data(server):
    x = np.arange(5, dtype=np.float32)
    for n, y in {2: [6, 8], 0: [2, 4, 6, 8], 9: []}.items():
        outputs = post(server, "unbatched", x=x, z=x, n=np.array([n], np.int32)).ok()["outputs"]
        assert {each["name"]: each["data"] for each in outputs} == {"y": y, "size": [5]}
    reply = post(server, "unbatched", x=x, z=x[:2], n=np.array([0], np.int32))
    assert (reply.status, "do not go together" in reply.error) == (400, True)


def test_a_fault_on_the_gpu_restarts_the_worker(server):
    assert post(server, "bare", x=np.full((1, 2), 333, np.float32)).status == 500
    assert run(server, "bare", [[1, 2]]).tolist() == [[2, 4]]
    assert "CUDA error 700" in server.log


def test_an_instance_runs_its_gpus_engine_on_that_gpu(serve, repository):
    config = 'instance_group { gpus: 1 } cc_model_filenames { key: "7.5" value: "turing.plan" }'
    files = {"turing.plan": plan("x + 10 * gpu")}
    repository.add("m", 'platform: "tensorrt_plan"' + config, version_files=files)
    server = serve(repository, env=gpus("9.0", "8.6", "7.5", visible="1,2"))
    assert run(server, "m", [[1, 2]]).tolist() == [[21, 22]]


def test_each_failure_to_load_names_cause_and_fix(repository):
    other_version = "Version tag does not match. Note: Current Version: 239, Serialized Engine"
    other_gpu = "The engine plan file is generated on an incompatible device, expecting compute 8.6"
    strategy = 'key: "execution_context_allocation_strategy" value { string_value: "LAZY" }'
    cases = {
        "version": (plan(error=other_version), "", "another version of TensorRT .* 10.16.1.11"),
        "device": (plan(error=other_gpu), "", "another kind of GPU.*cc_model_filenames"),
        "text": (b"some other file", "", "not a TensorRT engine.*trtexec"),
        "plugin": (plan(plugin="libextra.so"), "", "--backend-config=tensorrt,plugins="),
        "lean": (plan(has_host_code=True), "", "--backend-config=tensorrt,version-compatible=true"),
        "layout": (plan(format="CHW32"), "", "format CHW32.*LINEAR"),
        "rows": (plan(), "max_batch_size: 9", "write max_batch_size: 8"),
        "profile": (plan(), 'instance_group { profile: "1" }', "no profile '1'"),
        "cpu": (plan(), "instance_group { kind: KIND_CPU }", "runs only on a GPU"),
        "strategy": (plan(), f"parameters {{ {strategy} }}", "STATIC or ON_PROFILE_CHANGE"),
    }
    for name, (engine, config, _) in cases.items():
        add(repository, name, engine, config)
    log = serve_and_fail(repository, env=gpus("8.6")).log
    for name, (_, _, words) in cases.items():
        assert re.search(f"failed to load '{name}'.*{words}", log), log


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({}, "runs only on a GPU"),
        (machine("8.6"), "pip install tensorrt"),
        (gpus("8.6", MOCK_TENSORRT_VERSION="8.6.1"), "8.6.1 is too old"),
    ],
)
def test_what_the_machine_lacks_is_named(repository, env, words):
    add(repository, "m", plan())
    assert words in serve_and_fail(repository, env=env).log
