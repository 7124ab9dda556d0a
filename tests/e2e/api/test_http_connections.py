"""Framing, keep-alive, disconnects and shutdown, on raw sockets."""

import random
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httptools
import pytest

from harness import serve_and_fail, wait_until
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
PROBE = "/v2/models/probe/infer"
LIVE = head("GET", "/v2/health/live")


@pytest.fixture(scope="module")
def server(module_serve, module_repository):
    return module_serve(add_models(module_repository))


def echoed(reply):
    return reply.ok()["outputs"][0]["data"]


def test_a_request_may_come_a_byte_at_a_time(server):
    with Connection(server) as connection:
        for byte in post(ECHO, json_body([1, 2])):
            connection.send(bytes([byte]))
        assert echoed(connection.reply()) == [1, 2]


def test_pipelined_requests_are_answered_in_order(server):
    # More than is buffered while a request waits, with replies that do and do not need a model.
    requests = [post(ECHO, json_body([n % 256])) + post("/nowhere", b"{}") for n in range(1000)]
    with Connection(server) as connection, ThreadPoolExecutor(1) as pool:
        sent = pool.submit(connection.send, b"".join(requests))
        for n in range(len(requests)):
            assert echoed(connection.reply()) == [n % 256]
            assert connection.reply().status == 404
        sent.result()


@pytest.mark.parametrize(
    ("request_text", "header"),
    [
        (b"GET /v2 HTTP/1.1\r\n\r\n", None),
        (b"GET /v2 HTTP/1.1\r\nConnection: close\r\n\r\n", "close"),
        (b"GET /v2 HTTP/1.0\r\n\r\n", "close"),
        (b"GET /v2 HTTP/1.0\r\nConnection: keep-alive\r\n\r\n", "keep-alive"),
    ],
)
def test_keep_alive(server, request_text, header):
    with Connection(server, request_text + LIVE) as connection:
        reply = connection.reply()
        assert (reply.status, reply.headers["Connection"]) == (200, header)
        assert connection.has_ended() == (header == "close")


def test_a_chunked_body_with_trailers(server):
    data = random.Random(1).randbytes(3 << 20)
    body, headers = binary_body(data)
    with Connection(server, head("POST", ECHO, headers | {"Transfer-Encoding": "chunked"})) as peer:
        for at in range(0, len(body), 50_001):
            chunk = body[at : at + 50_001]
            peer.send(b"%x;note=1\r\n%s\r\n" % (len(chunk), chunk))
        peer.send(b"0\r\nChecksum: none\r\n\r\n" + LIVE)
        reply = peer.reply()
        assert reply.body[int(reply.headers[JSON_SIZE]) :] == data
        assert peer.reply().status == 200


def test_expect_gets_a_go_ahead_or_the_refusal(server):
    body = json_body([3])
    headers = {"Expect": "100-continue", "Content-Length": len(body)}
    with Connection(server, head("POST", ECHO, headers)) as connection:
        assert connection.reply().status == 100
        connection.send(body)
        assert echoed(connection.reply()) == [3]
        connection.send(head("POST", "/nowhere", headers))
        assert connection.reply().status == 404
        assert connection.has_ended()


@pytest.mark.parametrize(
    ("request_text", "status", "words"),
    [
        (post(ECHO, b"0\r\n\r\n", {"Transfer-Encoding": "chunked"}), 400, "not both"),
        (head("POST", ECHO, {"Transfer-Encoding": "chunked"}) + b"zz\r\n", 400, "hexadecimal"),
        (head("GET", "/v2", {"A": "b\r\n folded"}), 400, "one line"),
        (b"GET /v2 HTTP/1.1\n\n", 400, "CRLF"),
        (b"\x16\x03\x01\x02\x00", 400, "https://"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, "gRPC port"),
    ],
)
def test_nothing_is_served_after_a_malformed_request(server, request_text, status, words):
    with Connection(server, request_text + LIVE) as connection:
        reply = connection.reply()
        assert (reply.status, words in reply.error) == (status, True)
        assert connection.has_ended()


