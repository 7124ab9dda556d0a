"""Sizes, the byte budget, timeouts and descriptors."""

import gzip
import os
import resource
import socket
import time
from contextlib import ExitStack

import pytest

from harness import procfs, wait_until
from harness.protocols.wire import (
    JSON_SIZE,
    Connection,
    add_models,
    binary_body,
    budget_used,
    head,
    holding,
    json_body,
    post,
)

ECHO = "/v2/models/echo/infer"
LIVE = head("GET", "/v2/health/live")
MAX_INPUT = 10_000
MAX_HEADER = 2048
BUDGET = 64 << 20


@pytest.fixture(scope="module")
def models(module_repository):
    return add_models(module_repository)


@pytest.fixture(scope="module")
def shared_server(module_serve, models):
    flags = [f"--http-max-input-size={MAX_INPUT}", f"--max-header-size={MAX_HEADER}"]
    return module_serve(models, *flags, f"--byte-budget={BUDGET}")


@pytest.fixture
def server(shared_server):
    yield shared_server
    wait_until(lambda: budget_used(shared_server) == 0, "the budget to be refunded")


@pytest.fixture(scope="module")
def impatient(module_serve, models):
    return module_serve(models, "--idle-timeout-secs=2")


def plain(server, body):
    return server.post(ECHO, body)


def raw(server, body):
    return server.post(ECHO, body, {JSON_SIZE: "0"})


def before_binary(server, body):
    return server.post(ECHO, body, {JSON_SIZE: str(len(body))})


def compressed(server, body):
    return server.post(ECHO, gzip.compress(body), {"Content-Encoding": "gzip"})


def chunked(server, body):
    chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body)
    with Connection(server, head("POST", ECHO, {"Transfer-Encoding": "chunked"}) + chunks) as peer:
        return peer.reply()


@pytest.mark.parametrize("send", [plain, raw, before_binary, compressed, chunked])
def test_the_input_size_limit_is_exact(server, send):
    assert send(server, json_body([1]).ljust(MAX_INPUT)).status == 200
    reply = send(server, json_body([1]).ljust(MAX_INPUT + 1))
    assert reply.status == 400
    assert str(MAX_INPUT) in reply.error
    assert "--http-max-input-size" in reply.error


def test_a_binary_tail_is_exempt(server):
    assert server.post(ECHO, *binary_body(bytes(100 * MAX_INPUT))).status == 200


def test_the_header_limit_is_exact(server):
    room = MAX_HEADER - len(head("GET", "/v2", {"A": ""}))
    with Connection(server, head("GET", "/v2", {"A": "a" * room})) as connection:
        assert connection.reply().status == 200
        connection.send(head("GET", "/v2", {"A": "a" * (room + 1)}))
        reply = connection.reply()
        assert (reply.status, "--max-header-size" in reply.error) == (431, True)


def declare(size):
    return head("POST", ECHO, {"Content-Length": size, JSON_SIZE: 10})


@pytest.mark.parametrize("size", [BUDGET + 1, 2**64 - 1])
def test_a_body_that_can_never_fit_is_refused_before_it_comes(server, size):
    with Connection(server, declare(size)) as connection:
        reply = connection.reply()
        assert (reply.status, "--byte-budget" in reply.error) == (413, True)


def test_only_bytes_that_came_are_charged(server):
    with ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(Connection(server, declare(BUDGET) + bytes(100)))
        wait_until(lambda: budget_used(server) == 400)
        assert server.post(ECHO, json_body([1])).status == 200


def test_past_the_budget_the_answer_is_503_until_there_is_room(server):
    request = binary_body(bytes(2 << 20))
    with Connection(server, declare(BUDGET) + bytes(BUDGET - (1 << 20))):
        wait_until(lambda: budget_used(server) == BUDGET - (1 << 20))
        reply = server.post(ECHO, *request)
        assert (reply.status, "--byte-budget" in reply.error) == (503, True)
        assert server.get("/v2/health/live").status == 200
    wait_until(lambda: budget_used(server) == 0)
    assert server.post(ECHO, *request).status == 200


def ask_without_reading(server):
    """Six million bytes in, and four times as much JSON out: more than the kernel buffers."""
    connection = Connection(server)
    connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    connection.send(post(ECHO, *binary_body(b"\xff" * 6_000_000, parameters={})))
    assert connection.file.peek(1)
    return connection


def test_a_reply_counts_until_it_is_read(server):
    with ask_without_reading(server) as connection:
        wait_until(lambda: budget_used(server) > 24_000_000)
        assert connection.reply().body.count(b"255") >= 6_000_000
        wait_until(lambda: budget_used(server) == 0)


def test_timeouts_end_stalled_peers_but_not_a_working_model(impatient, tmp_path):
    with Connection(impatient) as working:
        with (
            holding(impatient, working, tmp_path / "gate"),
            Connection(impatient) as silent,
            Connection(impatient, LIVE) as idle,
            Connection(impatient, LIVE[:-1]) as mid_head,
            Connection(impatient, post(ECHO, json_body([1]))[:-1]) as mid_body,
        ):
            assert silent.has_ended()
            assert idle.reply().status == 200
            assert idle.has_ended()
            for stalled in (mid_head, mid_body):
                reply = stalled.reply()
                assert (reply.status, "--idle-timeout-secs" in reply.error) == (408, True)
        assert working.reply().status == 200


def test_a_client_that_stops_reading_is_dropped(impatient):
    with ask_without_reading(impatient) as connection:
        wait_until(lambda: budget_used(impatient) == 0)
        reply = connection.reply()
        assert len(reply.body) < int(reply.headers["Content-Length"])


def loop_switches(server):
    """How often the event loops have gone to sleep, and the clock ticks that they have used."""
    sleeps = ticks = 0
    for status in procfs.of_each_thread(server.pid, "status"):
        if status.startswith("Name:\tloop\n"):
            sleeps += int(status.split("\nvoluntary_ctxt_switches:")[1].split()[0])
    for stat in procfs.of_each_thread(server.pid, "stat"):
        if "(loop)" in stat:
            ticks += sum(map(int, stat.split()[13:15]))
    assert sleeps
    return sleeps, ticks


def change_over(server, seconds):
    before = loop_switches(server)
    time.sleep(seconds)  # The subject is that nothing happens.
    return [after - start for after, start in zip(loop_switches(server), before, strict=True)]


def test_idle_loops_do_not_wake(server):
    with Connection(server, LIVE) as connection:
        assert connection.reply().status == 200
        wait_until(lambda: change_over(server, 0.5) == [0, 0])


def test_running_out_of_descriptors_is_survived_without_spinning(serve, models):
    server = serve(models)
    limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    few = len(os.listdir(f"/proc/{server.pid}/fd")) + 4
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (few, limits[1]))
    with ExitStack() as stack:
        connections = [stack.enter_context(Connection(server, LIVE)) for _ in range(20)]
        server.wait_for_log("ulimit -n")
        _, ticks = change_over(server, 0.5)
        assert ticks < 0.1 * os.sysconf("SC_CLK_TCK")
        for connection in connections:
            assert connection.reply().status == 200
            connection.close()
    assert server.log.count("ulimit -n") == 1
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)


def test_a_large_raw_string_is_not_copied_on_an_event_loop(serve, repository):
    repository.add_identity("echo", datatype="BYTES", dims=[1])
    server = serve(repository)
    text = b"x" * (1 << 20)
    assert raw(server, text).body.endswith(text)
    assert "compute" in procfs.of_each_thread(server.pid, "comm")
