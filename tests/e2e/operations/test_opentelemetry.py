"""Spans over OTLP/HTTP, decoded by the OpenTelemetry project's own classes."""

import json
import socket
import time
from pathlib import Path

import numpy as np
import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from tritonclient.utils import InferenceServerException

from harness import infer, json_input, wait_until
from harness.models import python_models
from harness.models.ensembles import ensemble, step
from harness.ports import HOST
from harness.services.traces import (
    NASTY,
    NO_PROXY,
    ROW,
    Collector,
    add_caller,
    attributes,
    trace_flags,
)
from harness.waiting import TIMEOUT_S

TRACE = "0123456789abcdef0fedcba987654321"
SPAN = "00f1e2d3c4b5a697"
NEVER = "opentelemetry,bsp_schedule_delay=3600000"
AT_ONCE = "opentelemetry,bsp_schedule_delay=0"


def flags(url, *settings):
    given = ["mode=opentelemetry", f"opentelemetry,url={url}", "level=TIMESTAMPS", "rate=1"]
    return trace_flags(*given, *settings)


@pytest.fixture(scope="module")
def shared():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def server(shared, module_serve, module_repository):
    module_repository.add_identity("echo")
    chain = ensemble(step("echo", "INPUT0", "middle"), step("echo", "middle", "OUTPUT0"))
    module_repository.add("chain", chain)
    add_caller(module_repository)
    resources = ["opentelemetry,resource=service.name=search", "opentelemetry,resource=a=b=\udcff"]
    env = NO_PROXY | {"OTEL_EXPORTER_OTLP_HEADERS": "x-key=two%20words,x-team=7"}
    return module_serve(module_repository, *flags(shared.url, AT_ONCE, *resources), env=env)


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture
def start(serve, repository):
    repository.add_identity("echo")
    return lambda url, *settings, env=None: serve(
        repository, *flags(url, *settings), env=NO_PROXY | (env or {})
    )


def tree(spans, parent=b""):
    return [(s.name, tree(spans, s.span_id)) for s in spans if s.parent_span_id == parent]


def send(server, name="", headers=None):
    body = {"id": name, "inputs": [json_input("INPUT0", ROW["INPUT0"])]}
    server.post("/v2/models/echo/infer", body, headers).ok()


def test_an_ensemble_is_a_tree_of_spans(server, shared, protocol):
    name = protocol + NASTY
    before = time.time_ns()
    infer(server.client(protocol), "chain", ROW, request_id=name)
    spans = shared.trace_of(name)
    echo = ("echo", [("compute", [])])
    assert tree(spans) == [("InferRequest", [("chain", [echo, echo])])]
    by_id = {span.span_id: span for span in spans}
    root, chain, first, compute, *_ = spans
    assert before - 10**9 < root.start_time_unix_nano < time.time_ns() + 10**9
    for span in spans:
        outer = by_id.get(span.parent_span_id, span)
        times = [event.time_unix_nano for event in span.events]
        times = [span.start_time_unix_nano, *times, span.end_time_unix_nano]
        times = [outer.start_time_unix_nano, *times, outer.end_time_unix_nano]
        assert times == sorted(times)
        assert (len(span.trace_id), len(span.span_id), span.status.code) == (16, 8, 0)
    assert root.events[-1].name == f"{protocol.upper()}_SEND_END"
    assert [event.name for event in first.events] == ["REQUEST_START", "QUEUE_START", "REQUEST_END"]
    assert compute.events[1].name == "COMPUTE_INPUT_END"
    assert attributes(first) == {
        "triton.model_name": "echo",
        "triton.model_version": 1,
        "triton.request_id": name,
        "triton.trace_id": attributes(chain)["triton.trace_id"] + 1,
        "triton.trace_parent_id": attributes(chain)["triton.trace_id"],
    }


def test_the_resource_and_the_headers(server, shared):
    send(server, "resource")
    shared.trace_of("resource")
    headers, post = shared.posts[-1]
    assert attributes(post.resource_spans[0].resource) == {"service.name": "search", "a": "b=?"}
    assert headers["content-type"] == "application/x-protobuf"
    assert (headers["x-key"], headers["x-team"]) == ("two words", "7")
    known = type(post).FromString(post.SerializeToString())
    known.DiscardUnknownFields()
    assert known.ByteSize() == post.ByteSize()


def test_a_python_model_continues_the_callers_trace(server, shared, protocol):
    trace = TRACE[:-4] + protocol.encode().hex()[:4]
    headers = {"traceparent": f"00-{trace}-{SPAN}-01", "tracestate": 'a="b",c=d'}
    arrays = {"IN": np.zeros(1, np.int32)}
    name = f"python-{protocol}"
    outputs = infer(server.client(protocol), "caller", arrays, request_id=name, headers={**headers})
    spans = shared.trace_of(name)
    below = [("compute", []), ("echo", [("compute", [])])]
    assert tree(spans, bytes.fromhex(SPAN)) == [("InferRequest", [("caller", below)])]
    assert {(span.trace_id.hex(), span.trace_state) for span in spans} == {(trace, 'a="b",c=d')}
    context = json.loads(json.loads(outputs["OUT"][0]))
    assert context == headers | {"traceparent": f"00-{trace}-{spans[1].span_id.hex()}-01"}


