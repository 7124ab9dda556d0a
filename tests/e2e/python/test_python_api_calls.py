"""One model calling another (BLS). Tests of `server` also run on the real Triton."""

import json

import numpy as np
import pytest

from harness import Triton, infer, serve_and_fail
from harness.models.python_models import config, source

DECOUPLED = config(extra="model_transaction_policy { decoupled: true }")

DOUBLE = """
    def execute(self, requests):
        request = requests[0]
        if value(request)[0] < 0:
            error = pb_utils.TritonError("negative", pb_utils.TritonError.INVALID_ARG)
            return [pb_utils.InferenceResponse(error=error)]
        factor = json.loads(request.parameters()).get("factor", 2)
        return [answer(value(request) * factor * int(os.path.basename(pb_utils.get_model_dir())))]
"""
COUNT = """
    def execute(self, requests):
        sender = requests[0].get_response_sender()
        for n in range(value(requests[0])[0]):
            sender.send(answer(np.array([n], np.int32)))
        sender.send(flags=FINAL)
"""
ENDLESS = """
    async def execute(self, requests):
        sender = requests[0].get_response_sender()
        sender.send(answer(np.array([1], np.int32)))
        while not sender.is_cancelled():
            await asyncio.sleep(0.005)
        pb_utils.Logger.log_info(f"cancelled {value(requests[0])[0]}")
        sender.send(flags=FINAL)
"""
# Evaluates the expression in the request's parameters, so that each test shows its own call.
CALLER = """
    async def execute(self, requests):
        def call(model, *values, dtype=np.int32, **options):
            inputs = [pb_utils.Tensor("IN", np.array(values, dtype))]
            return pb_utils.InferenceRequest(
                model_name=model, inputs=inputs, requested_output_names=["OUT"], **options)

        def read(response):
            if response.has_error():
                return response.error().message()
            output = pb_utils.get_output_tensor_by_name(response, "OUT")
            return output and output.as_numpy().tolist()

        names = {**globals(), "call": call, "read": read}
        exec("async def run(): return " + json.loads(requests[0].parameters())["run"], names)
        return [report(await names["run"]())]
"""
CHAIN = """
    def execute(self, requests):
        call = pb_utils.InferenceRequest(
            model_name="double", inputs=requests[0].inputs(), requested_output_names=["OUT"])
        return [pb_utils.InferenceResponse(call.exec().output_tensors())]
"""
ECHO_TEXT = """
    def execute(self, requests):
        return [answer(value(requests[0]), parameters={"id": requests[0].request_id()})]
"""


@pytest.fixture(scope="module")
def models(module_repository):
    add = module_repository.add_python
    add("double", source(DOUBLE), config(extra="version_policy { all {} }"), versions=[1, 2])
    add("count", source(COUNT), DECOUPLED)
    add("endless", source(ENDLESS), DECOUPLED)
    add("chain", source(CHAIN), config())
    add("text", source(ECHO_TEXT), config("BYTES", "BYTES"))
    add("caller", source(CALLER), config("INT32", "BYTES"))
    return module_repository


@pytest.fixture(scope="module")
def ours(module_serve, models):
    return module_serve(models)


@pytest.fixture(scope="module", params=["ours", pytest.param("triton", marks=pytest.mark.full)])
def server(request, models):
    if request.param == "ours":
        yield request.getfixturevalue("ours")
    else:
        with Triton(models) as oracle:
            yield oracle


def run(server, expression):
    inputs = {"IN": np.zeros(1, np.int32)}
    outputs = infer(server.client("grpc"), "caller", inputs, parameters={"run": expression})
    return json.loads(outputs["OUT"][0])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("read(call('double', 1, 2).exec())", [4, 8]),
        ("read(call('double', 1, model_version=1).exec())", [2]),
        ("read(call('double', 1, parameters={'factor': 5}).exec())", [10]),
        ("read(call('chain', 3).exec())", [12]),
        ("read(await call('double', 3).async_exec())", [12]),
        (
            "[read(response) for response in await asyncio.gather("
            "*(call('chain', n).async_exec() for n in range(9)))]",
            [[4 * n] for n in range(9)],
        ),
        ("call('double', -1).exec().output_tensors()", []),
        ("[pb_utils.is_model_ready('double', v) for v in ('', '1', '7')]", [True, True, False]),
    ],
)
def test_a_call_gives(server, expression, expected):
    assert run(server, expression) == expected


@pytest.mark.parametrize("how", ["{}.exec()", "await {}.async_exec()"])
@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("call('double', -1)", "negative"),
        ("call('absent', 1)", "absent"),
        ("call('double', 1, model_version=7)", "double"),
        ("call('double', 1, dtype=np.float32)", "FP32"),
    ],
)
def test_a_failure_is_a_response(server, how, call, words):
    assert words in run(server, f"read({how.format(call)})")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[*map(read, call('count', 2).exec(decoupled=True))]", [[0], [1], None]),
        ("[*map(read, call('count', 0).exec(decoupled=True))]", [None]),
        ("[*map(read, call('double', 1).exec(decoupled=True))]", [[4]]),
        ("[len([*each]) for each in [call('count', 2).exec(decoupled=True)] * 2]", [3, 3]),
        ("'negative' in read(next(call('double', -1).exec(True)))", True),
        ("'absent' in read(next(call('absent', 1).exec(True)))", True),
    ],
)
def test_a_streaming_call_gives(ours, expression, expected):
    """The real Triton gives the same, but often stops answering after such a call."""
    assert run(ours, expression) == expected


def test_a_decoupled_model_needs_a_decoupled_call(server):
    assert "decoupled" in run(server, "read(call('count', 1).exec())")


def test_a_refused_call_is_internal(server):
    code = "call('double', 1, dtype=np.float32).exec().error().code()"
    assert run(server, f"{code} == pb_utils.TritonError.INTERNAL")


def test_a_failure_keeps_its_code(ours):
    code = "call('double', -1).exec().error().code()"
    assert run(ours, f"{code} == pb_utils.TritonError.INVALID_ARG")


def test_text_and_response_parameters_come_back(ours):
    response = "call('text', 'é', b'', dtype=object, request_id='r7').exec()"
    assert run(ours, f"[each.decode() for each in read({response})]") == ["é", ""]
    assert run(ours, f"json.loads({response}.parameters())") == {"id": "r7"}


@pytest.mark.parametrize("loop", ["for", "async for"])
def test_an_async_call_can_stream(ours, loop):
    expression = f"[read(each) {loop} each in await call('count', 2).async_exec(True)]"
    assert run(ours, expression) == [[0], [1], None]


def test_cancelling_a_stream_reaches_the_other_model(ours):
    steps = "read(next(it := call('endless', 41).exec(True))), it.cancel(), len([*it])"
    assert run(ours, f"[{steps}]") == [[1], None, 1]
    ours.wait_for_log("cancelled 41")


def test_a_call_from_initialize_is_refused(repository):
    body = """
        def initialize(self, args):
            pb_utils.InferenceRequest(model_name="x", inputs=[], requested_output_names=[]).exec()
    """
    repository.add_python("m", source(body) + DOUBLE, config())
    assert "BLS is only supported during the 'execute' function" in serve_and_fail(repository).log
