"""Time in which the server cannot read requests is not a sequence's idle time."""

import os
import signal
import time
from contextlib import contextmanager

import pytest

from harness import tensor_config, wait_until
from harness.models import sequences as seq
from harness.models.ensembles import step
from harness.models.sequences import add, flags, inputs
from harness.traffic import send

IDLE_S = 2
TENSORS = "max_batch_size: 4\n" + "".join(
    tensor_config(kind, name, "INT32", [-1]) for kind, name in [("input", "IN"), ("output", "OUT")]
)


@contextmanager
def stopped(server, _):
    os.kill(server.pid, signal.SIGSTOP)
    try:
        os.waitid(os.P_PID, server.pid, os.WSTOPPED)
        yield
    finally:
        os.kill(server.pid, signal.SIGCONT)


@contextmanager
def stalled(server, folder):
    os.mkfifo(folder / "fifo")
    request = send(server, "stall", inputs(0), fifo=str(folder / "fifo"))
    with (folder / "fifo").open("w"):
        yield
    request.reply()


@pytest.mark.concurrency
@pytest.mark.parametrize("outage", [stopped, stalled])
def test_a_sequence_outlives_an_outage(serve, repository, tmp_path, outage):
    seq.add_onnx(repository, "sum", idle_us=IDLE_S * 10**6)
    repository.add("stall", f'backend: "stall" {TENSORS}')
    repository.add_identity("slow", datatype="INT32", max_batch_size=4, delay_ms=200)
    steps = step("slow", "IN", "late") + step("sum", {"IN": "late"}, {"OUT": "OUT"})
    repository.add("piped", f'platform: "ensemble" {TENSORS} ensemble_scheduling {{ {steps} }}')
    server = serve(repository, "--loop-count=1")

    models = {1: "piped", 2: "sum", 3: "sum", 4: "sum"}
    for sequence, model in models.items():
        assert add(server, model, sequence, sequence, start=True) == sequence
    with outage(server, tmp_path):
        sent = [send(server, models[n], inputs(10), **flags(n)) for n in (1, 2, 3)]
        overdue = time.monotonic() + 1.25 * IDLE_S
        wait_until(lambda: time.monotonic() > overdue)
    assert [each.reply().ok()["outputs"][0]["data"] for each in sent] == [[11], [12], [13]]

    # The one that sent nothing is the first to lose its slot.
    assert add(server, "sum", 5, 5, start=True, end=True) == 5
    assert add(server, "sum", 4, 1).status == 400