def targets_according_to_llhttp(data):
    """None if it refuses the data."""
    targets = []
    try:
        httptools.HttpRequestParser(SimpleNamespace(on_url=targets.append)).feed_data(data)
    except httptools.HttpParserError:
        return None
    return targets


def test_requests_start_where_llhttp_says_they_do(server):
    """Damages the framing around a body that looks like a request."""
    inner = head("GET", "/inner")
    chunked = head("POST", ECHO, {"Transfer-Encoding": "chunked"})
    originals = [
        post(ECHO, inner),
        chunked + b"%x;a\r\n%s\r\n0\r\nA: b\r\n\r\n" % (len(inner), inner),
    ]
    chance = random.Random(1)
    compared = set()
    for _ in range(1000):
        data = bytearray(chance.choice(originals))
        at = chance.randrange(data.index(b"Host"), len(data))
        data[at : at + chance.randrange(2)] = chance.choice(
            [b"", *b"\r|\n| |\t|0|;|:|,|x".split(b"|")]
        )
        data += head("GET", "/after")
        expected = targets_according_to_llhttp(data)
        with Connection(server, data) as connection:
            connection.socket.shutdown(socket.SHUT_WR)
            served = re.findall(rb"no route '(.*?)'", connection.file.read())
        if expected is not None:
            assert served == expected[1 : 1 + len(served)], data
            compared.update(served)
    assert compared >= {b"/inner", b"/after"}


def test_a_body_cut_short_is_explained(server):
    with Connection(server, post(ECHO, json_body([1]))[:-1]) as connection:
        connection.socket.shutdown(socket.SHUT_WR)
        assert "Content-Length" in connection.reply().error


def test_an_early_refusal_reaches_a_client_that_is_still_sending(server):
    assert server.post("/nowhere", bytes(32 << 20)).status == 404


def pending(server):
    return server.metrics().value("nv_inference_pending_request_count", model="probe")


def test_a_queued_request_whose_client_has_gone_is_not_run(serve, repository, tmp_path):
    server = serve(add_models(repository), "--loop-count=1")
    abandoned = json_body([1], parameters={"hold": str(tmp_path / "abandoned")})
    with Connection(server) as running:
        with holding(server, running, tmp_path / "gate"):
            with Connection(server, post(PROBE, abandoned)):
                wait_until(lambda: pending(server) == 1)
            # The one loop meets the disconnect before this later connection.
            assert server.get("/v2/health/live").status == 200
        assert running.reply().status == 200
    assert server.post(PROBE, json_body([1])).status == 200
    wait_until(lambda: server.stats("probe")["inference_stats"]["fail"]["count"] == 1)
    assert server.stats("probe")["execution_count"] == 2
    server.stop()
    assert "abandoned" not in server.log


@pytest.mark.concurrency
def test_clients_that_vanish_harm_nobody_and_leak_nothing(server):
    def client(seed):
        chance = random.Random(seed)
        for _ in range(15):
            values = [seed] * chance.choice([1, 20_000])
            request = post(ECHO, json_body(values))
            cut = chance.choice([len(request), chance.randrange(len(request))])
            with Connection(server, request + request[:cut]) as connection:
                assert echoed(connection.reply()) == values

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(8)))
    wait_until(lambda: budget_used(server) == 0)


def test_stopping_finishes_running_and_half_sent_requests(serve, repository, tmp_path):
    server = serve(add_models(repository))
    request = post(ECHO, json_body([9]))
    with (
        Connection(server, LIVE) as idle,
        Connection(server, request[:-5]) as uploading,
        Connection(server) as running,
    ):
        assert idle.reply().status == 200
        wait_until(lambda: budget_used(server) > 0)
        with holding(server, running, tmp_path / "gate"):
            server.process.popen.send_signal(signal.SIGTERM)
            assert idle.has_ended()
            uploading.send(request[-5:])
            assert echoed(uploading.reply()) == [9]
            assert uploading.has_ended()
        assert running.reply().status == 200
        assert running.has_ended()
    assert server.process.wait() == 0


def test_a_port_in_use_names_address_and_flag(server, module_repository):
    log = serve_and_fail(module_repository, f"--http-port={server.http_port}").log
    assert f"cannot listen on {server.http_address}" in log
    assert "choose another port with --http-port" in log
