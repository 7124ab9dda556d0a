"""The PEP 517 build backend: pip calls these, and make does the work."""

from __future__ import annotations

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from . import ROOT, wheel

# pip isolates a build with these. They would hide pip itself from scripts/setup.py.
ISOLATING = ("PYTHONPATH", "PYTHONNOUSERSITE", "PIP_BUILD_TRACKER", "PIP_REQUIRE_VIRTUALENV")


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: object = None
) -> str:
    folder = Path(metadata_directory, f"{wheel.stem()}.dist-info")
    for name, content in wheel.dist_info().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder.name


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    if not sys.platform.startswith("linux"):
        sys.exit("Thalassa builds on Linux only; elsewhere, use its container image")
    if not shutil.which("make"):
        sys.exit("building Thalassa needs make: apt-get install make, or dnf install make")
    environment = {name: value for name, value in os.environ.items() if name not in ISOLATING}
    with tempfile.TemporaryDirectory() as folder:
        command = ["make", "wheel", f"DIST={folder}", f"PYTHON={sys.executable}"]
        if subprocess.call(command, cwd=ROOT, env=environment) != 0:
            sys.exit("`make wheel` failed; fix the cause shown above")
        (built,) = Path(folder).iterdir()
        shutil.copy(built, wheel_directory)
    return built.name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    tracked = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True)
    name = f"{wheel.stem()}.tar.gz"
    metadata = wheel.dist_info()["METADATA"]
    with tarfile.open(Path(sdist_directory, name), "w:gz") as archive:
        for path in filter(None, tracked.split("\0")):
            archive.add(ROOT / path, f"{wheel.stem()}/{path}")
        entry = tarfile.TarInfo(f"{wheel.stem()}/PKG-INFO")
        entry.size = len(metadata)
        archive.addfile(entry, io.BytesIO(metadata))
    return name
