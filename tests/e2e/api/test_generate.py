"""generate and generate_stream: flat JSON, server-sent events and back-pressure."""

import gzip
import json
import signal
import subprocess

import pytest

from harness import tensor_config, wait_until
from harness.protocols.events import EventStream, generate_request, parse_events, resting_count
from harness.protocols.wire import Connection, budget_used
from harness.waiting import TIMEOUT_S

SCRIPT = (
    'backend: "script"\n'
    + tensor_config("input", "INPUT0", "BYTES", [-1])
    + tensor_config("output", "OUTPUT0", "BYTES", [-1])
)
FOREVER_MS = 3_600_000
PAGE = "x" * 100_000


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add_identity("mixed", datatype=["BYTES", "FP32", "BOOL"], versions=[1, 2])
    module_repository.add_identity("pairs", datatype="INT8", dims=[2], max_batch_size=2)
    module_repository.add_identity("pair", datatype="INT8", dims=[2])
    module_repository.add("once", SCRIPT)
    for name in ["many", "flood"]:
        module_repository.add(name, SCRIPT + "model_transaction_policy { decoupled: true }")
    return module_repository


@pytest.fixture(scope="module")
def server(module_serve, models):
    return module_serve(models, "--http-header-forward-pattern=^call$")


@pytest.fixture(params=["generate", "generate_stream"])
def route(request):
    return request.param


def generate(server, model, **keys):
    return server.post(f"/v2/models/{model}/generate", {"INPUT0": "a", **keys})


def stream(server, model, **keys):
    reply = server.post(f"/v2/models/{model}/generate_stream", {"INPUT0": "a", **keys})
    return reply.status, [
        event.get("error") or event["index"] for event in parse_events(reply.body)
    ]


def failures(server, model):
    return server.stats(model)["inference_stats"]["fail"]["count"]


def sent(server, model):
    return server.metrics().value("script_responses_total", model=model)


def test_keys_become_inputs_and_outputs_become_keys(server):
    body = {"id": "7", "INPUT0": 'é\n\n"', "INPUT1": [0.1, 2], "parameters": {"INPUT2": []}}
    reply = server.post("/v2/models/mixed/versions/2/generate", body, {"Accept-Encoding": "gzip"})
    assert reply.headers["Content-Type"] == "application/json"
    assert reply.ok() == {
        "id": "7",
        "model_name": "mixed",
        "model_version": "2",
        "OUTPUT0": 'é\n\n"',
        "OUTPUT1": [0.1, 2],
        "OUTPUT2": [],
    }


def test_spare_elements_make_a_batch(server):
    assert generate(server, "pairs", INPUT0=[[1, 2], [3, 4]]).ok()["OUTPUT0"] == [1, 2, 3, 4]
    assert server.stats("pairs")["inference_count"] == 2


@pytest.mark.parametrize(
    ("model", "body", "words"),
    [
        ("pair", {"INPUT0": 1}, "input 'INPUT0' has 1 element, but its shape [2] needs 2"),
        ("pairs", {"INPUT0": [1, 2, 3]}, "3 elements, but its shape [-1,2] needs a multiple of 2"),
        ("pairs", {"INPUT0": [1] * 6}, "batch-size must be <= 2"),
        ("pair", {"INPUT0": [1, 300]}, "'INPUT0': element 1 is 300, but INT8 takes"),
        ("many", {"INPUT0": 5}, "'INPUT0': element 0 is 5, but BYTES takes strings"),
        ("many", {"prompt": "a"}, "input 'INPUT0' is missing"),
        ("many", {"INPUT0": "a", "parameters": {"INPUT0": "b"}}, "'INPUT0' is given twice"),
        (
            "many",
            {"input0": ["a"]},
            "only an input of model 'many' can be, and those are: 'INPUT0'",
        ),
        ("many", {"options": {}}, "parameter 'options' has invalid type: it is an object"),
        ("many", {"parameters": 3}, '"parameters" is 3, but must be an object'),
        ("many", {"id": 3}, '"id" is 3, but must be a string'),
        ("many", dict.fromkeys(map(str, range(5000)), 1), "more than 4096 keys"),
        ("many", [], "is an array, but must be an object whose keys are the model's inputs"),
        ("many", b"", 'such as {"INPUT0": ...}'),
        ("many", b'{"INPUT0": "a",', "line 1"),
    ],
)
def test_a_bad_request_is_explained(server, route, model, body, words):
    reply = server.post(f"/v2/models/{model}/{route}", body)
    assert reply.status == 400
    assert words in reply.error


