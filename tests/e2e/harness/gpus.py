"""A mock machine with GPUs, from the libraries in tests/mocks."""

import subprocess
from pathlib import Path

from .paths import BUILD, DEPS
from .server import Server

MOCKS = BUILD / "tests/mocks"


def machine(*capabilities: str, visible: str | None = None, **variables: str) -> dict[str, str]:
    """The `env` of a server that sees a GPU for each compute capability, such as "8.6"."""
    assert (MOCKS / "libcuda.so.1").exists(), "run make build-tests"
    every = ",".join(map(str, range(len(capabilities))))
    return {
        "LD_LIBRARY_PATH": str(MOCKS),
        "MOCK_GPUS": ",".join(capabilities),
        "CUDA_VISIBLE_DEVICES": every if visible is None else visible,
        **variables,
    }


def uuid(physical: int) -> str:
    return "GPU-" + "-".join(f"{0xA0 + physical:02x}" * size for size in (4, 2, 2, 2, 6))


def groups(server: Server, model: str) -> list[tuple[str, int, list[int]]]:
    """Kind, count and GPUs of each instance group."""
    config = server.get(f"/v2/models/{model}/config").ok()
    return [(each["kind"], each["count"], each["gpus"]) for each in config["instance_group"]]


def compile_c(source: str, *options: str | Path) -> None:
    command = [DEPS / "bin/cc", "-xc", "-", *options]
    result = subprocess.run(command, input=source, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr


def make_library(path: Path, source: str = "") -> None:
    """A shared library that the loader knows by its file's name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    compile_c(source, "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path)
