"""A latency target at three loads, against the best fixed config that `analyze` finds for each.

The model is a wide dense network, whose batches cost much less than their rows would alone. The
target is twice the time of a batch of 64, and `analyze` gets it as its latency budget.
"""

import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

from harness import Repository, Server, onnx_models
from harness.loading import EXPLICIT
from harness.paths import THALASSA

from .. import wrk
from ..load import Post
from ..measure import Result, Settings, at_least, at_most, figures, ratio, run_loads

WIDTHS = (16, 2048, 2048, 2048, 4)
ROW = np.linspace(-1, 1, WIDTHS[0], dtype=np.float32)[None]
MOST_ROWS = 128
LOADS = (4, 16, 64)


def largest_batch_us(server: Server, model: str) -> float:
    request = Post.as_json(model, ROW.repeat(max(LOADS), 0))
    for _ in range(20):
        request.send(server).ok()
    compute = server.stats(model)["inference_stats"]["compute_infer"]
    return float(compute["ns"] / compute["count"] / 1000)


def best_config(server: Server, connections: int, target_us: int, folder: Path) -> str:
    folder.mkdir()
    command = [str(THALASSA), "analyze", "--profile-models=fixed", "--triton-launch-mode=remote"]
    command += [f"--triton-grpc-endpoint={server.grpc_address}", f"--concurrency={connections}"]
    command += [f"--latency-budget={target_us // 1000}", "--skip-summary-reports"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"analyze found no config:\n{result.stdout}{result.stderr}")
    return (folder / "output_model_repository/fixed/config.pbtxt").read_text()


def run(settings: Settings) -> Iterator[Result]:
    model = onnx_models.dense(WIDTHS)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    (expected,) = session.run(None, {"INPUT0": ROW})
    repository = Repository(settings.scratch / "models")
    plain = f"max_batch_size: {MOST_ROWS} dynamic_batching {{}}"
    repository.add_onnx("fixed", model, plain)

    with Server(repository, EXPLICIT, "--load-model=fixed", launcher=settings.pin) as server:
        control = server.grpc_client()
        target_us = round(2 * largest_batch_us(server, "fixed") / 1000) * 1000
        repository.add_onnx(
            "target", model, plain.replace("{}", f"{{ latency_target_microseconds: {target_us} }}")
        )
        control.load_model("target")
        for connections in LOADS:
            repository.write("fixed/config.pbtxt", plain)
            control.load_model("fixed")
            best = best_config(server, connections, target_us, settings.scratch / str(connections))
            repository.write("fixed/config.pbtxt", best)
            control.load_model("fixed")
            clients = (
                wrk.client(server, Post.as_json(name, ROW), expected, connections)
                for name in ("target", "fixed")
            )
            loads = run_loads(settings, connections, *clients)
            name = f"At {connections} connections"
            rates = figures(loads, "requests_per_second")
            yield ratio(f"{name}, requests/s", rates, "the best fixed config", at_least(0.9))
            p99s = [(ours.p99_us, target_us) for ours, _ in loads]
            yield ratio(f"{name}, p99 in µs", p99s, "the target", at_most(1))