def test_refusals(server, route):
    assert server.post(f"/v2/models/absent/{route}", {}).status == 404
    assert server.post(f"/v2/models/many/versions/9/{route}", {}).status == 404
    assert server.get(f"/v2/models/many/{route}").status == 405
    body = gzip.compress(b'{"INPUT0": "a"}')
    reply = server.post(f"/v2/models/many/{route}", body, {"Content-Encoding": "gzip"})
    assert (reply.status, "uncompressed" in reply.error) == (400, True)


def test_the_size_limit_holds(serve, models, route):
    server = serve(models, "--http-max-input-size=100")
    reply = server.post(f"/v2/models/many/{route}", {"INPUT0": "a" * 100})
    assert "--http-max-input-size" in reply.error


def test_headers_are_forwarded(server, route):
    reply = server.post(f"/v2/models/once/{route}", {"INPUT0": "a"}, {"call": "named-in-header"})
    assert reply.status == 400  # The model got a 404, but all of its errors are 400 here.
    assert "named-in-header" in reply.text


def test_infer_points_to_generate_stream(server):
    reply = server.post("/v2/models/many/infer", {"inputs": []})
    assert (reply.status, "generate_stream" in reply.error) == (501, True)


@pytest.mark.parametrize("separate_final", [False, True])
@pytest.mark.parametrize("text", ["a", PAGE * 20], ids=["small", "congesting"])
def test_generate_takes_a_decoupled_model_that_answers_once(server, separate_final, text):
    answer = generate(server, "many", INPUT0=text, separate_final=separate_final).ok()
    assert answer == {"model_name": "many", "model_version": "1", "index": 0, "OUTPUT0": text}
    wait_until(lambda: budget_used(server) == 0)


@pytest.mark.parametrize(("count", "word"), [(0, "none"), (2, "more"), (10**12, "more")])
def test_generate_refuses_any_other_count(server, count, word):
    reply = generate(server, "many", responses=count)
    assert reply.status == 200
    assert f"'many' gave {word}; use generate_stream" in reply.json()["error"]


@pytest.mark.parametrize(("model", "at"), [("once", 0), ("many", 0), ("many", 1)])
def test_generate_passes_a_models_error_on(server, model, at):
    reply = generate(server, model, responses=at + 1, fail_at=at)
    assert (reply.status, reply.json()) == (200 if at else 400, {"error": "scripted failure"})


@pytest.mark.parametrize(
    ("model", "keys", "expected"),
    [
        ("once", {}, (200, [0])),
        ("many", {"responses": 0}, (200, [])),
        ("many", {"parameters": {"responses": 3}}, (200, [0, 1, 2])),
        ("many", {"responses": 2, "separate_final": True}, (200, [0, 1])),
        ("many", {"responses": 3, "fail_at": 1}, (200, [0, "scripted failure", 2])),
        ("many", {"responses": 2, "fail_at": 0}, (400, ["scripted failure", 1])),
    ],
)
def test_each_response_is_an_event_and_the_first_sets_the_status(server, model, keys, expected):
    assert stream(server, model, **keys) == expected


@pytest.mark.concurrency
def test_small_events_wait_for_big_ones(server):
    """An error is small, so it is ready long before the response ahead of it."""
    _, events = stream(server, "many", INPUT0=PAGE * 2, responses=40, fail_at=20)
    assert events == [*range(20), "scripted failure", *range(21, 40)]


