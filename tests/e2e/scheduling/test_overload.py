"""Too much at once: the server sheds requests, keeps to its budget and answers health checks."""

import os
import re
import select
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2

from harness import wait_until
from harness.log_gate import LogGate
from harness.models import python_models
from harness.procfs import of_each_thread
from harness.protocols import grpc_wire, wire
from harness.protocols.grpc_wire import framed, infer_request
from harness.protocols.wire import JSON_SIZE, budget_used
from harness.traffic import pending

ECHO = "/v2/models/echo/infer"
PROBE = "/v2/models/probe/infer"
MIB = 1 << 20
BUDGET = 32 * MIB


@pytest.fixture(scope="module")
def models(module_repository):
    return wire.add_models(module_repository)


def assert_healthy(server):
    for path in ["/v2/health/live", "/v2/health/ready", "/v2/models/echo/ready"]:
        assert server.get(path).status == 200
    with grpc.insecure_channel(server.grpc_address) as channel:
        yes = b"\x08\x01"
        assert channel.unary_unary(grpc_wire.SERVICE + "ServerLive")(b"") == yes
        assert channel.unary_unary(grpc_wire.SERVICE + "ModelReady")(b"\x0a\x04echo") == yes
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"\x0a\x01x") == yes


def peak_memory(server):
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.pid}/status").read_text())[1]) << 10
    )


def assert_growth_below(server, before, limit):
    """A sanitizer keeps freed memory, and a shadow of the rest."""
    if not re.search(r"lib[at]san", Path(f"/proc/{server.pid}/maps").read_text()):
        assert peak_memory(server) - before < limit


def numbers(count, number=b"1"):
    data = (number + b",") * (count - 1) + number
    tensor = b'{"name":"INPUT0","datatype":"UINT8","shape":[%d],"data":[%s]}' % (count, data)
    return b'{"inputs":[%s]}' % tensor


def test_health_is_answered_while_60_mb_of_json_is_read_and_parsed(serve, models):
    server = serve(models, "--loop-count=1", "--byte-budget=1G")
    body = numbers(15_000_000, b"  1")
    request = wire.post(PROBE, body)

    def is_being_parsed():
        """Only the parser takes this much."""
        return budget_used(server) > 5 * len(body)

    def answers_within_one_parse():
        with wire.Connection(server, request[:-1]) as connection:
            assert_healthy(server)
            connection.send(request[-1:])
            answered = False
            while not answered and not select.select([connection.socket], [], [], 0)[0]:
                answered = (
                    is_being_parsed()
                    and server.get("/v2/health/ready").status == 200
                    and server.client("grpc").is_server_ready()
                    and is_being_parsed()
                )
            assert connection.reply().status == 200
        return answered

    wait_until(answers_within_one_parse)


