"""TLS and mutual TLS on both ports, against tritonclient, curl, grpcurl and openssl."""

import json
import socket
import ssl
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from harness import DEPS, infer, serve_and_fail, wait_until
from harness.protocols import wire
from harness.waiting import TIMEOUT_S

LIVE = wire.head("GET", "/v2/health/live")
ECHO = "/v2/models/echo/infer"


@pytest.fixture(scope="module")
def models(module_repository):
    return wire.add_models(module_repository)


@pytest.fixture(scope="module")
def server(module_serve, models, certificates):
    return module_serve(models, *certificates.flags(), "--log-verbose=1")


@pytest.fixture(scope="module")
def mutual(module_serve, models, certificates):
    return module_serve(models, *certificates.flags(mutual=True), "--log-verbose=1")


def run(program, *arguments):
    command = [DEPS / "bin" / program, *arguments]
    return subprocess.run(command, input="", capture_output=True, text=True, timeout=TIMEOUT_S)


def curl(certificates, address, *arguments):
    trust = ["--noproxy", "*", "--cacert", certificates.pem("root")]
    return run("curl", "-sS", *trust, *arguments, f"https://{address}/v2")


def grpcurl(certificates, server, *arguments):
    trust = ["-connect-timeout", str(TIMEOUT_S), "-cacert", certificates.pem("root")]
    return run("grpcurl", *trust, *arguments, server.grpc_address, "list")


def noise(size):
    return np.random.default_rng(size).integers(0, 256, size, np.uint8)


def assert_echoes(client, size):
    data = noise(size)
    assert np.array_equal(infer(client, "echo", {"INPUT0": data})["OUTPUT0"], data)


@pytest.mark.concurrency
def test_tritonclient_at_sizes_around_a_record(server, certificates, protocol):
    client = certificates.client(server, protocol)
    for size in [1, 16_200, 16_383, 16_384, 16_385, 65_537, 12 << 20, 1]:
        assert_echoes(client, size)


def test_curl_and_grpcurl(server, certificates):
    assert json.loads(curl(certificates, server.http_address).stdout)["name"] == "triton"
    assert "inference.GRPCInferenceService" in grpcurl(certificates, server).stdout
    assert f"https://{server.http_address}" in server.log
    assert f"{server.grpc_address} (TLS)" in server.log


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_each_port_names_its_protocol(server, certificates, version):
    context = certificates.context()
    context.minimum_version = context.maximum_version = version
    context.set_alpn_protocols(["h2c", "h2", "http/1.1"])
    for port, name in [(server.http_port, "http/1.1"), (server.grpc_port, "h2")]:
        plain = socket.create_connection(("127.0.0.1", port), TIMEOUT_S)
        with context.wrap_socket(plain, server_hostname="localhost") as secure:
            assert secure.selected_alpn_protocol() == name


@pytest.mark.parametrize(
    ("offer", "reason"),
    [
        ("-tls1_1 -cipher ALL@SECLEVEL=0", "unsupported protocol"),
        ("-tls1_2 -cipher ECDHE-ECDSA-AES128-SHA", "no shared cipher"),
    ],
)
def test_old_versions_and_ciphers_are_refused(server, offer, reason):
    assert run("openssl", "s_client", "-connect", server.http_address, *offer.split()).returncode
    server.wait_for_log(f"a TLS handshake failed: {reason}")


def test_a_slow_reader_holds_up_only_itself_and_gets_every_byte(server, certificates):
    data = noise(24 << 20).tobytes()
    request = wire.post(ECHO, *wire.binary_body(data))
    with wire.Connection(server, request + LIVE, certificates.context()) as slow:
        slow.file.peek(1)
        assert wire.budget_used(server) >= len(data)
        assert_echoes(certificates.client(server, "http"), 10)
        assert slow.reply().body.endswith(data)
        assert slow.reply().status == 200
    wait_until(lambda: wire.budget_used(server) == 0)


def test_input_that_came_while_reading_was_paused_is_not_lost(server, certificates, tmp_path):
    padded = wire.head("GET", "/v2/health/live", {"X-Padding": "x" * 1000})
    with wire.Connection(server, tls=certificates.context()) as connection:
        with wire.holding(server, connection, tmp_path / "gate"):
            connection.send(padded * 70)
        assert [connection.reply().status for _ in range(71)] == [200] * 71


def test_a_client_that_leaves_mid_reply_frees_its_bytes(server, certificates):
    request = wire.post(ECHO, *wire.binary_body(bytes(24 << 20)))
    with wire.Connection(server, request, certificates.context()) as connection:
        connection.file.peek(1)
    wait_until(lambda: wire.budget_used(server) == 0)


def test_the_end_of_a_connection_is_announced(server, certificates):
    request = wire.head("GET", "/v2", {"Connection": "close"})
    with wire.Connection(server, request, certificates.context()) as connection:
        connection.socket.suppress_ragged_eofs = False
        assert connection.reply().status == 200
        assert connection.has_ended()


