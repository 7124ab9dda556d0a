"""The log's formats, the logging API and the access log."""

import json
import os
import re
from datetime import UTC, datetime
from urllib.parse import quote

import pytest
from tritonclient.utils import InferenceServerException

from harness import infer, serve_and_fail, wait_until
from harness.protocols.wire import Connection, head
from harness.services.traces import NASTY, ROW

DEFAULTS = {
    "log_file": "",
    "log_info": True,
    "log_warning": True,
    "log_error": True,
    "log_verbose_level": 0,
    "log_format": "default",
}


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add_identity("echo")
    return module_repository


def read_lines(path):
    """Strictly: each line is valid UTF-8 and one JSON value."""
    return [json.loads(line.decode()) for line in path.read_bytes().split(b"\n")[:-1]]


def log_of_a_failure(models, tmp_path, log_format):
    """The message quotes a setting's name, which can be any bytes."""
    path = tmp_path / "log"
    flags = [f"--log-file={path}", f"--log-format={log_format}", "--trace-config=rate=0"]
    serve_and_fail(models, f"--trace-config={NASTY}\udcff=1", *flags)
    return path


def test_json_entries_keep_any_text_inside_their_message(models, tmp_path):
    starting, warning, error = entries = read_lines(log_of_a_failure(models, tmp_path, "json"))
    assert [entry["level"] for entry in entries] == ["info", "warning", "error"]
    assert f"'{NASTY}\ufffd'" in warning["message"]
    assert list(error) == ["time", "level", "pid", "message"]
    assert abs(datetime.now(UTC) - datetime.fromisoformat(starting["time"])).total_seconds() < 600


def test_text_cannot_forge_an_entry_or_drive_a_terminal(models, tmp_path):
    text = log_of_a_failure(models, tmp_path, "default").read_bytes().decode()
    assert re.findall(r"^\S", text, re.MULTILINE) == ["I", "W", "E"]
    assert "\n  E0101 00:00:00.000000 1] forged\\x0d\\x1b[2J\\u009b é\\xff" in text


@pytest.mark.parametrize(
    ("change", "last_line"),
    [
        ({"log_format": "json", "log_verbose_level": 2}, r'\{"time".*"Thalassa has stopped"\}'),
        ({"log_format": "ISO8601", "log_error": False}, r"\d{4}-.*Z I \d+\] Thalassa has stopped"),
        ({"log_info": False, "log_warning": False}, r"  Metrics .*"),
    ],
)
def test_the_api_changes_a_running_log(serve, models, protocol, change, last_line):
    server = serve(models)
    assert server.get("/v2/logging").ok() == DEFAULTS
    server.client(protocol).update_log_settings(change)
    assert server.get("/v2/logging").ok() == DEFAULTS | change
    server.stop()
    assert re.fullmatch(last_line, server.log.splitlines()[-1])


def test_a_bad_change_says_why_and_changes_nothing(serve, models):
    server = serve(models)
    for change, status, words in [
        ({"log_error": "no"}, 400, "'log_error' has the wrong type; give true or false"),
        ({"log_verbose_level": -1}, 400, "a whole number from 0"),
        ({"log_verbose_level": 2**32}, 400, "a whole number from 0"),
        ({"log_format": "xml"}, 400, "give default, ISO8601 or json"),
        ({"log_file": "elsewhere"}, 501, "--log-file"),
    ]:
        reply = server.post("/v2/logging", {"log_info": False, **change})
        assert (reply.status, words in reply.error) == (status, True), reply.text
    assert server.get("/v2/logging").ok() == DEFAULTS


@pytest.mark.concurrency
def test_the_access_log_has_a_line_for_each_request(serve, models, tmp_path, protocol):
    path = tmp_path / "access.log"
    path.write_text('"earlier"\n')
    server = serve(models, f"--access-log={path}")
    client = server.client(protocol)
    server.metrics()
    infer(client, "echo", ROW, request_id=NASTY)
    wait_until(lambda: len(read_lines(path)) == 2)
    with pytest.raises(InferenceServerException):
        client.get_model_metadata("absent")
    server.stop()
    earlier, good, bad = read_lines(path)
    assert earlier == "earlier"
    assert re.fullmatch(r"127\.0\.0\.1:\d+", good.pop("client"))
    assert 0 < good.pop("duration_us") < 600e6
    assert datetime.fromisoformat(good.pop("time")) <= datetime.fromisoformat(bad["time"])
    own = {
        "http": {"method": "POST", "path": "/v2/models/echo/infer", "status": 200},
        "grpc": {"path": "/inference.GRPCInferenceService/ModelInfer", "status": 0},
    }
    assert good == {"protocol": protocol, "model": "echo", "request_id": NASTY, **own[protocol]}
    assert (bad["status"], "model" in bad) == ({"http": 404, "grpc": 5}[protocol], False)


def test_the_access_log_takes_odd_and_broken_requests(serve, models, tmp_path):
    path = tmp_path / "access.log"
    server = serve(models, f"--access-log={path}")
    name = quote(NASTY) + "%FF"
    requests = head("POST", f"/v2/models/{name}/infer") + head("GET", "/" + "x" * 5000)
    with Connection(server, requests + b"\x00nonsense\r\n\r\n") as connection:
        assert [connection.reply().status for _ in range(3)] == [400, 404, 400]
    server.stop()
    odd, long, broken = read_lines(path)
    assert odd["model"] == NASTY + "\ufffd"
    assert len(long["path"]) == 1024
    assert (broken["status"], "path" in broken, "model" in broken) == (400, False, False)


def test_the_access_log_can_be_standard_output(serve, models):
    server = serve(models, "--access-log=-")
    server.get("/v2")
    assert json.loads(server.wait_for_log(r'\{"time".*\}')[0])["path"] == "/v2"


def test_an_access_log_that_nobody_reads_drops_lines_and_not_requests(serve, models, tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        server = serve(models, f"--access-log={path}")
        with Connection(server) as connection:
            for _ in range(125):
                connection.socket.sendall(head("GET", "/" + '"' * 1000) * 20)
                assert {connection.reply().status for _ in range(20)} == {404}
        os.set_blocking(pipe.fileno(), True)
        server.process.popen.terminate()
        lines = [json.loads(line) for line in pipe]
        assert server.process.wait() == 0
    dropped = sum(map(int, re.findall(r"dropped (\d+) lines of the access log", server.log)))
    assert dropped > 0
    assert len(lines) + dropped == 2500


def test_an_access_log_that_cannot_be_opened_stops_the_start(models, tmp_path):
    result = serve_and_fail(models, f"--access-log={tmp_path}/missing/access.log")
    assert "give --access-log a path in a folder that exists" in result.log