def test_health_is_answered_when_the_budget_is_full(serve, models):
    server = serve(models, f"--byte-budget={BUDGET}")
    half = wire.head("POST", ECHO, {"Content-Length": BUDGET, JSON_SIZE: 10}) + bytes(BUDGET // 2)
    with wire.Connection(server, half), wire.Connection(server, half):
        wait_until(lambda: budget_used(server) == BUDGET)
        assert_healthy(server)
        assert "--byte-budget" in server.post(ECHO, wire.json_body([1])).error
        with grpc_wire.Connection(server) as connection:
            assert "--byte-budget" in connection.call(framed(infer_request("echo"))).message


def test_the_json_parsers_memory_counts(serve, models):
    server = serve(models, f"--byte-budget={BUDGET}")
    before = peak_memory(server)
    dense = numbers(5_000_000)
    for path, body in [(PROBE, dense), ("/v2/models/probe/generate", b'{"INPUT0":%s}' % dense)]:
        reply = server.post(path, body)
        assert (reply.status, "--byte-budget" in reply.error) == (503, True)
        assert f"no room to parse {len(body)} bytes" in reply.error
    assert_growth_below(server, before, BUDGET)
    # As many bytes in few tokens need little.
    assert server.post(PROBE, wire.json_body([1], note="x" * len(dense))).status == 200
    wait_until(lambda: budget_used(server) == 0)


def test_decoded_tensors_count(serve, repository):
    repository.add_identity("wide", datatype="INT64")
    server = serve(repository, "--byte-budget=2M")
    count = 300_000  # A byte or two each on the wire, and eight in memory.
    reply = server.post("/v2/models/wide/infer", numbers(count).replace(b"UINT8", b"INT64"))
    assert (reply.status, "--byte-budget" in reply.error) == (503, True)
    request = infer_request("wide", np.zeros(count, np.int64))
    request.ClearField("raw_input_contents")
    request.inputs[0].contents.int64_contents.extend([1] * count)
    with grpc_wire.Connection(server) as connection:
        assert "--byte-budget" in connection.call(framed(request)).message


def test_the_decoded_fields_of_an_operation_count(serve, models):
    server = serve(models, "--byte-budget=4M")
    request = service_pb2.TraceSettingRequest()
    request.settings["trace_level"].value.extend([""] * 300_000)
    with grpc_wire.Connection(server) as connection:
        assert "--byte-budget" in connection.call(framed(request), "TraceSetting").message
        assert connection.call(framed(b"\x0a\x80\x10" + b"m" * 2048), "ModelReady").ended
    wait_until(lambda: budget_used(server) == 0)


def test_a_full_queue_refuses_at_once_and_names_its_flag(serve, models, tmp_path):
    server = serve(models, "--default-max-queue-size=1")
    request = wire.post(PROBE, wire.json_body([1]))
    with wire.Connection(server) as running, wire.Connection(server) as waiting:
        with wire.holding(server, running, tmp_path / "gate"):
            waiting.send(request)
            wait_until(lambda: pending(server, "probe") == 1)
            assert "--default-max-queue-size" in server.post(PROBE, wire.json_body([1])).error
            with grpc_wire.Connection(server) as connection:
                answer = connection.call(framed(infer_request("probe", np.ones(1, np.uint8))))
            assert "--default-max-queue-size" in answer.message
            assert_healthy(server)
        assert (running.reply().status, waiting.reply().status) == (200, 200)


def test_the_copies_of_an_upload_count(serve, models):
    server = serve(models, f"--byte-budget={BUDGET}", "--model-control-mode=explicit")

    def upload(size):
        parameters = {"config": '{"backend": "identity"}', "file:1/data": "A" * size}
        return server.post("/v2/repository/models/new/load", {"parameters": parameters})

    assert "--byte-budget" not in upload(BUDGET // 8).text
    assert "--byte-budget" in upload(BUDGET // 2).error
    wait_until(lambda: budget_used(server) == 0)


@pytest.mark.concurrency
def test_a_flood_is_shed_and_memory_stays_within_the_budget(serve, models, protocol, tmp_path):
    server = serve(models, f"--byte-budget={BUDGET}")
    data = np.ones(4 * MIB, np.uint8)
    body = wire.binary_body(data.tobytes())
    message = infer_request("probe", data).SerializeToString()
    count = 48  # Six budgets.

    def ask():
        if protocol == "http":
            reply = server.post(PROBE, *body)
            return "ok" if reply.status == 200 else reply.error
        try:
            channel.unary_unary(grpc_wire.SERVICE + "ModelInfer")(message)
        except grpc.RpcError as error:
            return error.details()
        return "ok"

    before = peak_memory(server)
    with (
        grpc.insecure_channel(server.grpc_address) as channel,
        ThreadPoolExecutor(count) as pool,
        wire.Connection(server) as holder,
    ):
        with wire.holding(server, holder, tmp_path / "gate"):
            asked = [pool.submit(ask) for _ in range(count)]
            # Refusals do not wait for the model.
            wait_until(lambda: sum(each.done() for each in asked) > count - BUDGET // data.size)
            assert_healthy(server)
        answers = Counter("shed" if "--byte-budget" in e.result() else e.result() for e in asked)
        assert set(answers) <= {"ok", "shed"}
        wait_until(lambda: budget_used(server) == 0)
        assert ask() == "ok"
    assert_growth_below(server, before, 2 * BUDGET)


def on_one_core():
    """Then one thread writes large answers as text, one after another."""
    return ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]


LARGE_ANSWER = """
def execute(self, requests):
    return [answer(np.full(value(request)[0], 255, np.uint8)) for request in requests]
"""


@pytest.mark.parametrize("binary", [True, False])
def test_large_answers_that_nobody_reads_are_shed(serve, repository, binary):
    config = python_models.config(output_type="UINT8")
    repository.add_python("large", python_models.source(LARGE_ANSWER), config)
    server = serve(repository, f"--byte-budget={BUDGET}", launcher=on_one_core())
    path = "/v2/models/large/infer"
    size = (8 if binary else 2) * MIB  # Either way, more than the kernel's buffers take.

    def body(count):
        tensor = b'{"name":"IN","datatype":"INT32","shape":[1],"data":[%d]}' % count
        flag = b"true" if binary else b"false"
        return b'{"inputs":[%s],"parameters":{"binary_data_output":%s}}' % (tensor, flag)

    with ExitStack() as stack:
        connections = [stack.enter_context(wire.Connection(server)) for _ in range(20)]
        for connection in connections:
            connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
            connection.send(wire.post(path, body(size)))
        statuses = [int(connection.file.peek(12).split()[1]) for connection in connections]
        assert 3 <= statuses.count(200) < 12
        assert statuses.count(200) + statuses.count(503) == 20
        assert "--byte-budget" in connections[statuses.index(503)].reply().error
        assert server.get("/v2/health/ready").status == 200
    wait_until(lambda: budget_used(server) == 0)
    assert server.post(path, body(size)).status == 200


ANSWERS_ON_CUE = """
def execute(self, requests):
    folder = os.environ["CUES"]
    if not os.listdir(folder):
        open(folder + ".fifo").close()
    open(f"{folder}/{len(os.listdir(folder))}", "w").close()
    return [answer(np.full(value(request)[0], 255, np.uint8)) for request in requests]
"""


def is_at_rest(server):
    return all(each.rpartition(") ")[2][0] == "S" for each in of_each_thread(server.pid, "stat"))


@pytest.mark.concurrency
@pytest.mark.parametrize("route", ["infer", "generate"])
def test_a_stalled_loop_sheds_no_more_answers_and_no_fewer(
    serve, repository, certificates, tmp_path, route
):
    """Each is 2 MiB, and 8 as text. So the budget and its overdraft hold four or five."""
    config = python_models.config(output_type="UINT8")
    repository.add_python("large", python_models.source(ANSWERS_ON_CUE), config)
    cues, fifo, count = tmp_path / "cues", tmp_path / "cues.fifo", 30
    cues.mkdir()
    os.mkfifo(fifo)
    gate = LogGate(tmp_path)
    server = serve(
        repository,
        f"--byte-budget={BUDGET}",
        "--loop-count=1",
        "--log-verbose=1",
        *certificates.flags("grpc"),
        env={"CUES": str(cues), **gate.env},
        launcher=on_one_core(),
    )
    tensor = b'{"name":"IN","datatype":"INT32","shape":[1],"data":[%d]}' % (2 * MIB)
    body = b'{"inputs":[%s]}' % tensor if route == "infer" else b'{"IN":[%d]}' % (2 * MIB)
    with ExitStack() as stack:
        connections = [stack.enter_context(wire.Connection(server)) for _ in range(count)]
        for connection in connections:
            connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
            connection.send(wire.post(f"/v2/models/large/{route}", body))
        wait_until(lambda: pending(server, "large") == count - 1)
        with gate.closed():
            with socket.create_connection(("127.0.0.1", server.grpc_port)) as stranger:
                stranger.sendall(b"GET")
                assert stranger.recv(1)  # Next, the loop logs that this was not TLS, and so stalls.
            fifo.write_text("")
            wait_until(lambda: len(os.listdir(cues)) == count and is_at_rest(server))
        refused = [each for each in connections if b" 200 " not in each.file.peek(13)[:13]]
        assert 4 <= count - len(refused) <= 5
        assert all("--byte-budget" in each.reply().error for each in refused)
    wait_until(lambda: budget_used(server) == 0)


def test_a_failed_batch_is_not_retried_for_a_client_that_has_gone(serve, repository, tmp_path):
    gate = tmp_path / "gate"
    gate.touch()
    repository.add(
        "m",
        'backend: "fussy"\nmax_batch_size: 2\ninstance_group { count: 1 kind: KIND_CPU }\n'
        'input { name: "INPUT0" data_type: TYPE_FP32 dims: 1 }\n'
        'output { name: "OUTPUT0" data_type: TYPE_FP32 dims: 1 }\n'
        "dynamic_batching { max_queue_delay_microseconds: 3600000000 }",
    )
    server = serve(repository, env={"FUSSY_GATE": str(gate)})
    with grpc_wire.Connection(server) as connection:
        gone, staying = connection.open(), connection.open()
        for stream in (gone, staying):
            connection.send(stream, framed(infer_request("m", [[1.0]])), end=True)
        server.wait_for_log("running 2 rows")
        connection.h2.reset_stream(gone)
        connection.sync()
        gate.unlink()
        assert connection.wait(staying).status == 0
    server.stop()
    assert server.log.count("running 1 rows") == 1