def test_plain_clients_are_told_to_use_tls(server):
    reply = server.post(ECHO, bytes(1 << 20))
    assert (reply.status, "use https://" in reply.error) == (400, True)
    with socket.create_connection(("127.0.0.1", server.grpc_port), TIMEOUT_S) as plain:
        plain.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        goaway = plain.makefile("rb").read()[9:]
    assert (int.from_bytes(goaway[:3]), goaway[3]) == (len(goaway) - 9, 7)
    assert b"this port needs TLS" in goaway


def test_https_on_the_grpc_port_is_told_of_the_right_one(server, certificates):
    assert "--http-port" in curl(certificates, server.grpc_address, "--http1.1").stdout


def test_a_handshake_that_stalls_is_closed(serve, models, certificates):
    server = serve(models, *certificates.flags(), "--idle-timeout-secs=1")
    start = b"\x16\x03\x01"
    for port, data in [
        (server.http_port, b""),
        (server.http_port, start),
        (server.grpc_port, start),
    ]:
        with socket.create_connection(("127.0.0.1", port), TIMEOUT_S) as stalled:
            stalled.sendall(data)
            with suppress(ConnectionResetError):  # Its time was up before the server had read.
                assert stalled.recv(100) == b""


def test_mutual_tls_serves_a_signed_client(mutual, certificates, protocol):
    assert_echoes(certificates.client(mutual, protocol, "client"), 1000)


@pytest.mark.parametrize(
    ("identity", "reason"),
    [(None, "peer did not return a certificate"), ("stranger", "self-signed certificate")],
)
def test_mutual_tls_refuses_other_clients(mutual, certificates, identity, reason):
    since = len(mutual.log)
    with pytest.raises(InferenceServerException, match="UNAVAILABLE"):
        certificates.client(mutual, "grpc", identity).is_server_live()
    mutual.wait_for_log(reason, since)
    with (
        wire.Connection(mutual, LIVE, certificates.context(identity)) as connection,
        pytest.raises(ssl.SSLError, match="alert"),
    ):
        connection.reply()


def test_curl_and_grpcurl_with_a_certificate(mutual, certificates):
    pem, key = certificates.pem("client"), certificates.key("client")
    assert "triton" in curl(certificates, mutual.http_address, "--cert", pem, "--key", key).stdout
    assert "grpc.health" in grpcurl(certificates, mutual, "-cert", pem, "-key", key).stdout


def test_a_mutual_session_resumes(mutual, certificates):
    context = certificates.context("client")
    with wire.Connection(mutual, LIVE, context) as first:
        assert first.reply().status == 200
        session = first.socket.session
    plain = socket.create_connection(("127.0.0.1", mutual.http_port), TIMEOUT_S)
    with context.wrap_socket(plain, server_hostname="localhost", session=session) as second:
        assert second.session_reused


def test_mutual_false_turns_tls_on_for_grpc_alone_as_on_triton(serve, models, certificates):
    flags = [flag.replace("use-ssl=true", "use-ssl-mutual=false") for flag in certificates.flags()]
    server = serve(models, *flags)
    assert certificates.client(server, "grpc").is_server_live()
    assert server.http_client().is_server_live()
    assert "that port has no TLS; add --http-use-ssl=true" in server.log


def test_openssl_is_not_loaded_without_tls(serve, models, server):
    assert "libssl" in Path(f"/proc/{server.pid}/maps").read_text()
    maps = Path(f"/proc/{serve(models).pid}/maps").read_text()
    assert "libssl" not in maps
    assert "libcrypto" not in maps


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("server-cert=", "give --P-server-cert=FILE and --P-server-key=FILE"),
        ("root-cert=", "give --P-root-cert=FILE"),
        (
            "server-cert=absent.pem",
            "--P-server-cert needs a PEM file, but cannot read 'absent.pem'",
        ),
        ("server-cert=server.key", "--P-server-cert: 'server.key' holds no usable certificate"),
        ("server-key=server.pem", "--P-server-key: 'server.pem' holds no usable private key"),
        ("root-cert=root.key", "--P-root-cert: 'root.key' holds no usable certificate"),
        ("server-key=client.key", "--P-server-key 'client.key' is not the key of --P-server-cert"),
        ("server-key=stranger.key", "'stranger.key' is not the key of"),
        ("server-key=locked.key", "'locked.key' needs a password"),
    ],
)
def test_a_bad_file_stops_the_start(models, certificates, monkeypatch, protocol, flag, message):
    monkeypatch.chdir(certificates.folder)
    certificates.openssl("pkey -in server.key -aes128 -passout pass:word -out locked.key")
    result = serve_and_fail(
        models, *certificates.flags(protocol, mutual=True), f"--{protocol}-{flag}"
    )
    assert result.status == 1
    assert message.replace("--P-", f"--{protocol}-") in result.log


def test_an_expired_certificate_and_an_unused_authority_get_warnings(serve, models, certificates):
    certificates.issue("old", "root", "-not_before 20200101000000Z -not_after 20200102000000Z")
    files = {"server-cert": "old.pem", "server-key": "old.key", "root-cert": "root.pem"}
    flags = [f"--http-{flag}={file}" for flag, file in files.items()]
    server = serve(models, "--http-use-ssl=true", *flags, cwd=certificates.folder)
    assert "'old.pem' has expired" in server.log
    assert "clients need no certificate; add --http-use-ssl-mutual=true" in server.log
