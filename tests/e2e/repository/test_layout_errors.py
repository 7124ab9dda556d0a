"""The mistakes of a first repository: none passes in silence, and no advice leads astray."""

import pytest

from harness import ROOT, onnx_models, tensor_config
from harness.commands import run_tool
from harness.models import python_models
from harness.models.ensembles import ensemble, step

IRIS = ROOT / "examples/models/iris"
TENSORS = tensor_config("input", "INPUT0", "FP32", [-1]) + tensor_config(
    "output", "OUTPUT0", "FP32", [-1]
)
REQUEST = {"inputs": [{"name": "INPUT0", "datatype": "FP32", "shape": [1], "data": [1]}]}
ANSWERING = """
import triton_python_backend_utils as pb_utils

class TritonPythonModel:
    def execute(self, requests):
        rows = requests[0].inputs()[0].as_numpy()
        return [pb_utils.InferenceResponse({})]
"""
ECHO = ANSWERING.format("[pb_utils.Tensor('OUTPUT0', rows)]")
MODEL = onnx_models.scale(2)
WARMUP = """max_batch_size: 2 model_warmup { name: "w" batch_size: 1 inputs {
    key: "measurements" value { data_type: TYPE_FP32 dims: [1, 4] zero_data: true } } }"""
CONTROL = """input { name: "INPUT0" } sequence_batching { control_input {
    name: "START" control { kind: CONTROL_SEQUENCE_START int32_false_true: [0, 1] } } }"""


def check(path):
    return run_tool("check", path).stdout


@pytest.mark.parametrize(
    ("files", "path", "words"),
    [
        ({"m/1/model.onnx": MODEL, "m/1/config.pbtxt": ""}, "m", "move it up to the model's"),
        ({"m/1/model.onnx": MODEL, "m/config.pbtxt": ""}, "m/1", "looks like a version folder"),
        ({"m/config.pbtxt": "max_batch_size: 1"}, "m/config.pbtxt", "name the model's folder"),
        ({"m/1/model.onnx": MODEL, "m/2/.keep": ""}, "m", "m/2' holds nothing"),
        ({"m/1/weights.pth": "weights"}, "m", "m/1' holds weights.pth"),
        ({"models/m/1/model.onnx": MODEL}, ".", "but holds the model 'm'"),
        ({"yolo.v8/1/best.onnx": MODEL}, ".", "if 'best.onnx' is the model, rename it"),
        ({"m/1/model.py": ECHO}, "m", "has no inputs and no outputs"),
        ({"m/1/model.py": "\ndef broken(:"}, "m", "m/1/model.py(2): def broken(:"),
        ({"m/1/model.py": "open('words')", "m/1/words": ""}, "m", "os.path.dirname(__file__)"),
        ({"m/1/model.onnx": MODEL, "m/config.pbtxt": "max_batch_size: ${size}"}, "m", "template"),
        ({"m/1/model.onnx": MODEL, "m/config.pbtxt": CONTROL}, "m", "already has; remove this"),
        ({"m/1/model.onnx": IRIS / "1/model.onnx", "m/config.pbtxt": WARMUP}, "m", "out of dims"),
    ],
)
def test_the_cause_is_named(repository, files, path, words):
    for name, content in files.items():
        repository.write(name, content)
    assert words in check(repository.path / path)


def test_an_ensemble_checked_alone_is_not_offered_as_its_own_step(repository):
    repository.add_identity("bert")
    folder = repository.add("berts", ensemble(step("bert", "INPUT0", "OUTPUT0")))
    assert "check that whole repository" in check(folder)


def test_a_printed_config_with_a_cache_gets_no_warning(repository):
    folder = repository.add_onnx("m", MODEL, "response_cache { enable: true }")
    repository.write("m/config.pbtxt", run_tool("check", folder, "--print-config").stdout)
    assert check(folder).endswith("1 model, 0 problems, 0 warnings\n")


def test_a_cache_on_a_streaming_ensemble_gets_a_warning(repository):
    decoupled = python_models.config(
        "FP32", "FP32", extra="model_transaction_policy { decoupled: true }"
    )
    repository.add_python("words", ECHO, decoupled)
    words = step("words", {"IN": "INPUT0"}, {"OUT": "OUTPUT0"})
    repository.add("m", ensemble(words, extra="response_cache { enable: true }"))
    assert "no effect on an ensemble with a decoupled step" in check(repository.path)


def test_a_misspelt_output_is_reported_and_the_client_is_not_blamed(serve, repository):
    repository.add_python("typo", ECHO.replace("OUTPUT0", "output0"), TENSORS)
    repository.add_identity("echo")
    repository.add("m", ensemble(step("typo", "INPUT0", "t"), step("echo", "t", "OUTPUT0")))
    server = serve(repository)
    assert server.post("/v2/models/typo/infer", REQUEST).ok()["outputs"] == []
    error = server.post("/v2/models/m/infer", REQUEST).error
    assert "because step 1 ('typo') gave no output 'OUTPUT0'" in error
    assert server.log.count("gave output 'output0', which its config does not list") == 1


def test_a_state_is_no_misspelt_output(serve, repository):
    source = ANSWERING.format("[pb_utils.Tensor(name, rows) for name in ('OUTPUT0', 'NEXT')]")
    state = 'state { input_name: "LAST" output_name: "NEXT" data_type: TYPE_FP32 dims: [1] }'
    repository.add_python("m", source, f"{TENSORS} sequence_batching {{ {state} }}")
    server = serve(repository)
    start = {"parameters": {"sequence_id": 1, "sequence_start": True}}
    assert len(server.post("/v2/models/m/infer", REQUEST | start).ok()["outputs"]) == 1
    assert "does not list" not in server.log


def test_an_error_without_a_message_gets_one(serve, repository):
    source = ANSWERING.format("error=pb_utils.TritonError(str(TimeoutError()), 4)")
    repository.add_python("m", source, TENSORS)
    reply = serve(repository).post("/v2/models/m/infer", REQUEST)
    assert reply.status == 503
    assert "an error that has no message" in reply.error


def test_generate_is_not_told_to_send_the_sequence_id_that_it_sent(serve, repository):
    repository.add_identity("m", extra="sequence_batching {}")
    reply = serve(repository).post("/v2/models/m/generate", {"INPUT0": 1, "sequence_id": 7})
    assert "generate does not" in reply.error
