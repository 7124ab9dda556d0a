"""Which devices instances are given, on the mock driver."""

import re

import pytest

from harness import serve_and_fail, tensor_config
from harness.gpus import groups, machine, uuid

REPORTER = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def initialize(self, args):
        keys = "name", "kind", "device_id"
        place = " ".join(args["model_instance_" + key] for key in keys)
        pb_utils.Logger.log_info(f"placed {args['model_name']} {place}")

    def execute(self, requests):
        raise NotImplementedError
"""
FRAMEWORK = """
import os
import triton_python_backend_utils as pb_utils
from thalassa.hosted import Framework, Signature, Spec

class TritonPythonModel(Framework):
    def load(self, path, config):
        file, (kind, number) = os.path.basename(path), self.device
        pb_utils.Logger.log_info(f"loaded {config['name']} {file} {kind} {number}")

    def signature(self):
        return Signature([Spec("x", "TYPE_FP32", [1])], [Spec("y", "TYPE_FP32", [1])])

    def run(self, inputs, output_names):
        raise NotImplementedError
"""
BACKENDS = {
    "able": "\n    def gpu_obstacle(self): return None",
    "unable": "\n    def gpu_obstacle(self): return 'its build lacks CUDA; install another'",
    "never": "",
}
TENSORS = tensor_config("input", "x", "FP32", [1]) + tensor_config("output", "y", "FP32", [1])
BY_CAPABILITY = 'cc_model_filenames { key: "7.5" value: "turing.bin" }'


def add_reporter(repository, name, extra=""):
    repository.add_python(name, REPORTER, TENSORS + extra)


def add_hosted(repository, folder, backend, extra=""):
    (folder / backend).mkdir(exist_ok=True)
    (folder / backend / "model.py").write_text(FRAMEWORK + BACKENDS[backend])
    repository.add(backend, f'backend: "{backend}" default_model_filename: "any.bin" {extra}')


def printed(server, start, count):
    server.wait_for_log(rf"(?s)(?:{start} .*?){{{count}}}")
    return sorted(re.findall(rf"{start} (.*)", server.log))


@pytest.fixture(scope="module")
def server(module_serve, module_repository, tmp_path_factory):
    """Of four GPUs, the first is hidden and the rest are reordered; CUDA's 1 is too old."""
    add_reporter(module_repository, "auto")
    add_reporter(
        module_repository,
        "mixed",
        "instance_group [{kind: KIND_GPU count: 2 gpus: 2}, {kind: KIND_MODEL name: 'own'}]",
    )
    module_repository.add_identity("plain")
    module_repository.add_identity("absent", extra="instance_group { gpus: 1 }")
    backends = tmp_path_factory.mktemp("backends")
    for backend in BACKENDS:
        add_hosted(module_repository, backends, backend, BY_CAPABILITY)
    env = machine("9.0", "8.6", "5.2", "7.5", visible="3,2,1")
    return module_serve(module_repository, "--backend-directory", backends, env=env)


def test_gpus_are_numbered_as_cuda_shows_them(server):
    assert f"GPU 0: Mock 3, compute capability 7.5, {uuid(3)}" in server.log
    assert f"GPU 2: Mock 1, compute capability 8.6, {uuid(1)}" in server.log
    assert "--min-supported-compute-capability=5.2" in server.log
    assert "Mock 0" not in server.log


def test_auto_puts_one_instance_on_each_gpu(server):
    assert groups(server, "auto") == [("KIND_GPU", 1, [0, 2])]
    assert printed(server, "placed auto", 2) == ["auto_0 GPU 0", "auto_0 GPU 2"]


def test_count_gpus_and_kind_model(server):
    assert groups(server, "mixed") == [("KIND_GPU", 2, [2]), ("KIND_MODEL", 1, [])]
    expected = ["mixed_0_0 GPU 2", "mixed_0_1 GPU 2", "own_0 MODEL 0"]
    assert printed(server, "placed mixed", 3) == expected


def test_each_gpu_loads_the_file_for_its_capability_once(server):
    assert printed(server, "loaded able", 2) == ["any.bin GPU 2", "turing.bin GPU 0"]


def test_auto_means_the_cpu_for_a_backend_without_a_gpu(server):
    for model in ("plain", "absent", "unable", "never"):
        assert groups(server, model) == [("KIND_CPU", 1, [])]
    assert printed(server, "loaded unable", 1) == ["any.bin CPU 0"]
    [unused] = [line for line in server.log.splitlines() if "a GPU is visible" in line]
    assert "unable/config.pbtxt" in unused
    assert "because its build lacks CUDA; install another" in unused
    assert "this runs on the CPU, because there is no usable GPU 1" in server.log


def test_the_least_capability_can_be_lowered(serve, repository):
    add_reporter(repository, "m")
    server = serve(repository, "--min-supported-compute-capability=5.2", env=machine("5.2", "5.0"))
    assert groups(server, "m") == [("KIND_GPU", 1, [0])]


@pytest.mark.parametrize(
    ("capabilities", "variables", "group", "cause"),
    [
        (["8.6"], {"visible": ""}, "", "CUDA_VISIBLE_DEVICES is ''"),
        (["8.6"], {"MOCK_CUDA_ERROR": "803"}, "", "CUDA error 803: a mock failure"),
        (["3.5"], {}, "", "--min-supported-compute-capability=3.5"),
        (["8.6", "8.6"], {}, "gpus: [1, 2]", "no usable GPU 2, so choose from gpus: [0, 1]"),
        (["8.6"], {}, "gpus: -1", "no usable GPU -1"),
        (["8.6"], {}, "", "backend 'identity' runs only on the CPU"),
    ],
)
def test_kind_gpu_is_refused_or_falls_back(
    serve, repository, capabilities, variables, group, cause
):
    repository.add_identity("m", extra=f"instance_group {{ kind: KIND_GPU {group} }}")
    env = machine(*capabilities, **variables)
    log = serve_and_fail(repository, env=env).log
    assert re.search(rf"config.pbtxt:\d+: .*{re.escape(cause)}.*--gpu-fallback=cpu", log), log
    server = serve(repository, "--gpu-fallback=cpu", env=env)
    assert groups(server, "m") == [("KIND_CPU", 1, [])]
    assert re.search(f"KIND_GPU runs on the CPU.*{re.escape(cause)}", server.log)


def test_a_hosted_backend_gives_its_reason_for_refusing(repository, tmp_path_factory):
    backends = tmp_path_factory.mktemp("backends")
    add_hosted(repository, backends, "unable", "instance_group { kind: KIND_GPU }")
    log = serve_and_fail(repository, "--backend-directory", backends, env=machine("8.6")).log
    assert "KIND_GPU needs a GPU, but its build lacks CUDA; install another" in log


def test_the_limit_on_instances_counts_every_gpu(repository):
    add_reporter(repository, "m", "instance_group { count: 3000 }")
    assert "at most 4096 instances" in serve_and_fail(repository, env=machine("8.6", "8.6")).log
