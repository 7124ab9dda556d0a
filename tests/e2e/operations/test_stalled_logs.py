"""No output holds up a request or the exit, and what it loses is counted."""

import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import numpy as np
import pytest

from harness import infer, wait_until
from harness.detached import detached
from harness.models import python_models, unruly
from harness.process import SANITIZER_REPORT
from harness.protocols.wire import Connection, head
from harness.services.traces import ROW, trace_flags
from harness.waiting import TIMEOUT_S

FLOOD = 10_000  # Lines of 1 KiB: more than the queue and the batch that is being written.
BURST = 2_000  # Far more than a pipe holds, and less than the queue.


@pytest.fixture(scope="module")
def models(module_repository):
    module_repository.add_identity("echo")
    return unruly.add(module_repository)


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    return tmp_path / "fifo"


def numbers(log):
    return [int(number) for number in re.findall(r"line (\d+) 0{1000}\r?$", log, re.MULTILINE)]


def lost(log):
    return sum(map(int, re.findall(r"(?:and lost|dropped) (\d+) (?:message|line)", log)))


def channel(kind):
    """A reading and a writing descriptor."""
    if kind == "socket":
        return [each.detach() for each in socket.socketpair()]
    return os.pipe() if kind == "pipe" else os.openpty()


def read_to_end(fd):
    pieces = []
    with suppress(OSError):  # How a terminal ends.
        while piece := os.read(fd, 1 << 16):
            pieces.append(piece)
    os.close(fd)
    log = b"".join(pieces).decode()
    assert not SANITIZER_REPORT.search(log), log[-10_000:]
    return log


@pytest.mark.concurrency
@pytest.mark.parametrize(
    ("kind", "to"),
    [
        ("pipe", "log"),
        ("terminal", "log"),
        ("socket", "log"),
        ("pipe", "stderr"),
        ("pipe", "stdout"),
    ],
)
def test_each_line_for_a_stalled_reader_arrives_or_is_counted(models, kind, to):
    reader, writer = channel(kind)
    with ThreadPoolExecutor() as pool, detached(models, output=writer) as server:
        assert os.get_blocking(writer), "others share it"
        os.close(writer)
        assert unruly.ask(server, lines=FLOOD, to=to).status == 200
        assert server.get("/v2/health/ready").status == 200
        server.post("/v2/logging", {"log_info": False}).ok()
        reading = pool.submit(read_to_end, reader)
        assert server.terminate() == 0
        log = reading.result(TIMEOUT_S)
    kept = numbers(log)
    assert kept == sorted(set(kept))
    assert BURST < len(kept) < FLOOD
    assert len(kept) + lost(log) == FLOOD


CHATTY = """
def execute(self, requests):
    print("x" * 3_000_000, "y" * 3_000_000, "z" * 3_000_000, flush=True)
    return [answer(value(request)) for request in requests]
"""


def test_a_python_model_that_prints_to_a_stalled_reader_answers(repository):
    repository.add_python("m", python_models.source(CHATTY), python_models.config())
    reader, writer = os.pipe()
    with ThreadPoolExecutor() as pool, detached(repository, output=writer) as server:
        os.close(writer)
        assert infer(server.client("http"), "m", {"IN": np.array([7], np.int32)})["OUT"] == [7]
        server.post("/v2/logging", {"log_info": False}).ok()  # Or "Got SIGTERM" may be lost too.
        reading = pool.submit(read_to_end, reader)
        assert server.terminate() == 0
        log = reading.result(TIMEOUT_S)
    assert re.search(
        r"[xyz]\nE\d{4} .*the log could not be written, and lost 1 message$", log, re.M
    )


def test_sigterm_ends_a_server_whose_log_is_never_read(models):
    with detached(models, "--access-log=-", output=subprocess.PIPE) as server:
        assert unruly.ask(server, lines=BURST, to="log").status == 200
        assert server.terminate() == 0


