"""config.pbtxt as users meet it: auto-complete, encodings, warnings and mistakes."""

import numpy as np
import onnx
import pytest
from google.protobuf import json_format
from tritonclient.grpc.model_config_pb2 import ModelConfig

from harness import infer, onnx_models, serve_and_fail
from harness.models.onnx_models import graph, node, tensor

CLEAN = """\
platform: "onnxruntime_onnx"
max_batch_size: 8
input [
  {
    name: "INPUT0"
    data_type: TYPE_FP32
    dims: [ 4 ]
  }
]
output [
  {
    name: "OUTPUT0"
    data_type: TYPE_FP32
    dims: [ 4 ]
  }
]
"""
CHINESE = "# 模型配置：“输入”，输出\n" + CLEAN.replace("\n", " # 说明\n")
VARIANTS = {
    "bom": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace("  ", "\t"),
    "chinese": CHINESE,
    "gbk": CHINESE.encode("gbk"),
    "notepad": "\ufeff" + CHINESE.replace("\n", "\r\n"),
    "alias": CLEAN.replace("onnxruntime_onnx", "onnxruntime"),
}
UNUSED = """\
instance_group [{ host_policy: "a" }, { host_policy: "b" }]
response_cache { enable: true }
"""


def scalar_model():
    return graph(
        [node("Mul", ["x", "k"], ["y"]), node("ReduceSum", ["y"], ["total"], keepdims=0)],
        [tensor("x", "FP32", [3]), tensor("k", "FP32", [])],
        [tensor("y", "FP32", [3]), tensor("total", "FP32", [])],
    )


def sequence_model():
    """Like a scikit-learn classifier, it has an output that is not a tensor."""
    pieces = onnx.helper.make_tensor_sequence_value_info("pieces", onnx.TensorProto.FLOAT, None)
    return graph(
        [node("Identity", ["x"], ["y"]), node("SequenceConstruct", ["x"], ["pieces"])],
        [tensor("x", "FP32", [-1, 2])],
        [tensor("y", "FP32", [-1, 2]), pieces],
    )


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    for name, config in {"clean": CLEAN, "unused": CLEAN + UNUSED, **VARIANTS}.items():
        module_repository.add_onnx(name, onnx_models.identity(), config)
    module_repository.add_onnx("bare", onnx_models.add_sub("INT64", (-1, 2, -1)))
    module_repository.add_onnx("fixed", onnx_models.identity(shape=(1, 4)))
    module_repository.add_onnx("flat", onnx_models.identity(shape=(-1,)))
    module_repository.add_onnx("scalar", scalar_model())
    module_repository.add_onnx("sequence", sequence_model())
    module_repository.add_onnx("partial", onnx_models.identity(), "max_batch_size: 32")
    return module_serve(module_repository)


def config_of(server, name):
    return server.get(f"/v2/models/{name}/config").ok()


def shapes(tensors):
    return [(each["name"], each["data_type"], each["dims"]) for each in tensors]


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_read_like_a_clean_file(server, name):
    expected = config_of(server, "clean") | {"name": name}
    expected["instance_group"][0]["name"] = name
    assert config_of(server, name) == expected


def test_both_protocols_give_the_same_config(server):
    over_http = json_format.ParseDict(config_of(server, "bare"), ModelConfig())
    assert server.grpc_client().get_model_config("bare").config == over_http


def test_a_bare_model_that_can_batch(server):
    config = config_of(server, "bare")
    assert (config["backend"], config["platform"]) == ("onnxruntime", "onnxruntime_onnx")
    assert config["max_batch_size"] == 4
    assert config["dynamic_batching"]["preferred_batch_size"] == [4]
    assert shapes(config["input"]) == [(f"INPUT{n}", "TYPE_INT64", [2, -1]) for n in (0, 1)]
    assert shapes(config["output"]) == [(f"OUTPUT{n}", "TYPE_INT64", [2, -1]) for n in (0, 1)]
    assert [(g["kind"], g["count"]) for g in config["instance_group"]] == [("KIND_CPU", 2)]


def test_a_bare_model_that_cannot_batch(server):
    config = config_of(server, "fixed")
    assert config["max_batch_size"] == 0
    assert "dynamic_batching" not in config
    assert shapes(config["input"]) == [("INPUT0", "TYPE_FP32", [1, 4])]


