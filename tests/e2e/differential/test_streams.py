"""gRPC streams, decoupled models and `generate`."""

import numpy as np
import pytest

from harness import tensor_config

from . import differences
from .questions import Failure, add_python, field, grpc_request, infer, post, stream, strings

pytestmark = pytest.mark.full

ONE = "send(request, (response(OUT=ONES[:1]), FINAL))"
TWO = "send(request, response(OUT=ONES), response(OUT=np.array([b'word'])), FINAL)"
NONE = "send(request, FINAL)"
FAILS = "send(request, (failure(pb_utils.TritonError.NOT_FOUND), FINAL))"
FAILS_LATE = "send(request, response(OUT=ONES), (failure(), FINAL))"
GOES_ON = "send(request, failure(), (response(OUT=ONES), FINAL))"
CASES = [ONE, TWO, NONE, FAILS, FAILS_LATE, GOES_ON, "throw(ValueError)"]
WORDS = "the model's words"


def add_models(repository):
    config = tensor_config("input", "CASE", "BYTES", [1])
    config += tensor_config("output", "OUT", "FP32", [-1])
    config += "model_transaction_policy { decoupled: true }"
    add_python(repository, "decoupled", "cases", config, cases=CASES)
    config = "max_batch_size: 4\n"
    for n, (datatype, dims) in enumerate([("BYTES", [1]), ("INT32", [-1, 2]), ("BOOL", [-1])]):
        config += tensor_config("input", f"INPUT{n}", datatype, dims, f"optional: {n > 0}")
        config += tensor_config("output", f"OUTPUT{n}", datatype, dims)
    add_python(repository, "talker", "echo", config)


def decoupled(case, **parameters):
    return grpc_request("decoupled", {"CASE": strings(case)}, id="7", parameters=parameters)


def talk(request_id, model="talker"):
    return grpc_request(model, {"INPUT0": strings([request_id])}, id=request_id)


@pytest.mark.parametrize("empty_final", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_responses_and_final_flags(pair, case, empty_final):
    request = decoupled(case, triton_enable_empty_final_response=empty_final)
    messages = pair.agree(stream(request, saying=WORDS))
    assert messages or (case, empty_final) == (NONE, False)


def test_an_error_may_close_the_stream(pair):
    question = stream(decoupled(FAILS), metadata=[("triton_grpc_error", "true")], saying=WORDS)
    assert pair.agree(question)[-1] == Failure("NOT_FOUND")


def test_plain_models_answer_in_order(pair):
    assert [each["id"] for each in pair.agree(stream(*map(talk, "abcd")))] == list("abcd")


def test_a_stream_outlives_a_refused_request(pair):
    refused = grpc_request("talker", {"INPUT0": np.ones(1)}, id="b")
    messages = pair.agree(stream(talk("a", "absent"), refused, talk("c")))
    assert ["error" in each for each in messages] == [True, True, False]


def test_a_decoupled_model_needs_a_stream(pair, protocol):
    answer = pair.agree(infer(protocol, "decoupled", {"CASE": strings(ONE)}))
    assert answer == Failure({"http": 501, "grpc": "UNIMPLEMENTED"}[protocol])


@pytest.mark.parametrize("route", ["generate", "generate_stream"])
@pytest.mark.parametrize("case", CASES)
def test_generate_from_a_decoupled_model(pair, route, case):
    question = post(f"/v2/models/decoupled/{route}", {"CASE": case})
    if route == "generate" and case in (TWO, NONE, FAILS_LATE):  # 200, with an error for a body.
        assert pair.agree(field(question, list)) == ["error"]
    else:
        pair.agree(question)


@pytest.mark.parametrize("route", ["generate", "versions/1/generate_stream"])
@pytest.mark.parametrize(
    "body",
    [
        {"INPUT0": "é\n"},
        {"INPUT0": ["a", "b"]},
        {"INPUT0": ["a"], "id": "7", "temperature": 1, "stream": False},
        {"INPUT0": "a", "INPUT1": [1, 2, 3, 4], "INPUT2": True},
        {"INPUT0": "a", "parameters": {"INPUT2": [True, False], "stop": "."}},
    ],
    ids=str,
)
def test_generate_maps_keys_to_tensors(pair, route, body):
    assert "OUTPUT0" in str(pair.agree(post(f"/v2/models/talker/{route}", body)))


@pytest.mark.parametrize(
    ("model", "body"),
    [
        ("absent", {}),
        ("talker", {}),
        ("talker", {"INPUT0": "a", "INPUT1": [1, 2, 3]}),
        ("talker", {"INPUT0": "a", "stop": ["."]}),
    ],
    ids=str,
)
def test_generate_refuses(pair, model, body):
    assert isinstance(pair.agree(post(f"/v2/models/{model}/generate", body)), Failure)


def test_generate_from_a_mistyped_value(pair):
    question = post("/v2/models/talker/generate", {"INPUT0": {"a": 1}})
    pair.differ(differences.BROKEN_JSON, question, triton=Failure(500), thalassa=Failure(400))
