"""ONNX Runtime's providers, on the mock driver and a runtime that prints what it is asked."""

import re
import shutil

import numpy as np
import pytest

from harness import infer, onnx_models, serve_and_fail
from harness.gpus import MOCKS, groups, machine, make_library
from harness.paths import DEPS

REAL_RUNTIME = DEPS / "lib/libonnxruntime.so.1"
GPUS = machine("8.6", "7.5", MOCK_REAL_RUNTIME=str(REAL_RUNTIME))
ROWS = {"INPUT0": np.ones((1, 4), np.float32)}
WARM_UP = """model_warmup { name: "w" batch_size: 1
    inputs { key: "INPUT0" value { data_type: TYPE_FP32 dims: 4 zero_data: true } } }"""


def install(site_packages, *libraries):
    """Lays out pip's files, and gives the flag that chooses the runtime among them."""
    runtime = site_packages / "onnxruntime/capi/libonnxruntime.so.1.24.2"
    runtime.parent.mkdir(parents=True)
    shutil.copy(MOCKS / "libonnxruntime-gpu.so.1", runtime)
    for library in libraries:
        make_library(site_packages / library)
    return f"--backend-config=onnxruntime,library={runtime}"


def accelerator(name, side="gpu", **parameters):
    pairs = "".join(f'parameters {{ key: "{k}" value: "{v}" }}' for k, v in parameters.items())
    return f'{side}_execution_accelerator {{ name: "{name}" {pairs} }}'


def accelerated(*accelerators):
    return f"optimization {{ execution_accelerators {{ {' '.join(accelerators)} }} }}"


def parameters(**values):
    return "".join(
        f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}' for k, v in values.items()
    )


def sessions(server, model):
    return re.findall(rf"mock session \S+/{model}/1/(.*)", server.log)


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    libraries = "nvidia/cudnn/lib/libcudnn.so.9", "tensorrt_libs/libnvinfer.so.10"
    return install(tmp_path_factory.mktemp("site"), *libraries)


@pytest.fixture(scope="module")
def server(module_serve, module_repository, runtime):
    add, model = module_repository.add_onnx, onnx_models.scale(2)
    add("auto", model)
    add("mixed", model, "instance_group [{count: 2}, {kind: KIND_CPU}, {gpus: 0}]" + WARM_UP)
    by_capability = 'cc_model_filenames { key: "7.5" value: "turing.onnx" }'
    add("turing", model, "instance_group { gpus: 1 }" + by_capability)
    module_repository.write("turing/1/turing.onnx", onnx_models.scale(3).SerializeToString())
    add(
        "tuned",
        model,
        "instance_group { gpus: 1 }"
        + accelerated(
            accelerator("cuda", use_tf32=0, gpu_mem_limit=1),
            accelerator(
                "tensorrt",
                precision_mode="FP16",
                max_workspace_size_bytes=1024,
                int8_calibration_table_name="table",
                trt_engine_cache_enable="true",
            ),
        )
        + parameters(
            cudnn_conv_algo_search=1,
            arena_extend_strategy=1,
            gpu_mem_limit=4096,
            do_copy_in_default_stream="off",
        ),
    )
    no_trial_rows = "--backend-config=default-max-batch-size=1"
    return module_serve(module_repository, runtime, no_trial_rows, env=GPUS)


def test_auto_opens_a_session_on_each_gpu_and_none_on_the_cpu(server):
    assert groups(server, "auto") == [("KIND_GPU", 1, [0, 1])]
    assert sessions(server, "auto") == [f"model.onnx [CUDA device_id={n}]" for n in (0, 1)]
    assert infer(server.client("http"), "auto", ROWS)["OUTPUT0"].tolist() == [[2] * 4]
    assert not re.search("^W", server.log, re.MULTILINE)


def test_instances_share_their_devices_session(server):
    assert len(sessions(server, "mixed")) == 3
    start_up = server.log.partition("is serving")[0]
    runs = sorted(re.findall("mock run (.*)", start_up))
    assert runs == [""] * 2 + ["[CUDA device_id=0]"] * 3 + ["[CUDA device_id=1]"] * 2


def test_a_gpu_gets_the_file_for_its_capability(server):
    assert infer(server.client("http"), "turing", ROWS)["OUTPUT0"].tolist() == [[3] * 4]


def test_accelerators_and_parameters_reach_the_providers(server):
    [session] = sessions(server, "tuned")
    tensorrt, cuda = re.fullmatch(r"model.onnx \[TensorRT (.*)\]\[CUDA (.*)\]", session).groups()
    assert sorted(tensorrt.split()) == [
        "device_id=1",
        "trt_engine_cache_enable=true",
        "trt_fp16_enable=1",
        "trt_int8_calibration_table_name=table",
        "trt_max_workspace_size=1024",
    ]
    assert sorted(cuda.split()) == [
        "arena_extend_strategy=kSameAsRequested",
        "cudnn_conv_algo_search=HEURISTIC",
        "device_id=1",
        "do_copy_in_default_stream=0",
        "gpu_mem_limit=4096",
        "use_tf32=0",
    ]


def test_mistakes_name_the_choices(repository, runtime):
    mistakes = {
        accelerated(accelerator("rocm")): "no gpu_execution_accelerator 'rocm'",
        accelerated(accelerator("dnnl", "cpu")): "no cpu_execution_accelerator 'dnnl'",
        accelerated(accelerator("tensorrt", precision_mode="FP4")): "give FP32, FP16 or INT8",
        accelerated(accelerator("tensorrt", precision="FP16")): "no parameter 'precision'",
        parameters(cudnn_conv_algo_search=3): "give a number from 0 to 2",
    }
    for index, config in enumerate(mistakes):
        repository.add_onnx(f"m{index}", onnx_models.scale(2), config)
    log = serve_and_fail(repository, runtime, env=GPUS).log
    assert [words for words in mistakes.values() if words not in log] == []


def test_the_cpu_build_warns_that_the_gpu_is_unused(serve, repository):
    config = accelerated(accelerator("tensorrt"), accelerator("openvino", "cpu"))
    repository.add_onnx("m", onnx_models.scale(2), config)
    server = serve(repository, f"--backend-config=onnxruntime,library={REAL_RUNTIME}", env=GPUS)
    assert groups(server, "m") == [("KIND_CPU", 2, [])]
    assert re.search("a GPU is visible.*pip install onnxruntime-gpu", server.log)
    assert "gpu_execution_accelerator has no effect on the CPU" in server.log
    assert "pip install onnxruntime-openvino" in server.log


def test_a_missing_cudnn_is_named(serve, repository, tmp_path_factory):
    repository.add_onnx("m", onnx_models.scale(2))
    server = serve(repository, install(tmp_path_factory.mktemp("site")), env=GPUS)
    assert re.search(r"a GPU is visible.*libcudnn.so.9.*onnxruntime-gpu\[cuda,cudnn\]", server.log)
    assert infer(server.client("http"), "m", ROWS)["OUTPUT0"].tolist() == [[2] * 4]


def test_a_missing_tensorrt_fails_the_model(repository, tmp_path_factory):
    runtime = install(tmp_path_factory.mktemp("site"), "nvidia/cudnn/lib/libcudnn.so.9")
    repository.add_onnx("m", onnx_models.scale(2), accelerated(accelerator("tensorrt")))
    log = serve_and_fail(repository, runtime, env=GPUS).log
    assert re.search("libnvinfer.so.10.*pip install tensorrt", log)
