"""Thalassa, Triton and MLServer with the same models, each on the server's core."""

import json
import shutil
import signal
import socket
from collections.abc import Sequence
from pathlib import Path

from harness import Repository, Server, Triton, tensor_config, wait_until
from harness.paths import environment_of
from harness.ports import HOST, free_ports
from harness.server import START_TIMEOUT_S

from .measure import Settings

MODELS = Path(__file__).with_name("models")
# The first step of Triton's optimization guide. Its second, more instances, needs more cores.
BATCHING = "max_batch_size: 64 dynamic_batching {}\n"


def add_python(
    repository: Repository,
    name: str,
    script: str,
    dims: tuple[Sequence[int], Sequence[int]],
    config: str = BATCHING,
) -> Path:
    """models/SCRIPT.py as a model from INPUT0 to OUTPUT0, with those dims."""
    config += "instance_group { kind: KIND_CPU }\n"
    config += tensor_config("input", "INPUT0", "FP32", dims[0])
    config += tensor_config("output", "OUTPUT0", "FP32", dims[1])
    return repository.add_python(name, (MODELS / f"{script}.py").read_text(), config)


def thalassa(settings: Settings, repository: Repository) -> Server:
    """With the Python and NumPy that Triton has."""
    python = environment_of("triton") / "bin/python"
    return Server(repository, f"--python={python}", launcher=settings.pin)


def triton(settings: Settings, repository: Repository) -> Server:
    return Triton(repository, launcher=settings.pin)


class MLServer(Server):
    """One runtime of models/for_mlserver.py, under its name in lower case.

    It runs in the main process, since workers pay only with cores to spare, and logs no requests.
    Adaptive batching stays off, as it slows these models.
    """

    def __init__(self, settings: Settings, runtime: str) -> None:
        super().__init__()
        folder = settings.scratch / f"mlserver-{runtime}"
        folder.mkdir(exist_ok=True)
        shutil.copy(MODELS / "for_mlserver.py", folder)
        ports = dict(zip(("http_port", "grpc_port", "metrics_port"), free_ports(3), strict=True))
        self._http_port = ports["http_port"]
        server = {"host": HOST, "debug": False, "parallel_workers": 0, "gzip_enabled": False}
        server |= {"metrics_dir": f"{folder}/metrics", "environments_dir": f"{folder}/envs"}
        model = {"name": runtime.lower(), "implementation": f"for_mlserver.{runtime}"}
        (folder / "settings.json").write_text(json.dumps(server | ports))
        (folder / "model-settings.json").write_text(json.dumps(model))
        program = environment_of("mlserver") / "bin/mlserver"
        self.command = [*settings.pin, str(program), "start", str(folder)]

    def _wait_until_serving(self) -> None:
        self.wait_for_log("Loaded model", timeout=START_TIMEOUT_S)
        wait_until(self._is_listening, "MLServer's port")

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self._http_port)) == 0

    @property
    def http_port(self) -> int:
        return self._http_port

    def stop(self, signal_number: int = signal.SIGKILL) -> None:
        self.process.kill()
