"""The trace and logging APIs, trace files and spans. These change a server, so each test has a
pair of its own."""

import json
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest

from harness import Server, Triton, tensor_config
from harness.models.ensembles import ensemble, step
from harness.ports import HOST
from harness.services.traces import NO_PROXY, ROW, Collector, attributes, read_traces, trace_flags

from . import differences
from .pair import Pair
from .questions import Failure, add_python, field, get, infer, post, rpc, strings

pytestmark = pytest.mark.full

GLOBAL = "/v2/trace/setting"
OF_ECHO = "/v2/models/echo/trace/setting"
LOGGING = "/v2/logging"
TO_FILE = trace_flags("triton,file=trace.json", "level=TIMESTAMPS", "rate=1")


@pytest.fixture
def start(repository, tmp_path_factory):
    """`start(FLAGS)`, or with other flags for Thalassa. Each server has a `folder` to run in."""
    for name, datatype in [("echo", "FP32"), ("words", "BYTES"), ("truths", "BOOL")]:
        config = tensor_config("input", "INPUT0", datatype, [-1])
        add_python(
            repository, name, "echo", config + tensor_config("output", "OUTPUT0", datatype, [-1])
        )
    repository.add("chain", ensemble(step("echo", "INPUT0", "OUTPUT0")))
    with ExitStack() as stack:

        def launch(kind, flags):
            folder = tmp_path_factory.mktemp("run")
            server = stack.enter_context(kind(repository, *flags, cwd=folder, env=NO_PROXY))
            server.folder = folder
            return server

        yield lambda flags, ours=None: Pair(launch(Triton, flags), launch(Server, ours or flags))


def test_the_settings_apis(start):
    pair = start(TO_FILE)
    assert pair.agree(get(GLOBAL))["trace_file"] == "trace.json"
    for path, change in [
        (GLOBAL, {"trace_level": ["TENSORS", "TIMESTAMPS"], "trace_rate": "7"}),
        (GLOBAL, {"trace_level": [], "trace_mode": "opentelemetry", "unknown": "1"}),
        (OF_ECHO, {"trace_rate": "3", "trace_count": "5"}),
        (GLOBAL, {"log_frequency": "9", "trace_rate": "8"}),
        (OF_ECHO, {"trace_rate": None}),
        (GLOBAL, {"trace_rate": None, "trace_level": None}),
        (OF_ECHO, {"trace_level": ["OFF"]}),
        (LOGGING, {"log_warning": False, "log_format": "ISO8601", "log_info": None, "unknown": 1}),
    ]:
        assert isinstance(pair.agree(post(path, change)), dict)
        pair.agree(get(OF_ECHO))
    change = {"trace_rate": {"value": ["4"]}, "trace_count": {"value": []}}
    assert pair.agree(rpc("TraceSetting", model_name="echo", settings=change))["settings"]
    assert pair.agree(rpc("TraceSetting"))["settings"]
    change = {"log_warning": {"bool_param": True}, "log_verbose_level": {"uint32_param": 1}}
    assert pair.agree(rpc("LogSettings", settings=change))["settings"]

    for refused in [
        get("/v2/models/absent/trace/setting"),
        post(GLOBAL, {"trace_file": "other.json"}),
        post(GLOBAL, {"trace_rate": "x"}),
        post(GLOBAL, {"trace_count": "-2"}),
        post(GLOBAL, {"trace_level": ["OFF", "TENSORS"]}),
        post(LOGGING, {"log_file": "other.log"}),
        rpc("TraceSetting", model_name="absent"),
        rpc("TraceSetting", settings={"trace_file": {"value": ["other.json"]}}),
        rpc("LogSettings", settings={"log_format": {"string_param": "xml"}}),
        rpc("LogSettings", settings={"log_file": {"string_param": "other.log"}}),
    ]:
        assert isinstance(pair.agree(refused), Failure)
    for question, theirs in [
        (post(LOGGING, {"log_format": "xml"}), Failure(503)),
        (post(LOGGING, {"log_info": "no"}), Failure(500)),
        (field(post(GLOBAL, {"trace_level": ["LOUD"]}), "trace_level"), ["TIMESTAMPS"]),
    ]:
        pair.differ(differences.BAD_SETTINGS, question, triton=theirs, thalassa=Failure(400))


def trace_files(server):
    """Everything but the times themselves."""
    server.stop()
    return {
        path.name: [each | {"times": sorted(each["times"])} for each in read_traces(path)]
        for path in server.folder.glob("trace.json*")
    }


def test_trace_files(start):
    pair = start([*TO_FILE, "--trace-config=level=TENSORS"])
    pair.agree(infer("http", "echo", ROW, id="first"))
    pair.agree(infer("grpc", "chain", ROW))
    pair.agree(infer("http", "words", {"INPUT0": strings("one", "two")}))
    truths = {"INPUT0": np.array([True, False])}
    for model, rate, arrays in [("echo", "2", ROW), ("truths", "1", truths)]:
        pair.agree(
            post(f"/v2/models/{model}/trace/setting", {"trace_rate": rate, "trace_count": "2"})
        )
        for number in range(6):
            pair.agree(infer("http", model, arrays, id=str(number)))
    files = pair.agree(trace_files)
    assert {name: len(traces) for name, traces in files.items()} == {
        "trace.json": 6,
        "trace.json.0": 2,
    }


def outline(spans, parent):
    """Spans as (id, parent, name, kind, events, attributes) become a tree without the ids."""
    return sorted((*rest, outline(spans, own)) for own, above, *rest in spans if above == parent)


def test_spans(start):
    """Each server has a collector for its own encoding: differences.PROTOBUF_SPANS."""
    theirs = []

    class JsonCollector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            theirs.extend(body["resourceSpans"][0]["scopeSpans"][0]["spans"])
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def flags(url):
        return trace_flags("mode=opentelemetry", f"opentelemetry,url={url}", "level=TIMESTAMPS")

    caller = "00f1e2d3c4b5a697"
    with Collector() as ours, HTTPServer((HOST, 0), JsonCollector) as listener:
        Thread(target=listener.serve_forever, args=[0.01], daemon=True).start()
        pair = start(flags(f"http://{HOST}:{listener.server_port}/v1/traces"), flags(ours.url))
        assert pair.agree(lambda server: get(GLOBAL)(server) | {"url": ""})["bsp_schedule_delay"]
        headers = {"traceparent": f"00-{'12' * 16}-{caller}-01"}
        pair.agree(infer("http", "chain", ROW, id="a", headers=headers))
        pair.agree(Server.stop)
        listener.shutdown()

    expected = [
        (
            *(span[key] for key in ("spanId", "parentSpanId", "name", "kind")),
            sorted(event["name"] for event in span["events"]),
            {a["key"]: next(iter(a["value"].values())) for a in span.get("attributes", [])},
        )
        for span in theirs
    ]
    actual = [
        (
            *(span.span_id.hex(), span.parent_span_id.hex(), span.name, span.kind),
            sorted(event.name for event in span.events),
            {key: str(value) for key, value in attributes(span).items()},
        )
        for span in ours.spans
    ]
    assert len(actual) == 4
    assert outline(actual, caller) == outline(expected, caller) != []
