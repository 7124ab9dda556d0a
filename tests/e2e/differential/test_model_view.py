"""What reaches a model: its arguments, tensors, ids, parameters and batches."""

import json
from base64 import b64decode
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from harness import tensor_config

from .questions import Failure, add_python, field, grpc_infer, infer, json_infer, strings

pytestmark = pytest.mark.full

TENSORS = (
    "max_batch_size: 4\n"
    + tensor_config("input", "TEXT", "BYTES", [1], "reshape { shape: [] }")
    + tensor_config("input", "GRID", "INT32", [4], "reshape { shape: [2, 2] } optional: true")
    + tensor_config("input", "ANY", "FP64", [-1, -1], "optional: true")
    + tensor_config("output", "REPORT", "BYTES", [1])
    + tensor_config("output", "UNUSED", "FP32", [1])
)
TEXT = {"TEXT": strings(["é"])}


def add_models(repository):
    add_python(repository, "probe", "probe", TENSORS, versions=[3])
    batching = "dynamic_batching { max_queue_delay_microseconds: 20000000 }"
    add_python(repository, "batching_probe", "probe", TENSORS + batching)


def report(answer):
    if "raw_output_contents" in answer:
        return json.loads(b64decode(answer["raw_output_contents"][0])[4:])
    return json.loads(answer["outputs"][0]["data"][0])


def seen(question):
    """The report, without what is the same for every request."""
    return field(question, report, lambda all_of_it: all_of_it | {"args": None})


def test_arguments_of_initialize(pair):
    args = pair.agree(field(json_infer("probe", TEXT), report, "args"))
    assert args["model_version"] == "3"


def test_reshaped_and_optional_inputs(pair, protocol):
    assert pair.agree(seen(infer(protocol, "probe", TEXT)))["inputs"].keys() == {"TEXT"}
    arrays = {
        "TEXT": strings(["a"], [""]),
        "GRID": np.arange(8, dtype=np.int32).reshape(2, 4),
        "ANY": np.ones((2, 0, 3)),
    }
    assert pair.agree(seen(infer(protocol, "probe", arrays)))["inputs"]["GRID"]["shape"] == [
        2,
        2,
        2,
    ]


def test_inputs_need_one_batch_size(pair, protocol):
    arrays = TEXT | {"GRID": np.ones((2, 4), np.int32)}
    assert isinstance(pair.agree(infer(protocol, "probe", arrays)), Failure)


def test_id_and_requested_outputs(pair, protocol):
    question = infer(protocol, "probe", TEXT, id="first é", outputs=[{"name": "REPORT"}])
    assert pair.agree(seen(question))["outputs"] == ["REPORT"]
    assert pair.agree(field(question, "id")) == "first é"


@pytest.mark.parametrize(
    "parameters",
    [
        {"text": 'é"\n', "number": -7, "flag": True},
        {"fraction": 0.25},
        {"sequence_id": 7, "sequence_start": True},
        {"sequence_id": "seven", "sequence_end": True},
        {"priority": 1, "timeout": 20_000_000},
    ],
    ids=" ".join,
)
def test_parameters(pair, protocol, parameters):
    assert pair.agree(seen(infer(protocol, "probe", TEXT, parameters=parameters)))["inputs"]


def test_forwarded_headers(pair):
    headers = {"x-pass-user": "someone", "x-other": "no"}
    for question in (
        json_infer("probe", TEXT, headers=headers),
        grpc_infer("probe", TEXT, metadata=list(headers.items())),
    ):
        assert pair.agree(seen(question))["parameters"] == {"x-pass-user": "someone"}


def test_a_batch_is_a_list_of_whole_requests(pair, protocol):
    rows = [strings(["a"]), strings(["b"], ["c"]), strings(["d"])]
    questions = [seen(infer(protocol, "batching_probe", {"TEXT": each})) for each in rows]

    def together(server):
        with ThreadPoolExecutor(len(questions)) as pool:
            return list(pool.map(lambda question: question(server), questions))

    assert [each["requests"] for each in pair.agree(together)] == [3, 3, 3]
