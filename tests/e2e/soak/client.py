"""One client's connections, and every route by which it takes a request to its end."""

import json
from functools import partial
from http.client import HTTPConnection

import grpc
from tritonclient.grpc import service_pb2_grpc

from harness import Reply
from harness.protocols import encodings
from harness.protocols.encodings import Answer, Tensor
from harness.protocols.events import parse_events
from harness.protocols.grpc_wire import UNLIMITED

from .ledger import Outcome

PATIENCE_S = 180  # After this long, an answer counts as lost.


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


class Client:
    def __init__(self, server, ledger, random):
        self.server, self.ledger, self.random = server, ledger, random
        self._http = HTTPConnection(server.http_address, timeout=PATIENCE_S)
        own_connection = ("grpc.use_local_subchannel_pool", 1)
        self._channel = grpc.insecure_channel(server.grpc_address, [*UNLIMITED, own_connection])
        self.stub = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)

    def close(self):
        self._http.close()
        self._channel.close()

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def post(self, path, body=b"", headers=None):
        self._http.request("POST", path, body, headers or {})
        response = self._http.getresponse()
        return Reply(response.status, response.headers, response.read())

    def ask(self, job, route):
        outcome = ROUTES[route](self, job)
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
            return Outcome(error=reply.error)
        return Outcome([encodings.http_answer(reply)])

    def _compressed(self, job):
        binary = self.pick([False, True])
        compression = self.pick(["gzip", "deflate"])
        return self._infer(job, binary_in=binary, binary_out=binary, compression=compression)

    def _generate(self, job):
        reply = self.post(f"/v2/models/{job.model}/generate_stream", json.dumps(generate_body(job)))
        if not reply.body.startswith(b"data: "):
            return Outcome(error=reply.error)
        events = parse_events(reply.body)
        error = events.pop()["error"] if "error" in events[-1] else None
        return Outcome([event_answer(event) for event in events], error)

    def _unary(self, job, typed=False, compression=None):
        try:
            request = grpc_request(job, typed)
            response = self.stub.ModelInfer(request, PATIENCE_S, compression=compression)
        except grpc.RpcError as error:
            return Outcome(error=error.details())
        return Outcome([encodings.grpc_answer(response)])

    def _stream(self, jobs):
        """Reads until the server ends the stream, so that an extra response would show."""
        outcomes = {job.id: Outcome() for job in jobs}
        ended = set()
        requests = [grpc_request(job, triton_enable_empty_final_response=True) for job in jobs]
        for message in self.stub.ModelStreamInfer(iter(requests), PATIENCE_S):
            response = message.infer_response
            assert response.id not in ended, f"a response came after the last: {message}"
            if message.error_message:
                outcomes[response.id].error = message.error_message
            elif response.outputs:
                outcomes[response.id].answers.append(encodings.grpc_answer(response))
            if message.error_message or response.parameters["triton_final_response"].bool_param:
                ended.add(response.id)
        assert ended == outcomes.keys(), f"never ended: {outcomes.keys() - ended}"
        return outcomes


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
