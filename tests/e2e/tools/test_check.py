"""`thalassa check` really loads models, and lists every problem with its file, line and fix."""

import json
import re
import shutil

import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2

from harness import ROOT, onnx_models, tensor_config
from harness.commands import run_tool
from harness.models import python_models

IRIS = ROOT / "examples/models/iris"


def check(*arguments):
    return run_tool("check", *arguments)


def problems_of(*arguments):
    result = check("--json", *arguments)
    report = json.loads(result.stdout)
    assert result.returncode == (0 if report["ok"] else 1)
    return {model["name"]: model["problems"] for model in report["models"]}


def lines_of(problems):
    return sorted(int(re.search(r"config\.pbtxt:(\d+)", each)[1]) for each in problems)


@pytest.mark.parametrize("path", [IRIS.parent, IRIS, IRIS / "1/model.onnx"])
def test_a_repository_a_folder_or_a_file_passes(path):
    result = check(path)
    assert result.returncode == 0
    assert ": ok, version 1\n" in result.stdout
    assert result.stdout.endswith(" 0 problems, 0 warnings\n")


def test_every_model_is_reported(repository):
    repository.add_identity("good")
    repository.add_identity("typo", extra="dynamic_batchin {}")
    repository.add("damaged", "", version_files={"model.onnx": b"not a model"})
    repository.add_python("raises", "import no_such_package\n", python_models.config())
    result = check(repository.path)
    assert result.returncode == 1
    assert "good: ok, version 1\n" in result.stdout
    assert re.search(r"error: \S+typo/config.pbtxt:\d+:\d+: .*dynamic_batching", result.stdout)
    assert "damaged/1/model.onnx" in result.stdout
    assert "no_such_package" in result.stdout
    assert result.stdout.endswith("4 models, 3 problems, 0 warnings\n")


def test_independent_problems_of_one_config_come_together(repository):
    config = """name: "other"
        backend: "identity" max_batch_size: 4
        input { name: "INPUT0" data_type: TYPE_FP32 dims: [0] }
        output { name: "OUTPUT0" data_type: TYPE_FP32 dims: [4] reshape { shape: [5] } }
        dynamic_batching { preferred_batch_size: [8] }
        instance_group { kind: KIND_GPU }
        version_policy { specific {} }"""
    repository.add("many", config)
    assert lines_of(problems_of(repository.path)["many"]) == [1, 3, 4, 5, 6, 7]


def test_every_disagreement_with_the_model_file(repository):
    config = """max_batch_size: 4
        input { name: "measurements" data_type: TYPE_INT32
                dims: [5] }
        output { name: "probabilities" data_type: TYPE_FP64 dims: [3] }
        dynamic_batching { preferred_batch_size: [8] }"""
    repository.add_onnx("iris", IRIS / "1/model.onnx", config)
    problems = problems_of(repository.path)["iris"]
    assert lines_of(problems) == [2, 3, 4, 5]
    assert problems[1].endswith("write dims: [4]")


def test_a_missing_model_file_does_not_hide_the_config(repository):
    config = python_models.config() + "\nmax_batch_size: 2 dynamic_batching { priority_levels: 2 }"
    repository.add("empty", 'backend: "python"\n' + config)
    missing, priority = problems_of(repository.path)["empty"]
    assert "model.py" in missing
    assert "default_priority_level" in priority


def test_an_ensemble_does_not_repeat_its_step(repository):
    repository.add_identity("bad", dims=[0])
    step = 'model_name: "bad" input_map { key: "INPUT0" value: "IN" } '
    step += 'output_map { key: "OUTPUT0" value: "OUT" } model_version: -1'
    tensors = tensor_config("input", "IN", "FP32", [1]) + tensor_config(
        "output", "OUT", "FP32", [1]
    )
    repository.add(
        "chain", f'platform: "ensemble" {tensors} ensemble_scheduling {{ step {{ {step} }} }}'
    )
    problems = problems_of(repository.path)
    assert (len(problems["bad"]), len(problems["chain"])) == (2, 1)
    assert "fix that first" in problems["chain"][0]


def test_flags_that_affect_loading_and_warnings(repository):
    repository.add_identity("gpu", extra="instance_group { kind: KIND_GPU }")
    assert "--gpu-fallback=cpu" in problems_of(repository.path)["gpu"][0]
    result = check(repository.path, "--gpu-fallback=cpu")
    assert result.returncode == 0
    assert re.search(r"warning: \S+config.pbtxt:\d+: KIND_GPU runs on the CPU", result.stdout)
    assert result.stdout.endswith("1 model, 0 problems, 1 warning\n")


def test_the_printed_config_is_the_served_one_and_reads_back(repository, serve):
    repository.add_onnx("sum", onnx_models.add_sub(), None)
    flag = "--backend-config=default-max-batch-size=7"
    printed = check(repository.path, "--print-config", flag).stdout
    served = serve(repository, flag).grpc_client().get_model_config("sum").config
    assert served.max_batch_size == 7
    assert text_format.Parse(printed, model_config_pb2.ModelConfig()) == served
    repository.write("sum/config.pbtxt", printed)
    strict = check(repository.path, "--print-config", "--disable-auto-complete-config")
    assert (strict.returncode, strict.stdout) == (0, printed)


def test_what_a_model_prints_stays_out_of_the_config(repository):
    source = "print('hello', flush=True)\n" + python_models.source(
        "def execute(self, requests): ..."
    )
    repository.add_python("loud", source, python_models.config())
    shutil.copytree(IRIS, repository.path / "iris")
    result = check(repository.path, "--print-config")
    assert result.returncode == 0
    assert "hello" in result.stderr
    assert "hello" not in result.stdout
    assert re.findall(r"^# (.*)", result.stdout, re.M) == ["iris/config.pbtxt", "loud/config.pbtxt"]


def test_nothing_to_check_is_a_problem(tmp_path):
    for arguments, words in [
        ([tmp_path], "there is no model to check"),
        ([tmp_path / "absent"], "absent"),
        ([], "name what to check"),
        ([tmp_path, "--http-port=1"], "there is no flag --http-port"),
    ]:
        result = check(*arguments)
        assert result.returncode == 1
        assert words in result.stdout + result.stderr


@pytest.mark.parametrize("flag", ["-h", "--help"])
def test_help(flag):
    text = check(flag).stdout
    for word in ["Examples", "--print-config", "--python", "--backend-directory"]:
        assert word in text
