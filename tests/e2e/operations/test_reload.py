"""SIGHUP reloads keys and certificates and reopens log files. A closed terminal stops a server."""

import json
import os
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
from tritonclient.utils import InferenceServerException

from harness import infer, wait_until
from harness.certificates import Certificates
from harness.detached import detached
from harness.models import python_models
from harness.ports import HOST
from harness.procfs import children, open_paths
from harness.protocols import wire
from harness.waiting import TIMEOUT_S

LOCAL = "-addext subjectAltName=IP:127.0.0.1"
PORTS = ("http", "grpc", "metrics")
WITH_TERMINAL = ["sh", "-c", 'exec "$@" <"$(tty)"', "sh"]  # Opening it makes it the session's.


@pytest.fixture(scope="module")
def models(module_repository):
    return wire.add_models(module_repository)


@pytest.fixture
def own(tmp_path):
    """Certificates that a test may overwrite."""
    return Certificates(tmp_path)


def hang_up(server):
    """Returns what the reload logged."""
    since = len(server.log)
    server.process.popen.send_signal(signal.SIGHUP)
    server.wait_for_log("Got SIGHUP", since)
    return server.log[since:]


def opens(server, protocol, key):
    with suppress(InferenceServerException):
        return bool(server.client(protocol).get_server_metadata(headers={"x-api-key": key}))
    return False


def serials(server, context):
    """Of the certificate that each port shows."""
    found = set()
    for port in PORTS:
        with (
            socket.create_connection((HOST, getattr(server, f"{port}_port")), TIMEOUT_S) as plain,
            context.wrap_socket(plain, server_hostname=HOST) as secure,
        ):
            found.add(secure.getpeercert()["serialNumber"])
    return found


def test_keys_are_replaced_and_a_bad_file_changes_nothing(serve, models, tmp_path, protocol):
    path = tmp_path / "keys"
    path.write_text("first-key\n")
    server = serve(models, f"--api-key-file={path}")
    path.write_text("second-key\n")
    assert "reloaded any API keys" in hang_up(server)
    assert [opens(server, protocol, key) for key in ("first-key", "second-key")] == [False, True]
    for text, words in [
        ("", "holds no key"),
        ("third-key\nhush hush", "line 2"),
        (None, "No such"),
    ]:
        path.unlink() if text is None else path.write_text(text)
        log = hang_up(server)
        assert "the old API keys stay in force: --api-key-file" in log
        assert words in log and "hush" not in log
        admitted = [opens(server, protocol, key) for key in ("second-key", "third-key", "")]
        assert admitted == [True, False, False]


def test_certificates_are_replaced_and_connections_go_on(serve, models, own, tmp_path):
    server = serve(models, *own.flags(*PORTS))
    (before,) = serials(server, own.context())
    with wire.Connection(server, tls=own.context()) as connection:
        with wire.holding(server, connection, tmp_path / "gate"):
            own.issue("server", "root", LOCAL)
            hang_up(server)
            (after,) = serials(server, own.context())
        assert connection.reply().status == 200
    assert after != before


