"""Triton's trace files and the trace API."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from harness import infer, json_input, serve_and_fail, wait_until
from harness.models.ensembles import ensemble, step
from harness.services.traces import NASTY, ROW, add_caller, read_traces, trace_flags

CORE = """REQUEST_START QUEUE_START COMPUTE_START COMPUTE_INPUT_END COMPUTE_OUTPUT_START
    COMPUTE_END REQUEST_END""".split()
GLOBAL = "/v2/trace/setting"
OF_ECHO = "/v2/models/echo/trace/setting"


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add_identity("echo")
    module_repository.add_identity("other")
    module_repository.add_identity("mixed", datatype=["BYTES", "INT8", "UINT64", "FP16", "BOOL"])
    chain = ensemble(step("echo", "INPUT0", "middle"), step("other", "middle", "OUTPUT0"))
    module_repository.add("chain", chain)
    return module_repository


@pytest.fixture
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("traces") / "trace.json"


@pytest.fixture
def traced(serve, models, path):
    def start(*settings, repository=models):
        given = [f"triton,file={path}", "level=TIMESTAMPS", "rate=1", *settings]
        return serve(repository, *trace_flags(*given))

    return start


def send(server, *ids, model="echo"):
    for name in ids:
        body = {"id": str(name), "inputs": [json_input("INPUT0", ROW["INPUT0"])]}
        server.post(f"/v2/models/{model}/infer", body).ok()


def files(path):
    """The request ids in each file."""
    return {
        file.name.removeprefix(path.name): sorted(t["request_id"] for t in read_traces(file))
        for file in path.parent.iterdir()
    }


def test_timestamps_are_in_order_and_readable_while_serving(traced, path, protocol):
    server = traced()
    client = server.client(protocol)

    def count():
        with suppress(FileNotFoundError, json.JSONDecodeError):
            return len(read_traces(path))

    infer(client, "echo", ROW)
    wait_until(lambda: count() == 1)
    infer(client, "echo", ROW)
    wait_until(lambda: count() == 2)
    server.stop()
    read, sent = {"http": ("HTTP_RECV", "HTTP_SEND"), "grpc": ("GRPC_WAITREAD", "GRPC_SEND")}[
        protocol
    ]
    order = [f"{read}_START", f"{read}_END", *CORE, "INFER_RESPONSE_COMPLETE"]
    order += [f"{sent}_START", f"{sent}_END"]
    for trace in read_traces(path):
        assert (trace["model_name"], trace["model_version"], trace["tensors"]) == ("echo", 1, [])
        assert sorted(trace["times"]) == sorted(order)
        assert [trace["times"][name] for name in order] == sorted(trace["times"].values())


def test_steps_name_their_ensemble_and_do_not_use_up_the_rate(traced, path):
    server = traced("rate=2")
    send(server, 1, 2, 3, model="chain")
    server.stop()
    chain, first, second = read_traces(path)
    assert (chain["model_name"], chain["request_id"], "parent_id" in chain) == ("chain", "2", False)
    assert [(s["model_name"], s["parent_id"]) for s in (first, second)] == [
        ("echo", chain["id"]),
        ("other", chain["id"]),
    ]
    assert sorted(first["times"]) == sorted(CORE)
    assert "COMPUTE_START" not in chain["times"]


def test_a_python_call_joins_the_trace_that_it_is_given(traced, repository, path):
    repository.add_identity("echo")
    add_caller(repository)
    server = traced(repository=repository)
    outputs = infer(server.http_client(), "caller", {"IN": np.zeros(1, np.int32)})
    assert json.loads(outputs["OUT"][0]) is None
    server.stop()
    caller, call = read_traces(path)
    assert (call["request_id"], call["parent_id"]) == ("with", caller["id"])


def test_tensors_and_ids_stay_text(traced, path, protocol):
    server = traced("level=OFF", "level=TENSORS")
    arrays = [
        np.array([NASTY.encode(), b"\xff\x00"], object),
        np.array([-128, 127], np.int8),
        np.array([2**64 - 1], np.uint64),
        np.array([0.5, -3], np.float16),
        np.array([True, False]),
    ]
    inputs = {f"INPUT{n}": array for n, array in enumerate(arrays)}
    infer(server.client(protocol), "mixed", inputs, request_id=NASTY)
    server.stop()
    (trace,) = read_traces(path)
    data = [f'"{NASTY}","\ufffd\x00"', "-128,127", str(2**64 - 1), "0.5,-3", "1,0"]
    assert (trace["request_id"], trace["times"]) == (NASTY, {})
    assert [tensor["data"] for tensor in trace["tensors"]] == data * 2
    assert trace["tensors"][6] == {
        "activity": "TENSOR_BACKEND_OUTPUT",
        "name": "OUTPUT1",
        "data": "-128,127",
        "shape": "2",
        "dtype": "INT8",
    }


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["level=OFF"], {}),
        (["rate=2"], {"": ["2", "4"]}),
        (["count=2"], {".0": ["1", "2"]}),
        (["count=9"], {"": ["1", "2", "3", "4", "5"]}),
        (["rate=2", "count=1"], {"": ["2"]}),
    ],
)
def test_rate_and_count(traced, path, settings, expected):
    server = traced(*settings)
    send(server, 1, 2, 3, 4, 5)
    server.stop()
    assert files(path) == expected


@pytest.mark.concurrency
def test_log_frequency_splits_the_files_and_loses_nothing(traced, path):
    server = traced("triton,log-frequency=30")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: send(server, n, model="chain"), range(70)))
    wait_until(path.with_suffix(".json.1").exists)
    server.stop()
    written = files(path)
    assert {name: len(ids) for name, ids in written.items()} == {".0": 90, ".1": 90, ".2": 30}
    assert {int(each) for ids in written.values() for each in ids} == set(range(70))


def test_a_model_overrides_the_server_until_it_is_cleared(traced, path, protocol):
    server = traced("level=OFF", "rate=1000")
    client = server.client(protocol)
    client.update_trace_settings("echo", {"trace_level": ["TIMESTAMPS"], "trace_count": "2"})
    client.update_trace_settings(settings={"trace_rate": "1"})
    send(server, "no", model="other")
    send(server, 1)
    assert server.get(OF_ECHO).ok()["trace_count"] == "1"
    send(server, 2, 3)
    wait_until(path.with_suffix(".json.0").exists)

    client.update_trace_settings("echo", {"trace_level": None, "trace_count": None})
    client.update_trace_settings(settings={"trace_rate": None})
    assert server.get(OF_ECHO).ok() == server.get(GLOBAL).ok()
    assert server.get(GLOBAL).ok()["trace_rate"] == "1000"
    send(server, 4)
    server.stop()
    assert files(path) == {".0": ["1", "2"]}


def test_a_bad_change_says_why_and_changes_nothing(traced):
    server = traced()
    before = server.get(GLOBAL).ok()
    for change, status, words in [
        ({"trace_rate": "0"}, 400, "'trace_rate': '0' does not fit; write a whole number from 1"),
        ({"trace_count": "-2"}, 400, "from -1"),
        ({"trace_count": "9" * 30}, 400, "from -1"),
        ({"trace_count": ["1", "2"]}, 400, "give one"),
        ({"trace_count": {}}, 400, "give strings"),
        ({"trace_level": ["LOUD"]}, 400, "write OFF, TIMESTAMPS or TENSORS"),
        ({"trace_level": ["OFF", "TENSORS"]}, 400, "give it alone"),
        ({"trace_file": "elsewhere"}, 501, "--trace-config=triton,file"),
    ]:
        reply = server.post(GLOBAL, {"log_frequency": "7", **change})
        assert (reply.status, words in reply.error) == (status, True), reply.text
    assert server.request("GET", GLOBAL, {"trace_rate": "5"}).ok() == before
    assert server.get("/v2/models/absent/trace/setting").status == 400


def test_tracing_with_nowhere_to_write_names_the_flag(serve, models, protocol):
    server = serve(models, "--trace-config=level=TIMESTAMPS", "--trace-config=colour=red")
    assert "nothing is traced" in server.log
    assert "--trace-config has no setting 'colour'" in server.log
    with pytest.raises(InferenceServerException, match="--trace-config=triton,file=PATH"):
        server.client(protocol).update_trace_settings(settings={"trace_level": ["TENSORS"]})
    send(server, 1)


def test_a_file_that_cannot_be_written_is_reported_once(traced, path):
    server = traced(f"triton,file={path}/missing/trace.json")
    send(server, 1, 2, 3)
    server.stop()
    assert server.log.count("cannot write traces to") == 1


def test_the_deprecated_flags_work_and_yield_to_trace_config(serve, models, path):
    old = f"file={path} level=MAX rate=50 count=3 log-frequency=2".split()
    server = serve(models, "--trace-config=rate=1", *(f"--trace-{flag}" for flag in old))
    send(server, 1, 2, 3, 4)
    server.stop()
    assert sorted(map(len, files(path).values())) == [1, 2]
    assert "--trace-rate is deprecated; write --trace-config=rate=50" in server.log


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--trace-rate=x", "--trace-rate: 'x' does not fit"),
        ("--trace-config=mode=jaeger", "write triton or opentelemetry"),
        ("--trace-config=otel,url=x", "'otel' is not a trace mode"),
        ("--trace-config=opentelemetry,url=grpc://127.0.0.1", "OTLP/HTTP address"),
        ("--trace-config=opentelemetry,resource=name", "write NAME=VALUE"),
        ("--trace-config=opentelemetry,bsp_max_queue_size=0", "from 1"),
    ],
)
def test_a_bad_flag_stops_the_start(models, flag, words):
    assert words in serve_and_fail(models, flag).log
