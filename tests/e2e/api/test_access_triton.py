"""Triton's flags for restricted APIs and TLS, given to both servers."""

from pathlib import Path

import grpc
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from harness import Server, Triton
from harness.waiting import TIMEOUT_S

pytestmark = pytest.mark.full

APIS = (
    "health metadata inference shared-memory model-config model-repository statistics trace logging"
)
MODEL_ROUTES = ["", "/ready", "/config", "/stats", "/trace/setting"]
GETS = ["", "/health/live", "/health/ready", "/logging", "/systemsharedmemory/status"]
GETS += ["/cudasharedmemory/status", *(f"/models/m{route}" for route in MODEL_ROUTES)]
POSTS = ["/models/m/infer", "/models/m/generate", "/repository/index", "/repository/models/m/load"]


def refusals(server, certificates):
    """Each route's and unary method's status, and its message up to our advice."""
    replies = {path: server.get(f"/v2{path}") for path in GETS}
    replies |= {path: server.post(f"/v2{path}", {}) for path in POSTS}
    found = {path: (each.status, each.error.partition(";")[0]) for path, each in replies.items()}
    files = [certificates.pem("root"), certificates.key("client"), certificates.pem("client")]
    credentials = grpc.ssl_channel_credentials(*(Path(file).read_bytes() for file in files))
    with grpc.secure_channel(server.grpc_address, credentials) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        for method in service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods:
            if not method.client_streaming:
                request = getattr(service_pb2, method.input_type.name)()
                error = getattr(stub, method.name).future(request, timeout=TIMEOUT_S).exception()
                found[method.name] = (error.code(), error.details().partition(";")[0])
    return found


def test_each_route_and_method_asks_for_the_same_header(repository, certificates):
    flags = certificates.flags("grpc", mutual=True)
    for flag in "--http-restricted-api", "--grpc-restricted-protocol":
        flags += [f"{flag}={api}:{api}-key=secret" for api in APIS.split()]
    with Triton(repository, *flags) as oracle, Server(repository, *flags) as server:
        assert refusals(server, certificates) == refusals(oracle, certificates)