def test_a_bad_certificate_changes_nothing_but_the_keys_still_do(serve, models, own, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("old\n")
    server = serve(models, *own.flags(*PORTS), f"--api-key-file={keys}")
    before = serials(server, own.context())
    keys.write_text("new\n")
    pem, key = Path(own.pem("server")), Path(own.key("server"))
    dates = "-not_before 20200101000000Z -not_after 20200102000000Z"
    for spoil, words in [
        (lambda: own.issue("server", "root", f"{LOCAL} {dates}"), "has expired"),
        (lambda: key.write_text(Path(own.key("client")).read_text()), "is not the key of"),
        (lambda: pem.write_text(pem.read_text()[:200]), "holds no usable certificate"),
        (key.unlink, "cannot read"),
    ]:
        spoil()
        log = hang_up(server)
        assert log.count("the old certificates stay in force") == log.count(words) == len(PORTS)
        assert serials(server, own.context()) == before
    assert own.client(server, "grpc").get_server_metadata(headers={"x-api-key": "new"})


def test_a_client_of_a_removed_authority_cannot_resume(serve, models, own):
    server = serve(models, *own.flags("http", mutual=True))
    client, stranger = own.context("client"), own.context("stranger")

    def visit(context, session=None):
        with (
            socket.create_connection((HOST, server.http_port), TIMEOUT_S) as plain,
            context.wrap_socket(plain, server_hostname=HOST, session=session) as secure,
        ):
            secure.sendall(wire.head("GET", "/v2"))
            if b" 200 " not in secure.recv(1000):
                raise ConnectionError
            return secure.session

    session = visit(client)
    Path(own.pem("root")).write_text(Path(own.pem("stranger")).read_text())
    hang_up(server)
    visit(stranger)
    with pytest.raises((ssl.SSLError, ConnectionError)):
        visit(client, session)


@pytest.mark.concurrency
def test_reloads_under_traffic_fail_no_request(serve, models, own, tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("kept\n")
    server = serve(models, *own.flags("http"), f"--api-key-file={keys}")
    context = own.context()

    def call(_):
        with wire.Connection(
            server, wire.head("GET", "/v2", {"x-api-key": "kept"}), context
        ) as each:
            return each.reply().status

    with ThreadPoolExecutor(4) as pool:
        for n in range(10):
            statuses = pool.map(call, range(12))
            keys.write_text(f"key-{n}\nkept\n")
            hang_up(server)
            assert set(statuses) == {200}


def test_log_files_are_reopened_or_else_kept(models, tmp_path):
    folder, rotated = tmp_path / "logs", tmp_path / "rotated"
    folder.mkdir()
    flags = f"--log-file={folder}/log", f"--access-log={folder}/access"
    with detached(models, *flags, output=subprocess.DEVNULL) as server:
        folder.rename(rotated)
        server.popen.send_signal(signal.SIGHUP)
        wait_until(lambda: "Got SIGHUP" in (rotated / "log").read_text())
        server.get("/before")
        wait_until(lambda: "/before" in (rotated / "access").read_text())
        folder.mkdir()
        server.popen.send_signal(signal.SIGHUP)
        wait_until(lambda: all(each.parent != rotated for each in open_paths(server.popen.pid)))
        server.get("/after")
        assert server.terminate() == 0
    assert (rotated / "log").read_text().count("so the old file stays in use") == 2
    assert "Thalassa has stopped" in (folder / "log").read_text()
    assert json.loads((folder / "access").read_text())["path"] == "/after"


WAITS = """
def wait(self, name):
    import os, time
    pb_utils.Logger.log_info(f"waiting in {name}")
    while os.path.exists(os.environ["GATES"] + "/" + name):
        time.sleep(0.005)

def initialize(self, args):
    self.wait("load")

def execute(self, requests):
    self.wait("run")
    return [answer(value(request)) for request in requests]
"""


def test_sighup_to_every_process_drops_neither_a_load_nor_a_request(serve, repository, tmp_path):
    """As `systemctl kill -s HUP` sends it."""
    repository.add_python("m", python_models.source(WAITS), python_models.config())
    server = serve(repository, "--model-control-mode=explicit", env={"GATES": str(tmp_path)})
    client = server.client("grpc")
    with ThreadPoolExecutor() as pool:
        for name, call in [
            ("load", lambda: client.load_model("m")),
            ("run", lambda: infer(client, "m", {"IN": np.array([7], np.int32)})),
        ]:
            (tmp_path / name).touch()
            future = pool.submit(call)
            server.wait_for_log(f"waiting in {name}")
            since = len(server.log)
            for group in [*children(server.pid), server.pid]:
                os.killpg(group, signal.SIGHUP)
            server.wait_for_log("Got SIGHUP", since)
            (tmp_path / name).unlink()
            result = future.result(TIMEOUT_S)
    assert result["OUT"] == [7]


@pytest.fixture
def in_terminal(models, tmp_path):
    """Gives the server, a function that closes its terminal, and one that reads its log."""
    with ExitStack() as stack:

        def start(*launcher):
            master, slave = os.openpty()
            terminal = stack.enter_context(open(master, "rb"))
            stack.callback(os.close, slave)
            path = tmp_path / "log"
            options = {"output": slave, "stdin": slave, "launcher": [*WITH_TERMINAL, *launcher]}
            server = stack.enter_context(detached(models, f"--log-file={path}", **options))
            server.wait_for_log = lambda text: wait_until(lambda: text in path.read_text(), text)
            return server, terminal.close

        yield start


def test_a_closed_terminal_drains_the_server(in_terminal, tmp_path):
    server, close = in_terminal()
    server.popen.send_signal(signal.SIGHUP)
    server.wait_for_log("Got SIGHUP")
    with wire.Connection(server) as connection:
        with wire.holding(server, connection, tmp_path / "gate"):
            close()
            server.wait_for_log("The terminal has closed")
            server.popen.send_signal(signal.SIGHUP)  # A shell sends one too.
        assert connection.reply().status == 200
    assert server.popen.wait(TIMEOUT_S) == 0


def test_under_nohup_the_server_outlives_its_terminal(in_terminal):
    server, close = in_terminal("sh", "-c", 'trap "" HUP; exec "$@"', "sh")
    close()
    server.wait_for_log("Got SIGHUP")
    assert server.get("/v2/health/ready").status == 200
    assert server.terminate() == 0


def test_a_disowned_server_reloads_after_its_terminal_has_gone(in_terminal):
    shell = (
        'trap : HUP; "$@" & while :; do wait $!; status=$?; [ $status = 129 ] || exit $status; done'
    )
    server, close = in_terminal("sh", "-c", shell, "sh")
    (pid,) = children(server.popen.pid)
    close()
    os.kill(pid, signal.SIGHUP)
    server.wait_for_log("Got SIGHUP")
    assert server.get("/v2/health/ready").status == 200
    os.kill(pid, signal.SIGTERM)
    assert server.popen.wait(TIMEOUT_S) == 0
