"""Each rule can fail. A sound server answers, and the test then breaks the rule on its behalf."""

import signal
from contextlib import closing

import numpy as np
import pytest

from harness import Repository, wait_until

from . import faults, features, trial, usage
from .client import ROUTES, Client, grpc_request
from .ledger import Ledger, Outcome
from .traffic import make_job, make_sequence

COMBINATION = features.Combination(["grpc", "native", "sequences", "streams", "queue_limit"])
ROUTE = "gRPC raw"
REFUSED = Outcome(error="Exceeds maximum queue size", is_retryable=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("rules")


@pytest.fixture(scope="module")
def connect(module_serve, folder):
    setup, ledger = COMBINATION.setup(), Ledger(COMBINATION.excuses())
    repository = Repository(folder / "models")
    for model in ("onnx", "sums", "tokens", "tally"):
        faults.write(repository, model, ledger, setup)
    server = module_serve(repository, env={"JOURNAL": str(folder / "runs")})
    return lambda: Client(server, ledger, setup, np.random.default_rng(0))


@pytest.fixture
def client(connect):
    with closing(connect()) as client:
        yield client


def send_unjudged(client, job):
    outcome = ROUTES[ROUTE](client, job)
    assert not outcome.error
    return outcome


def exchange_outputs(first, second):
    one, other = (each.infer_response.raw_output_contents for each in (first, second))
    one[0], other[0] = other[0], one[0]
    return [first, second]


@pytest.mark.parametrize(
    ("model", "tamper", "complaint"),
    [
        ("onnx", lambda a, b: [a], "never ended"),
        ("onnx", lambda a, b: [a, a, b], "came after the last"),
        ("onnx", lambda a, b: [b, a], "out of order"),
        ("onnx", exchange_outputs, "times one of"),
        ("tokens", lambda a, b, end: [a, end], "got 1 answers"),
        ("tokens", lambda a, b, end: [a, b, b, end], "too many answers"),
        ("tokens", lambda a, b, end: [b, a, end], "times one of"),
    ],
)
def test_a_lost_repeated_reordered_or_foreign_answer(client, model, tamper, complaint):
    if model == "onnx":
        jobs = [make_job(client, model, rows=1) for _ in range(2)]
    else:
        jobs = [make_job(client, model, count=2)]
    stream = client.stub.ModelStreamInfer
    client.stub.ModelStreamInfer = lambda *arguments: tamper(*stream(*arguments))
    with pytest.raises(AssertionError, match=complaint):
        client.ask_on_one_stream(jobs)


def test_an_answer_from_a_version_that_was_replaced(client):
    ledger = Ledger()
    ledger.next_factor("onnx")  # The one that serves.
    array = np.ones((1, 4), np.int32)
    before = ledger.job("onnx", array)
    ledger.next_factor("onnx")
    ledger.loaded("onnx")
    after = ledger.job("onnx", array)
    ledger.judge(before, send_unjudged(client, before), ROUTE)
    with pytest.raises(AssertionError, match="times one of"):
        ledger.judge(after, send_unjudged(client, after), ROUTE)


@pytest.mark.parametrize("error", ["Request timeout expired", "model 'onnx' is overloaded"])
def test_an_error_that_no_feature_explains(client, error):
    with pytest.raises(AssertionError, match="nothing explains"):
        client.ledger.judge(make_job(client, "onnx"), Outcome([], error, True), ROUTE)


@pytest.mark.parametrize("fault", ["twice", "early", "refused"])
def test_a_step_that_ran_twice_early_or_though_refused(client, fault):
    first, second, last = make_sequence(client, "sums", 3)
    client.ask(first, ROUTE)
    if fault == "twice":
        client.ask(second, ROUTE)
    send_unjudged(client, second)
    if fault == "refused":
        client.ledger.judge(second, REFUSED, ROUTE)
    with pytest.raises(AssertionError, match="a step ran twice, out of order or though refused"):
        client.ask(last, ROUTE)


@pytest.mark.parametrize(("runs", "complaint"), [(1, "whose client was told"), (2, "2 times")])
def test_a_run_that_no_later_answer_shows(client, folder, runs, complaint):
    (job,) = make_sequence(client, "tally", 1)
    for _ in range(runs):
        send_unjudged(client, job)
    client.ledger.judge(job, REFUSED, ROUTE)
    with pytest.raises(AssertionError, match=complaint):
        client.ledger.check_journal((folder / "runs").read_text().splitlines()[-runs:])


def test_a_request_that_stays_in_the_server(client):
    sequences = [make_sequence(client, "sums", 2) for _ in range(3)]  # One more than the slots.
    for start, _ in sequences[:2]:
        client.ask(start, ROUTE)
    waiting = client.stub.ModelInfer.future(grpc_request(sequences[2][0]))
    wait_until(lambda: usage.in_flight(client.server)["pending requests"])
    with pytest.raises(AssertionError, match="'pending requests': 1"):
        trial.come_to_rest(client.server, timeout_s=0)
    for _, end in sequences[:2]:
        client.ask(end, ROUTE)
    waiting.result()
    send_unjudged(client, sequences[2][1])
    trial.come_to_rest(client.server)


def test_an_unclean_exit_and_how_to_replay_it(monkeypatch, tmp_path):
    monkeypatch.setattr(trial, "ACTIONS_EACH", 1)
    monkeypatch.setattr(trial, "stop", lambda server, _: server.process.popen.kill())
    with pytest.raises(AssertionError, match=f"ended with status {-signal.SIGKILL}") as raised:
        trial.run(7, features.Combination(["http", "native"]), tmp_path)
    assert 'make soak SOAK_SEEDS=7 SOAK_FEATURES="http native"' in raised.value.__notes__[-1]
    assert "Thalassa is serving" in (tmp_path / "log").read_text()
