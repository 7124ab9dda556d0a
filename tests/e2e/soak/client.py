"""One client's connections, and every route by which it takes a request to its end."""

import json
from dataclasses import dataclass, field
from functools import partial
from http.client import HTTPConnection

import grpc
from tritonclient.grpc import service_pb2_grpc

from harness import Reply
from harness.protocols import encodings
from harness.protocols.encodings import Answer, Tensor
from harness.protocols.events import parse_events
from harness.protocols.grpc_wire import UNLIMITED

from . import models
from .ledger import Outcome

PATIENCE_S = 180  # After this long, an answer counts as lost.


@dataclass
class Setup:
    """What a server has, and what its clients send."""

    models: list
    settings: models.Settings
    routes: list
    widths: list
    variations: list = field(default_factory=list)  # Each takes a Client and changes a new Job.
    may_have_no_model: bool = False

    def among(self, names):
        return [name for name in names if name in self.models]


def http_request(job, **encoding):
    return encodings.http_request(
        "IN", Tensor.of(job.array), request_id=job.id, parameters=job.parameters, **encoding
    )


def grpc_request(job, typed=False, **more):
    options = {"typed": typed, "request_id": job.id, "parameters": job.parameters | more}
    return encodings.grpc_request(job.model, "IN", Tensor.of(job.array), **options)


def generate_body(job):
    return {"id": job.id, "IN": job.array.ravel().tolist(), **job.parameters}


def event_answer(event):
    return Answer(event["id"], Tensor.from_json("INT32", [1, len(event["OUT"])], event["OUT"]), {})


def http_failure(reply):
    return Outcome(error=reply.error, is_retryable=reply.status == 503)


def grpc_failure(error):
    is_retryable = error.code() == grpc.StatusCode.UNAVAILABLE
    is_cut_off = is_retryable and "retry" not in error.details()  # From gRPC's own library.
    return Outcome(error=error.details(), is_retryable=is_retryable, is_cut_off=is_cut_off)


class Client:
    def __init__(self, server, ledger, setup, random):
        self.server, self.ledger, self.setup, self.random = server, ledger, setup, random
        self._http = HTTPConnection(server.http_address, timeout=PATIENCE_S)
        own_connection = ("grpc.use_local_subchannel_pool", 1)
        self._channel = grpc.insecure_channel(server.grpc_address, [*UNLIMITED, own_connection])
        self.stub = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)

    def close(self):
        self._http.close()
        self._channel.close()

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def pick_model(self, names):
        return self.pick(self.setup.among(names))

    def pick_route(self, routes):
        return self.pick([route for route in routes if route in self.setup.routes])

    def post(self, path, body=b"", headers=None):
        self._http.request("POST", path, body, headers or {})
        response = self._http.getresponse()
        return Reply(response.status, response.headers, response.read())

    def ask(self, job, route):
        try:
            outcome = ROUTES[route](self, job)
        except ConnectionError as error:
            self._http.close()
            outcome = Outcome(error=repr(error), is_retryable=True, is_cut_off=True)
        self.ledger.judge(job, outcome, route)
        return outcome

    def ask_on_one_stream(self, jobs):
        outcomes = self._stream(jobs)
        for job in jobs:
            self.ledger.judge(job, outcomes[job.id], "gRPC stream")
        return list(outcomes.values())

    def _infer(self, job, **encoding):
        reply = self.post(f"/v2/models/{job.model}/infer", *http_request(job, **encoding))
        if reply.status != 200:
            return http_failure(reply)
        return Outcome([encodings.http_answer(reply)])

    def _compressed(self, job):
        binary = self.pick([False, True])
        compression = self.pick(["gzip", "deflate"])
        return self._infer(job, binary_in=binary, binary_out=binary, compression=compression)

    def _generate(self, job):
        reply = self.post(f"/v2/models/{job.model}/generate_stream", json.dumps(generate_body(job)))
        if not reply.body.startswith(b"data: "):
            return http_failure(reply)
        events = parse_events(reply.body)
        error = events.pop()["error"] if "error" in events[-1] else None
        return Outcome([event_answer(event) for event in events], error)

    def _unary(self, job, typed=False, compression=None):
        try:
            request = grpc_request(job, typed)
            response = self.stub.ModelInfer(request, PATIENCE_S, compression=compression)
        except grpc.RpcError as error:
            return grpc_failure(error)
        return Outcome([encodings.grpc_answer(response)])

    def _stream(self, jobs):
        """Reads until the server ends the stream, so that an extra response would show."""
        outcomes = {job.id: Outcome() for job in jobs}
        ended = []
        requests = [grpc_request(job, triton_enable_empty_final_response=True) for job in jobs]
        try:
            for message in self.stub.ModelStreamInfer(iter(requests), PATIENCE_S):
                request = message.infer_response.id
                assert request in outcomes, f"a response is to no request: {message}"
                assert request not in ended, f"a response came after the last: {message}"
                if _add_response(outcomes[request], message):
                    ended.append(request)
        except grpc.RpcError as error:
            outcomes |= {job.id: grpc_failure(error) for job in jobs if job.id not in ended}
        else:
            assert len(ended) == len(jobs), f"never ended: {outcomes.keys() - ended}"
        due = [job.id for job in jobs if job.model not in models.DECOUPLED and job.id in ended]
        assert [each for each in ended if each in due] == due, f"out of order: {ended}"
        return outcomes


def _add_response(outcome, message):
    """Returns whether it is the last. An error on a stream has no status, only its advice."""
    response = message.infer_response
    if message.error_message:
        outcome.error = message.error_message
        outcome.is_retryable = "; retry" in message.error_message
        return True
    if response.outputs:
        outcome.answers.append(encodings.grpc_answer(response))
    return response.parameters["triton_final_response"].bool_param


ROUTES = {
    "HTTP JSON": Client._infer,
    "HTTP binary": partial(Client._infer, binary_in=True, binary_out=True),
    "HTTP compressed": Client._compressed,
    "gRPC raw": Client._unary,
    "gRPC typed": partial(Client._unary, typed=True),
    "gRPC compressed": partial(Client._unary, compression=grpc.Compression.Gzip),
    "gRPC stream": lambda client, job: client._stream([job])[job.id],
    "generate_stream": Client._generate,
}
STREAMING_ROUTES = ["gRPC stream", "generate_stream"]
INFER_ROUTES = [route for route in ROUTES if route != "generate_stream"]
