"""From exec to the first answer, against a bare C program that loads the model and runs it once."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import BUILD, DEPS, Server
from harness.environments import make_venv
from harness.process import Process
from harness.server import SEARCH_FOR_ONNX_RUNTIME

from ..dense import INFER_PATH, REQUEST, ROW, Dense
from ..measure import Result, Settings, at_most, interleave, ratio


class Cost(NamedTuple):
    milliseconds: float
    resident_mib: float


def cost_since(start: float, pid: int) -> Cost:
    elapsed = time.perf_counter() - start
    resident = re.search(r"VmRSS:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert resident
    return Cost(elapsed * 1000, int(resident[1]) / 1024)


def check_library(pid: int) -> None:
    assert f"{DEPS}/lib/libonnxruntime.so" in Path(f"/proc/{pid}/maps").read_text()


def start_server(settings: Settings, model: Dense, venv: Path) -> Cost:
    """The server searches for its runtime as it does for a user. `venv` has no wheel of it."""
    env = {"VIRTUAL_ENV": str(venv)}
    server = Server(model.repository, SEARCH_FOR_ONNX_RUNTIME, env=env, launcher=settings.pin)
    start = time.perf_counter()
    with server:
        reply = server.post(INFER_PATH, REQUEST)
        cost = cost_since(start, server.pid)
        check_library(server.pid)
    model.check(reply.ok()["outputs"][0]["data"])
    return cost


def start_bare_program(settings: Settings, model: Dense) -> Cost:
    command = [*settings.pin, f"{BUILD}/bench/bare_onnx", str(model.file), *map(str, ROW.flat)]
    start = time.perf_counter()
    process = Process(command)
    try:
        answer = process.wait_for_log(r"^answer (\S+)")[1]
        cost = cost_since(start, process.popen.pid)
        check_library(process.popen.pid)
    finally:
        process.kill()
    model.check([float(answer)])
    return cost


def run(settings: Settings) -> Iterator[Result]:
    model = Dense(settings.scratch)
    venv = make_venv(settings.scratch / "venv")
    _, *pairs = interleave(  # The first pair only fills the page cache.
        settings.pairs + 1,
        lambda: start_server(settings, model, venv),
        lambda: start_bare_program(settings, model),
    )
    times = [(a.milliseconds, b.milliseconds) for a, b in pairs]
    yield ratio("Time to the first answer, in ms", times, "bare C", at_most(1.5))
    sizes = [(a.resident_mib, b.resident_mib) for a, b in pairs]
    yield ratio("Resident memory, in MiB", sizes, "bare C", at_most(1.5))