def test_streams_share_a_connection_and_tell_proxies_not_to_buffer(server):
    with EventStream(server, "many", {"INPUT0": "a", "responses": 2}) as events:
        events.send(generate_request("many", {"INPUT0": "b"}))
        assert next(events)["index"] == 0
        assert events.head.headers["Content-Type"] == "text/event-stream; charset=utf-8"
        assert events.head.headers["X-Accel-Buffering"] == "no"
        assert "no-cache" in events.head.headers["Cache-Control"]
        assert [event["index"] for event in events] == [1]
        assert [event["OUTPUT0"] for event in events] == ["b"]


def test_http_1_0_gets_events_without_chunks(server):
    request = generate_request("many", {"INPUT0": "a", "responses": 2})
    with Connection(server, request.replace(b"HTTP/1.1", b"HTTP/1.0")) as connection:
        assert connection.reply().status == 200
        assert len(parse_events(connection.file.read())) == 2


def test_curl_prints_events_while_the_model_works_and_leaving_cancels(server):
    before = failures(server, "many")
    body = json.dumps({"INPUT0": "token", "responses": 10**9, "delay_ms": 20})
    url = f"http://{server.http_address}/v2/models/many/generate_stream"
    command = ["curl", "-sN", "--noproxy", "*", "-m", str(TIMEOUT_S), "-d", body, url]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as curl:
        lines = [curl.stdout.readline() for _ in range(4)]
        curl.terminate()
    assert [event["index"] for event in parse_events(b"".join(lines))] == [0, 1]
    wait_until(lambda: failures(server, "many") == before + 1)


def test_leaving_before_the_first_response_cancels(server, route):
    before = server.stats("many")["execution_count"], failures(server, "many")
    with Connection(
        server, generate_request("many", {"INPUT0": "a", "delay_ms": FOREVER_MS}, route)
    ):
        wait_until(lambda: server.stats("many")["execution_count"] > before[0])
    wait_until(lambda: failures(server, "many") == before[1] + 1)


@pytest.mark.concurrency
@pytest.mark.parametrize("text", [PAGE[:20_000], PAGE], ids=["on the loop", "in the pool"])
def test_a_slow_reader_pauses_the_model_and_loses_nothing(server, text):
    count = 60_000_000 // len(text)
    before = sent(server, "flood")
    with EventStream(server, "flood", {"INPUT0": text, "responses": count}) as events:
        made = resting_count(
            lambda: sent(server, "flood") - before, lambda: stream(server, "many", responses=50)
        )
        assert made < count / 2
        assert budget_used(server) < 4 << 20
        assert [event["index"] for event in events if event["OUTPUT0"] == text] == [*range(count)]
    wait_until(lambda: budget_used(server) == 0)


@pytest.mark.concurrency
def test_leaving_in_mid_flood_frees_everything(server):
    before = failures(server, "flood")
    for text in ["a", PAGE] * 5:
        with EventStream(server, "flood", {"INPUT0": text, "responses": 10**9}) as events:
            next(events)
    wait_until(lambda: failures(server, "flood") == before + 10 and budget_used(server) == 0)


def test_a_stalled_reader_is_cancelled_but_a_slow_model_is_not(serve, models):
    server = serve(models, "--idle-timeout-secs=2")
    with EventStream(server, "flood", {"INPUT0": PAGE, "responses": 10**9}):
        assert stream(server, "many", responses=2, delay_ms=2100) == (200, [0, 1])
        wait_until(lambda: failures(server, "flood") == 1 and budget_used(server) == 0)


def test_stopping_lets_a_stream_finish(serve, models):
    server = serve(models)
    with EventStream(server, "many", {"INPUT0": "a", "responses": 3, "delay_ms": 100}) as events:
        next(events)
        server.process.popen.send_signal(signal.SIGTERM)
        assert [event["index"] for event in events] == [1, 2]
    assert server.process.wait() == 0