@pytest.mark.parametrize("output", ["gone", "closed", "full"])
def test_a_log_that_fails_stops_nothing(models, output):
    reader, writer = os.pipe()
    os.close(reader)
    redirection = {"gone": "", "closed": ">&- 2>&-", "full": ">/dev/full 2>&1"}[output]
    launcher = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
    with detached(models, "--access-log=-", output=writer, launcher=launcher) as server:
        os.close(writer)
        assert unruly.ask(server, lines=10, to="log").status == 200
        assert server.terminate() == 0


def test_fifos_without_a_reader_hold_up_nothing_and_their_losses_are_told(models, fifo, tmp_path):
    os.mkfifo(tmp_path / "access")
    flags = f"--log-file={fifo}", f"--access-log={tmp_path}/access"
    errors = tmp_path / "errors"
    with errors.open("w") as output, detached(models, *flags, output=output) as server:
        assert unruly.ask(server, lines=FLOOD, to="log").status == 200
        wait_until(lambda: f"the log file '{fifo}' is 4 MiB behind" in errors.read_text())
        assert server.terminate() == 0
    assert FLOOD - 100 < lost(errors.read_text()) < FLOOD


@pytest.mark.full
def test_a_stalled_access_log_says_so_at_once_and_counts_at_the_exit(serve, models, fifo):
    server = serve(models, f"--access-log={fifo}")
    with open(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        with Connection(server) as connection:
            for _ in range(250):
                connection.send(head("GET", "/" + '"' * 1000) * 20)
                assert {connection.reply().status for _ in range(20)} == {404}
        server.wait_for_log("the access log .* is 4 MiB behind")
        server.stop()
        assert len(pipe.readlines()) + lost(server.log) == 5000


@pytest.mark.full
@pytest.mark.parametrize("has_reader", [False, True])
def test_a_stalled_trace_file_holds_up_neither_requests_nor_the_exit(
    serve, models, fifo, has_reader
):
    server = serve(models, *trace_flags(f"triton,file={fifo}", "rate=1", "level=TIMESTAMPS"))
    with open(os.open(fifo if has_reader else os.devnull, os.O_RDONLY | os.O_NONBLOCK), "rb"):
        client = server.client("grpc")
        for _ in range(300):
            infer(client, "echo", ROW)
        server.stop()
    assert re.search(r"up to [1-9]\d* traces and the end of their file are lost", server.log)


@pytest.mark.parametrize("kind", ["pipe", "terminal"])
def test_a_reader_that_keeps_up_gets_every_line(models, kind):
    reader, writer = channel(kind)
    with ThreadPoolExecutor() as pool, detached(models, output=writer) as server:
        os.close(writer)
        reading = pool.submit(read_to_end, reader)
        assert unruly.ask(server, lines=BURST, to="log").status == 200
        assert server.terminate() == 0
        log = reading.result(TIMEOUT_S)
    assert numbers(log) == list(range(BURST))
    assert log.rstrip().endswith("Thalassa has stopped")


@pytest.mark.parametrize("then", ["abort", "crash", "exit"])
@pytest.mark.parametrize("to", ["log", "stderr"])
def test_the_last_words_before_a_fatal_end_are_written(models, tmp_path, then, to):
    """The access log's line is still being held back for company when the end comes."""
    path, access = tmp_path / "log", tmp_path / "access"
    launcher = ["prlimit", "--core=0"]
    with (
        path.open("w") as output,
        detached(models, f"--access-log={access}", output=output, launcher=launcher) as server,
    ):
        server.get("/v2/last")
        wait_until(server.is_live)
        with pytest.raises((OSError, HTTPException)):
            unruly.ask(server, lines=BURST, to=to, then=then)
        status = server.popen.wait(TIMEOUT_S)
    log = path.read_text()
    assert numbers(log) == list(range(BURST))
    assert "/v2/last" in access.read_text()
    expected = {"abort": -signal.SIGABRT, "crash": -signal.SIGSEGV, "exit": 3}[then]
    assert status == expected or SANITIZER_REPORT.search(log)
