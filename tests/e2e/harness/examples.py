"""Runs the folders of examples/, whose models need the `full` environment."""

import shutil
import subprocess
from pathlib import Path

from .paths import ROOT, environment_of

REFERENCES = ROOT / "tests/e2e/references"


def full_python() -> Path:
    return environment_of("full") / "bin/python"


def copy_example(name: str, destination: Path) -> Path:
    """A copy of the example's folder, which the test may change."""
    return Path(shutil.copytree(ROOT / "examples" / name, destination / name))


def output_of(*command: str | Path) -> str:
    """What a command prints. It must succeed."""
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
