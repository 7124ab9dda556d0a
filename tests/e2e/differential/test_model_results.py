"""What a model returns or raises, and how that reaches the client."""

import pytest

from harness import tensor_config

from .questions import Failure, add_python, binary_infer, grpc_infer, infer, strings

pytestmark = pytest.mark.full

OUTPUTS = [
    "OUT=ONES",
    "OUT=np.arange(6, dtype=np.uint8).reshape(1, 2, 3)",
    "OUT=np.array([-5], np.int16)",
    "OUT=np.array([0.1])",
    "OUT=np.array([True])",
    "OUT=np.array(1.5, np.float32)",
    "OUT=np.ones((2, 0), np.float32)",
    "OUT=np.arange(6, dtype=np.int32).reshape(2, 3).T",
    "OUT=np.arange(6, dtype=np.int64)[::-2]",
    "OUT=np.array([[b'a', b'long\\0']], np.bytes_)",
    "OUT=np.array([b'a\\0', 'é', 7, None], object)",
    "OUT=np.array([[b'a', b'b'], [b'c', b'd']], object).T",
    "OUT=np.array(b'scalar', object)",
    "OUT=np.array([], object)",
    "SHAPED=np.ones((2, 2), np.float32)",
    "SHAPED=np.ones(4, np.int8), OUT=ONES",
    "OUT=ONES, UNDECLARED=ONES",
    "",
]
FAULTS = [
    "[]",
    "[7]",
    "response(OUT=ONES)",
    "[response(OUT=ONES)] * 2",
    "[response(OUT=np.array(['unicode']))]",
    "[response(OUT=np.array([1j]))]",
    "[response(OUT=[1.0])]",
]
CODES = "UNKNOWN INTERNAL NOT_FOUND INVALID_ARG UNAVAILABLE UNSUPPORTED ALREADY_EXISTS CANCELLED"
ERRORS = [
    "throw(ValueError)",
    "throw(pb_utils.TritonModelException)",
    "[failure()]",
    *[f"[failure(pb_utils.TritonError.{code})]" for code in CODES.split()],
    '[pb_utils.InferenceResponse([pb_utils.Tensor("OUT", ONES)], failure().error())]',
]
SENT = "send(request, (response(OUT=ONES), FINAL))"
CASES = [*[f"[response({each})]" for each in OUTPUTS], *FAULTS, *ERRORS, SENT]


def add_models(repository):
    config = tensor_config("input", "CASE", "BYTES", [1])
    config += tensor_config("output", "OUT", "FP32", [2])
    config += tensor_config("output", "SHAPED", "FP32", [4], "reshape { shape: [2, 2] }")
    add_python(repository, "results", "cases", config, cases=CASES)


@pytest.mark.parametrize("outputs", OUTPUTS)
def test_outputs_keep_their_own_type_and_shape(pair, outputs):
    case = {"CASE": strings(f"[response({outputs})]")}
    for question in (grpc_infer, binary_infer, lambda *given: infer("http", *given)):
        assert pair.agree(question("results", case))["model_name"] == "results"


@pytest.mark.parametrize("case", FAULTS)
def test_a_bad_result_fails_the_request(pair, protocol, case):
    answer = pair.agree(infer(protocol, "results", {"CASE": strings(case)}))
    assert answer == Failure({"http": 500, "grpc": "INTERNAL"}[protocol])


@pytest.mark.parametrize("case", ERRORS)
def test_errors_keep_their_code_and_words(pair, protocol, case):
    question = infer(protocol, "results", {"CASE": strings(case)}, saying="the model's words")
    assert pair.agree(question).said


def test_a_sender_may_answer_in_place_of_the_result(pair, protocol):
    assert pair.agree(infer(protocol, "results", {"CASE": strings(SENT)}))["outputs"]
