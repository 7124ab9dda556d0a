"""gRPC load from programs/grpc_load.c."""

import json
import subprocess
import tempfile
from pathlib import Path

from harness import BUILD
from harness.grpc_wire import SERVICE, framed

from .wrk import Load


def infer(port: int, request: bytes, reply: bytes, connections: int, seconds: int) -> Load:
    """Calls ModelInfer. Fails unless every call ends with OK and exactly `reply`."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("request", "reply")]
        for file, message in zip(files, (request, reply), strict=True):
            file.write_bytes(framed(message))
        words = [BUILD / "bench/grpc_load", port, f"{SERVICE}ModelInfer", *files]
        command = list(map(str, [*words, connections, seconds]))
        result = subprocess.run(command, capture_output=True, text=True, timeout=seconds + 30)
    if result.returncode:
        raise RuntimeError(f"port {port} did not answer every call correctly: {result.stderr}")
    summary = json.loads(result.stdout)
    return Load(summary["requests"] * 1e6 / summary["duration_us"], summary["p50_us"])
