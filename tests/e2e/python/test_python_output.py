"""What a Python model prints arrives, and a log that cannot take it does the model no harm."""

import numpy as np
import pytest

from harness import infer, wait_until
from harness.models.python_models import config, source

# It prints as many lines as its input says, in each of the ways that a model can.
PRINTING = source("""
    def execute(self, requests):
        import ctypes, subprocess

        (count,) = value(requests[0])
        print("by print\\n" * count, end="")
        print("to errors\\n" * count, end="", file=sys.stderr)
        os.write(1, b"by descriptor\\n" * count)
        assert ctypes.CDLL(None).printf(b"by a library\\n" * count) > 0
        subprocess.run(["cat"], input=b"by a program\\n" * count, check=True)
        return [answer([count])]

    def finalize(self):
        print("no end of line", end="")
""")
LINES = ["by print", "to errors", "by descriptor", "by a library", "by a program"]


@pytest.fixture
def printing(repository):
    repository.add_python("m", PRINTING, config())
    return repository


def print_lines(server, count):
    assert infer(server.http_client(), "m", {"IN": np.int32([count])})["OUT"] == [count]


def with_output_to(target):
    return ["sh", "-c", 'exec "$@" >"$0"', str(target)]


def test_all_of_it_arrives_in_order(serve, printing):
    server = serve(printing)
    print_lines(server, 10_000)
    server.stop()
    printed = [line for line in server.log.splitlines() if line in LINES]
    assert printed == [line for line in LINES for _ in range(10_000)]
    assert "no end of line" in server.log


def test_output_and_errors_stay_apart(serve, printing, tmp_path):
    output = tmp_path / "output"
    server = serve(printing, launcher=with_output_to(output))
    print_lines(server, 1)
    server.wait_for_log("^to errors$")
    wait_until(lambda: output.read_text().splitlines() == [x for x in LINES if x != "to errors"])


def test_a_full_disk_fails_no_request(serve, printing):
    server = serve(printing, launcher=with_output_to("/dev/full"))
    for _ in range(3):
        print_lines(server, 1)


@pytest.mark.concurrency
def test_an_unread_log_stops_no_request(serve, printing):
    server = serve(printing)
    with server.process.log_blocked():
        print_lines(server, 100_000)
        print_lines(server, 1)
