"""Usage: run_example.py THALASSA [FLAG...]

Serves examples/models and, once the server is up, prints a curl line for the port that it took.

This runs on the machine's own python3: standard library only.
"""

from __future__ import annotations

import re
import shlex
import signal
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"


def invitation(address: str) -> str:
    reachable = re.sub(r"^(0\.0\.0\.0|\[::\]):", "localhost:", address)
    request = shlex.quote(" ".join((EXAMPLES / "iris-request.json").read_text().split()))
    return (
        "\nClassify a flower from another terminal (Ctrl-C here stops the server):\n\n"
        f"  curl {reachable}/v2/models/iris/infer -d {request}\n"
    )


def main() -> int:
    command = [sys.argv[1], "serve", str(EXAMPLES / "models"), *sys.argv[2:]]
    # In a session of its own, the server gets each Ctrl-C once: from us, not the terminal too.
    server = subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True)
    forwarded = {
        signal.SIGINT: signal.SIGINT,
        signal.SIGTERM: signal.SIGTERM,
        signal.SIGHUP: signal.SIGTERM,
        signal.SIGQUIT: signal.SIGQUIT,
    }
    for received in forwarded:
        signal.signal(received, lambda n, _: server.send_signal(forwarded[signal.Signals(n)]))

    assert server.stderr
    address = None
    try:
        for line in server.stderr:
            sys.stderr.buffer.write(line)
            sys.stderr.flush()
            if started := re.search(rb"Started HTTPService at (\S+)", line):
                address = started[1].decode()
            if address and b"Thalassa is serving" in line:
                print(invitation(address), flush=True)
    except OSError:  # Whoever read our output has gone.
        server.terminate()
    status = server.wait()
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main())
