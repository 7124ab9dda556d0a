"""Runs `thalassa perf` and NVIDIA's perf_analyzer, and reads what they write."""

import csv
import re
import subprocess
from pathlib import Path

from .paths import DEPS
from .server import Server

NVIDIA_TOOLS = DEPS / "envs/nvidia-tools"


def target(server: Server, protocol: str = "http") -> list[str]:
    """The flags that aim either tool at `server`."""
    address = server.grpc_address if protocol == "grpc" else server.http_address
    return ["-i", protocol, "-u", address]


def nvidia_command() -> list[str]:
    """NVIDIA's binary as it ships. It needs glibc 2.38, so it starts through its environment's."""
    programs = list(
        NVIDIA_TOOLS.glob("lib/python3.*/site-packages/perf_analyzer/bin/perf_analyzer")
    )
    assert programs, "NVIDIA's perf_analyzer is not installed; run `make deps-nvidia-tools`"
    (loader,) = NVIDIA_TOOLS.glob("*/sysroot/lib64/ld-linux-*.so.*")
    libraries = f"{loader.parent}:{NVIDIA_TOOLS / 'lib'}"
    return [str(loader), "--library-path", libraries, str(programs[0])]


def run_nvidia(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [*nvidia_command(), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)


def read_csv(path: Path) -> list[dict[str, float]]:
    with path.open() as file:
        return [{key: float(text) for key, text in row.items()} for row in csv.DictReader(file)]


def figures(report: str, label: str) -> list[float]:
    """The number after each `label`, in order."""
    return [float(text) for text in re.findall(rf"{re.escape(label)}:? ([\d.e+]+)", report)]
