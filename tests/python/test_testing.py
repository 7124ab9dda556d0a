"""thalassa.testing, used as a model's author uses it."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import triton_python_backend_utils as pb_utils
from harness import ROOT, THALASSA
from thalassa.testing import InferenceError, load_model

PRELUDE = """
import asyncio, json, threading
import numpy as np
import triton_python_backend_utils as pb_utils

FINAL = pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL

def value(request):
    return pb_utils.get_input_tensor_by_name(request, "IN").as_numpy()

def answer(array, **options):
    return pb_utils.InferenceResponse([pb_utils.Tensor("OUT", np.asarray(array))], **options)

def call(model, request):
    return pb_utils.InferenceRequest(
        model_name=model, inputs=request.inputs(), requested_output_names=["OUT"])

class TritonPythonModel:
"""
CONFIG = """
input [{ name: "IN" data_type: TYPE_INT32 dims: [-1] }]
output [{ name: "OUT" data_type: TYPE_INT32 dims: [-1] }]
"""
DECOUPLED = CONFIG + "model_transaction_policy { decoupled: true }"
DOUBLE = """
    def execute(self, requests):
        return [answer(value(request) * 2) for request in requests]
"""
COUNT = """
    async def execute(self, requests):
        sender = requests[0].get_response_sender()
        for n in range(value(requests[0])[0]):
            sender.send(answer([n]))
            await asyncio.sleep(0)
        sender.send(flags=FINAL)
