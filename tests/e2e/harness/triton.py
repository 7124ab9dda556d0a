"""The real Triton, from the nvidia-pytriton wheel: an oracle for tests, a rival for benchmarks.

The wheel has the Python backend and ensembles, and no other backend.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from .paths import environment_of
from .ports import HOST, free_ports
from .server import START_TIMEOUT_S, Argument, Server

VERSION = "2.51.0"


def _install_stub(home: Path, python_version: str) -> None:
    """The wheel holds a stub for each Python version, and leaves the choice to its user."""
    source = home / "python_backend_stubs" / python_version / "triton_python_backend_stub"
    stub = home / "backends/python" / source.name
    if not stub.exists():
        os.replace(shutil.copy(source, f"{stub}.{os.getpid()}"), stub)


class Triton(Server):
    """`Triton(REPOSITORY..., FLAG...)`, with the interface of `Server`. Write `--flag=value`."""

    def __init__(
        self,
        *arguments: Argument,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        launcher: Sequence[str] = (),
    ) -> None:
        prefix = environment_of("triton")
        (library,) = prefix.glob("lib/python3.??")
        home = library / "site-packages/pytriton/tritonserver"
        _install_stub(home, library.name.removeprefix("python"))
        python = {"PYTHONHOME": str(prefix), "LD_LIBRARY_PATH": str(prefix / "lib")}
        python["PATH"] = f"{prefix}/bin:{os.environ['PATH']}"  # Its stub takes the first Python.
        super().__init__(env={**python, **(env or {})}, cwd=cwd)

        self.command = [
            *launcher,
            str(home / "bin/tritonserver"),
            f"--backend-directory={home}/backends",
            f"--cache-directory={home}/caches",
            "--allow-gpu-metrics=false",
        ]
        for service, port in zip(("http", "grpc", "metrics"), free_ports(3), strict=True):
            self.command += [f"--{service}-address={HOST}", f"--{service}-port={port}"]
        for word in map(str, arguments):
            self.command.append(word if word.startswith("-") else f"--model-repository={word}")

    def _wait_until_serving(self) -> None:
        self.wait_for_log("Started Metrics Service", timeout=START_TIMEOUT_S)
