"""`perf`, `infer` and `analyze` over TLS, against our server, Python's ssl, grpcio and HAProxy."""

import json
import re
import shutil
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from harness import wait_until
from harness.commands import run_tool
from harness.perf import figures
from harness.ports import HOST, reserved_ports
from harness.process import Process
from harness.services import debian

PERF_FLAGS = {
    "http": ["https-ca-certificates", "https-client-certificate", "https-private-key"],
    "grpc": ["grpc-root-certifications", "grpc-certificate-chain", "grpc-private-key"],
}
TRUST = "--cacert root.pem"
MUTUAL = f"{TRUST} --cert client.pem --key client.key"
NO_VARIABLES = {"SSL_CERT_FILE": "", "SSL_CERT_DIR": ""}
TENSOR = {"datatype": "UINT8", "shape": [-1]}
METADATA = {
    "name": "echo",
    "inputs": [{"name": "INPUT0", **TENSOR}],
    "outputs": [{"name": "OUTPUT0", **TENSOR}],
}


@pytest.fixture(scope="module")
def folder(certificates, tmp_path_factory):
    """Where the tools run, with every certificate at hand."""
    certificates.issue("elsewhere", "root", "-addext subjectAltName=DNS:models.example")
    certificates.issue("lapsed", "root", "-not_before 20200101000000Z -not_after 20200102000000Z")
    certificates.openssl("x509 -in client.pem -outform DER -out client.der")
    certificates.openssl("pkey -in client.key -outform DER -out client.key.der")
    certificates.openssl("pkey -in client.key -aes128 -passout pass:word -out sealed.key")
    path = tmp_path_factory.mktemp("client")
    shutil.copytree(certificates.folder, path, dirs_exist_ok=True)
    for name in ("client", "server"):
        parts = [(path / f"{name}.{ending}").read_text() for ending in ("pem", "key")]
        (path / f"{name}.both").write_text("".join(parts))
    return path


@pytest.fixture(autouse=True)
def _in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add_identity("echo", datatype="UINT8")
    return module_repository


@pytest.fixture(scope="module")
def plain(module_serve, models):
    return module_serve(models)


@pytest.fixture(scope="module")
def server(module_serve, models, certificates):
    return module_serve(models, *certificates.flags())


@pytest.fixture(scope="module")
def mutual(module_serve, models, certificates):
    return module_serve(models, *certificates.flags(mutual=True))


def address_of(server, protocol):
    return server.grpc_address if protocol == "grpc" else server.http_address


def by_name(address):
    return address.replace(HOST, "localhost")


def infer(protocol, url, flags="", status=0, env=None, data="1,2,3"):
    """The values that came back, or the complaint."""
    words = ["echo", data, "--json", "-i", protocol, "-u", url, *flags.split()]
    result = run_tool("infer", *words, env=NO_VARIABLES | (env or {}))
    assert result.returncode == status, result.stderr
    return result.stderr if status else json.loads(result.stdout)["outputs"][0]["data"]


def as_perf(protocol, text):
    for ours, theirs in zip(["cacert", "cert", "key"], PERF_FLAGS[protocol], strict=True):
        text = re.sub(rf"--{ours}\b", f"--ssl-{theirs}-file", text)
    return text


def perf(protocol, url, flags="", status=0, size=3, count=4):
    """Takes the flags of `infer` too. Gives both output streams."""
    words = ["-m", "echo", "-i", protocol, "-u", url, f"--shape=INPUT0:{size}"]
    words += [f"--request-count={count}", *as_perf(protocol, flags).split()]
    result = run_tool("perf", *words, env=NO_VARIABLES)
    assert result.returncode == status, result.stderr
    assert status or figures(result.stdout, "Request count") == [count]
    return result.stdout + result.stderr


def assert_both_say(protocol, url, flags, *phrases):
    for phrase in phrases:
        assert phrase in infer(protocol, url, flags, status=1)
        assert as_perf(protocol, phrase) in perf(protocol, url, flags, status=99)