def test_a_failure_is_the_spans_status(server, shared):
    with pytest.raises(InferenceServerException):
        infer(server.http_client(), "caller", {"IN": np.ones(1, np.int32)}, request_id="failing")
    for span in shared.trace_of("failing")[:2]:
        assert span.status.code == Status.STATUS_CODE_ERROR
        assert "asked to fail" in span.status.message


@pytest.mark.parametrize(
    "header",
    [
        f"00-{TRACE}-{SPAN}",
        f"00-{TRACE}-{SPAN}-01-more",
        f"ff-{TRACE}-{SPAN}-01",
        f"00-{TRACE.upper()}-{SPAN}-01",
        f"00-{'0' * 32}-{SPAN}-01",
        f"00-{TRACE}-{'0' * 16}-01",
    ],
)
def test_a_malformed_traceparent_starts_a_new_trace(server, shared, header):
    send(server, header, {"traceparent": header, "tracestate": "a=b"})
    root = shared.trace_of(header)[0]
    assert (root.parent_span_id, root.trace_state) == (b"", "")
    assert root.trace_id not in (bytes(16), bytes.fromhex(TRACE))


def test_only_a_sampled_caller_overrides_the_rate_and_exit_flushes(start, collector):
    server = start(collector.url, NEVER, "rate=1000")
    send(server, "plain")
    send(server, "unsampled", {"traceparent": f"00-{TRACE}-{SPAN}-00"})
    send(server, "sampled", {"traceparent": f"01-{TRACE}-{SPAN}-01-more", "tracestate": "\xff"})
    server.post("/v2/trace/setting", {"trace_level": ["OFF"]}).ok()
    send(server, "off", {"traceparent": f"00-{TRACE}-{SPAN}-01"})
    assert not collector.posts
    server.stop()
    _, model, _ = collector.spans
    assert (attributes(model)["triton.request_id"], model.trace_state) == ("sampled", "")


def test_a_full_batch_leaves_at_once(start, collector):
    server = start(collector.url, NEVER, env={"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "4"})
    send(server)
    send(server)
    wait_until(lambda: len(collector.spans) == 6)
    assert list(map(len, collector.batches)) == [4, 2]


def test_an_outage_is_logged_once_without_the_password(start, collector):
    collector.status = 307
    server = start(collector.url.replace("//", "//user:hunter2@"), AT_ONCE)
    send(server)
    server.wait_for_log(f"cannot send spans to {collector.url}: it answered 307")
    collector.status = 200
    send(server)
    server.wait_for_log("again; 3 were dropped")
    assert server.get("/v2/trace/setting").ok()["url"] == collector.url
    assert "hunter2" not in server.log


@pytest.mark.concurrency
def test_a_collector_that_hangs_holds_up_neither_requests_nor_the_exit(start):
    with socket.create_server((HOST, 0)) as listener:
        listener.settimeout(TIMEOUT_S)
        url = f"http://{HOST}:{listener.getsockname()[1]}/v1/traces"
        server = start(url, AT_ONCE, "opentelemetry,bsp_max_queue_size=6")
        send(server)
        with listener.accept()[0]:
            for _ in range(20):
                send(server)
            assert "cannot send spans" not in server.log, "the first post should still be waiting"
            server.stop()
    assert "dropped 18 traces" in server.log
    assert "no answer came before the server had to exit" in server.log


def test_libcurl_is_loaded_only_for_a_collector(serve, repository, start, collector):
    def has_curl(server):
        return "libcurl" in Path(f"/proc/{server.pid}/maps").read_text()

    assert has_curl(start(collector.url))
    assert not has_curl(serve(repository))


def test_a_sequence_model_gets_the_trace_context(serve, repository):
    source = python_models.source("""
        def execute(self, requests):
            return [report(request.trace().get_context()) for request in requests]
    """)
    repository.add_python(
        "m", source, python_models.config("INT32", "STRING", "sequence_batching {}")
    )
    body = {
        "inputs": [json_input("IN", np.int32([1]))],
        "parameters": {"sequence_id": 1, "sequence_start": True, "sequence_end": True},
    }
    with Collector() as collector:
        tracing = ["mode=opentelemetry", f"opentelemetry,url={collector.url}", "level=TIMESTAMPS"]
        server = serve(repository, *trace_flags(*tracing), env=NO_PROXY)
        reply = server.post("/v2/models/m/infer", body, {"traceparent": f"00-{TRACE}-{SPAN}-01"})
        assert TRACE in reply.ok()["outputs"][0]["data"][0]
        server.stop()
