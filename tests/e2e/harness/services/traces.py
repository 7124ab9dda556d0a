"""Models to trace, a reader of trace files, and an OpenTelemetry collector."""

import json
import threading
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

import numpy as np
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ..models import python_models
from ..ports import HOST
from ..repository import Repository
from ..waiting import wait_until

ROW = {"INPUT0": np.array([1.5, 2], np.float32)}
NASTY = 'a"b\\c\nE0101 00:00:00.000000 1] forged\r\x1b[2J\x9b é'
NO_PROXY = {"no_proxy": HOST, "NO_PROXY": HOST}

_CALLER = """
def execute(self, requests):
    (request,) = requests
    tensor = pb_utils.Tensor("INPUT0", np.ones(1, np.float32))
    for name, trace in [("with", request.trace()), ("without", None)]:
        call = pb_utils.InferenceRequest(name, 0, [tensor], ["OUTPUT0"], "echo", trace=trace)
        assert not call.exec().has_error()
    if value(request)[0]:
        raise ValueError("asked to fail")
    return [report(request.trace().get_context())]
"""


def add_caller(repository: Repository) -> None:
    """`caller` calls `echo` with its trace and without, and answers its context unless IN is 1."""
    config = python_models.config(output_type="BYTES")
    repository.add_python("caller", python_models.source(_CALLER), config)


def trace_flags(*settings: str) -> list[str]:
    return [f"--trace-config={setting}" for setting in settings]


def read_traces(path: Path | str) -> list[dict[str, Any]]:
    """A dict for each request by id, with `times` by name and a list of `tensors`."""
    merged: dict[int, dict[str, Any]] = {}
    for entry in json.loads(Path(path).read_bytes().decode()):
        request = merged.setdefault(entry["id"], {"times": {}, "tensors": []})
        for stamp in entry.pop("timestamps", []):
            request["times"][stamp["name"]] = stamp["ns"]
        if "tensor" in entry:
            request["tensors"].append({"activity": entry.pop("activity"), **entry.pop("tensor")})
        request.update(entry)
    return [merged[key] for key in sorted(merged)]


def attributes(message: Any) -> dict[str, Any]:
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in message.attributes}


class Collector:
    """Decodes what is posted with OpenTelemetry's own classes, and answers with `status`."""

    def __init__(self) -> None:
        self.status = 200
        self.posts: list[tuple[Mapping[str, str], Any]] = []
        collector = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers["Content-Length"]))
                status = collector.status if self.path == "/v1/traces" else 404
                if status == 200:
                    headers = {name.lower(): value for name, value in self.headers.items()}
                    collector.posts.append((headers, ExportTraceServiceRequest.FromString(body)))
                self.send_response(status)
                self.send_header("Location", "/moved")
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self._server.server_port}/v1/traces"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    @property
    def batches(self) -> list[list[Any]]:
        return [list(post.resource_spans[0].scope_spans[0].spans) for _, post in self.posts]

    @property
    def spans(self) -> list[Any]:
        return [span for batch in self.batches for span in batch]

    def trace_of(self, request_id: str) -> list[Any]:
        """Waits for the spans of the trace that has a request with this id."""

        def find() -> list[Any]:
            spans = self.spans
            ids = {s.trace_id for s in spans if request_id in attributes(s).values()}
            return [span for span in spans if span.trace_id in ids]

        return wait_until(find, f"the spans of {request_id!r}")