"""


@pytest.fixture(autouse=True)
def the_build_is_on_the_path(monkeypatch):
    monkeypatch.setenv("PATH", str(THALASSA.parent), prepend=os.pathsep)


@pytest.fixture
def write(tmp_path):
    def write_model(methods, config=CONFIG, name="m", version=1):
        (tmp_path / name / str(version)).mkdir(parents=True)
        source = PRELUDE + textwrap.indent(textwrap.dedent(methods), "    ")
        (tmp_path / name / str(version) / "model.py").write_text(source)
        (tmp_path / name / "config.pbtxt").write_text(config)
        return tmp_path / name

    return write_model


@pytest.mark.parametrize("inside", ["", "1", "1/model.py"])
def test_a_folder_a_version_or_a_file_loads(write, inside):
    with load_model(write(DOUBLE) / inside) as model:
        outputs = model.infer({"IN": [1, 2]})
    np.testing.assert_array_equal(outputs["OUT"], np.array([2, 4], np.int32), strict=True)


def test_a_lone_file_needs_no_config(tmp_path):
    (tmp_path / "double.py").write_text(PRELUDE + DOUBLE)
    with load_model(tmp_path / "double.py") as model:
        assert model.infer({"IN": np.array([1.5])})["OUT"].tolist() == [3]


def test_every_hook_runs(write):
    methods = """
        @staticmethod
        def auto_complete_config(config):
            config.set_max_batch_size(4)
            return config

        def initialize(self, args):
            self.args, self.directory, self.finalized = args, pb_utils.get_model_dir(), False
            self.family = pb_utils.MetricFamily("rows", "", pb_utils.MetricFamily.COUNTER)
            self.rows = self.family.Metric({"kind": "all"})

        async def execute(self, requests):
            self.rows.increment(len(requests))
            return [answer(value(r), parameters=json.loads(r.parameters())) for r in requests]

        async def is_ready(self):
            return False

        def finalize(self):
            self.finalized = True
    """
    write("pass", version=2)
    folder = write(methods, version=10)
    with load_model(folder, config={"parameters": {"p": {"string_value": "v"}}}) as model:
        requests = [model.request({"IN": [[n]]}, parameters={"n": n}) for n in (1, 2)]
        assert [each.parameters() for each in model.execute(requests)] == ['{"n":1}', '{"n":2}']
        assert (model.metric("rows", kind="all"), model.is_ready()) == (2, False)
    assert model.instance.finalized
    assert model.instance.directory == str(folder / "10")
    assert model.instance.args["model_repository"] == str(folder)
    assert '"max_batch_size": 4' in model.instance.args["model_config"]
    assert '"string_value": "v"' in model.instance.args["model_config"]


def test_inputs_and_outputs_are_treated_as_the_server_treats_them(write):
    tensor = "data_type: TYPE_STRING dims: [1] reshape: { shape: [] }"
    config = f'max_batch_size: 2 input {{ name: "IN" {tensor} }} output {{ name: "OUT" {tensor} }}'
    methods = """
        def execute(self, requests):
            self.seen = value(requests[0])
            return [answer(np.array([each.decode().upper() for each in self.seen], object))]
    """
    with load_model(write(methods, config)) as model:
        assert model.infer({"IN": [["é"], ["b"]]})["OUT"].tolist() == [["É".encode()], [b"B"]]
        assert model.instance.seen.tolist() == ["é".encode(), b"b"]
        for inputs, words in [
            ({"IN": ["a"]}, r"TYPE_STRING \[-1, 1\]"),
            ({"IN": np.ones((1, 1))}, "TYPE_FP64"),
            ({"IN": [["a"]] * 3}, "1 to 2 rows"),
            ({"WRONG": [["a"]]}, r"takes the inputs \['IN'\]"),
        ]:
            with pytest.raises(ValueError, match=words):
                model.infer(inputs)


@pytest.mark.parametrize("config", [CONFIG, DECOUPLED], ids=["unary", "decoupled"])
def test_errors_and_exceptions_reach_the_test(write, config):
    methods = """
        def execute(self, requests):
            1 // int(value(requests[0])[0])
            error = pb_utils.TritonError("too big", pb_utils.TritonError.INVALID_ARG)
            requests[0].get_response_sender().send(answer([1], error=error), FINAL)
    """
    with load_model(write(methods, config)) as model:
        run = model.infer if config == CONFIG else lambda inputs: list(model.stream(inputs))
        with pytest.raises(ZeroDivisionError):
            run({"IN": [0]})
        with pytest.raises(InferenceError, match="too big") as failure:
            run({"IN": [1]})
    assert failure.value.code == pb_utils.TritonError.INVALID_ARG


def test_a_stream_works_from_a_test_that_has_its_own_loop(write):
    async def test():
        with load_model(write(COUNT, DECOUPLED)) as model:
            return [outputs["OUT"][0] for outputs in model.stream({"IN": [3]})]

    assert asyncio.run(test()) == [0, 1, 2]


def test_leaving_a_stream_cancels_it_and_a_silent_one_times_out(write):
    methods = """
        def execute(self, requests):
            self.sender = requests[0].get_response_sender()
            self.sender.send(answer([1]))
    """
    folder = write(methods, DECOUPLED)
    with load_model(folder) as model:
        stream = model.stream({"IN": [1]})
        next(stream)
        assert not model.instance.sender.is_cancelled()
        stream.close()
        assert model.instance.sender.is_cancelled()
    with (
        load_model(folder, timeout=0.1) as model,
        pytest.raises(TimeoutError, match="COMPLETE_FINAL"),
    ):
        list(model.stream({"IN": [1]}))


@pytest.mark.parametrize(
    ("config", "sends", "words"),
    [
        (DECOUPLED, "send()", "Pass a response"),
        (DECOUPLED, "send(answer([1]), 2)", "flags must be"),
        (DECOUPLED, "send(flags=FINAL); send(answer([1]))", "closed"),
        (CONFIG, "send(flags=FINAL)", "before sending a response"),
        (CONFIG, "send(answer([1])); send(answer([2]))", "more than one response"),
    ],
)
def test_the_rules_of_a_sender(write, config, sends, words):
    methods = f"""
        def execute(self, requests):
            send = requests[0].get_response_sender().send
            {sends}
    """
    with (
        load_model(write(methods, config)) as model,
        pytest.raises(pb_utils.TritonModelException, match=words),
    ):
        model.instance.execute([model.request({"IN": [1]})])


@pytest.mark.parametrize("how", ["exec()", "async_exec()"])
def test_calls_reach_fakes_and_other_open_models(write, how):
    methods = f"""
        async def execute(self, requests):
            target = json.loads(requests[0].parameters())["target"]
            return [{"await" * ("async" in how)} call(target, requests[0]).{how}]
    """
    fakes = {"negate": lambda inputs: {"OUT": -inputs["IN"]}, "broken": lambda inputs: 1 // 0}
    with (
        load_model(write(DOUBLE, name="double")),
        load_model(write(COUNT, DECOUPLED, name="count")),
        load_model(write(methods), fakes=fakes) as model,
    ):

        def through(target):
            return model.infer({"IN": [3]}, parameters={"target": target})["OUT"].tolist()

        assert (through("negate"), through("double")) == ([-3], [6])
        for target, words in [("broken", "ZeroDiv"), ("absent", "fakes="), ("count", "decoupled")]:
            with pytest.raises(InferenceError, match=words):
                through(target)


@pytest.mark.parametrize("target", ["count", "fake"])
def test_a_streaming_call_can_be_read_both_ways_and_replayed(write, target):
    methods = f"""
        async def execute(self, requests):
            responses = await call("{target}", requests[0]).async_exec(decoupled=True)
            seen = [each async for each in responses] + list(responses)
            return [answer([t.as_numpy()[0] for each in seen for t in each.output_tensors()])]
    """
    fakes = {"fake": lambda inputs: ({"OUT": [n]} for n in range(inputs["IN"][0]))}
    with (
        load_model(write(COUNT, DECOUPLED, name="count")),
        load_model(write(methods), fakes=fakes) as model,
    ):
        assert model.infer({"IN": [2]})["OUT"].tolist() == [0, 1, 0, 1]


def test_a_failed_initialize_leaves_nothing_behind(write):
    methods = """
        def initialize(self, args):
            pb_utils.InferenceRequest(model_name="x", inputs=[], requested_output_names=[]).exec()
    """
    path = list(sys.path)
    with pytest.raises(pb_utils.TritonModelException, match="initialize"):
        load_model(write(methods))
    assert (sys.path, pb_utils._runtime.current) == (path, None)


def test_models_with_modules_of_the_same_name_stay_apart(write):
    methods = """
        import helper
        from . import sibling

        def execute(self, requests):
            return [answer([self.helper.N, self.sibling.N])]
    """
    for n, name in enumerate("ab"):
        folder = write(methods, name=name)
        (folder / "helper.py").write_text(f"N = {n}")
        (folder / "1/sibling.py").write_text(f"N = {n}")
    with load_model(folder.parent / "a") as a, load_model(folder.parent / "b") as b:
        assert [each.infer({"IN": [0]})["OUT"].tolist() for each in (a, b)] == [[0, 0], [1, 1]]
    assert "helper" not in sys.modules


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_syntax_of_config_pbtxt(write, encoding):
    text = r"""
        name: "a#" 'é\n\303\251'  # a comment
        input { name: "A", dims: 1 dims: -1; optional: true }
        input: [ < name: "B" dims: [2, 3] >, { } ]
        parameters: { key: "k" value: { string_value: "v" } }
        model_metrics { metric_control { histogram_options { buckets: 1e-1 } } }
    """
    folder = write(DOUBLE)
    (folder / "config.pbtxt").write_text(text, encoding)
    with load_model(folder) as model:
        config = model.config
    assert config["name"] == "a#é\né"
    assert [(each["name"], each["dims"], each["optional"]) for each in config["input"]] == [
        ("A", [1, -1], True),
        ("B", [2, 3], False),
        ("", [], False),
    ]
    assert config["parameters"] == {"k": {"string_value": "v"}}
    assert config["model_metrics"]["metric_control"][0]["histogram_options"]["buckets"] == [0.1]


def test_a_checkout_uses_its_own_build_and_imports_the_model_once(write, tmp_path):
    folder = write(DOUBLE + "    print('imported')")
    checkout = tmp_path / "checkout"
    shutil.copytree(ROOT / "python", checkout / "python")

    def load():
        script = f"from thalassa.testing import load_model; load_model({str(folder)!r}).close()"
        options = {"cwd": checkout / "python", "env": {**os.environ, "PATH": ""}, "text": True}
        return subprocess.run([sys.executable, "-c", script], capture_output=True, **options)

    assert "found no `thalassa` program" in load().stderr
    (checkout / "build/bin").mkdir(parents=True)
    (checkout / "build/bin/thalassa").symlink_to(THALASSA)
    result = load()
    assert (result.returncode, result.stdout, result.stderr) == (0, "imported\n", "")


@pytest.mark.parametrize("text", ["input {", "dims: [1 2]", "name:", 'name: "a', "}", "a: [1,"])
def test_a_broken_config_is_named(write, text):
    with pytest.raises(ValueError, match=r"config\.pbtxt:1:\d+: "):
        load_model(write(DOUBLE, text))


def test_the_examples_in_the_manual_work(tmp_path, monkeypatch):
    manual = (Path(__file__).resolve().parents[2] / "docs/guides/python.md").read_text()
    files = re.findall(r"```\w*\n# (\S+)\n(.*?)```", manual, re.S)
    for name, content in files:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(dict(files)["test_scale.py"], names)
    names["test_scale"]()
