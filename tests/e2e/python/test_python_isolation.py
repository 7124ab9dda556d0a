"""No client of a Python model gets another's data: through arrays, forks or errors."""

import numpy as np
import pytest

from harness import infer, json_input, tensor_config
from harness.models.python_models import config, source
from harness.traffic import InFlight, enqueue, send

PAIRS = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 3600000000 }"
REUSING = """
    number = np.empty((1, 1), np.int32)

    def execute(self, requests):
        text, words, texts, calls, responses = np.empty((1, 1), object), [], [], [], []
        for request in requests:
            text[0, 0] = words
            words[:] = [int(value(request)[0, 0])]
            texts.append(pb_utils.Tensor("TEXT", text))
        for request, tensor in zip(requests, texts):
            self.number[:] = value(request)
            inputs = [pb_utils.Tensor("INPUT0", self.number)]
            calls.append(pb_utils.InferenceRequest(
                model_name="echo", inputs=inputs, requested_output_names=[]))
            outputs = [pb_utils.Tensor("OUT", self.number), tensor]
            responses.append(pb_utils.InferenceResponse(outputs))
        for request, call in zip(requests, calls):
            assert call.exec().output_tensors()[0].as_numpy() == value(request)
        return responses
"""
# The first request forks. Its child reports what it sees once a later one tells it to.
FORKING = """
    def execute(self, requests):
        given = value(requests[0])
        inputs = [pb_utils.Tensor("INPUT0", given + 100)]
        call = pb_utils.InferenceRequest(
            model_name="flat", inputs=inputs, requested_output_names=[])
        called = call.exec().output_tensors()[0].as_numpy()
        if given[0] == 1:
            (go, self.go), (self.seen, seen) = os.pipe(), os.pipe()
            if not os.fork():
                os.read(go, 1)
                facts = np.concatenate([np.unique(given), np.unique(called)])
                given[:] = called[:] = -1
                os.write(seen, facts.tobytes())
                os._exit(0)
        if given[0] < 9:
            return [answer(given[:1])]
        os.write(self.go, b"!")
        facts = np.frombuffer(os.read(self.seen, 99), np.int32)
        return [answer(np.concatenate([facts, np.unique(given), np.unique(called)]))]
"""
RAISING = """
    {} execute(self, requests):
        raise KeyError([int(value(request)[0, 0]) for request in requests])
"""
STATEFUL_BACKEND = """
from thalassa.hosted import Framework

class TritonPythonModel(Framework):
    repeatable = False

    def load(self, path, config):
        pass

    def run(self, inputs, output_names):
        raise ValueError(inputs["IN"].ravel().tolist())
"""
BUFFERED_BACKEND = """
import numpy as np
from thalassa.hosted import Framework

class TritonPythonModel(Framework):
    def load(self, path, config):
        self.buffer = np.empty((1, 1), np.int32)

    def run(self, inputs, output_names):
        self.buffer[:] = inputs["IN"]  # Two rows do not fit, so each is then run alone.
        return {"OUT": self.buffer}
"""
DECOUPLED = "model_transaction_policy { decoupled: true }"
CONCURRENT = 'parameters { key: "MAX_CONCURRENT_REQUESTS" value { string_value: "8" } }'


@pytest.fixture(scope="module")
def server(module_serve, module_repository, tmp_path_factory):
    add = module_repository.add_python
    module_repository.add_identity("echo", datatype="INT32", max_batch_size=1)
    text = tensor_config("output", "TEXT", "BYTES", [-1])
    add("reusing", source(REUSING), config(extra=PAIRS + text))
    add("forking", source(FORKING), config())
    module_repository.add_identity("flat", datatype="INT32")
    add("plain", source(RAISING.format("def")), config(extra=PAIRS))
    add("async", source(RAISING.format("async def")), config(extra=PAIRS + CONCURRENT))
    add("decoupled", source(RAISING.format("def")), config(extra=PAIRS + DECOUPLED))
    backends = tmp_path_factory.mktemp("backends")
    for name, code in ("stateful", STATEFUL_BACKEND), ("buffered", BUFFERED_BACKEND):
        (backends / name).mkdir()
        (backends / name / "model.py").write_text(code)
        module_repository.add(name, f'backend: "{name}"\n' + config(extra=PAIRS))
    return module_serve(module_repository, "--backend-directory", backends)


def rows(*numbers):
    return [json_input("IN", np.array(numbers, np.int32).reshape(-1, 1))]


def as_one_batch(server, model, first, second):
    waiting = enqueue(server, model, rows(first))
    last = send(server, model, rows(second)).reply()
    return waiting.reply(), last


def outputs(reply):
    return {output["name"]: output["data"] for output in reply.ok()["outputs"]}


def test_an_array_can_be_filled_again_for_the_next_request(server):
    first, second = map(outputs, as_one_batch(server, "reusing", 11, 22))
    assert first == {"OUT": [11], "TEXT": ["[11]"]}
    assert second == {"OUT": [22], "TEXT": ["[22]"]}


def test_a_framework_can_reuse_its_output_between_the_runs_of_a_failed_batch(server):
    first, second = map(outputs, as_one_batch(server, "buffered", 11, 22))
    assert (first, second) == ({"OUT": [11]}, {"OUT": [22]})


def test_a_forked_child_and_later_requests_keep_their_own_large_tensors(server):
    client = server.http_client()
    for number in range(1, 10):
        seen = infer(client, "forking", {"IN": np.full(20_000, number, np.int32)})["OUT"]
    assert seen.tolist() == [1, 101, 9, 109]


@pytest.mark.parametrize("model", ["plain", "async", "stateful"])
def test_the_text_of_a_batchs_exception_goes_only_to_the_log(server, model):
    since = len(server.log)
    for reply in as_one_batch(server, model, 700001, 700002):
        assert reply.status == 500
        assert "Error in a batch of several requests" in reply.error
        assert "70000" not in reply.error
    server.wait_for_log(r"Error: \[700001, 700002\]", since)

    assert "Error: [700003" in send(server, model, rows(700003, 0)).reply().error
    server.wait_for_log(r"Error: \[700003", since)


def test_a_decoupled_models_exception_reveals_nothing_either(server):
    path = "/v2/models/decoupled/generate_stream"
    streams = [InFlight(server, path, {"IN": number}) for number in (800001, 800002)]
    for text in (stream.reply().text for stream in streams):
        assert "KeyError in a batch of several requests" in text
        assert "model.py(" in text
        assert "80000" not in text
