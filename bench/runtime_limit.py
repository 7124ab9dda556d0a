"""A served model against its runtime called in-process, with one thread on the same core."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnxruntime

from harness import ROOT, Repository, Server
from harness.tensors import Arrays

from .load import Post, check
from .measure import Result, Settings, at_least, interleave, ratio

# The wheel's own library, so that both sides run one build.
WHEEL_LIBRARY = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))


@dataclass(frozen=True)
class Work:
    """In-process, `batch` is one call. Served, each row of it is a request with binary tensors."""

    model: Path
    config: str
    batch: Arrays
    calls: int  # Of one sample. Many short pairs cancel the machine's drift better than a few long.
    python: Path = Path(sys.executable)


def served_rate(server: Server, work: Work, expected: Path) -> float:
    """Rows a second, with two batches in flight. The answers are checked once the clock stops.

    The clock starts when one extra batch has been answered: until then the client is starting up.
    """
    answers = np.load(expected)
    size = len(answers)
    rows = [{name: array[n : n + 1] for name, array in work.batch.items()} for n in range(size)]
    requests = [Post.as_binary("model", row) for row in rows] * (1 + work.calls)
    executions = server.stats("model")["execution_count"]
    with ThreadPoolExecutor(2 * size) as pool:
        replies = list(pool.map(lambda each: (each.send(server), time.perf_counter()), requests))
    for n, (reply, _) in enumerate(replies):
        check(reply, answers[n % size], tolerance=1e-4)
    if server.stats("model")["execution_count"] != executions + 1 + work.calls:
        raise RuntimeError(f"the server did not run batches of {size}")
    times = sorted(at for _, at in replies)
    return size * work.calls / (times[-1] - times[size - 1])


def compare(settings: Settings, name: str, work: Work) -> Result:
    repository = Repository(settings.scratch / work.model.suffix[1:])
    repository.add("model", work.config, version_files={f"model{work.model.suffix}": work.model})
    inputs, expected = settings.scratch / "inputs.npz", settings.scratch / "expected.npy"
    np.savez(inputs, allow_pickle=False, **work.batch)
    words = [*settings.pin, work.python, ROOT / "bench/in_process.py", work.model, inputs, expected]
    flag = f"--backend-config=onnxruntime,library={WHEEL_LIBRARY}"
    pipe = subprocess.PIPE
    with (
        subprocess.Popen(list(map(str, words)), stdin=pipe, stdout=pipe, text=True) as direct,
        Server(repository, flag, f"--python={work.python}", launcher=settings.pin) as server,
    ):
        rows = work.calls * len(next(iter(work.batch.values())))

        def direct_rate() -> float:
            assert direct.stdin and direct.stdout
            print(work.calls, file=direct.stdin, flush=True)
            return rows / float(direct.stdout.readline())

        direct_rate()  # Both warm up: TorchScript optimises during its first calls.
        served_rate(server, work, expected)
        count = 3 * settings.pairs
        pairs = interleave(count, lambda: served_rate(server, work, expected), direct_rate)
    return ratio(name, pairs, "in-process", at_least(0.95))
