"""Binary tensors over HTTP, echoed by a Python model, against Triton. MLServer takes none."""

from collections.abc import Iterator

import numpy as np

from harness import Repository

from .. import rivals, wrk
from ..load import Post
from ..measure import Result, Settings, at_least, figures, ratio, run_loads

SIZES = {"600 KB": 602_112, "16 MB": 16_000_000}
CONNECTIONS = 4


def run(settings: Settings) -> Iterator[Result]:
    repository = Repository(settings.scratch / "models")
    rivals.add_python(repository, "echo", "echo", ([-1], [-1]), config="")
    with (
        rivals.thalassa(settings, repository) as ours,
        rivals.triton(settings, repository) as triton,
    ):
        for name, size in SIZES.items():
            array = np.random.default_rng(0).random(size // 4, np.float32)
            request = Post.as_binary("echo", {"INPUT0": array})
            clients = [wrk.client(server, request, array, CONNECTIONS) for server in (ours, triton)]
            rates = figures(run_loads(settings, CONNECTIONS, *clients), "requests_per_second")
            yield ratio(f"Requests/s with {name}", rates, "Triton", at_least(1.5))
