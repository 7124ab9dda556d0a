"""From exec to the first answer, against a bare C program that loads the model and runs it once."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness import BUILD, DEPS, Server
from harness.environments import make_venv
from harness.process import Process
from harness.server import SEARCH_FOR_ONNX_RUNTIME

from ..dense import REQUEST, ROW, Dense
from ..load import check
from ..measure import Result, Settings, at_most, figures, interleave, ratio
from ..usage import Cost, cost_since


def check_library(pid: int) -> None:
    assert f"{DEPS}/lib/libonnxruntime.so" in Path(f"/proc/{pid}/maps").read_text()


def start_server(settings: Settings, model: Dense, venv: Path) -> Cost:
    """The server searches for its runtime as it does for a user. `venv` has no wheel of it."""
    env = {"VIRTUAL_ENV": str(venv)}
    server = Server(model.repository, SEARCH_FOR_ONNX_RUNTIME, env=env, launcher=settings.pin)
    start = time.perf_counter()
    with server:
        reply = REQUEST.send(server)
        cost = cost_since(start, server.pid)
        check_library(server.pid)
    check(reply, model.expected)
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
    np.testing.assert_allclose(float(answer), model.expected, atol=1e-6)
    return cost


def run(settings: Settings) -> Iterator[Result]:
    model = Dense(settings.scratch)
    venv = make_venv(settings.scratch / "venv")
    _, *pairs = interleave(  # The first pair only fills the page cache.
        settings.pairs + 1,
        lambda: start_server(settings, model, venv),
        lambda: start_bare_program(settings, model),
    )
    times = figures(pairs, "milliseconds")
    yield ratio("Time to the first answer, in ms", times, "bare C", at_most(1.5))
    sizes = figures(pairs, "resident_mib")
    yield ratio("Resident memory, in MiB", sizes, "bare C", at_most(1.5))