def test_a_partial_config_is_completed_and_a_whole_one_is_not(server):
    config = config_of(server, "partial")
    assert config["dynamic_batching"]["preferred_batch_size"] == [32]
    assert shapes(config["input"]) == [("INPUT0", "TYPE_FP32", [4])]
    assert "dynamic_batching" not in config_of(server, "clean")


def test_a_tensor_with_only_a_batch_dimension(server):
    (config,) = config_of(server, "flat")["input"]
    assert (config["dims"], config["reshape"]) == ([1], {"shape": []})
    column = np.array([[1], [2], [3]], np.float32)
    assert infer(server.http_client(), "flat", {"INPUT0": column})["OUTPUT0"].tolist() == [
        [1],
        [2],
        [3],
    ]


def test_scalars_have_dims_of_one(server):
    inputs = {"x": np.array([1, 2, 3], np.float32), "k": np.array([2], np.float32)}
    outputs = infer(server.http_client(), "scalar", inputs)
    assert (outputs["y"].tolist(), outputs["total"].tolist()) == ([2, 4, 6], [12])


def test_an_output_that_is_no_tensor_is_left_out(server):
    assert shapes(config_of(server, "sequence")["output"]) == [("y", "TYPE_FP32", [2])]
    assert "output 'pieces' is a sequence" in server.log


def test_each_unused_field_warns_once(server):
    warnings = [line for line in server.log.splitlines() if "has no effect on this" in line]
    assert len(warnings) == 2
    assert "unused/config.pbtxt:17: instance_group.host_policy" in server.log
    assert "unused/config.pbtxt:18: response_cache.enable" in server.log


def test_gpu_fallback_runs_a_gpu_config_on_the_cpu(serve, repository):
    repository.add_onnx("m", onnx_models.identity(), CLEAN + "instance_group { kind: KIND_GPU }")
    server = serve(repository, "--gpu-fallback=cpu")
    assert config_of(server, "m")["instance_group"][0]["kind"] == "KIND_CPU"
    assert "config.pbtxt:17: KIND_GPU runs on the CPU" in server.log


def edited(old, new):
    return CLEAN.replace(old, new, 1)


MISTAKES = {
    "batch in dims": (edited("4", "-1, 4"), 7, "batch dimension is implied, so write dims: [4]"),
    "no batch": (edited("8", "0"), 7, "write dims: [-1,4], or set max_batch_size"),
    "name": (edited("INPUT0", "input"), 5, "its inputs are 'INPUT0'"),
    "type": (edited("FP32", "INT32"), 6, "write data_type: TYPE_FP32"),
    "folder": (CLEAN + 'name: "other"', 17, 'write name: "m"'),
    "field": (edited("max_batch_size", "max_batchsize"), 2, "did you mean 'max_batch_size'?"),
    "level": (CLEAN + "preferred_batch_size: 4", 17, "belongs in dynamic_batching {"),
    "colon": (edited("dims:", "dims\uff1a"), 7, "replace it with the ASCII ':'"),
    "gpu": (CLEAN + "instance_group { kind: KIND_GPU }", 17, "--gpu-fallback=cpu"),
    "labels": (CLEAN[:-4] + 'label_filename: "a.txt" }]', 15, "beside config.pbtxt"),
}


def assert_refused(repository, model, config, line, fix):
    folder = repository.add_onnx("m", model, config)
    log = serve_and_fail(repository).log
    assert any(f"{folder}/config.pbtxt:{line}:" in e and fix in e for e in log.splitlines()), log


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gives_file_line_and_fix(repository, mistake):
    assert_refused(repository, onnx_models.identity(), *MISTAKES[mistake])


def test_batching_a_model_that_cannot(repository):
    model = onnx_models.identity(shape=(1, 4))
    assert_refused(repository, model, CLEAN, 2, "write max_batch_size: 0 and dims: [1,4]")


def test_leaving_out_an_input(repository):
    fix = 'add input { name: "INPUT1" data_type: TYPE_FP32 dims: [4] }'
    assert_refused(repository, onnx_models.add_sub(), CLEAN, 3, fix)