class HttpEcho(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def reply(self, head, tail=b""):
        text = json.dumps(head).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(text) + len(tail)))
        self.send_header("Inference-Header-Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text + tail)

    def do_GET(self):
        self.server.agreed.add(
            (self.connection.version(), self.connection.selected_alpn_protocol())
        )
        if self.path.startswith("/hang-up"):
            self.close_connection = True
        else:
            self.reply({"extensions": ["binary_tensor_data"]} if self.path == "/v2" else METADATA)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        size = int(self.headers["Inference-Header-Content-Length"])
        (tensor,) = json.loads(body[:size])["inputs"]
        self.reply({"model_name": "echo", "outputs": [tensor | {"name": "OUTPUT0"}]}, body[size:])


@contextmanager
def python_https(identity="server", is_mutual=True, version=ssl.TLSVersion.TLSv1_3):
    """Its `names` are those that SNI brought, and `agreed` the versions and protocols."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(f"{identity}.pem", f"{identity}.key")
    context.load_verify_locations("root.pem")
    context.verify_mode = ssl.CERT_REQUIRED if is_mutual else ssl.CERT_NONE
    context.maximum_version = version
    context.set_alpn_protocols(["h2", "http/1.1"])

    class Https(ThreadingHTTPServer):
        request_queue_size = 128

        def finish_request(self, request, client_address):
            with context.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, client_address)

    with Https((HOST, 0), HttpEcho) as https:
        https.url = f"https://{HOST}:{https.server_port}"
        https.names, https.agreed = set(), set()
        context.sni_callback = lambda _socket, name, _context: https.names.add(name)
        threading.Thread(target=https.serve_forever, args=(0.01,)).start()
        try:
            yield https
        finally:
            https.shutdown()


class GrpcEcho(service_pb2_grpc.GRPCInferenceServiceServicer):
    def ServerMetadata(self, _request, _context):
        return service_pb2.ServerMetadataResponse()

    def ModelMetadata(self, _request, _context):
        return service_pb2.ModelMetadataResponse(**METADATA)

    def ModelInfer(self, request, _context):
        output = {"name": "OUTPUT0", "datatype": "UINT8", "shape": request.inputs[0].shape}
        return service_pb2.ModelInferResponse(
            outputs=[output], raw_output_contents=request.raw_input_contents
        )


@contextmanager
def foreign(protocol, identity="server"):
    """The address of a server with mutual TLS that shares no code with ours."""
    if protocol == "http":
        with python_https(identity) as https:
            yield https.url
        return
    pair = [Path(f"{identity}.{ending}").read_bytes() for ending in ("key", "pem")]
    credentials = grpc.ssl_server_credentials([pair], Path("root.pem").read_bytes(), True)
    with ThreadPoolExecutor(4) as pool:
        grpcio = grpc.server(pool, options=[("grpc.max_receive_message_length", -1)])
        service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(GrpcEcho(), grpcio)
        port = grpcio.add_secure_port(f"{HOST}:0", credentials)
        grpcio.start()
        try:
            yield f"https://{HOST}:{port}"
        finally:
            grpcio.stop(None).wait()


@contextmanager
def haproxy(protocol, backend):
    with reserved_ports(1) as (port,):
        Path("haproxy.cfg").write_text(
            "global\n maxconn 200\n"
            "listen tls\n mode http\n timeout connect 60s\n timeout client 60s\n"
            f" timeout server 60s\n bind {HOST}:{port} ssl crt server.both ca-file root.pem"
            f" verify required alpn h2,http/1.1\n server ours {address_of(backend, protocol)}"
            f"{' proto h2' if protocol == 'grpc' else ''}\n"
        )

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex((HOST, port)) == 0

        process = Process([*debian.program("haproxy", "haproxy"), "-f", "haproxy.cfg"])
        try:
            wait_until(is_listening, "haproxy to listen")
            yield f"https://{HOST}:{port}"
        finally:
            process.kill()


@pytest.fixture(params=["ours", "foreign", pytest.param("haproxy", marks=pytest.mark.full)])
def url(request, protocol):
    """Of each server that demands a client's certificate."""
    if request.param == "ours":
        yield f"https://{address_of(request.getfixturevalue('mutual'), protocol)}"
    elif request.param == "foreign":
        with foreign(protocol) as address:
            yield address
    else:
        with haproxy(protocol, request.getfixturevalue("plain")) as address:
            yield address


def test_tensors_cross_whole_at_sizes_around_a_record(url, protocol, tmp_path):
    for size in [1, 16_200, 16_384, 16_385, 65_537, 6 << 20]:
        data = np.random.default_rng(size).integers(0, 256, size, np.uint8)
        np.save(tmp_path / "data.npy", data)
        assert np.array_equal(infer(protocol, url, MUTUAL, data=tmp_path / "data.npy"), data)


def test_load_of_many_and_of_large_requests(url, protocol):
    perf(protocol, url, f"{MUTUAL} --concurrency-range=32", count=300)
    perf(protocol, url, f"{MUTUAL} --concurrency-range=3", size=12 << 20, count=6)
    perf(protocol, by_name(url), f"{MUTUAL} --request-rate-range=500", count=20)


def test_a_wrong_authority_is_named(url, protocol):
    flags = MUTUAL.replace("root.pem", "stranger.pem")
    cause = f"TLS with {url.removeprefix('https://')} failed: no CA in 'stranger.pem' signed"
    assert_both_say(protocol, url, flags, cause, "with --cacert FILE")


def test_a_missing_or_refused_client_certificate_is_named(url, protocol):
    fix = "give one with --cert FILE and --key FILE"
    assert_both_say(protocol, url, TRUST, "it asks for a client certificate", fix)
    for name in ("stranger", "lapsed"):
        flags = MUTUAL.replace("client", name)
        assert_both_say(protocol, url, flags, f"did not accept the client certificate '{name}.pem'")


def test_a_wrong_name_or_address_is_named(protocol):
    with foreign(protocol, "elsewhere") as url:
        cause = f"is not for '{HOST}' (it lists DNS:models.example)"
        assert_both_say(protocol, url, MUTUAL, cause, f"subjectAltName=IP:{HOST}")
        assert_both_say(protocol, by_name(url), MUTUAL, "subjectAltName=DNS:localhost")
        assert infer(protocol, url, "--insecure --cert client.both") == [1, 2, 3]


def test_an_expired_server_is_named(protocol):
    with foreign(protocol, "lapsed") as url:
        assert_both_say(protocol, url, MUTUAL, "(certificate has expired); renew it")


def test_each_check_is_left_out_by_its_own_flag():
    peer, host = "--ssl-https-verify-peer=0", "--ssl-https-verify-host=0"
    with python_https("elsewhere", is_mutual=False) as https:
        assert "is not for" in perf("http", https.url, peer, status=99)
        assert "--ssl-https-ca-certificates-file" in perf("http", https.url, host, status=99)
        assert "is not for" in perf("http", https.url, f"{TRUST} --ssl-https-verify-host=1", 99)
        perf("http", https.url, f"{peer} {host}")
        perf("http", https.url, f"{TRUST} {host}")
    with python_https(is_mutual=False) as https:
        perf("http", https.url, peer)


@pytest.mark.parametrize("version", ["TLSv1_2", "TLSv1_3"])
def test_what_the_handshake_carries(version):
    with python_https(version=ssl.TLSVersion[version]) as https:
        assert infer("http", https.url, MUTUAL) == [1, 2, 3]
        assert https.names == {None}
        assert infer("http", by_name(https.url), MUTUAL) == [1, 2, 3]
        assert https.names == {None, "localhost"}
        assert https.agreed == {(version.replace("_", "."), "http/1.1")}
        assert "asks for a client certificate" in infer("http", https.url, TRUST, status=1)
        # The certificate is not blamed for what follows its acceptance.
        assert "gave no HTTP reply" in infer("http", f"{https.url}/hang-up", MUTUAL, status=1)


def test_the_systems_authorities(server, protocol, certificates, tmp_path):
    url = f"HTTPS://{address_of(server, protocol)}"
    # Those of the machine, and not those of the folder in which our OpenSSL was installed.
    assert re.search("CA in '/etc/|has no CA certificates", infer(protocol, url, status=1))
    assert infer(protocol, url, env={"SSL_CERT_FILE": "root.pem"}) == [1, 2, 3]
    shutil.copy("root.pem", tmp_path)
    certificates.openssl(f"rehash {tmp_path}")
    assert infer(protocol, url, env={"SSL_CERT_DIR": str(tmp_path)}) == [1, 2, 3]
    assert "SSL_CERT_FILE needs" in infer(protocol, url, status=1, env={"SSL_CERT_FILE": "no"})
    complaint = infer(protocol, url, "--cacert stranger.pem", 1, {"SSL_CERT_FILE": "root.pem"})
    assert "no CA in 'stranger.pem'" in complaint
    assert infer(protocol, url, "--cacert middle.pem") == [1, 2, 3]


def test_perf_analyzers_own_spellings(mutual):
    types = "--ssl-https-client-certificate-type DER --ssl-https-private-key-type DER"
    der = f"{TRUST} --cert client.der --key client.key.der {types}"
    assert "Inference count: 4" in perf("http", f"https://{mutual.http_address}", der)
    flags = f"--ssl-grpc-use-ssl {MUTUAL} --streaming --concurrency-range=8"
    assert "Inference count: 40" in perf("grpc", mutual.grpc_address, flags, size=99_999, count=40)
    assert "no CA " in perf("grpc", mutual.grpc_address, "--ssl-grpc-use-ssl", status=99)


def test_tls_on_one_side_only(plain, server, protocol):
    address = address_of(plain, protocol)
    assert_both_say(protocol, f"https://{address}", "", "it does not answer in TLS")
    assert_both_say(protocol, address, TRUST, "it does not answer in TLS")
    assert_both_say(protocol, f"http://{address}", TRUST, f"write https://{address}")
    assert_both_say(protocol, address_of(server, protocol), "", "needs TLS")
    with reserved_ports(1) as (port,):
        assert_both_say(protocol, f"https://{HOST}:{port}", TRUST, "cannot connect to")


def test_the_other_protocols_port_and_flags(plain, mutual):
    assert "this port serves gRPC" in infer("http", mutual.grpc_address, MUTUAL, status=1)
    assert "is not its HTTP port" in infer("grpc", mutual.http_address, MUTUAL, status=1)
    assert "not used over HTTP" in perf("http", plain.http_address, "--ssl-grpc-use-ssl")
    assert "not used over gRPC" in perf("grpc", plain.grpc_address, "--ssl-https-verify-peer=0")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cacert missing.pem", "--cacert needs a PEM file, but cannot read 'missing.pem'"),
        ("--cacert root.key", "--cacert: 'root.key' holds no usable certificate"),
        ("--cert client.pem", "without --key, the certificate's file must hold the key too"),
        ("--key client.key", "--key needs its certificate; add --cert FILE"),
        ("--cert client.pem --key root.key", "'root.key' is not the key of --cert 'client.pem'"),
        ("--cert client.pem --key sealed.key", "--key: 'sealed.key' needs a password"),
        ("--cert client.der --key client.key", "--cert: 'client.der' holds no usable certificate"),
    ],
)
def test_a_bad_file_is_named(server, protocol, flags, message):
    assert_both_say(protocol, address_of(server, protocol), flags, message)


def test_openssl_is_opened_only_for_tls(plain, server):
    def libraries(*flags):
        result = run_tool("infer", "echo", "1", "-u", *flags, env={"LD_DEBUG": "files"})
        assert result.returncode == 0, result.stderr
        return set(re.findall("libssl|libcrypto", result.stderr))

    assert libraries(server.http_address, *TRUST.split()) == {"libssl", "libcrypto"}
    assert not libraries(plain.http_address)


def test_analyze_uses_a_running_server(mutual, models, protocol):
    flags = ["--profile-models=echo", "--shape=INPUT0:3", "--run-config-search-disable", "-c", "1"]
    flags += ["--measurement-interval=20", "--json", *MUTUAL.split()]
    flags += [f"--output-model-repository-path=out-{protocol}", f"--checkpoint-dir={protocol}"]
    assert "are for a running server" in run_tool("analyze", "-m", models.path, *flags).stderr
    flags += ["--triton-launch-mode=remote", f"--client-protocol={protocol}"]
    flags += [f"--triton-{protocol}-endpoint={address_of(mutual, protocol)}"]
    result = run_tool("analyze", *flags, f"--triton-metrics-url={mutual.metrics_address}/metrics")
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["echo"][0]["throughput"] > 0
