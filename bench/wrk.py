"""HTTP load from wrk."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from harness import DEPS

SCRIPT = Path(__file__).with_name("wrk.lua")


@dataclass(frozen=True)
class Load:
    requests_per_second: float
    p50_us: float


def post(url: str, body: str, connections: int, seconds: int, expected: str | None = None) -> Load:
    """Fails on any error status or broken connection.

    With `expected`, every reply's body is compared too. That slows wrk, so do not time such a run.
    """
    command = [f"{DEPS}/bin/wrk", "-t1", f"-c{connections}", f"-d{seconds}s", f"-s{SCRIPT}", url]
    command += ["--", body, *([expected] if expected else [])]
    output = subprocess.check_output(command, text=True, timeout=seconds + 30)
    summary = json.loads(output.splitlines()[-1])
    if summary["errors"] or summary["wrong"] or not summary["requests"]:
        raise RuntimeError(f"{url} did not answer every request correctly:\n{output}")
    return Load(summary["requests"] * 1e6 / summary["duration_us"], summary["p50_us"])
