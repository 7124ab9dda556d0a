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


def test_other_output_does_not_land_inside_a_line(serve, repository):
    """The server finds a long backlog of lines, and a log entry that is due."""
    writing = source("""
        def execute(self, requests):
            import fcntl, signal

            fcntl.fcntl(2, fcntl.F_SETPIPE_SZ, 1 << 19)
            os.kill(os.getppid(), signal.SIGSTOP)
            for _ in range(400):
                os.write(2, b"x" * 999 + b"\\n")
            pb_utils.Logger.log_info("an entry")
            os.kill(os.getppid(), signal.SIGCONT)
            return [answer(value(requests[0]))]
    """)
    repository.add_python("m", writing, config())
    server = serve(repository)
    print_lines(server, 1)
    server.stop()
    assert server.log.splitlines().count("x" * 999) == 400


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
