"""Three replicas behind HAProxy, as deploy/haproxy sets it up, restart under load."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPException

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from harness import ROOT, Server, json_input, wait_until
from harness.ports import HOST, reserved_ports
from harness.process import Process
from harness.services import debian
from harness.waiting import TIMEOUT_S

pytestmark = pytest.mark.full

PROTOCOLS = "http", "grpc"  # Also the names of two models, so that each has its own count.
CLIENTS = 6  # For each protocol. With a model that takes 20 ms, every replica always has work.
MOST_REQUESTS = 20_000


class Cluster:
    def __init__(self, repository, stack):
        self._repository = repository
        self._stack = stack
        ports = iter(stack.enter_context(reserved_ports(8)))
        self._ports = {name: {each: next(ports) for each in PROTOCOLS} for name in "abc"}
        self.addresses = {each: f"{HOST}:{next(ports)}" for each in PROTOCOLS}
        self.replicas = {}
        variables = {f"LISTEN_{each}".upper(): self.addresses[each] for each in PROTOCOLS}
        for name in "abc":
            self.start(name)
            for each, port in self._ports[name].items():
                variables[f"{name}_{each}".upper()] = f"{HOST}:{port}"
        config = ROOT / "deploy/haproxy/haproxy.cfg"
        self.haproxy = Process([*debian.program("haproxy", "haproxy"), "-f", config], variables)
        stack.callback(self.haproxy.kill)
        for port in (int(address.split(":")[1]) for address in self.addresses.values()):
            wait_until(lambda port=port: is_listening(port), "haproxy to listen")

    def start(self, name):
        flags = [f"--{each}-port={port}" for each, port in self._ports[name].items()]
        server = Server(self._repository, *flags, "--shutdown-grace-secs=3").__enter__()
        self._stack.callback(server.process.kill)
        self.replicas[name] = server

    def wait_for_traffic(self, name):
        stats = self.replicas[name].stats
        wait_until(lambda: all(stats(each)["inference_count"] >= 20 for each in PROTOCOLS))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def http_echo(address):
    """One connection that is kept open. http.client never sends a request again."""
    with closing(HTTPConnection(address, timeout=TIMEOUT_S)) as connection:

        def echo(values):
            body = json.dumps({"inputs": [json_input("INPUT0", values)]}).encode()
            connection.request("POST", "/v2/models/http/infer", body)
            reply = connection.getresponse()
            text = reply.read()
            if reply.status != 200:
                raise HTTPException(reply.status, text)
            return json.loads(text)["outputs"][0]["data"]

        yield echo


@contextmanager
def grpc_echo(address):
    """Without even gRPC's transparent retries."""
    with grpc.insecure_channel(address, [("grpc.enable_retries", 0)]) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)

        def echo(values):
            request = service_pb2.ModelInferRequest(model_name="grpc")
            request.inputs.add(name="INPUT0", datatype="FP32", shape=values.shape)
            request.raw_input_contents.append(values.tobytes())
            (data,) = stub.ModelInfer(request, timeout=TIMEOUT_S).raw_output_contents
            return np.frombuffer(data, np.float32).tolist()

        yield echo


@contextmanager
def load(cluster):
    """Yields each protocol's failures, which grow until the block ends."""
    failures = {each: [] for each in PROTOCOLS}
    done = threading.Event()

    def client(protocol, number):
        with {"http": http_echo, "grpc": grpc_echo}[protocol](cluster.addresses[protocol]) as echo:
            for count in range(MOST_REQUESTS):
                if done.is_set():
                    return
                try:
                    assert echo(np.array([number, count], np.float32)) == [number, count]
                except (OSError, HTTPException, grpc.RpcError) as error:
                    failures[protocol].append(error)
        raise AssertionError("the load ended before the test")

    with ThreadPoolExecutor(CLIENTS * len(PROTOCOLS)) as pool:
        clients = [pool.submit(client, each, n) for each in PROTOCOLS for n in range(CLIENTS)]
        try:
            for name in "abc":
                cluster.wait_for_traffic(name)
            yield failures
        finally:
            done.set()
    for each in clients:
        each.result()


@pytest.fixture
def cluster(repository):
    for name in PROTOCOLS:
        repository.add_identity(name, delay_ms=20)
    with ExitStack() as stack:
        yield Cluster(repository, stack)


def test_no_request_fails(cluster):
    with load(cluster) as failures:
        for name in "abc":
            cluster.replicas[name].stop()
            cluster.start(name)
            cluster.wait_for_traffic(name)
    assert failures == {"http": [], "grpc": []}, cluster.haproxy.log


def test_the_clients_do_see_a_replica_that_is_killed(cluster):
    """This shows that nothing between the clients and the replicas hides a failure."""
    with load(cluster) as failures:
        assert failures == {"http": [], "grpc": []}
        cluster.replicas["a"].process.kill()
        wait_until(lambda: all(failures.values()), "a failure on each protocol")
