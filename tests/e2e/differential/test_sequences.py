"""The sequence batcher: what the model sees, what is refused, and iterative sequences."""

import json

import numpy as np
import pytest

from harness.models import sequences
from harness.models.sequences import control, flags

from . import differences
from .questions import Failure, field, grpc_request, infer, stream

pytestmark = pytest.mark.full

SEEING = """
def execute(self, requests):
    batch = [
        {
            "inputs": {
                each.name(): [str(each.as_numpy().dtype), each.as_numpy().tolist()]
                for each in request.inputs()
                if each.name() != "IN" or given(request, "READY")
            },
            "flags": request.flags(),
            "id": request.correlation_id(),
        }
        for request in requests
    ]
    text = json.dumps(batch, default=bytes.decode, sort_keys=True)
    return [answer(np.array([[text]], object)) for _ in requests]
"""
COUNTDOWN = """
def execute(self, requests):
    (request,) = requests
    if given(request, "START"):
        self.left = given(request, "IN")
    self.left -= 1
    if self.left:
        request.set_release_flags(pb_utils.TRITONSERVER_REQUEST_RELEASE_RESCHEDULE)
    seen = [self.left, request.flags(), given(request, "START"), given(request, "END")]
    request.get_response_sender().send(answer(np.int32([seen])), 0 if self.left else FINAL)
"""
SLOW = """
def execute(self, requests):
    import time
    time.sleep(0.2)
    return [answer(value(request)) for request in requests]
"""
STRATEGIES = {"direct": "direct {}", "oldest": "oldest { max_candidate_sequences: 1 }"}
FLAGS = (
    control("START")
    + control("END", "fp32_false_true: [0, 2.5]")
    + control("READY", "bool_false_true: [false, true]")
)
ONE = {"IN": np.int32([[1]])}


def add_models(repository):
    for name, strategy, id_type in [
        ("direct", "direct {}", "UINT64"),
        ("oldest", "oldest { max_candidate_sequences: 4 }", "INT32"),
    ]:
        batching = strategy + FLAGS + control("CORRID", f"data_type: TYPE_{id_type}")
        sequences.add_python(repository, f"sequence_{name}", SEEING, batching, output="BYTES")
    for name, strategy in STRATEGIES.items():
        sequences.add_python(repository, f"sequence_slow_{name}", SLOW, strategy, max_batch_size=1)
    sequences.add_python(repository, "sequence_named", SEEING, FLAGS, output="BYTES")
    sequences.add_python(
        repository,
        "sequence_iterative",
        COUNTDOWN,
        "iterative_sequence: true " + control("START") + control("END"),
        extra="model_transaction_policy { decoupled: true }",
    )


def seen(model, sequence, **which):
    question = infer("http", f"sequence_{model}", ONE, parameters=flags(sequence, **which))
    return field(question, "outputs", 0, "data", 0, json.loads)


@pytest.mark.parametrize(("model", "rows"), [("direct", 2), ("oldest", 1)])
def test_controls_and_rows(pair, model, rows):
    assert len(pair.agree(seen(model, 7, start=True))) == 1
    assert len(pair.agree(seen(model, 8, start=True))) == rows
    pair.agree(seen(model, 7))
    pair.agree(seen(model, 7, start=True))
    assert len(pair.agree(seen(model, 8, end=True))) == rows
    pair.agree(seen(model, 7, end=True))
    assert pair.agree(seen(model, 7)) == Failure(400)


def test_a_string_id(pair):
    (row,) = pair.agree(seen("named", "seven", start=True, end=True))
    assert row["id"] == "seven"


def test_an_id_that_does_not_fit_its_control(pair):
    question = field(seen("oldest", 2**33 + 1, start=True, end=True), 0, "inputs", "CORRID", 1)
    pair.differ(differences.SEQUENCE_ID_WRAPS, question, triton=[[1]], thalassa=Failure(400))


@pytest.mark.parametrize(
    ("arrays", "parameters", "saying"),
    [
        (ONE, {}, "must specify a non-zero or non-empty correlation ID"),
        (ONE, flags(9), "must specify the START flag on the first request of the sequence"),
        ({"IN": np.int32([[1], [2]])}, flags(9, True), "must specify batch-size 1"),
    ],
)
def test_refusals(pair, protocol, arrays, parameters, saying):
    question = infer(protocol, "sequence_direct", arrays, parameters=parameters, saying=saying)
    assert pair.agree(question) == Failure({"http": 400, "grpc": "INVALID_ARGUMENT"}[protocol])


def test_a_sequence_on_a_stream(pair):
    requests = [
        grpc_request("sequence_oldest", ONE, id=str(n), parameters=flags(5, n == 0, n == 2))
        for n in range(3)
    ]
    assert [message["id"] for message in pair.agree(stream(*requests))] == ["0", "1", "2"]


def test_an_iterative_sequence(pair):
    request = grpc_request("sequence_iterative", {"IN": np.int32([[3]])})
    assert len(pair.agree(stream(request))) == 3


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_timeout_does_not_apply_in_a_slot(pair, strategy):
    """The later requests wait behind the first for far longer than their timeout."""
    requests = [
        grpc_request(
            f"sequence_slow_{strategy}",
            ONE,
            id=str(n),
            parameters=flags(1, n == 0, n == 2) | {"timeout": 1000},
        )
        for n in range(3)
    ]
    messages = pair.agree(stream(*requests))
    assert [(each["id"], "error" in each) for each in messages] == [(n, False) for n in "012"]


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_timeout_in_the_backlog_ends_that_sequence(pair, strategy):
    def ask(parameters, saying=""):
        model = f"sequence_slow_{strategy}"
        return pair.agree(infer("http", model, ONE, parameters=parameters, saying=saying))

    assert ask(flags(2, start=True))["outputs"]
    late = flags(3, start=True) | {"timeout": 1000}
    assert ask(late, "timeout of the corresponding sequence has been expired") == Failure(503)
    assert ask(flags(3), "must specify the START flag") == Failure(400)
    assert ask(flags(2, end=True))["outputs"]
