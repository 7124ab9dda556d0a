"""triton_python_backend_utils from inside a model, model-to-model calls included."""

import pytest

from harness import tensor_config

from . import differences
from .questions import add_python, field, json_infer, strings

pytestmark = pytest.mark.full

VALUES = [
    "pb_utils.get_input_tensor_by_name(request, 'ABSENT')",
    "pb_utils.get_output_tensor_by_name(response(A=ONES), 'A').shape()",
    "[type(request.requested_output_names()), type(request.inputs()), request.parameters()]",
    "request.trace().get_context()",
    "pb_utils.Tensor('A', np.array([b'a', b'bc'])).as_numpy().tolist()",
    "np.from_dlpack(pb_utils.Tensor('A', ONES)).tolist()",
    "pb_utils.Tensor.from_dlpack('A', pb_utils.Tensor('B', ONES).to_dlpack()).shape()",
    "tuple(map(int, pb_utils.Tensor('A', ONES).__dlpack_device__()))",
    "[np.dtype(pb_utils.triton_to_numpy_type(n)).str for n in range(1, 14)]",
    "[pb_utils.numpy_to_triton_type(t) for t in (np.uint8, np.float32, np.object_, np.bytes_)]",
    "sorted((k, np.dtype(v).str) for k, v in pb_utils.TRITON_STRING_TO_NUMPY.items())",
    "pb_utils.serialize_byte_tensor(np.array([b'a', 'é', 7], object))",
    "pb_utils.deserialize_bytes_tensor(b'\\1\\0\\0\\0a\\0\\0\\0\\0').tolist()",
    "[failure().has_error(), failure().error().message(), code_of(failure())]",
    "[response().has_error(), response().error(), response().output_tensors()]",
    "{n: int(getattr(pb_utils, n)) for n in dir(pb_utils) if n.startswith('TRITONSERVER_RE')}",
    "json.loads(call('callee', parameters={'a': 1, 'b': True, 'c': 'd'}).parameters())",
    "[(r.request_id(), r.correlation_id(), r.flags(), r.timeout()) for r in [call('callee')]]",
    "[pb_utils.is_model_ready('callee'), pb_utils.is_model_ready('callee', '9')]",
    "unpack(call('callee').exec())",
    "unpack(call('callee', outputs=[]).exec())",
    "unpack(call('callee', model_version=1, request_id='7', correlation_id='x').exec())",
    "unpack(call('callee', inputs={'INPUT0': ONES[:0]}).exec())",
    "unpack(awaited(call('callee')))",
    "drain(call('callee').exec(decoupled=True))",
]
RAISING = [
    "pb_utils.Tensor('', ONES)",
    "pb_utils.Tensor('A', np.array(['unicode']))",
    "pb_utils.Tensor('A', np.array([b'a'], object)).to_dlpack()",
    "pb_utils.Tensor.from_dlpack('A', np.ones((2, 3)).T)",
    "pb_utils.InferenceResponse([None])",
    "pb_utils.InferenceResponse(pb_utils.Tensor('A', ONES))",
    "pb_utils.InferenceRequest(model_name='callee')",
    "pb_utils.triton_string_to_numpy('FP32')",
    "call('callee', parameters={'list': []})",
]
# The oracle's worker can hang or die on a stream that is very fast or that ends in an error.
STREAMS = [
    "send(request, response(OUT=ONES), response(OUT=ONES * 2), FINAL, pause_s=0.05)",
    "send(request, (response(OUT=ONES), FINAL), pause_s=0.05)",
    "send(request, FINAL, pause_s=0.05)",
]
CALLS = [f"call('streamer', ['OUT'], {{'CASE': np.array([{case!r}], object)}})" for case in STREAMS]
VALUES += [f"drain({call}.exec(decoupled=True))" for call in CALLS]
VALUES += [f"drain(awaited({CALLS[0]}, decoupled=True))"]
REFUSED_LOAD = "pb_utils.load_model('callee')"
REFUSED_CALLS = [
    "unpack(call('absent').exec())",
    "unpack(call('callee', model_version=9).exec())",
    "unpack(call('callee', outputs=['ABSENT']).exec())",
    "unpack(call('callee', inputs={'INPUT0': np.ones(2)}).exec())",
    "unpack(call('callee', inputs={}).exec())",
    f"unpack({CALLS[0]}.exec())",
]
FAILS = "[failure(pb_utils.TritonError.NOT_FOUND)]"
FAILING_CALL = f"unpack(call('failer', ['OUT'], {{'CASE': np.array([{FAILS!r}], object)}}).exec())"


def add_models(repository):
    config = tensor_config("input", "CASE", "BYTES", [1])
    config += tensor_config("output", "OUT", "BYTES", [1])
    cases = [
        f"show(lambda: {each})"
        for each in [*VALUES, *RAISING, *REFUSED_CALLS, REFUSED_LOAD, FAILING_CALL]
    ]
    add_python(repository, "api", "cases", config, cases=cases)
    add_python(repository, "failer", "cases", config, cases=[FAILS])
    config += "model_transaction_policy { decoupled: true }"
    add_python(repository, "streamer", "cases", config, cases=STREAMS)
    config = tensor_config("input", "INPUT0", "FP32", [-1])
    config += tensor_config("output", "OUTPUT0", "FP32", [-1])
    add_python(repository, "callee", "echo", config)


def value_of(expression):
    question = json_infer("api", {"CASE": strings(f"show(lambda: {expression})")})
    return field(question, "outputs", 0, "data", 0)


@pytest.mark.parametrize("expression", VALUES)
def test_values(pair, expression):
    assert not pair.agree(value_of(expression)).startswith("raises")


@pytest.mark.parametrize("expression", RAISING)
def test_exceptions(pair, expression):
    assert pair.agree(value_of(expression)).startswith("raises")


def test_a_refused_load(pair):
    """The oracle raises the same, but often aborts instead, so it is not asked."""
    assert value_of(REFUSED_LOAD)(pair.thalassa) == "raises TritonModelException"


@pytest.mark.parametrize("expression", REFUSED_CALLS)
def test_refused_calls(pair, expression):
    assert pair.agree(value_of(expression)) == "'INTERNAL'"


def test_the_code_of_a_callees_error(pair):
    why = differences.CALLEE_ERROR_CODES
    pair.differ(why, value_of(FAILING_CALL), triton="'INTERNAL'", thalassa="'NOT_FOUND'")
