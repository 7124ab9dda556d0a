"""ResNet-50 with binary tensors, against the same runtime called in-process.

Both sides get one picture a call, one thread and the same core. Two requests are in flight, so that
the model never waits for the client.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime

from harness import ROOT, Reply, Repository, Server, tensor_config
from harness.paths import CACHE, environment_of

from ..measure import Result, Settings, at_least, interleave, ratio

MODELS = CACHE / "resnet-50"
CALLS = 8  # Many short pairs cancel the machine's drift better than a few long ones.
LENGTH = "Inference-Header-Content-Length"
PICTURE = np.random.default_rng(0).normal(size=(1, 3, 224, 224)).astype(np.float32)
CONFIG = (
    "max_batch_size: 1 instance_group { kind: KIND_CPU count: 1 }\n"
    + tensor_config("input", "pixel_values", "FP32", PICTURE.shape[1:])
    + tensor_config("output", "logits", "FP32", [1000])
)


def served_rate(server: Server, expected: Path) -> float:
    """Calls a second. Every answer is checked, once the clock has stopped."""
    tensor = {"name": "pixel_values", "datatype": "FP32", "shape": PICTURE.shape}
    tensor |= {"parameters": {"binary_data_size": PICTURE.nbytes}}  # type: ignore[dict-item]
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    body = head + PICTURE.tobytes()

    def ask(_: int) -> Reply:
        return server.post("/v2/models/resnet50/infer", body, {LENGTH: str(len(head))})

    with ThreadPoolExecutor(2) as pool:
        start = time.perf_counter()
        replies = list(pool.map(ask, range(CALLS)))
        seconds = time.perf_counter() - start
    for reply in replies:
        if reply.status != 200:
            raise RuntimeError(f"the server refused a picture: {reply.text}")
        logits = np.frombuffer(reply.body[int(reply.headers[LENGTH]) :], np.float32)
        np.testing.assert_allclose(logits, np.load(expected)[0], rtol=1e-4, atol=1e-4)
    return CALLS / seconds


def compare(
    settings: Settings, runtime: str, model: Path, python: Path, *flags: str, log: str = ""
) -> Result:
    repository = Repository(settings.scratch / model.suffix[1:])
    repository.add("resnet50", CONFIG, version_files={f"model{model.suffix}": model})
    picture, expected = settings.scratch / "picture.npy", settings.scratch / "logits.npy"
    np.save(picture, PICTURE)
    words = [*settings.pin, python, ROOT / "bench/in_process.py", model, picture, expected]
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(list(map(str, words)), stdin=pipe, stdout=pipe, text=True) as direct,
        Server(repository, *flags, launcher=settings.pin) as server,
    ):
        server.wait_for_log(log)

        def direct_rate() -> float:
            assert direct.stdin and direct.stdout
            print(CALLS, file=direct.stdin, flush=True)
            return CALLS / float(direct.stdout.readline())

        direct_rate()  # Both warm up: TorchScript optimises during its first calls.
        served_rate(server, expected)
        pairs = interleave(3 * settings.pairs, lambda: served_rate(server, expected), direct_rate)
    return ratio(f"Pictures/s on {runtime}", pairs, "in-process", at_least(0.95))


def run(settings: Settings) -> Iterator[Result]:
    with_torch = environment_of("full") / "bin/python"
    if not (MODELS / "traced.pt").exists():
        subprocess.run([with_torch, ROOT / "scripts/export_resnet50.py", MODELS], check=True)
    # The wheel's own library, so that both sides run one build. torch and the plug-in share theirs.
    library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))
    flag = f"--backend-config=onnxruntime,library={library}"
    yield compare(settings, "ONNX Runtime", MODELS / "batched.onnx", Path(sys.executable), flag)
    yield compare(settings, "libtorch", MODELS / "traced.pt", with_torch, log="on libtorch with 1 ")
